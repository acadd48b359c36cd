//! Reads pprof profiles: rperf's own, and other tools'.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use prost::Message;
use smallvec::SmallVec;

use super::budget::{BYTES_PER_STEP, Budget};
use super::container::{DAMAGED, Fields, Tables, unpack};
use super::extras;
use super::labels::{self, Value};
use super::metadata::Metadata;
use super::proto::{self, field};
use super::spread;
use super::value_types::{self, Columns};
use crate::profile::{
    CUT, Callers, CoreTypeInfo, Count, Detail, Dso, Extra, Frame, Function, Id, Layout, Line,
    Location, Origin, Precision, Profile, Sample, UNKNOWN,
};

const MAX_DEPTH: usize = 4096;
const STRAY: &str = "it has a sample on a core type on which its event did not run";

pub fn short_name(path: &str) -> &str {
    path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or(UNKNOWN)
}

pub fn read(bytes: &[u8], detail: Detail, warn: &dyn Fn(&str)) -> Result<Profile> {
    let mut budget = Budget::new(bytes.len());
    let (bytes, is_whole) = unpack(bytes)?;
    let mut tables = Tables::default();
    for field in Fields(&bytes) {
        match field {
            Ok(field) => tables.add(field, &mut budget)?,
            Err(_) if !is_whole => break,
            Err(error) => return Err(error),
        }
    }
    ensure!(
        !tables.sample_types.is_empty() && !tables.strings.is_empty(),
        if is_whole { "it is not a profile" } else { "it is cut off before its first sample" }
    );
    let mut reader = Reader::new(&tables, detail, budget)?;
    let (mut message, mut has_spread) = (proto::Sample::default(), false);
    for field in Fields(&bytes).map_while(Result::ok).filter(|field| field.number == field::SAMPLE)
    {
        message.clear();
        message.merge(field.small()?).context(DAMAGED)?;
        reader.add(&message)?;
        has_spread |= !message.spread_offsets.is_empty();
    }
    reader.profile.layout.lacks_instructions |= reader.was_spread && !has_spread;
    if !is_whole {
        warn("the file is cut off or damaged; showing its intact samples");
    }
    Ok(reader.profile)
}

struct Reader<'a> {
    budget: Budget,
    tables: &'a Tables<'a>,
    detail: Detail,
    profile: Profile,
    columns: Vec<Columns>,
    was_spread: bool,
    /// For each pprof location, its inlined functions and then the function that holds them.
    locations: HashMap<u64, SmallVec<[Id<Location>; 2]>>,
    unknown: Id<Location>,
    default_comm: &'a str,
    /// Neighbouring samples mostly have the same labels.
    last_origin: Option<(Vec<proto::Label>, Origin)>,
    stack: Vec<Id<Location>>,
}

impl<'a> Reader<'a> {
    fn new(tables: &'a Tables, detail: Detail, mut budget: Budget) -> Result<Self> {
        let header = &tables.header;
        let metadata = header
            .comments
            .iter()
            .find_map(|&comment| Metadata::from_comment(tables.string(comment)))
            .transpose()?;
        let (layout, columns) = match &metadata {
            Some(metadata) => (
                metadata.layout.clone(),
                (0..metadata.layout.events.len()).map(Columns::of_event).collect(),
            ),
            None => {
                let types: Vec<_> = tables
                    .sample_types
                    .iter()
                    .map(|kind| (tables.string(kind.name), tables.string(kind.unit)))
                    .collect();
                types.iter().try_for_each(|(name, _)| budget.add_text(name))?;
                let (events, columns) = value_types::foreign_events(&types).into_iter().unzip();
                let core_types = vec![CoreTypeInfo { name: "cpu".to_owned(), cpus: String::new() }];
                (
                    Layout { core_types, events, has_unchecked_stacks: true, ..Layout::default() },
                    columns,
                )
            }
        };
        let mut profile = Profile::new(layout);
        profile.layout.has_stacks &= detail.stacks;
        profile.started = (header.time_nanos > 0)
            .then(|| UNIX_EPOCH + Duration::from_nanos(header.time_nanos as u64));
        profile.duration = Duration::from_nanos(header.duration_nanos.max(0) as u64);
        profile.notes =
            metadata.iter().flat_map(|metadata| metadata.notes.clone()).take(64).collect();
        let main_program = tables
            .mappings
            .first()
            .map_or(UNKNOWN, |mapping| short_name(tables.string(mapping.path)));
        let (name, nothing) = (profile.name(UNKNOWN), profile.name(""));
        let dso =
            profile.dsos.intern(Dso { name, path: name, build_id: nothing, is_kernel: false });
        let function = profile.functions.intern(Function { dso, name, is_inlined: false });
        let mut reader = Self {
            budget,
            tables,
            detail,
            unknown: profile.locations.intern(Location { function, offset: 0 }),
            profile,
            columns,
            was_spread: metadata.as_ref().is_some_and(|metadata| metadata.is_spread),
            locations: HashMap::default(),
            default_comm: if metadata.is_some() { "" } else { main_program },
            last_origin: None,
            stack: Vec::new(),
        };
        reader.read_code(metadata.as_ref())?;
        Ok(reader)
    }

