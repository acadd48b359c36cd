//! Writes a profile as gzipped pprof.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use prost::{Message, encoding};

use super::code::short_name;
use super::container::NAMES_PER_MAPPING;
use super::ids::{Functions, Ids, function_of, functions};
use super::labels::{self, Value};
use super::limits::{BYTES_PER_STEP, Limits, MAX_DEPTH, REMEDY, Resource, steps_to_decode};
use super::metadata::{Metadata, VERSION};
use super::padding::PaddedGzip;
use super::proto::{self, field};
use super::used::Used;
use super::{extras, spread, value_types};
use crate::machine::Rate;
use crate::profile::{Count, Extra, Id, Location, Name, Profile, Sample, Unit};
use crate::symbols::is_stamp;

struct Writer<'a> {
    profile: &'a Profile,
    used: &'a Used,
    stand_ins: Vec<Id<Location>>,
    /// Also adds up what reading the file will take.
    out: PaddedGzip,
    strings: IndexSet<Cow<'a, str>, RandomState>,
    strings_written: usize,
    buffer: Vec<u8>,
}

pub fn write(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    if !write_within(out, profile, Limits::Usual)? {
        writeln!(io::stderr(), "rperf: the profile is past the limits for reading; {REMEDY}").ok();
    }
    Ok(())
}

/// Tells whether a reader with these limits will accept the file.
pub(super) fn write_within(
    out: &mut dyn Write,
    profile: &Profile,
    limits: Limits,
) -> io::Result<bool> {
    let used = &Used::of(profile);
    let mut writer = Writer {
        profile,
        used,
        stand_ins: spread::stand_ins(profile, used),
        out: PaddedGzip::new(),
        strings: IndexSet::from_iter(["".into()]),
        strings_written: 0,
        buffer: Vec::new(),
    };
    let mappings = writer.mappings()?;
    let functions = functions(profile, used);
    writer.header(&mappings, &functions)?;
    let locations = writer.code(&mappings, &functions)?;
    writer.put_new_strings()?;
    Unit::ALL.into_iter().try_for_each(|unit| writer.samples(unit, &locations))?;
    writer.out.cost.add_model(profile, used);
    writer.out.finish(out, limits)
}

impl<'a> Writer<'a> {
    fn string(&mut self, text: impl Into<Cow<'a, str>>) -> u64 {
        self.strings.insert_full(text.into()).0 as u64
    }

    fn put(&mut self, field: u32, message: &impl Message) -> io::Result<()> {
        self.buffer.clear();
        encoding::message::encode(field, message, &mut self.buffer);
        let (cost, bytes) = (&mut self.out.cost, self.buffer.len());
        cost.raise(Resource::MessageBytes, bytes);
        match field {
            field::SAMPLE => cost.add(Resource::Steps, steps_to_decode(bytes)),
            field::MAPPING => cost.add(Resource::Names, NAMES_PER_MAPPING),
            _ => cost.add(Resource::Names, 1),
        }
        self.out.append(&self.buffer)
    }

    /// Strings are written before the samples that use them, so a file that is cut off keeps its names.
    fn put_new_strings(&mut self) -> io::Result<()> {
        self.buffer.clear();
        for text in &self.strings[self.strings_written..] {
            encoding::encode_key(
                field::STRING,
                encoding::WireType::LengthDelimited,
                &mut self.buffer,
            );
            encoding::encode_varint(text.len() as u64, &mut self.buffer);
            self.buffer.extend(text.bytes());
            self.out.cost.add(Resource::Names, 1);
            self.out.cost.add(Resource::TextBytes, text.len());
            self.out.cost.raise(Resource::MessageBytes, text.len());
        }
        self.strings_written = self.strings.len();
        self.out.append(&self.buffer)
    }

