//! The very files whose instructions were sampled, kept open so that they can be disassembled.

use foldhash::HashMap;

use super::{Dso, Id, Profile};
use crate::symbols::Binary;

#[derive(Clone, Debug, Default)]
pub struct Binaries {
    pub files: HashMap<Id<Dso>, Binary>,
    /// How many stay open for their samples' sake, once their source has closed them.
    pub spare: usize,
}

impl Profile {
    /// Of the files that their source has closed, lets go of all but the hottest.
    pub fn release_binaries(&mut self) {
        let closed = self.binaries.files.iter().filter(|(_, file)| !file.is_in_use());
        let mut closed: Vec<Id<Dso>> = closed.map(|(dso, _)| *dso).collect();
        if self.binaries.spare > 0 && !closed.is_empty() {
            let mut samples = vec![0u64; self.dsos.len()];
            for (_, frame) in self.frames.iter() {
                samples[self.function_at(frame.location).dso.index()] = 1;
            }
            for (sample, count) in self.samples() {
                samples[self.function_at(sample.location).dso.index()] += count.samples;
            }
            closed.sort_by_key(|dso| std::cmp::Reverse(samples[dso.index()]));
            let sampled = closed.partition_point(|dso| samples[dso.index()] > 0);
            closed.drain(..sampled.min(self.binaries.spare));
        }
        closed.iter().for_each(|dso| drop(self.binaries.files.remove(dso)));
    }
}
