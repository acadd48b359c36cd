//! The numbers by which a written file refers to its mappings, functions and locations.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::used::Used;
use crate::profile::{Function, Id, Location, Name, Profile};

/// In pprof it is the function, not the line, that has a source file.
pub type Functions = IndexSet<(Id<Function>, Option<Id<Name>>), RandomState>;

pub fn function_of(profile: &Profile, location: Id<Location>) -> (Id<Function>, Option<Id<Name>>) {
    let file = profile.sources.lines.get(&location).map(|line| line.file);
    (profile.locations[location].function, file)
}

/// In the order of their ids, with the inlined ones last.
pub fn functions(profile: &Profile, used: &Used) -> Functions {
    let mut all: Functions = used.locations.iter().map(|&id| function_of(profile, id)).collect();
    all.sort_by_cached_key(|&(id, _)| {
        let function = profile.functions[id];
        (function.is_inlined, function.dso.index(), id.index())
    });
    all
}

/// The pprof id of each entry of a table.
pub struct Ids(pub Vec<u64>);

impl Ids {
    pub fn in_order<T>(order: &[Id<T>], entries: usize) -> Self {
        let mut ids = vec![0; entries];
        order.iter().zip(1..).for_each(|(entry, id)| ids[entry.index()] = id);
        Self(ids)
    }

    pub fn of<T>(&self, entry: Id<T>) -> u64 {
        self.0[entry.index()]
    }
}