    fn read_code(&mut self, metadata: Option<&Metadata>) -> Result<()> {
        let (tables, profile) = (self.tables, &mut self.profile);
        let kernel: foldhash::HashSet<u64> =
            metadata.iter().flat_map(|metadata| &metadata.kernel_mappings).copied().collect();
        let mut mappings = HashMap::default();
        for mapping in &tables.mappings {
            let path = tables.string(mapping.path);
            let texts = path.len() + tables.string(mapping.build_id).len();
            self.budget.spend(texts / BYTES_PER_STEP, profile)?;
            let name =
                metadata.and_then(|metadata| metadata.mapping_names.get(&mapping.id.to_string()));
            let stamp = metadata.and_then(|it| it.mapping_stamps.get(&mapping.id.to_string()));
            let dso = Dso {
                name: profile.name(name.map_or(short_name(path), String::as_str)),
                path: profile.name(path),
                build_id: profile
                    .name(stamp.map_or(tables.string(mapping.build_id), String::as_str)),
                is_kernel: kernel.contains(&mapping.id) || path.starts_with("[kernel"),
            };
            mappings.insert(mapping.id, (profile.dsos.intern(dso), mapping));
        }
        let unknown = profile.function_at(self.unknown);
        let first_inlined =
            metadata.and_then(|metadata| metadata.first_inlined_function).unwrap_or(u64::MAX);
        let (mut message, mut names) = (proto::Location::default(), HashMap::default());
        for &bytes in &tables.locations {
            message.clear();
            message.merge(bytes).context(DAMAGED)?;
            let mapping = mappings.get(&message.mapping);
            let in_file = |(_, mapping): &(_, &proto::Mapping)| {
                message.address.checked_sub(mapping.start)?.checked_add(mapping.file_offset)
            };
            let offset = mapping.and_then(in_file).filter(|offset| {
                self.detail.precision == Precision::Instruction && offset >> 48 == 0
            });
            self.budget.add_table_entries(message.lines.len().saturating_sub(1))?;
            if message.lines.is_empty() {
                message.lines.push(proto::Line::default());
            }
            let last = message.lines.len() - 1;
            let location = |(index, line): (usize, &proto::Line)| {
                let known_functions = profile.functions.len();
                let is_inlined = index < last || line.function >= first_inlined;
                let name = *names.entry(line.function).or_insert_with(|| {
                    let function = tables.functions.get(&line.function);
                    let names = function
                        .into_iter()
                        .flat_map(|function| [function.system_name, function.name]);
                    names
                        .map(|name| tables.string(name))
                        .find(|name| !name.is_empty())
                        .map_or(unknown.name, |name| profile.name(name))
                });
                let function = profile.functions.intern(Function {
                    dso: mapping.map_or(unknown.dso, |(dso, _)| *dso),
                    name,
                    is_inlined,
                });
                // The offset of a cut is its reason, which every view shows.
                let is_cut = profile.names[name].raw() == CUT;
                let kept = if is_cut { mapping.and_then(in_file) } else { offset };
                let location =
                    profile.locations.intern(Location { function, offset: kept.unwrap_or(0) });
                let file =
                    tables.functions.get(&line.function).map_or("", |it| tables.string(it.file));
                let name = profile.names[name].raw();
                if profile.functions.len() > known_functions {
                    self.budget.add_text(name)?;
                }
                self.budget.spend(1 + (name.len() + file.len()) / BYTES_PER_STEP, profile)?;
                if offset.is_some() && !file.is_empty() {
                    let line = Line { file: profile.name(file), number: line.line as u32 };
                    profile.sources.lines.insert(location, line);
                }
                Ok(location)
            };
            let inlined = message.lines.iter().enumerate().map(location).collect::<Result<_>>()?;
            self.locations.insert(message.id, inlined);
        }
        Ok(())
    }

