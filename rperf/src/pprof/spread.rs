//! Keeps a flat profile's instructions in a fifth of the room that pprof's own form takes.
//!
//! A function's hottest instruction stands in for all of them, and each sample lists how its count
//! is spread, in fields that other readers pass over.

use anyhow::{Result, ensure};

use super::proto;
use super::used::Used;
use crate::profile::{Count, Id, Location, Profile, Unit};

/// For each location, the one that is written in its place.
pub fn stand_ins(profile: &Profile, used: &Used) -> Vec<Id<Location>> {
    let mut stand_ins = Vec::from_iter(profile.locations.iter().map(|(id, _)| id));
    // Stacks, lines, branches and loads refer to instructions that must stay apart.
    let has_extras =
        [Unit::Branches, Unit::Loads].iter().any(|&it| profile.counts_of(it).len() > 0);
    if used.frames > 0 || !profile.sources.lines.is_empty() || has_extras {
        return stand_ins;
    }
    let mut periods = vec![0u64; profile.locations.len()];
    for (sample, count) in profile.samples() {
        periods[sample.location.index()] =
            periods[sample.location.index()].saturating_add(count.period);
    }
    let function = |id: Id<Location>| profile.locations[id].function.index();
    let mut hottest: Vec<Option<Id<Location>>> = vec![None; profile.functions.len()];
    for &id in &used.locations {
        let best = hottest[function(id)].get_or_insert(id);
        if periods[id.index()] > periods[best.index()] {
            *best = id;
        }
    }
    for &id in &used.locations {
        stand_ins[id.index()] = hottest[function(id)].unwrap_or(id);
    }
    stand_ins
}

/// The period of a part whose samples have the mean period of all.
fn usual_period(total: Count, samples: u64) -> u64 {
    (total.period / total.samples.max(1)).wrapping_mul(samples)
}

/// Lists `parts`, each an offset and its count, in a sample that is written at `offset`.
pub fn write(message: &mut proto::Sample, offset: u64, total: Count, parts: &[(u64, Count)]) {
    let parts = if matches!(parts, [(only, _)] if *only == offset) { &[] } else { parts };
    let steps = parts.iter().scan(offset, |last, &(next, _)| {
        Some(next.wrapping_sub(std::mem::replace(last, next)) as i64)
    });
    message.spread_offsets.splice(.., steps);
    message.spread_samples.splice(.., parts.iter().map(|(_, count)| count.samples));
    let excess = parts
        .iter()
        .map(|(_, count)| count.period.wrapping_sub(usual_period(total, count.samples)) as i64);
    message.spread_periods.splice(.., excess);
    if message.spread_periods.iter().all(|&excess| excess == 0) {
        message.spread_periods.clear();
    }
}

/// The reverse of [`write`].
pub fn read(message: &proto::Sample, mut offset: u64, total: Count) -> Result<Vec<(u64, Count)>> {
    let excesses = message.spread_periods.iter().chain(std::iter::repeat(&0));
    let parts = message.spread_offsets.iter().zip(&message.spread_samples).zip(excesses).map(
        |((&step, &samples), &excess)| {
            offset = offset.wrapping_add_signed(step);
            (
                offset,
                Count { samples, period: usual_period(total, samples).wrapping_add_signed(excess) },
            )
        },
    );
    let parts: Vec<_> = parts.collect();
    ensure!(
        parts.iter().map(|(_, count)| *count).sum::<Count>() == total,
        "one of its samples does not add up"
    );
    Ok(parts)
}
