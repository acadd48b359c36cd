//! Which events of two profiles count the same thing.

use anyhow::{Result, ensure};

use crate::machine::counted_by;
use crate::profile::{EventInfo, Layout};

/// What an event counts, and the modes to which it is limited.
fn meaning(event: &EventInfo) -> (String, String) {
    let (what, modes) = counted_by(&event.name);
    let is_cpu_time = event.is_clock && ["cpu", "cpu-clock", "task-clock"].contains(&&*what);
    (if is_cpu_time { "cpu-clock".to_owned() } else { what }, modes)
}

/// The indices of the events that both sides have, in the order of the second's.
pub fn pair(layouts: [&Layout; 2], notes: &mut Vec<String>) -> Result<Vec<[usize; 2]>> {
    let [before, after] =
        layouts.map(|layout| layout.events.iter().map(meaning).collect::<Vec<_>>());
    let name = |side: usize, event: usize| layouts[side].events[event].name.as_str();
    let mut is_paired = [vec![false; before.len()], vec![false; after.len()]];
    let mut pairs = Vec::new();
    for needs_same_modes in [true, false] {
        for (new, (what, modes)) in after.iter().enumerate() {
            let is_match = |&old: &usize| {
                !is_paired[0][old]
                    && before[old].0 == *what
                    && layouts[0].events[old].unit() == layouts[1].events[new].unit()
                    && (before[old].1 == *modes || !needs_same_modes)
            };
            let Some(old) = (0..before.len()).find(is_match).filter(|_| !is_paired[1][new]) else {
                continue;
            };
            (is_paired[0][old], is_paired[1][new]) = (true, true);
            pairs.push([old, new]);
            if !needs_same_modes {
                let (old, new) = (name(0, old), name(1, new));
                notes.push(format!("{old} and {new} differ in whether kernel and user code count"));
            }
        }
    }
    let [only_before, only_after] = [0, 1].map(|side| {
        let alone = (0..is_paired[side].len()).filter(|&event| !is_paired[side][event]);
        alone.map(|event| name(side, event)).collect::<Vec<_>>().join(", ")
    });
    ensure!(
        !pairs.is_empty(),
        "the profiles share no event: the first has {only_before}, the second {only_after}; \
         record both with the same -e"
    );
    for (side, names) in super::SIDES.into_iter().zip([only_before, only_after]) {
        notes.extend(
            (!names.is_empty()).then(|| format!("left out, as only {side} has it: {names}")),
        );
    }
    pairs.sort_unstable_by_key(|&[_, new]| new);
    Ok(pairs)
}
