//! A row of a table: the samples that agree on every sort key.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::keys::{DSO, Key};
use crate::profile::{Count, Profile, Sample};

/// Fewer samples than this say too little about a ratio.
const IPC_SAMPLES: u64 = 50;

/// The code of each sort key.
pub type Codes = SmallVec<[u64; 3]>;

/// A row's counts on one core type, or on all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub own: Count,
    /// With all that it called.
    pub children: Count,
    /// In a table of cycles, the same row's instructions.
    pub instructions: Count,
}

impl Part {
    pub fn weight(&self) -> u64 {
        self.children.period.max(self.own.period)
    }

    pub fn ipc(&self) -> Option<f64> {
        let is_sure = self.own.samples >= IPC_SAMPLES
            && self.instructions.samples >= IPC_SAMPLES
            && self.own.period > 0;
        is_sure.then(|| self.instructions.period as f64 / self.own.period as f64)
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.own += other.own;
        self.children += other.children;
        self.instructions += other.instructions;
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    pub codes: Codes,
    /// One of the row's samples, from which its values are read.
    pub example: Sample,
    pub own: Count,
    pub children: Count,
    /// One for each core type of the profile.
    pub parts: SmallVec<[Part; 1]>,
}

impl Row {
    pub(super) fn new(codes: Codes, example: Sample, core_types: usize) -> Self {
        Self {
            codes,
            example,
            own: Count::default(),
            children: Count::default(),
            parts: smallvec![Part::default(); core_types],
        }
    }

    pub(super) fn add(&mut self, core_type: usize, part: &Part) {
        self.own += part.own;
        self.children += part.children;
        self.parts[core_type].add(part);
    }

    /// What rows are ranked and limited by. `children` is zero in a view without it.
    pub fn weight(&self) -> u64 {
        self.children.period.max(self.own.period)
    }

    /// The row's level in a hierarchy.
    pub fn depth(&self) -> usize {
        self.codes.len() - 1
    }
}

/// Puts the heaviest first. Among the first `limit`, equal weights are in the order of their values.
pub(super) fn rank<T>(
    items: &mut [T],
    row: fn(&T) -> &Row,
    limit: usize,
    profile: &Profile,
    keys: &[Key],
) {
    let weights =
        |item: &T| Reverse((row(item).weight(), row(item).own.period, row(item).own.samples));
    items.sort_unstable_by_key(weights);
    let mut ranked = 0;
    for ties in items.chunk_by_mut(|a, b| weights(a) == weights(b)) {
        if ranked >= limit {
            break;
        }
        ranked += ties.len();
        ties.sort_by_cached_key(|item| {
            let values = keys
                .iter()
                .copied()
                .chain([&DSO])
                .map(|key| (key.value)(profile, row(item).example).order());
            values.collect::<SmallVec<[_; 3]>>()
        });
    }
}