    /// Each file is mapped at 0, so an address is an offset in it.
    fn mappings(&mut self) -> io::Result<Ids> {
        let profile = self.profile;
        let dso_of = |location: Id<Location>| profile.function_at(location).dso.index();
        let (mut limits, mut weights) =
            (vec![0; profile.dsos.len()], vec![0u64; profile.dsos.len()]);
        for &id in &self.used.locations {
            let end = profile.locations[id].offset.saturating_add(1);
            limits[dso_of(id)] = limits[dso_of(id)].max(end);
        }
        profile.samples().for_each(|(sample, count)| {
            weights[dso_of(sample.location)] += count.samples.min(u32::MAX.into())
        });
        // pprof takes the first mapping for the main program.
        let mut order = self.used.dsos.clone();
        order.sort_by_key(|&id| {
            (profile.dsos[id].is_kernel, std::cmp::Reverse(weights[id.index()]))
        });
        for (&dso, id) in order.iter().zip(1..) {
            let path = self.string(profile.names[profile.dsos[dso].path].raw());
            let identity = profile.names[profile.dsos[dso].build_id].raw();
            let build_id = self.string(if is_stamp(identity) { "" } else { identity });
            let limit = limits[dso.index()];
            self.put(
                field::MAPPING,
                &proto::Mapping {
                    id,
                    start: 0,
                    limit,
                    file_offset: 0,
                    path,
                    build_id,
                    has_functions: true,
                },
            )?;
        }
        Ok(Ids::in_order(&order, profile.dsos.len()))
    }

    fn header(&mut self, mappings: &Ids, functions: &Functions) -> io::Result<()> {
        let profile = self.profile;
        let mut header = proto::Header::default();
        for (index, event) in profile.layout.events.iter().enumerate() {
            let types = value_types::of_event(index, event).map(|(name, unit)| proto::ValueType {
                name: self.string(value_types::storable(&name)),
                unit: self.string(unit),
            });
            types.iter().try_for_each(|value_type| self.put(field::SAMPLE_TYPE, value_type))?;
            if index == 0 {
                (header.period_type, header.default_sample_type) = (Some(types[1]), types[1].name);
                header.period = match event.rate {
                    Some(Rate::Period(period)) => period as i64,
                    Some(Rate::Frequency(hertz)) if event.is_clock => {
                        (1_000_000_000 / hertz.max(1)) as i64
                    }
                    _ => 1,
                };
            }
        }
        for (name, unit) in extras::value_types(&profile.layout) {
            let name = value_types::storable(&name);
            let value_type = proto::ValueType { name: self.string(name), unit: self.string(unit) };
            self.put(field::SAMPLE_TYPE, &value_type)?;
        }
        let name = |name| Name::raw(&profile.names[name]);
        let dsos = || self.used.dsos.iter().map(|&id| (id, &profile.dsos[id]));
        let renamed = dsos().filter(|(_, dso)| name(dso.name) != short_name(name(dso.path)));
        let metadata = Metadata {
            version: VERSION,
            layout: profile.layout.clone(),
            notes: profile.notes.clone(),
            is_spread: self.stand_ins.iter().zip(0..).any(|(id, index)| id.index() != index),
            kernel_mappings: dsos()
                .filter(|(_, dso)| dso.is_kernel)
                .map(|(id, _)| mappings.of(id))
                .collect(),
            first_inlined_function: functions
                .iter()
                .position(|&(id, _)| profile.functions[id].is_inlined)
                .map(|index| index as u64 + 1),
            mapping_stamps: dsos()
                .filter(|(_, dso)| is_stamp(name(dso.build_id)))
                .map(|(id, dso)| (mappings.of(id).to_string(), name(dso.build_id).to_owned()))
                .collect(),
            mapping_names: renamed
                .map(|(id, dso)| (mappings.of(id).to_string(), name(dso.name).to_owned()))
                .collect(),
        };
        header.comments.push(self.string(metadata.to_comment()));
        header.time_nanos = profile
            .started
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
            .unwrap_or_default()
            .as_nanos() as i64;
        header.duration_nanos = profile.duration.as_nanos() as i64;
        self.out.append(&header.encode_to_vec())
    }

