//! What a branch or a memory access has that a plain sample lacks.

use std::collections::BTreeMap;

use rperf_common::branch::{self, BranchType, COUNTERS, Flags, TYPES};
use rperf_common::load::Load;
use serde::{Deserialize, Serialize};

use super::{Id, Location, Name};

/// What is counted. A profile keeps each apart, as they do not add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    #[default]
    Samples,
    /// Each entry of a branch stack, with a period of 1. Its location is its target, as in perf.
    Branches,
    /// Memory accesses, whose period is their latency.
    Loads,
}

impl Unit {
    pub const ALL: [Self; 3] = [Self::Samples, Self::Branches, Self::Loads];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extra {
    None,
    Branch(Branch),
    Access(Access),
}

impl Extra {
    /// The id of [`Extra::None`] in every profile.
    pub const NONE: Id<Self> = Id::from_index(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Branch {
    pub source: Id<Location>,
    pub branch_type: BranchType,
    pub is_mispredicted: Option<bool>,
    /// Since the branch before; 0 if not known or not kept.
    pub cycles: u16,
    /// See [`Flags::range`].
    pub range: Option<u32>,
}

impl Branch {
    pub fn new(source: Id<Location>, branch_type: BranchType, flags: Flags) -> Self {
        let (is_mispredicted, cycles) = (flags.is_mispredicted(), flags.cycles());
        Self { source, branch_type, is_mispredicted, cycles, range: flags.range() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// A `perf_mem_data_src`.
    pub source: u64,
    /// Unless they were asked for, only the first is kept, and rounded.
    pub weights: [u32; 3],
    pub data: Option<Data>,
}

impl Access {
    pub fn new(load: Load, data: Option<Data>) -> Self {
        let Load { source, weights, .. } = load;
        let weights = [weights as u32, (weights >> 32 & 0xffff) as u32, (weights >> 48) as u32];
        Self { source, weights, data }
    }
}

/// What was accessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Data {
    pub object: Id<Name>,
    /// A variable and an offset in it, or else the address.
    pub symbol: Id<Name>,
}

/// perf's names, in the order of the counters.
#[rustfmt::skip]
const NAMES: [&str; COUNTERS] = [
    "N/A", "COND", "UNCOND", "IND", "CALL", "IND_CALL", "RET", "SYSCALL", "SYSRET", "COND_CALL",
    "COND_RET", "ERET", "IRQ", "SERROR", "NO_TX", "FAULT_ALGN", "FAULT_DATA", "FAULT_INST",
    "ARCH_1", "ARCH_2", "ARCH_3", "ARCH_4", "ARCH_5",
    "COND_FWD", "COND_BWD", "CROSS_4K", "CROSS_2M", "MISPREDICTED",
];

pub fn branch_type_name(branch_type: BranchType) -> &'static str {
    NAMES[usize::from(branch_type.0)]
}

pub fn branch_type_named(name: &str) -> BranchType {
    BranchType(NAMES[..TYPES].iter().position(|known| *known == name).unwrap_or(0) as u8)
}

/// Exact counts of branches. A file holds them by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, u64>", into = "BTreeMap<String, u64>")]
pub struct BranchStats(pub [u64; COUNTERS]);

impl BranchStats {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, counts: impl IntoIterator<Item = u64>) {
        self.0.iter_mut().zip(counts).for_each(|(sum, count)| *sum = sum.saturating_add(count));
    }

    /// Gives a type to branches that were counted without one.
    #[inline]
    pub fn retype(&mut self, branch_type: BranchType, from: u64, to: u64, count: u64) {
        self.0[0] = self.0[0].saturating_sub(count);
        branch::classify_as(branch_type, from, to, |counter| self.0[counter] += count);
    }

    /// The lines of perf's table.
    pub fn lines(&self) -> impl Iterator<Item = (&'static str, u64)> + Clone + '_ {
        self.named((branch::FORWARD..=branch::CROSS_2M).chain(1..TYPES))
    }

    pub fn by_type(&self) -> impl Iterator<Item = (&'static str, u64)> + '_ {
        self.named(1..TYPES)
    }

    fn named(
        &self,
        counters: impl Iterator<Item = usize> + Clone,
    ) -> impl Iterator<Item = (&'static str, u64)> + Clone {
        counters.map(|counter| (NAMES[counter], self.0[counter])).filter(|(_, count)| *count > 0)
    }

    /// What the shares of perf's table are of.
    pub fn typed(&self) -> u64 {
        self.sum(1..BranchType::FIRST_EXTENDED.0.into())
    }

    pub fn total(&self) -> u64 {
        self.sum(0..TYPES)
    }

    pub fn untyped(&self) -> u64 {
        self.0[0]
    }

    pub fn mispredicted(&self) -> u64 {
        self.0[branch::MISPREDICTED]
    }

    fn sum(&self, counters: std::ops::Range<usize>) -> u64 {
        self.0[counters].iter().copied().fold(0, u64::saturating_add)
    }
}

impl<'a> std::iter::Sum<&'a Self> for BranchStats {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum.add(part.0));
        sum
    }
}

impl From<BTreeMap<String, u64>> for BranchStats {
    fn from(named: BTreeMap<String, u64>) -> Self {
        Self(NAMES.map(|name| named.get(name).copied().unwrap_or(0)))
    }
}

impl From<BranchStats> for BTreeMap<String, u64> {
    fn from(stats: BranchStats) -> Self {
        stats.named(0..COUNTERS).map(|(name, count)| (name.to_owned(), count)).collect()
    }
}
