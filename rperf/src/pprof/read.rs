//! Reads pprof profiles, rperf's own and other tools', and hands text to the reader of folded stacks.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use prost::Message;
use rperf_common::unwind::Cut;

use super::code::{CodeReader, Locations, fileless, short_name};
use super::container::{DAMAGED, Fields, Tables, looks_like_pprof, unpack};
use super::labels::{self, Value};
use super::limits::{BYTES_PER_STEP, Budget, Limits, MAX_DEPTH, Resource};
use super::metadata::Metadata;
use super::proto::{self, field};
use super::pruning::Pruning;
use super::value_types::{self, Columns};
use super::{extras, folded, spread};
use crate::profile::{
    CUT, Callers, CoreTypeInfo, Count, Detail, Extra, Frame, Id, Layout, Location, Origin,
    Precision, Profile, Sample, UNKNOWN, Unit,
};

pub const NOT_A_PROFILE: &str = "it is neither a pprof profile, perf.data nor folded stacks";
const WRONG_CORE_TYPE: &str = "it has a sample on a core type on which its event did not run";
const MAX_NOTES: usize = 64;

/// Whether a file that starts so is worth reading whole.
pub fn may_read(start: &[u8]) -> bool {
    looks_like_pprof(start) || folded::is_text(start)
}

/// `warn` is told if only a part of the file can be read.
pub fn read(bytes: &[u8], detail: Detail, limits: Limits, warn: &dyn Fn(&str)) -> Result<Profile> {
    let budget = Budget::new(limits, bytes.len());
    let (bytes, is_whole) = unpack(bytes, limits)?;
    let profile = if !folded::is_text(&bytes) {
        read_pprof(&bytes, is_whole, detail, budget)?
    } else if is_whole {
        folded::read(&bytes, detail, budget)?
    } else {
        // The last line may have lost some digits of its count.
        let end =
            memchr::memrchr(b'\n', &bytes).context("it is cut off before its first sample")?;
        folded::read(&bytes[..end], detail, budget)?
    };
    if !is_whole {
        warn("the file is cut off or damaged; showing the samples that are intact");
    }
    Ok(profile)
}

fn read_pprof(bytes: &[u8], is_whole: bool, detail: Detail, mut budget: Budget) -> Result<Profile> {
    let mut tables = Tables::default();
    for field in Fields(bytes) {
        match field {
            Ok(field) => tables.add(field, &mut budget)?,
            Err(_) if !is_whole => break,
            Err(error) => return Err(error),
        }
    }
    let comments = || tables.header.comments.iter().map(|&comment| tables.string(comment));
    let metadata = comments().find_map(Metadata::from_comment).transpose()?;
    ensure!(
        metadata.is_some() || !tables.sample_types.is_empty() && !tables.strings.is_empty(),
        if is_whole { NOT_A_PROFILE } else { "it is cut off before its first sample" }
    );
    let detail = detail.settled(metadata.as_ref().is_some_and(|it| it.layout.has_branches));
    let mut reader = SampleReader::new(&tables, metadata.as_ref(), detail, budget)?;
    let (mut message, mut has_spread) = (proto::Sample::default(), false);
    for field in Fields(bytes).map_while(Result::ok).filter(|field| field.number == field::SAMPLE) {
        message.clear();
        message.merge(field.payload).context(DAMAGED)?;
        reader.add(&message)?;
        has_spread |= !message.spread_offsets.is_empty();
    }
    let mut profile = reader.profile;
    profile.layout.lacks_instructions |=
        metadata.as_ref().is_some_and(|it| it.is_spread) && !has_spread;
    // pprof shows the comments that do not start with `#`.
    let shown = comments().filter(|comment| !comment.is_empty() && !comment.starts_with('#'));
    let own = metadata.iter().flat_map(|metadata| &metadata.notes).map(String::as_str);
    own.chain(shown).take(MAX_NOTES).for_each(|note| profile.note(note));
    Ok(profile)
}

