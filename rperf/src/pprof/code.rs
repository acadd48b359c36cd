//! Turns a pprof file's mappings, functions and locations into the profile's.

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use prost::Message;
use smallvec::SmallVec;

use super::container::{DAMAGED, Tables};
use super::limits::{BYTES_PER_STEP, Budget, Resource};
use super::metadata::Metadata;
use super::proto;
use crate::profile::{
    CUT, Detail, Dso, Function, Id, Line, Location, Name, Precision, Profile, UNKNOWN,
};

/// For each of pprof's locations, its inlined functions and then the function that holds them.
pub type Locations = HashMap<u64, SmallVec<[Id<Location>; 2]>>;

pub fn short_name(path: &str) -> &str {
    path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or(UNKNOWN)
}

/// A location of this name in no known file.
pub fn fileless(profile: &mut Profile, name: &str, offset: u64) -> Id<Location> {
    let [unknown, name, build_id] = [UNKNOWN, name, ""].map(|text| profile.name(text));
    let dso = profile.dsos.intern(Dso { name: unknown, path: unknown, build_id, is_kernel: false });
    let function = profile.functions.intern(Function { dso, name, is_inlined: false });
    profile.locations.intern(Location { function, offset })
}

pub struct CodeReader<'a> {
    pub tables: &'a Tables<'a>,
    /// `None` in another tool's file.
    pub metadata: Option<&'a Metadata>,
    pub detail: Detail,
    pub profile: &'a mut Profile,
    pub budget: &'a mut Budget,
}

impl<'a> CodeReader<'a> {
    fn mappings(&mut self) -> Result<HashMap<u64, (Id<Dso>, &'a proto::Mapping)>> {
        let Self { tables, metadata, profile, budget, .. } = self;
        let kernel: HashSet<_> = metadata.iter().flat_map(|it| &it.kernel_mappings).collect();
        let mut mappings = HashMap::default();
        for mapping in &tables.mappings {
            let (path, build_id) = (tables.string(mapping.path), tables.string(mapping.build_id));
            budget.advance((path.len() + build_id.len()) / BYTES_PER_STEP, profile)?;
            let name = metadata.and_then(|it| it.mapping_names.get(&mapping.id.to_string()));
            let stamp = metadata.and_then(|it| it.mapping_stamps.get(&mapping.id.to_string()));
            let dso = Dso {
                name: profile.name(name.map_or(short_name(path), String::as_str)),
                path: profile.name(path),
                build_id: profile.name(stamp.map_or(build_id, String::as_str)),
                is_kernel: kernel.contains(&mapping.id) || path.starts_with("[kernel"),
            };
            mappings.insert(mapping.id, (profile.dsos.intern(dso), mapping));
        }
        Ok(mappings)
    }

    /// Each function's name and source file. rperf demangles its own names when it shows them;
    /// another tool's are shown as that tool wrote them for people, as pprof does.
    fn functions(&mut self) -> Result<HashMap<u64, (Id<Name>, &'a str)>> {
        let Self { tables, metadata, profile, budget, .. } = self;
        let mut functions = HashMap::default();
        for function in &tables.functions {
            let mut names = [function.name, function.system_name].map(|it| tables.string(it));
            if metadata.is_some() {
                names.reverse();
            }
            let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or(UNKNOWN);
            budget.spend(Resource::Steps, name.len() / BYTES_PER_STEP)?;
            functions.insert(function.id, (profile.name(name), tables.string(function.file)));
        }
        Ok(functions)
    }

    pub fn read(mut self) -> Result<Locations> {
        let (mappings, functions) = (self.mappings()?, self.functions()?);
        let Self { tables, metadata, detail, profile, budget } = self;
        let unknown = fileless(profile, UNKNOWN, 0);
        let (unknown, cut) = (profile.function_at(unknown), profile.names.find(CUT));
        let function_of = |line: &proto::Line| {
            functions.get(&line.function).copied().unwrap_or((unknown.name, ""))
        };
        let mut message = proto::Location::default();
        let decode = |message: &mut proto::Location, bytes: &[u8]| {
            message.clear();
            message.merge(bytes).context(DAMAGED)
        };
        // As in pprof, another tool's function is one row even if only some calls of it are inlined.
        let mut has_own_code = HashSet::default();
        for bytes in tables.locations.iter().filter(|_| metadata.is_none()) {
            decode(&mut message, bytes)?;
            budget.spend(Resource::Steps, message.lines.len())?;
            has_own_code.extend(message.lines.last().map(|line| function_of(line).0));
        }
        let first_inlined = metadata.and_then(|it| it.first_inlined_function).unwrap_or(u64::MAX);
        let mut locations = Locations::default();
        for bytes in &tables.locations {
            decode(&mut message, bytes)?;
            let mapping = mappings.get(&message.mapping);
            let dso = mapping.map_or(unknown.dso, |(dso, _)| *dso);
            let in_file = mapping.and_then(|(_, mapping)| {
                message.address.checked_sub(mapping.start)?.checked_add(mapping.file_offset)
            });
            // No file is as large as that: it is a kernel's address, which rperf never keeps.
            let in_file = in_file.filter(|offset| offset >> 48 == 0);
            budget.spend(Resource::Names, message.lines.len().saturating_sub(1))?;
            if message.lines.is_empty() {
                message.lines.push(proto::Line::default());
            }
            let last = message.lines.len() - 1;
            let location = |(index, line): (usize, &proto::Line)| {
                let ((name, file), known_functions) = (function_of(line), profile.functions.len());
                let is_inlined =
                    index < last && !has_own_code.contains(&name) || line.function >= first_inlined;
                let function = profile.functions.intern(Function { dso, name, is_inlined });
                // A cut's offset is its reason, and nameless code is named from its offset later.
                let has_instructions = detail.precision == Precision::Instruction;
                let offset = in_file
                    .filter(|_| has_instructions || name == unknown.name || Some(name) == cut);
                let location =
                    profile.locations.intern(Location { function, offset: offset.unwrap_or(0) });
                if profile.functions.len() > known_functions {
                    budget.spend(Resource::TextBytes, profile.names[name].raw().len())?;
                }
                budget.advance(1 + file.len() / BYTES_PER_STEP, profile)?;
                if has_instructions && !file.is_empty() {
                    let line = Line { file: profile.name(file), number: line.line as u32 };
                    return Ok(with_line(profile, location, line));
                }
                Ok(location)
            };
            let inlined = message.lines.iter().enumerate().map(location).collect::<Result<_>>()?;
            locations.insert(message.id, inlined);
        }
        Ok(locations)
    }
}

/// Gives a location its source line. Runtimes write many lines of a function with no address, or
/// with the same one, so a second line gets a location of its own, with the line as its offset.
fn with_line(profile: &mut Profile, mut location: Id<Location>, line: Line) -> Id<Location> {
    if profile.sources.lines.get(&location).is_some_and(|known| *known != line) {
        let offset = line.number.into();
        location = profile.locations.intern(Location { offset, ..profile.locations[location] });
    }
    profile.sources.lines.entry(location).or_insert(line);
    location
}
