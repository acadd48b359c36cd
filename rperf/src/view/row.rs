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

#[derive(Debug)]
pub struct Row {
    pub codes: Codes,
    /// One of the row's samples, from which its values are read.
    pub example: Sample,
    pub own: Count,
    pub children: Count,
    /// One for each core type of the profile.
    pub parts: SmallVec<[Part; 1]>,
}

// A derived clone copies a `SmallVec` an item at a time, which shows in a large table.
impl Clone for Row {
    fn clone(&self) -> Self {
        let (codes, parts) = (SmallVec::from_slice(&self.codes), SmallVec::from_slice(&self.parts));
        Self { codes, parts, ..*self }
    }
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

    /// Orders rows of equal weight by their values, so that output is the same in every run.
    pub(super) fn tie_break<'a>(&self, profile: &'a Profile, keys: &[Key]) -> impl Ord + use<'a> {
        let value = |key: Key| (key.value)(profile, self.example).order();
        keys.iter().copied().chain([&DSO]).map(value).collect::<SmallVec<[_; 3]>>()
    }

    /// The row's level in a hierarchy.
    pub fn depth(&self) -> usize {
        self.codes.len() - 1
    }
}

/// Which rows of equal weight are put in the order of their values.
#[derive(Clone, Copy)]
pub(super) enum Ties {
    /// Those that reach into so many first rows.
    Among(usize),
    /// Those that end within some screens of the top.
    Loose,
    /// The same, and the rows beyond those screens are dropped.
    OnlyFirst,
}

/// Puts the heaviest first.
pub(super) fn rank<T: Clone>(
    items: &mut Vec<T>,
    row: fn(&T) -> &Row,
    ties: Ties,
    profile: &Profile,
    keys: &[Key],
) {
    const LOOSE_ROWS: usize = 512;
    // Rows are large, so their places are sorted, and each row is then copied once.
    let weights = |row: &Row| Reverse((row.weight(), row.own.period, row.own.samples));
    let mut order: Vec<_> = items.iter().map(|item| weights(row(item))).zip(0..).collect();
    if matches!(ties, Ties::OnlyFirst) && order.len() > LOOSE_ROWS + 1 {
        // One more, which shows whether a run of equal rows ends within the others.
        order.select_nth_unstable(LOOSE_ROWS);
        order.truncate(LOOSE_ROWS + 1);
        order.sort_unstable();
    } else {
        order.sort_by_key(|&(weights, _)| weights);
    }
    let mut ranked = 0;
    for equal in order.chunk_by_mut(|a, b| a.0 == b.0) {
        let is_past = match ties {
            Ties::Among(rows) => ranked >= rows,
            Ties::Loose | Ties::OnlyFirst => ranked + equal.len() > LOOSE_ROWS,
        };
        if is_past {
            break;
        }
        ranked += equal.len();
        equal.sort_by_cached_key(|&(_, index): &(_, usize)| {
            row(&items[index]).tie_break(profile, keys)
        });
    }
    *items = order.into_iter().map(|(_, index)| items[index].clone()).collect();
}