    /// Writes functions and locations in the order of the code, which compresses best.
    fn code(&mut self, mappings: &Ids, functions: &Functions) -> io::Result<Ids> {
        let profile = self.profile;
        let mapping_of = |location: Id<Location>| mappings.of(profile.function_at(location).dso);
        let all = self.used.locations.iter().copied();
        let mut order: Vec<Id<Location>> =
            all.filter(|&id| self.stand_ins[id.index()] == id).collect();
        order.sort_by_cached_key(|&id| {
            (mapping_of(id), profile.locations[id].function.index(), profile.locations[id].offset)
        });
        for (&(function, file), id) in functions.iter().zip(1..) {
            let name = &profile.names[profile.functions[function].name];
            let (name, system_name) = (self.string(name.demangled()), self.string(name.raw()));
            let file = file.map_or(0, |file| self.string(profile.names[file].raw()));
            self.put(field::FUNCTION, &proto::Function { id, name, system_name, file })?;
        }
        for (&entry, id) in order.iter().zip(1..) {
            let (function, offset) = (function_of(profile, entry), profile.locations[entry].offset);
            let line = profile.sources.lines.get(&entry).map_or(0, |line| line.number.into());
            let function = functions.get_index_of(&function).map_or(0, |index| index as u64 + 1);
            let lines = vec![proto::Line { function, line }];
            self.put(
                field::LOCATION,
                &proto::Location { id, mapping: mapping_of(entry), address: offset, lines },
            )?;
        }
        let written = Ids::in_order(&order, profile.locations.len());
        Ok(Ids(self.stand_ins.iter().map(|&stand_in| written.of(stand_in)).collect()))
    }

    fn samples(&mut self, unit: Unit, locations: &Ids) -> io::Result<()> {
        let profile = self.profile;
        let mut samples: Vec<_> = profile.counts_of(unit).collect();
        samples.sort_by_key(|(sample, _)| {
            (
                sample.origin.index(),
                sample.extra.index(),
                sample.callers.frame().map(Id::index),
                locations.of(sample.location),
                profile.locations[sample.location].offset,
            )
        });
        let mut message = proto::Sample::default();
        let width = 2 * profile.layout.events.len() + extras::value_types(&profile.layout).len();
        for alike in samples.chunk_by(|a, b| (a.0.origin, a.0.extra) == (b.0.origin, b.0.extra)) {
            let origin = &profile.origins[alike[0].0.origin];
            let extra = profile.extras[alike[0].0.extra];
            let Some(columns) = extras::columns(&profile.layout, unit, origin.event.into()) else {
                continue;
            };
            // A branch's source is written as the caller of its target.
            let source = if let Extra::Branch(branch) = extra { Some(branch.source) } else { None };
            message.labels = labels::of_origin(profile, origin)
                .chain(extras::labels(profile, extra))
                .map(|(key, value)| self.label(key, value))
                .collect();
            self.put_new_strings()?;
            message.values = vec![0; width];
            let texts = message.labels.iter().map(|label| self.strings[label.text as usize].len());
            let steps = profile.layout.events.len() + texts.sum::<usize>() / BYTES_PER_STEP;
            let place =
                |(sample, _): &(Sample, Count)| (sample.callers, locations.of(sample.location));
            for same_place in alike.chunk_by(|a, b| place(a) == place(b)) {
                let offset = |location| profile.locations[location].offset;
                let parts: Vec<_> = same_place
                    .iter()
                    .map(|(sample, count)| (offset(sample.location), *count))
                    .collect();
                let (sample, count) =
                    (same_place[0].0, parts.iter().map(|(_, count)| *count).sum::<Count>());
                spread::write(
                    &mut message,
                    offset(self.stand_ins[sample.location.index()]),
                    count,
                    &parts,
                );
                let stack = [sample.location]
                    .into_iter()
                    .chain(source)
                    .chain(profile.call_sites(sample.callers));
                message.locations.splice(.., stack.map(|location| locations.of(location)));
                let values =
                    [count.samples, count.period].map(|value| value.try_into().unwrap_or(i64::MAX));
                (message.values[columns[0]], message.values[columns[1]]) = values.into();
                let depth = message.locations.len();
                self.out.cost.add(Resource::Steps, steps + depth + parts.len());
                // A stack that is cut when it is read shares no frames with the others.
                self.out.cost.add(Resource::Frames, if depth > MAX_DEPTH { MAX_DEPTH } else { 0 });
                self.put(field::SAMPLE, &message)?;
            }
        }
        Ok(())
    }

    fn label(&mut self, key: &'a str, value: Value<'a>) -> proto::Label {
        let key = self.string(key);
        match value {
            Value::Text(text) => proto::Label { key, text: self.string(text), number: 0, unit: 0 },
            // pprof drops a label of 0 unless it has a unit.
            Value::Number(number) => {
                proto::Label { key, text: 0, number, unit: if number == 0 { key } else { 0 } }
            }
        }
    }
}