/// The innermost location and the callers of a stack that is listed innermost first.
pub fn intern_stack(
    stack: &[Id<Location>],
    detail: Detail,
    profile: &mut Profile,
) -> (Id<Location>, Callers) {
    let Some((&location, call_sites)) = stack.split_first() else {
        return (fileless(profile, UNKNOWN, 0), Callers::NONE);
    };
    if !detail.stacks {
        return (location, Callers::NONE);
    }
    profile.layout.has_stacks |= !call_sites.is_empty();
    let (kept, mark) = match stack.len() > MAX_DEPTH {
        true => (&call_sites[..MAX_DEPTH - 2], Some(fileless(profile, CUT, Cut::TooDeep.mark()))),
        false => (call_sites, None),
    };
    let outermost_first = mark.iter().chain(kept.iter().rev());
    let callers = outermost_first.fold(Callers::NONE, |callers, &location| {
        profile.frames.intern(Frame { location, callers }).into()
    });
    (location, callers)
}

struct SampleReader<'a> {
    budget: Budget,
    tables: &'a Tables<'a>,
    detail: Detail,
    profile: Profile,
    /// As the file has it. The profile's gains an event for each that has negative values.
    layout: Layout,
    columns: Vec<Columns>,
    locations: Locations,
    pruning: Pruning,
    unknown: Id<Location>,
    default_comm: &'a str,
    /// Neighbouring samples mostly have the same labels.
    last_origin: Option<(Vec<proto::Label>, Origin)>,
    stack: Vec<Id<Location>>,
}

impl<'a> SampleReader<'a> {
    fn new(
        tables: &'a Tables,
        metadata: Option<&Metadata>,
        detail: Detail,
        mut budget: Budget,
    ) -> Result<Self> {
        let (layout, columns): (_, Vec<_>) = match metadata {
            Some(Metadata { layout, .. }) => {
                (layout.clone(), (0..layout.events.len()).map(Columns::of_event).collect())
            }
            None => {
                let (events, columns) =
                    value_types::foreign_events(tables, &mut budget)?.into_iter().unzip();
                let core_types = vec![CoreTypeInfo { name: "cpu".to_owned(), cpus: String::new() }];
                (
                    Layout { core_types, events, has_unchecked_stacks: true, ..Layout::default() },
                    columns,
                )
            }
        };
        // Adding profiles up and comparing them matches each event against every other.
        budget.spend(Resource::Steps, columns.len().pow(2))?;
        let (mut profile, header) = (Profile::new(layout.clone()), &tables.header);
        profile.layout.has_stacks &= detail.stacks;
        profile.layout.has_extra_stacks &= detail.stacks && detail.extras.callers;
        profile.started = (header.time_nanos > 0)
            .then(|| UNIX_EPOCH + Duration::from_nanos(header.time_nanos as u64));
        profile.duration = Duration::from_nanos(header.duration_nanos.max(0) as u64);
        let code =
            CodeReader { tables, metadata, detail, profile: &mut profile, budget: &mut budget };
        let locations = code.read()?;
        let main_program =
            tables.mappings.first().map_or(UNKNOWN, |it| short_name(tables.string(it.path)));
        Ok(Self {
            pruning: Pruning::new(tables, &mut profile, &mut budget)?,
            unknown: fileless(&mut profile, UNKNOWN, 0),
            default_comm: if metadata.is_some() { "" } else { main_program },
            last_origin: None,
            stack: Vec::new(),
            budget,
            tables,
            detail,
            profile,
            layout,
            columns,
            locations,
        })
    }