    fn add(&mut self, message: &proto::Sample) -> Result<()> {
        let (tables, profile) = (self.tables, &mut self.profile);
        let value = |label: &proto::Label| {
            if label.text != 0 {
                Value::Text(tables.string(label.text))
            } else {
                Value::Number(label.number)
            }
        };
        let labels = message.labels.iter().map(|label| (tables.string(label.key), value(label)));
        let texts: usize = message.labels.iter().map(|label| tables.string(label.text).len()).sum();
        let texts = texts + self.default_comm.len();
        self.budget.spend(self.columns.len() + texts / BYTES_PER_STEP, profile)?;
        let origin = match &self.last_origin {
            Some((labels, origin)) if *labels == message.labels => *origin,
            _ => {
                let origin =
                    labels::to_origin(labels.clone(), self.default_comm, self.detail, profile);
                self.last_origin.insert((message.labels.clone(), origin)).1
            }
        };
        let unknown = std::slice::from_ref(&self.unknown);
        if let Some((unit, event, count)) = extras::count(&profile.layout, &message.values)? {
            let runs_there =
                profile.layout.events[event].parts[usize::from(origin.core_type)].is_some();
            ensure!(runs_there, STRAY);
            let location = |index: usize| {
                let known = message.locations.get(index).and_then(|id| self.locations.get(id));
                known.map_or(self.unknown, |inlined| inlined[0])
            };
            let extra = extras::from_labels(unit, labels, location(1), self.detail.extras, profile);
            let sample = Sample {
                origin: profile.origins.intern(Origin { event: event as u16, ..origin }),
                location: location(0),
                callers: Callers::NONE,
                extra: profile.extras.intern(extra),
            };
            profile.add_to(unit, sample, count);
            return Ok(());
        }
        let mut passed = 0;
        let stack = message.locations.iter().take(MAX_DEPTH).flat_map(|id| {
            let inlined = self.locations.get(id).map_or(unknown, |inlined| inlined);
            // All but the last are inlined, and need not be passed over one by one.
            &inlined[if self.detail.inlined { 0 } else { inlined.len() - 1 }..]
        });
        let stack = stack
            .inspect(|_| passed += 1)
            .filter(|&&location| self.detail.inlined || !profile.function_at(location).is_inlined);
        self.stack.splice(.., stack.copied().take(if self.detail.stacks { MAX_DEPTH } else { 1 }));
        self.budget.spend(passed, profile)?;
        let (&location, call_sites) = self.stack.split_first().unwrap_or((&self.unknown, &[]));
        let callers = call_sites.iter().rev().fold(Callers::NONE, |callers, &location| {
            profile.frames.intern(Frame { location, callers }).into()
        });
        profile.layout.has_stacks |= !call_sites.is_empty();
        for (event, columns) in self.columns.iter().enumerate() {
            let count = columns.count(&message.values)?;
            if count != Count::default() {
                let runs_there =
                    profile.layout.events[event].parts[usize::from(origin.core_type)].is_some();
                ensure!(runs_there, STRAY);
                let origin = profile.origins.intern(Origin { event: event as u16, ..origin });
                let sample = Sample { origin, location, callers, extra: Extra::NONE };
                if message.spread_offsets.is_empty()
                    || self.detail.precision != Precision::Instruction
                {
                    profile.add(sample, count);
                    continue;
                }
                self.budget.spend(message.spread_offsets.len(), profile)?;
                let Location { function, offset } = profile.locations[location];
                for (offset, count) in spread::read(message, offset, count)? {
                    let location = profile.locations.intern(Location { function, offset });
                    profile.add(Sample { location, ..sample }, count);
                }
            }
        }
        Ok(())
    }
}
