//! What to count, and how finely.

use std::ops::Range;

use anyhow::Result;

use crate::machine::topdown::{Formula, Topdown};
use crate::machine::{CoreType, CpuSet, Encoding, Event, Machine, generic_event_name};
use crate::profile::{EventPart, Layout};
use crate::usage;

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
    pub topdown: Vec<TopdownGroup>,
    core_pmus: Vec<String>,
    /// The CPUs that are not counted, in the packages of those that are.
    package_mates: CpuSet,
}

/// The events from which one core PMU's top-down shares follow.
pub struct TopdownGroup {
    pub formula: Formula,
    /// Indices into the plan's events.
    pub events: Range<usize>,
    pub cpus: CpuSet,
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
    let mut events = machine.events_with(&lists, &[ELAPSED, USER, SYSTEM].map(timer))?;
    machine.group_with_slots(&mut events).map(|()| events)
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
            topdown: Vec::new(),
            package_mates: if *cpus == machine.online {
                CpuSet::default()
            } else {
                machine.packages_of(cpus).difference(cpus)
            },
            core_pmus: machine.core_pmu_names().into_iter().map(str::to_owned).collect(),
        }
    }

    /// Adds the events for `--topdown`.
    pub fn add_topdown(&mut self, machine: &Machine) -> Result<()> {
        for Topdown { formula, events, cpus } in machine.topdown()? {
            let is_mixed = |place: &&CoreType| {
                !place.cpus.intersection(&cpus).is_empty()
                    && !place.cpus.difference(&cpus).is_empty()
            };
            if let Some(CoreType { name, .. }) = self.places.iter().find(is_mixed) {
                return Err(usage!(
                    "--core-type {name} has cores of several kinds, whose slots do not add up; name each kind apart"
                ));
            }
            let group = self.events.iter().filter_map(|it| it.group).max().map_or(0, |it| it + 1);
            let first = self.events.len();
            self.events.extend(events.into_iter().map(|it| Event { group: Some(group), ..it }));
            self.topdown.push(TopdownGroup { formula, events: first..self.events.len(), cpus });
        }
        Ok(())
    }

    /// The CPUs on which an encoding is opened for a place. A whole chip's counter is read on one CPU
    /// of the kernel's choice, and if that is not among the places, the first takes it.
    pub fn cpus_of(&self, event: &Event, encoding: &Encoding, place: usize) -> CpuSet {
        let mut cpus = self.places[place].cpus.clone();
        if place == 0 && self.is_uncore(event) {
            cpus = cpus.union(&self.package_mates);
        }
        encoding.cpus.as_ref().map_or_else(|| cpus.clone(), |own| own.intersection(&cpus))
    }

    pub fn layout(&self) -> Layout {
        let events = self.events.iter().map(|event| (event, None));
        let mut layout = Layout::live(&self.places, &self.online, events);
        for (event, info) in self.events.iter().zip(&mut layout.events) {
            if let Some(first) = info.parts.first_mut()
                && event.encodings.iter().any(|it| !self.cpus_of(event, it, 0).is_empty())
            {
                first.get_or_insert_with(|| EventPart {
                    name: event.name.clone(),
                    ..EventPart::default()
                });
            }
        }
        layout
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
