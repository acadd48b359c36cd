//! Groups a profile's samples into rows, for each event.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::Options;
use super::keys::Key;
use super::row::{Codes, Part, Row};
use crate::profile::{Count, Profile, Sample};

pub struct Grouped {
    pub rows: IndexMap<Codes, Row, RandomState>,
    /// For each core type: all samples, and those that pass the filter.
    pub totals: Vec<Count>,
    pub shown: Vec<Count>,
}

pub fn codes(profile: &Profile, keys: &[Key], sample: Sample) -> Codes {
    keys.iter().map(|key| (key.code)(profile, sample)).collect()
}

pub fn by_event(profile: &Profile, options: &Options) -> Vec<Grouped> {
    let core_types = profile.layout.core_types.len();
    let zeros = vec![Count::default(); core_types];
    let empty =
        |_| Grouped { rows: IndexMap::default(), totals: zeros.clone(), shown: zeros.clone() };
    let mut events: Vec<Grouped> = profile.layout.events.iter().map(empty).collect();
    // For each row, the last sample that it was counted as a caller of: recursion counts once.
    let mut last_counted = vec![Vec::new(); events.len()];
    let has_children = options.has_children(profile);
    let mut passes = options.filter.on(profile);
    for (index, (sample, count)) in profile.samples().enumerate() {
        let origin = &profile.origins[sample.origin];
        let (event, core_type) = (usize::from(origin.event), usize::from(origin.core_type));
        let grouped = &mut events[event];
        grouped.totals[core_type] += count;
        let callers =
            has_children.then(|| profile.call_sites(sample.callers)).into_iter().flatten();
        let mut is_shown = false;
        for (depth, location) in [sample.location].into_iter().chain(callers).enumerate() {
            let frame = Sample { location, ..sample };
            if !passes(frame) {
                continue;
            }
            is_shown = true;
            let entry = grouped.rows.entry(codes(profile, &options.keys, frame));
            let mut part =
                Part { own: if depth == 0 { count } else { Count::default() }, ..Part::default() };
            if has_children {
                let last_counted: &mut Vec<usize> = &mut last_counted[event];
                last_counted.resize(last_counted.len().max(entry.index() + 1), usize::MAX);
                if std::mem::replace(&mut last_counted[entry.index()], index) == index {
                    continue;
                }
                part.children = count;
            }
            let row = entry.or_insert_with_key(|codes| Row::new(codes.clone(), frame, core_types));
            // A thread is shown with the name under which it did most.
            if count.period > row.weight() {
                row.example = frame;
            }
            row.add(core_type, &part);
        }
        if is_shown {
            grouped.shown[core_type] += count;
        }
    }
    pair_instructions(profile, &mut events);
    events
}

/// Gives each row of cycles the instructions of the same row.
fn pair_instructions(profile: &Profile, events: &mut [Grouped]) {
    let names = || {
        profile
            .layout
            .events
            .iter()
            .map(|event| event.name.split_once(':').unwrap_or((&event.name, "")))
    };
    // Precision changes nothing in what is counted.
    let modes = |modifiers: &str| modifiers.replace(['p', 'P'], "");
    for (cycles, (_, modifiers)) in names()
        .enumerate()
        .filter(|(_, (name, _))| matches!(*name, "cycles" | "cpu-cycles" | "cpu_cycles"))
    {
        let instructions = names().position(|(name, other)| {
            matches!(name, "instructions" | "inst_retired") && modes(other) == modes(modifiers)
        });
        let Some(Ok([cycles, instructions])) =
            instructions.map(|found| events.get_disjoint_mut([cycles, found]))
        else {
            continue;
        };
        for (codes, row) in &mut cycles.rows {
            let same = instructions.rows.get(codes).into_iter().flat_map(|same| &same.parts);
            row.parts.iter_mut().zip(same).for_each(|(part, same)| part.instructions = same.own);
        }
    }
}
