//! The very files whose instructions were sampled, kept open so that they can be disassembled.

use foldhash::HashMap;

use super::{Dso, Id, Profile};
use crate::symbols::Binary;

#[derive(Clone, Debug, Default)]
pub struct Binaries {
    /// `None` if a `Dso` without a build id may stand for several files.
    pub files: HashMap<Id<Dso>, Option<Binary>>,
    /// How many stay open for their samples' sake, once their source has closed them.
    pub spare: usize,
}

impl Profile {
    fn has_build_id(&self, dso: Id<Dso>) -> bool {
        !self.names[self.dsos[dso].build_id].raw().is_empty()
    }

    pub fn offer_binary(&mut self, dso: Id<Dso>, file: Binary) {
        let is_same =
            |known: &Option<Binary>| known.as_ref().is_some_and(|it| it.is_same_file(&file));
        let is_sure = self.has_build_id(dso) || self.binaries.files.get(&dso).is_none_or(is_same);
        self.binaries.files.insert(dso, is_sure.then_some(file));
    }

    /// Of the files that their source has closed, lets go of all but the hottest.
    pub fn release_binaries(&mut self) {
        let is_closed = |file: &Option<Binary>| file.as_ref().is_some_and(|file| !file.is_in_use());
        let closed = self.binaries.files.iter().filter(|(_, file)| is_closed(file));
        let mut closed: Vec<Id<Dso>> = closed.map(|(dso, _)| *dso).collect();
        let mut samples = vec![0u64; if closed.is_empty() { 0 } else { self.dsos.len() }];
        if self.binaries.spare > 0 && !closed.is_empty() {
            for (sample, count) in self.samples() {
                samples[self.function_at(sample.location).dso.index()] += count.samples;
            }
            for (_, frame) in self.frames.iter() {
                let samples = &mut samples[self.function_at(frame.location).dso.index()];
                *samples = (*samples).max(1);
            }
        }
        closed.sort_by_key(|dso| std::cmp::Reverse(samples[dso.index()]));
        for (rank, dso) in closed.into_iter().enumerate() {
            let is_sampled = samples[dso.index()] > 0;
            if is_sampled && rank < self.binaries.spare {
                continue;
            }
            // The next file at this path must not be taken for the one that has these samples.
            match is_sampled && !self.has_build_id(dso) {
                true => self.binaries.files.insert(dso, None),
                false => self.binaries.files.remove(&dso),
            };
        }
    }

    /// Lets go of the files that can be found again.
    pub fn release_binaries_with_build_ids(&mut self) {
        let mut files = std::mem::take(&mut self.binaries.files);
        files.retain(|&dso, _| !self.has_build_id(dso));
        self.binaries.files = files;
    }

    /// `copies` gives the id here of each of `other`'s files. The first `known` were here before.
    pub(super) fn merge_binaries(
        &mut self,
        other: &Self,
        copies: &[Option<Id<Dso>>],
        known: usize,
    ) {
        self.binaries.spare = self.binaries.spare.max(other.binaries.spare);
        for (theirs, ours) in other.dsos.iter().zip(copies).filter_map(|(a, b)| Some((a.0, (*b)?)))
        {
            let was_open = self.binaries.files.contains_key(&ours);
            match other.binaries.files.get(&theirs) {
                Some(Some(file))
                    if was_open || ours.index() >= known || self.has_build_id(ours) =>
                {
                    self.offer_binary(ours, file.clone())
                }
                None if !was_open || self.has_build_id(ours) => {}
                _ => drop(self.binaries.files.insert(ours, None)),
            }
        }
    }
}
