//! Reads pprof profiles: rperf's own, and other tools'.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use prost::Message;
use smallvec::SmallVec;

use super::container::{DAMAGED, Fields, Tables, unpack};
use super::extras;
use super::labels::{self, Value};
use super::metadata::Metadata;
use super::proto::{self, field};
use super::spread;
use super::value_types::{self, Columns};
use crate::profile::{
    Callers, CoreTypeInfo, Count, Detail, Dso, Extra, Frame, Function, Id, Layout, Line, Location,
    Origin, Precision, Profile, Sample, UNKNOWN,
};

/// A few bytes can name a long stack, so the work and the memory that a file causes are bounded
/// too: by this much, and by so many frames for each of its bytes, unpacked and packed.
const ALWAYS_ALLOWED_FRAMES: usize = 1 << 20;
const STEPS_PER_BYTE: usize = 8;
const ENTRIES_PER_BYTE: usize = 4;
const MAX_DEPTH: usize = 4096;
const STRAY: &str = "it has a sample on a core type on which its event did not run";

pub fn short_name(path: &str) -> &str {
    path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or(UNKNOWN)
}

pub fn read(bytes: &[u8], detail: Detail, warn: &dyn Fn(&str)) -> Result<Profile> {
    let entries = ALWAYS_ALLOWED_FRAMES + ENTRIES_PER_BYTE * bytes.len();
    let (bytes, is_whole) = unpack(bytes)?;
    let budget = Budget { steps: ALWAYS_ALLOWED_FRAMES + STEPS_PER_BYTE * bytes.len(), entries };
    let mut tables = Tables::default();
    for field in Fields(&bytes) {
        match field {
            Ok(field) => tables.add(field)?,
            Err(_) if !is_whole => break,
            Err(error) => return Err(error),
        }
    }
    ensure!(
        !tables.sample_types.is_empty() && !tables.strings.is_empty(),
        if is_whole { "it is not a profile" } else { "it is cut off before its first sample" }
    );
    let mut reader = Reader::new(&tables, detail, budget)?;
    let mut message = proto::Sample::default();
    for field in Fields(&bytes).map_while(Result::ok).filter(|field| field.number == field::SAMPLE)
    {
        message.clear();
        message.merge(field.small()?).context(DAMAGED)?;
        reader.add(&message)?;
    }
    if !is_whole {
        warn("the file is cut off or damaged; showing its intact samples");
    }
    Ok(reader.profile)
}

struct Budget {
    steps: usize,
    entries: usize,
}

impl Budget {
    fn spend(&mut self, steps: usize, profile: &Profile) -> Result<()> {
        let entries = profile.frames.len()
            + profile.locations.len()
            + profile.origins.len()
            + profile.samples().len();
        let left = self.steps.checked_sub(steps).filter(|_| entries <= self.entries);
        self.steps = left.context("it holds far more stacks than any real profile of its size")?;
        Ok(())
    }
}

struct Reader<'a> {
    budget: Budget,
    tables: &'a Tables<'a>,
    detail: Detail,
    profile: Profile,
    columns: Vec<Columns>,
    /// For each pprof location, its inlined functions and then the function that holds them.
    locations: HashMap<u64, SmallVec<[Id<Location>; 2]>>,
    unknown: Id<Location>,
    default_comm: &'a str,
    /// Neighbouring samples mostly have the same labels.
    last_origin: Option<(Vec<proto::Label>, Origin)>,
    stack: Vec<Id<Location>>,
}

impl<'a> Reader<'a> {
    fn new(tables: &'a Tables, detail: Detail, budget: Budget) -> Result<Self> {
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
            let name =
                metadata.and_then(|metadata| metadata.mapping_names.get(&mapping.id.to_string()));
            let dso = Dso {
                name: profile.name(name.map_or(short_name(path), String::as_str)),
                path: profile.name(path),
                build_id: profile.name(tables.string(mapping.build_id)),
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
            self.budget.spend(message.lines.len(), profile)?;
            if message.lines.is_empty() {
                message.lines.push(proto::Line::default());
            }
            let last = message.lines.len() - 1;
            let location = |(index, line): (usize, &proto::Line)| {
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
                let location =
                    profile.locations.intern(Location { function, offset: offset.unwrap_or(0) });
                let file =
                    tables.functions.get(&line.function).map_or("", |it| tables.string(it.file));
                if offset.is_some() && !file.is_empty() {
                    let line = Line { file: profile.name(file), number: line.line as u32 };
                    profile.sources.lines.insert(location, line);
                }
                location
            };
            self.locations
                .insert(message.id, message.lines.iter().enumerate().map(location).collect());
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
        let stack = message
            .locations
            .iter()
            .flat_map(|id| self.locations.get(id).map_or(unknown, |inlined| inlined));
        let stack = stack
            .filter(|&&location| self.detail.inlined || !profile.function_at(location).is_inlined);
        self.stack.splice(.., stack.copied().take(if self.detail.stacks { MAX_DEPTH } else { 1 }));
        self.budget.spend(self.stack.len(), profile)?;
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
