//! Sorts a recording's events by core type, so that those of one name can be merged.

use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;

use super::events::{Event, Events};
use super::features::{Features, MAX_CORE_TYPES};
use crate::machine::bare_event_name;
use crate::profile::{CoreTypeInfo, Detail, EventInfo, EventPart, Layout};
use crate::sources::BranchFilter;

/// Biggest cores first.
const INTEL_PMUS: [&str; 3] = ["cpu_core", "cpu_atom", "cpu_lowpower"];
/// Holds the events of a hybrid machine that belong to no core PMU, such as `cpu-clock`.
const ANY_CORE: &str = "any";

/// An index into the layout's events, and one into its core types.
type Place = (u16, u16);

/// The layout, and the place in it of each recorded event that has samples to show.
pub fn describe(
    events: &Events,
    features: &Features,
    detail: Detail,
) -> (Layout, Vec<Option<Place>>) {
    let is_shown = |event: &&Event| event.has_samples && !event.attr.is_dummy();
    let hybrid = hybrid_core_types(events, features);
    let pmus: Vec<&str> = hybrid.iter().map(|core_type| &*core_type.name).collect();
    let numbers: HashMap<u32, &str> = features.pmus.iter().map(|(n, name)| (*n, &**name)).collect();
    let core_type_of = |event: &Event| {
        let index = |pmu: &str| pmus.iter().position(|name| *name == pmu);
        let by_number = || index(numbers.get(&event.attr.pmu_type())?);
        pmu_in_name(event).and_then(index).or_else(by_number)
    };

    let shown = || events.all.iter().filter(is_shown);
    let named = |name: &str| CoreTypeInfo { name: name.to_owned(), cpus: String::new() };
    let core_types = if shown().all(|event| core_type_of(event).is_none()) {
        vec![named("cpu")]
    } else {
        let has_other = shown().any(|event| core_type_of(event).is_none());
        hybrid.iter().cloned().chain(has_other.then(|| named(ANY_CORE))).collect()
    };
    let has_chains = shown().any(|event| event.attr.samples(abi::PERF_SAMPLE_CALLCHAIN));

    let mut infos: Vec<EventInfo> = Vec::new();
    // An event that was asked for twice stays two: its nth part on each core type go together.
    let mut repeats: HashMap<(String, usize), usize> = HashMap::default();
    let mut indices: HashMap<(String, usize), usize> = HashMap::default();
    let mut place = |event: &Event| {
        let pmu = core_type_of(event);
        let name = event.name.clone().unwrap_or_else(|| match pmu {
            Some(pmu) => format!("{}/{}/", pmus[pmu], event.attr.name()),
            None => event.attr.name(),
        });
        let (bare, core_type) = match pmu {
            Some(pmu) => (bare_event_name(&name, &pmus), pmu),
            None => (name.clone(), core_types.len() - 1),
        };
        let repeat = repeats.entry((bare.clone(), core_type)).and_modify(|n| *n += 1).or_default();
        let index = *indices.entry((bare.clone(), *repeat)).or_insert_with(|| {
            let (is_clock, rate) = (event.attr.is_clock(), event.attr.rate());
            infos.push(EventInfo {
                name: bare,
                is_clock,
                rate,
                parts: vec![None; core_types.len()],
                ..EventInfo::default()
            });
            infos.len() - 1
        });
        infos[index].parts[core_type] = Some(EventPart {
            name,
            lost: event.lost(),
            branches: event.branches.clone(),
            ..EventPart::default()
        });
        (index as u16, core_type as u16)
    };
    let places = events.all.iter().map(|event| is_shown(&event).then(|| place(event))).collect();
    let filters = || {
        let with_branches = shown().filter(|event| event.attr.has_branches());
        with_branches.map(|event| BranchFilter(event.attr.branch_sample_type))
    };
    let layout = Layout {
        lacks_instructions: false,
        arch: features.arch.clone(),
        core_types,
        events: infos,
        has_stacks: detail.stacks && has_chains,
        has_unchecked_stacks: !shown().all(|event| event.attr.samples(abi::PERF_SAMPLE_STACK_USER)),
        has_branches: detail.extras.branches && shown().any(|event| event.attr.has_branches()),
        has_instructions: false,
        has_ranges: detail.extras.ranges
            && filters().count() > 0
            && filters().all(BranchFilter::has_all_branches),
        has_extra_stacks: has_chains && detail.stacks && detail.extras.callers,
        has_loads: detail.extras.loads && shown().any(|event| event.attr.has_loads()),
    };
    (layout, places)
}

fn pmu_in_name(event: &Event) -> Option<&str> {
    Some(event.name.as_ref()?.split_once('/')?.0)
}

/// One for each core PMU, or none if there is only one. Not every perf writes a hybrid topology,
/// least of all on Arm, so the names of the PMUs count too.
fn hybrid_core_types(events: &Events, features: &Features) -> Vec<CoreTypeInfo> {
    let is_core_pmu = |name: &&str| {
        INTEL_PMUS.contains(name)
            || ["armv7_", "armv8_", "armv9_"].iter().any(|prefix| name.starts_with(prefix))
            || (name.starts_with("apple_") && name.ends_with("_pmu"))
    };
    let mut core_types = features.core_types.clone();
    let mapped = features.pmus.iter().map(|(_, name)| name.as_str());
    for name in events.all.iter().filter_map(pmu_in_name).chain(mapped).filter(is_core_pmu) {
        if core_types.len() < MAX_CORE_TYPES && core_types.iter().all(|known| known.name != name) {
            core_types.push(CoreTypeInfo { name: name.to_owned(), cpus: String::new() });
        }
    }
    core_types.sort_by_key(|core_type| INTEL_PMUS.iter().position(|pmu| *pmu == core_type.name));
    if core_types.len() > 1 { core_types } else { Vec::new() }
}
