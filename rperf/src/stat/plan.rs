//! What to count, and how finely.

use anyhow::Result;

use crate::machine::{CoreType, CpuSet, Event, Machine, generic_event_name};
use crate::profile::Layout;

const SOFTWARE: &str = "context-switches,cpu-migrations,page-faults";
/// Among the defaults only where a PMU has them.
const STALLS: &str = "stalled-cycles-frontend,stalled-cycles-backend";
/// What each `-d` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

/// Events that rperf measures itself. They have no encodings.
pub const ELAPSED: &str = "duration_time";
pub const USER: &str = "user_time";
pub const SYSTEM: &str = "system_time";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Split {
    /// By the core types that the kernel tells apart.
    CoreTypes,
    /// By those of `--core-type`.
    NamedCoreTypes,
    Cpus,
}

pub struct Plan {
    pub events: Vec<Event>,
    /// Whether rperf chose the events, and so may leave out stalls that no PMU counts.
    pub has_default_events: bool,
    /// The sets of CPUs that are counted apart: core types, or single CPUs.
    pub places: Vec<CoreType>,
    pub split: Split,
    /// The cgroups, each of which gets every event. Empty for any other target.
    pub cgroups: Vec<String>,
    pub inherit: bool,
    /// Correct multiplexed counts.
    pub scale: bool,
    pub merge: bool,
    /// The kernel refused to count its own code.
    pub is_user_code_only: bool,
    pub online: CpuSet,
    core_pmus: Vec<String>,
}

/// The events of `-e`, or else the default ones, and those of `-d`.
pub fn choose_events(
    machine: &Machine,
    lists: &[String],
    detail: usize,
    follows_tasks: bool,
) -> Result<Vec<Event>> {
    let mut lists = lists.to_vec();
    if lists.is_empty() {
        let clock = if follows_tasks { "task-clock" } else { "cpu-clock" };
        lists.push(format!("{clock},{SOFTWARE},cycles"));
        lists.extend(machine.has_core_pmu().then(|| STALLS.to_owned()));
        lists.push("instructions,branches,branch-misses".to_owned());
    }
    lists.extend(DETAILS.into_iter().take(detail).map(str::to_owned));
    let timer = |name: &str| Event { name: name.to_owned(), ..Event::default() };
    machine.events_with(&lists, &[ELAPSED, USER, SYSTEM].map(timer))
}

impl Plan {
    pub fn new(machine: &Machine, events: Vec<Event>, cpus: Option<&CpuSet>, split: Split) -> Self {
        let cpus = cpus.unwrap_or(&machine.online);
        let single = |cpu: u32| CoreType { name: cpu.to_string(), cpus: CpuSet::from_iter([cpu]) };
        let allowed = |core_type: &CoreType| CoreType {
            name: core_type.name.clone(),
            cpus: core_type.cpus.intersection(cpus),
        };
        let mut places: Vec<CoreType> = match split {
            Split::Cpus => cpus.iter().map(single).collect(),
            _ => machine.core_types.iter().map(allowed).collect(),
        };
        places.retain(|place| !place.cpus.is_empty());
        Self {
            events,
            has_default_events: false,
            places,
            split,
            cgroups: Vec::new(),
            inherit: true,
            scale: true,
            merge: false,
            is_user_code_only: false,
            online: machine.online.clone(),
            core_pmus: machine.core_pmu_names().into_iter().map(str::to_owned).collect(),
        }
    }

    pub fn layout(&self) -> Layout {
        Layout::live(&self.places, &self.online, self.events.iter().map(|event| (event, None)))
    }

    /// Whether a task can run where some counter does not apply.
    pub fn is_uneven(&self) -> bool {
        self.core_pmus.len() > 1 || self.places.iter().any(|place| place.cpus != self.online)
    }

    /// Whether it counts for a whole chip, as memory controllers and energy meters do.
    pub fn is_uncore(&self, event: &Event) -> bool {
        let mut encodings = event.encodings.iter();
        encodings.any(|encoding| encoding.cpus.is_some() && !self.core_pmus.contains(&encoding.pmu))
    }

    pub fn is_optional(&self, event: &Event) -> bool {
        self.has_default_events
            && generic_event_name(&event.name).is_some_and(|name| name.starts_with("stalled-"))
    }
}
