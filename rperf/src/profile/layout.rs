//! What a profile measured, and on what kind of machine.

use serde::{Deserialize, Serialize};

use crate::machine::Rate;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// As `uname -m` prints it.
    pub arch: String,
    /// Never empty.
    pub core_types: Vec<CoreTypeInfo>,
    pub events: Vec<EventInfo>,
    /// Whether samples come with their callers.
    pub has_stacks: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CoreTypeInfo {
    pub name: String,
    /// A CPU list such as `0-15`; empty if unknown.
    pub cpus: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventInfo {
    /// The name without a core PMU, such as `cycles`.
    pub name: String,
    /// Whether periods are nanoseconds.
    pub is_clock: bool,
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
    /// The period that the kernel counted and never sampled.
    pub unsampled: u64,
}

impl Layout {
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

impl EventInfo {
    /// The core types on which the event runs, with its part on each.
    pub fn core_types(&self) -> impl Iterator<Item = (usize, &EventPart)> {
        self.parts
            .iter()
            .enumerate()
            .filter_map(|(core_type, part)| Some((core_type, part.as_ref()?)))
    }
}
