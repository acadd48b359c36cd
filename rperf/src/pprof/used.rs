//! The entries of a profile's tables that its samples refer to. The others, such as the names of
//! samples that have decayed or been zeroed, are not written.

use crate::profile::{Dso, Extra, Function, Id, Location, Profile, Unit};

pub struct Used {
    pub dsos: Vec<Id<Dso>>,
    pub functions: Vec<Id<Function>>,
    pub locations: Vec<Id<Location>>,
    /// How many there are of these.
    pub frames: usize,
    pub origins: usize,
    pub extras: usize,
}

/// A mark for each entry of a table.
struct Marks(Vec<bool>);

impl Marks {
    fn of<T>(entries: usize, ids: impl IntoIterator<Item = Id<T>>) -> Self {
        let mut marks = Self(vec![false; entries]);
        ids.into_iter().for_each(|id| _ = marks.insert(id));
        marks
    }

    /// Tells whether it is new.
    fn insert<T>(&mut self, id: Id<T>) -> bool {
        !std::mem::replace(&mut self.0[id.index()], true)
    }

    fn ids<T>(&self) -> impl Iterator<Item = Id<T>> {
        (0..self.0.len()).filter(|&index| self.0[index]).map(Id::from_index)
    }
}

impl Used {
    pub fn of(profile: &Profile) -> Self {
        let samples =
            || Unit::ALL.into_iter().flat_map(|unit| profile.counts_of(unit)).map(|it| it.0);
        let mut locations = Marks::of(profile.locations.len(), samples().map(|it| it.location));
        let (mut is_counted, mut frames) = (Marks(vec![false; profile.frames.len()]), 0);
        for sample in samples() {
            if let Extra::Branch(branch) = profile.extras[sample.extra] {
                locations.insert(branch.source);
            }
            let mut callers = sample.callers;
            while let Some(frame) = callers.frame().filter(|&frame| is_counted.insert(frame)) {
                locations.insert(profile.frames[frame].location);
                (callers, frames) = (profile.frames[frame].callers, frames + 1);
            }
        }
        let functions = locations.ids().map(|id| profile.locations[id].function);
        let functions = Marks::of(profile.functions.len(), functions);
        let dsos =
            Marks::of(profile.dsos.len(), functions.ids().map(|id| profile.functions[id].dso));
        let origins = Marks::of(profile.origins.len(), samples().map(|it| it.origin));
        let extras = Marks::of(profile.extras.len(), samples().map(|it| it.extra));
        Self {
            dsos: dsos.ids().collect(),
            functions: functions.ids().collect(),
            locations: locations.ids().collect(),
            frames,
            origins: origins.ids::<()>().count(),
            extras: extras.ids::<()>().count(),
        }
    }
}
