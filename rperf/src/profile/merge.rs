//! Adds one profile to another. Only what its samples refer to is copied.

use foldhash::HashMap;

use super::{
    Access, Branch, Callers, Data, Dso, EventInfo, EventPart, Extra, Frame, Function, Id, Layout,
    Line, Location, Name, Origin, Profile, Sample, Table, Unit,
};

/// The names that a copy goes by, where they are not the original's.
#[derive(Debug, Default)]
pub struct Renames {
    pub files: HashMap<String, String>,
    pub commands: HashMap<String, String>,
    pub sources: HashMap<String, String>,
    /// For each function, its name and whether it is inlined. Empty if all stay as they are.
    pub functions: Vec<(String, bool)>,
}

impl Profile {
    /// Adds `other`, matching events and core types by name.
    pub fn merge(&mut self, other: &Profile) {
        let (events, core_types) = self.layout.merge(&other.layout);
        self.started = self.started.into_iter().chain(other.started).min();
        self.duration = self.duration.saturating_add(other.duration);
        other.notes.iter().for_each(|note| self.note(note));
        self.add_renamed(other, events, core_types, &Renames::default());
    }

    /// Adds only the samples of `other`, whose events and core types have these indices here.
    pub fn add_renamed(
        &mut self,
        other: &Profile,
        events: Vec<u16>,
        core_types: Vec<u16>,
        renames: &Renames,
    ) {
        let mut copier = Copier {
            renames,
            names: Copies::of(&other.names),
            dsos: Copies::of(&other.dsos),
            functions: Copies::of(&other.functions),
            locations: Copies::of(&other.locations),
            frames: Copies(vec![None; other.frames.len()]),
            origins: Copies::of(&other.origins),
            extras: Copies::of(&other.extras),
            uncopied: Vec::new(),
            from: other,
            to: self,
            events,
            core_types,
        };
        for unit in Unit::ALL {
            for (sample, count) in other.counts_of(unit) {
                let sample = copier.sample(sample);
                copier.to.add_to(unit, sample, count);
            }
        }
        for entry in other.deferred.iter().flatten() {
            let (origin, location) = (copier.origin(entry.origin), copier.location(entry.location));
            copier.to.deferred.iter_mut().for_each(|list| list.push(entry.moved(origin, location)));
        }
        copier.sources();
    }

    /// The same profile without the names and places that no sample refers to.
    pub fn compacted(&self) -> Profile {
        let mut compact = Profile::new(Layout::default());
        compact.deferred = self.defers_detail().then(Vec::new);
        compact.merge(self);
        compact
    }
}

impl Layout {
    /// Gives the indices that `other`'s core types have here.
    pub fn add_core_types(&mut self, other: &Layout) -> Vec<u16> {
        let mut core_types = Vec::new();
        for core_type in &other.core_types {
            let known = self.core_types.iter().position(|ours| ours.name == core_type.name);
            core_types.push(known.unwrap_or(self.core_types.len()) as u16);
            self.core_types.extend(known.is_none().then(|| core_type.clone()));
        }
        core_types
    }

    /// Gives the indices that `other`'s events and core types have here.
    fn merge(&mut self, other: &Layout) -> (Vec<u16>, Vec<u16>) {
        if self.arch.is_empty() {
            self.arch.clone_from(&other.arch);
        }
        let is_mixed = !self.events.is_empty() && self.has_stacks != other.has_stacks;
        self.has_unchecked_stacks |= other.has_unchecked_stacks || is_mixed;
        self.has_stacks |= other.has_stacks;
        let lacks_ranges = |it: &Layout| it.has_branches && !it.has_ranges;
        self.has_ranges =
            (self.has_ranges || other.has_ranges) && !lacks_ranges(self) && !lacks_ranges(other);
        self.has_branches |= other.has_branches;
        self.has_extra_stacks |= other.has_extra_stacks;
        self.lacks_instructions |= other.lacks_instructions;
        self.has_instructions |= other.has_instructions;
        self.has_loads |= other.has_loads;
        let core_types = self.add_core_types(other);
        let mut events: Vec<u16> = Vec::new();
        for event in &other.events {
            // An event that was asked for twice stays two events.
            let is_match = |&index: &usize| {
                self.events[index].name == event.name && !events.contains(&(index as u16))
            };
            let index = (0..self.events.len()).find(is_match).unwrap_or_else(|| {
                self.events.push(EventInfo { parts: Vec::new(), ..event.clone() });
                self.events.len() - 1
            });
            events.push(index as u16);
        }
        self.events.iter_mut().for_each(|event| event.parts.resize(self.core_types.len(), None));
        for (theirs, &index) in other.events.iter().zip(&events) {
            let ours = &mut self.events[usize::from(index)];
            ours.rate = ours.rate.filter(|&rate| Some(rate) == theirs.rate);
            for (core_type, part) in theirs.core_types() {
                let empty = || EventPart { name: part.name.clone(), ..EventPart::default() };
                ours.parts[usize::from(core_types[core_type])].get_or_insert_with(empty).add(part);
            }
        }
        (events, core_types)
    }
}

/// For each entry of a table, the id of its copy once there is one.
struct Copies<T>(Vec<Option<Id<T>>>);

impl<T: std::hash::Hash + Eq> Copies<T> {
    fn of(table: &Table<T>) -> Self {
        Self(vec![None; table.len()])
    }
}

