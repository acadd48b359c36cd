//! What a profile measured, and on what kind of machine.

use serde::{Deserialize, Serialize};

use super::{BranchStats, Unit};
use crate::machine::{CoreType, CpuSet, Event, Rate};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// As `uname -m` prints it.
    pub arch: String,
    /// Never empty.
    pub core_types: Vec<CoreTypeInfo>,
    pub events: Vec<EventInfo>,
    /// Whether samples come with their callers.
    pub has_stacks: bool,
    /// Whether some come from a walk that does not tell if it reached the root.
    #[serde(default)]
    pub has_unchecked_stacks: bool,
    #[serde(default)]
    pub has_branches: bool,
    /// Whether branches have their very instructions, and the ranges that follow them.
    #[serde(default)]
    pub has_ranges: bool,
    /// Whether branches and memory accesses come with their callers too.
    #[serde(default)]
    pub has_extra_stacks: bool,
    #[serde(default)]
    pub has_loads: bool,
    /// Whether some locations stand for whole functions, so that their offsets tell nothing.
    #[serde(default)]
    pub lacks_instructions: bool,
    /// The opposite, which a file of the agent has to say: those of the first release say neither.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_instructions: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CoreTypeInfo {
    pub name: String,
    /// A CPU list such as `0-15`; empty if unknown.
    pub cpus: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EventInfo {
    /// The name without a core PMU, such as `cycles`.
    pub name: String,
    /// Whether periods are nanoseconds of CPU time.
    pub is_clock: bool,
    /// What the periods of another tool's event are in, such as `bytes`. See [`Self::unit`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// What another tool calls the number of samples, such as `alloc_objects`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub samples_name: Option<String>,
    /// Periods have no sign, so an event's negative values are a second event, which names it here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub negative_of: Option<String>,
    pub rate: Option<Rate>,
    /// For each core type, the event's part there, unless it does not run there.
    pub parts: Vec<Option<EventPart>>,
}

/// An event on one core type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EventPart {
    /// perf's name for it, such as `cpu_core/cycles/`.
    pub name: String,
    /// Samples that rperf or the recording dropped.
    pub lost: u64,
    /// The period of those samples; 0 if the source does not know it.
    #[serde(default)]
    pub lost_period: u64,
    /// The period that the kernel counted and never sampled.
    pub unsampled: u64,
    #[serde(default, skip_serializing_if = "BranchStats::is_empty")]
    pub branches: BranchStats,
}

/// The core types that one table, or one row of counts, adds up.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub name: String,
    /// The one core type of an unmerged slice on a hybrid machine.
    pub core_type: Option<usize>,
    /// Never empty.
    pub core_types: Vec<usize>,
}

impl Layout {
    /// The layout of a run on this machine.
    pub fn live<'a>(
        core_types: &[CoreType],
        online: &CpuSet,
        events: impl Iterator<Item = (&'a Event, Option<Rate>)>,
    ) -> Self {
        let event = |(event, rate): (&Event, _)| {
            let part = |core_type| {
                event.name_on(core_type).map(|name| EventPart { name, ..EventPart::default() })
            };
            let parts = core_types.iter().map(part).collect();
            let (name, is_clock) = (event.name.clone(), event.is_clock);
            EventInfo { name, is_clock, rate, parts, ..EventInfo::default() }
        };
        let core_type = |core_type: &CoreType| CoreTypeInfo {
            name: core_type.name.clone(),
            cpus: core_type.cpus.intersection(online).to_string(),
        };
        Self {
            arch: std::env::consts::ARCH.replace("powerpc64", "ppc64le"),
            core_types: core_types.iter().map(core_type).collect(),
            events: events.map(event).collect(),
            ..Self::default()
        }
    }

    /// How every command shows an event: once if merged, else once for each of its core types.
    pub fn slices(&self, event: &EventInfo, merge: bool) -> Vec<Slice> {
        let core_types: Vec<usize> = event.core_types().map(|(core_type, _)| core_type).collect();
        if merge && self.is_hybrid() && !core_types.is_empty() {
            return vec![Slice { name: event.name.clone(), core_type: None, core_types }];
        }
        let alone = |(core_type, part): (usize, &EventPart)| Slice {
            name: part.name.clone(),
            core_type: self.is_hybrid().then_some(core_type),
            core_types: vec![core_type],
        };
        event.core_types().map(alone).collect()
    }

    pub fn has(&self, unit: Unit) -> bool {
        match unit {
            Unit::Samples => true,
            Unit::Branches => self.has_branches,
            Unit::Loads => self.has_loads,
        }
    }

    pub fn is_hybrid(&self) -> bool {
        self.core_types.len() > 1
    }

    /// Whether any event runs on more than one core type.
    pub fn can_merge(&self) -> bool {
        self.events.iter().any(|event| event.core_types().count() > 1)
    }

    pub fn parts_mut(&mut self) -> impl Iterator<Item = &mut EventPart> {
        self.events.iter_mut().flat_map(|event| event.parts.iter_mut().flatten())
    }
}

impl EventPart {
    pub fn add(&mut self, other: &Self) {
        self.lost = self.lost.saturating_add(other.lost);
        self.lost_period = self.lost_period.saturating_add(other.lost_period);
        self.unsampled = self.unsampled.saturating_add(other.unsampled);
        self.branches.add(other.branches.0);
    }

    /// Starts counting afresh.
    pub fn zero(&mut self) {
        *self = Self { name: std::mem::take(&mut self.name), ..Self::default() };
    }
}

impl EventInfo {
    /// What periods are in, by pprof's names: `nanoseconds`, `bytes`, `count` or a file's own word.
    pub fn unit(&self) -> &str {
        self.unit.as_deref().unwrap_or(if self.is_clock { "nanoseconds" } else { "count" })
    }

    /// The core types on which the event runs, with its part on each.
    pub fn core_types(&self) -> impl Iterator<Item = (usize, &EventPart)> {
        self.parts
            .iter()
            .enumerate()
            .filter_map(|(core_type, part)| Some((core_type, part.as_ref()?)))
    }
}