    fn add(&mut self, message: &proto::Sample) -> Result<()> {
        let (tables, profile) = (self.tables, &mut self.profile);
        let value = |label: &proto::Label| match label.text {
            0 => Value::Number(label.number),
            text => Value::Text(tables.string(text)),
        };
        let labels = message.labels.iter().map(|label| (tables.string(label.key), value(label)));
        let texts: usize = message.labels.iter().map(|label| tables.string(label.text).len()).sum();
        let texts = texts + self.default_comm.len();
        self.budget.advance(self.columns.len() + texts / BYTES_PER_STEP, profile)?;
        let origin = match &self.last_origin {
            Some((labels, origin)) if *labels == message.labels => *origin,
            _ => {
                let origin =
                    labels::to_origin(labels.clone(), self.default_comm, self.detail, profile);
                self.last_origin.insert((message.labels.clone(), origin)).1
            }
        };
        let origin_of = |event: usize, profile: &mut Profile| {
            let part = &profile.layout.events[event].parts[usize::from(origin.core_type)];
            ensure!(part.is_some(), WRONG_CORE_TYPE);
            Ok(profile.origins.intern(Origin { event: event as u16, ..origin }))
        };
        if let Some((unit, event, count)) = extras::count(&self.layout, &message.values)? {
            let location = |index: usize| {
                let known = message.locations.get(index).and_then(|id| self.locations.get(id));
                known.map_or(self.unknown, |inlined| inlined[0])
            };
            let extra = extras::from_labels(unit, labels, location(1), self.detail.extras, profile);
            let (origin, extra) = (origin_of(event, profile)?, profile.extras.intern(extra));
            let (target, is_branch) = (location(0), unit == Unit::Branches);
            // A branch's stack is that of its source.
            let stack = message.locations.get(usize::from(is_branch)..).unwrap_or_default();
            let (leaf, callers) = self.stack(stack)?;
            let location = if is_branch { target } else { leaf };
            let callers = if self.detail.extras.callers { callers } else { Callers::NONE };
            self.profile.add_to(unit, Sample { origin, location, callers, extra }, count);
            return Ok(());
        }
        let (location, callers) = self.stack(&message.locations)?;
        for index in 0..self.columns.len() {
            let (count, is_negative) = self.columns[index].count(&message.values);
            if count != Count::default() {
                let event = if is_negative {
                    self.columns[index].negative_event(index, &mut self.profile)
                } else {
                    index
                };
                let origin = origin_of(event, &mut self.profile)?;
                self.add_spread(
                    Sample { origin, location, callers, extra: Extra::NONE },
                    count,
                    message,
                )?;
            }
        }
        Ok(())
    }

    fn stack(&mut self, ids: &[u64]) -> Result<(Id<Location>, Callers)> {
        let Self { profile, stack, detail, .. } = self;
        stack.clear();
        let (mut passed, is_flat) = (0, !detail.stacks && self.pruning.is_empty());
        for id in ids {
            let inlined =
                self.locations.get(id).map_or(std::slice::from_ref(&self.unknown), |it| it);
            // All but the last are inlined. rperf's own files give an inlined function a location of its own.
            let shown = &inlined[if detail.inlined { 0 } else { inlined.len() - 1 }..];
            passed += shown.len();
            stack.extend(
                shown.iter().filter(|&&it| detail.inlined || !profile.function_at(it).is_inlined),
            );
            if stack.len() > if is_flat { 0 } else { MAX_DEPTH } {
                break;
            }
        }
        self.budget.spend(Resource::Steps, passed)?;
        self.pruning.apply(stack, profile);
        Ok(intern_stack(stack, *detail, profile))
    }

    /// Adds a sample, at each of its instructions if it lists them and they are needed.
    fn add_spread(&mut self, sample: Sample, count: Count, message: &proto::Sample) -> Result<()> {
        let profile = &mut self.profile;
        let Location { function, offset } = profile.locations[sample.location];
        let is_needed = || {
            self.detail.precision == Precision::Instruction
                || profile.functions[function].name == profile.function_at(self.unknown).name
        };
        if message.spread_offsets.is_empty() || !is_needed() {
            profile.add(sample, count);
            return Ok(());
        }
        self.budget.advance(message.spread_offsets.len(), profile)?;
        for (offset, count) in spread::read(message, offset, count)? {
            let location = profile.locations.intern(Location { function, offset });
            profile.add(Sample { location, ..sample }, count);
        }
        Ok(())
    }
}