struct Copier<'a> {
    from: &'a Profile,
    to: &'a mut Profile,
    renames: &'a Renames,
    events: Vec<u16>,
    core_types: Vec<u16>,
    names: Copies<Name>,
    dsos: Copies<Dso>,
    functions: Copies<Function>,
    locations: Copies<Location>,
    frames: Copies<Frame>,
    origins: Copies<Origin>,
    extras: Copies<Extra>,
    /// Scratch space for the frames of one chain, innermost first.
    uncopied: Vec<Id<Frame>>,
}

/// Defines a method that copies an entry of `$table` the first time that it is asked for.
macro_rules! copy_once {
    ($method:ident, $table:ident, $type:ty, |$copier:ident, $old:ident $(, $id:ident)?| $new:expr) => {
        fn $method(&mut self, id: Id<$type>) -> Id<$type> {
            if let Some(copy) = self.$table.0[id.index()] {
                return copy;
            }
            let ($old, $copier) = (&self.from.$table[id], &mut *self);
            $(let $id = id;)?
            let new = $new;
            let copy = $copier.to.$table.intern(new);
            *self.$table.0[id.index()].insert(copy)
        }
    };
}

impl Copier<'_> {
    copy_once!(name, names, Name, |this, old| old.clone());
    copy_once!(dso, dsos, Dso, |this, old| Dso {
        name: this.renamed(old.name, &this.renames.files),
        path: this.name(old.path),
        build_id: this.name(old.build_id),
        ..old.clone()
    });
    copy_once!(function, functions, Function, |this, old, id| {
        let dso = this.dso(old.dso);
        match this.renames.functions.get(id.index()) {
            Some((name, is_inlined)) => {
                Function { dso, name: this.to.name(name), is_inlined: *is_inlined }
            }
            None => Function { dso, name: this.name(old.name), ..*old },
        }
    });
    copy_once!(location, locations, Location, |this, old| Location {
        function: this.function(old.function),
        ..*old
    });
    copy_once!(origin, origins, Origin, |this, old| Origin {
        event: this.events[usize::from(old.event)],
        core_type: this.core_types[usize::from(old.core_type)],
        comm: this.renamed(old.comm, &this.renames.commands),
        cgroup: this.name(old.cgroup),
        ..*old
    });
    copy_once!(extra, extras, Extra, |this, old| match *old {
        Extra::None => Extra::None,
        Extra::Branch(old) => Extra::Branch(Branch { source: this.location(old.source), ..old }),
        Extra::Access(old) => {
            let copy =
                |old: Data| Data { object: this.name(old.object), symbol: this.name(old.symbol) };
            Extra::Access(Access { data: old.data.map(copy), ..old })
        }
    });

    fn renamed(&mut self, name: Id<Name>, renames: &HashMap<String, String>) -> Id<Name> {
        match renames.get(self.from.names[name].raw()) {
            Some(new) => self.to.name(new),
            None => self.name(name),
        }
    }

    /// Copies what is known of the source of the locations that have been copied.
    fn sources(&mut self) {
        let sources = &self.from.sources;
        for (location, inlined) in &sources.inlined {
            if let Some(copy) = self.locations.0[location.index()] {
                let inlined = inlined.iter().map(|&inner| self.location(inner)).collect();
                self.to.sources.inlined.insert(copy, inlined);
            }
        }
        for (location, line) in &sources.lines {
            if let Some(copy) = self.locations.0[location.index()] {
                let line = Line { file: self.renamed(line.file, &self.renames.sources), ..*line };
                self.to.sources.lines.insert(copy, line);
            }
        }
    }

    /// A loop, as a chain can be deeper than any thread's stack.
    fn callers(&mut self, mut callers: Callers) -> Callers {
        while let Some(id) = callers.frame().filter(|id| self.frames.0[id.index()].is_none()) {
            self.uncopied.push(id);
            callers = self.from.frames[id].callers;
        }
        let known = callers.frame().and_then(|id| self.frames.0[id.index()]);
        let mut copy = known.map_or(Callers::NONE, Callers::from);
        while let Some(id) = self.uncopied.pop() {
            let location = self.location(self.from.frames[id].location);
            let frame = self.to.frames.intern(Frame { location, callers: copy });
            copy = (*self.frames.0[id.index()].insert(frame)).into();
        }
        copy
    }

    fn sample(&mut self, sample: Sample) -> Sample {
        Sample {
            origin: self.origin(sample.origin),
            location: self.location(sample.location),
            callers: self.callers(sample.callers),
            extra: self.extra(sample.extra),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::example::{add, empty};

    #[test]
    fn copies_a_chain_of_a_million_frames() {
        let mut profile = empty(&["cycles"], &["cpu"]);
        add(&mut profile, (0, 0), "app;app!again", 1, 1);
        let (leaf, count) = profile.samples().next().unwrap();
        let callers = (0..1_000_000).fold(Callers::NONE, |callers, _| {
            profile.frames.intern(Frame { location: leaf.location, callers }).into()
        });
        profile.add(Sample { callers, ..leaf }, count);
        let copy = profile.compacted();
        let depths = copy.samples().map(|(sample, _)| copy.call_sites(sample.callers).count());
        assert_eq!(Vec::from_iter(depths), [0, 1_000_000]);
    }
}
