//! Puts off telling a flat profile's threads, CPUs and instructions apart until somebody asks.
//!
//! With those, nearly every sample is an entry of its own in three hash tables, and every refresh of
//! a screen has to go through them all. Meanwhile the counts are by function and command, and the
//! rest of each sample is in a plain list.

use super::{Callers, Count, Extra, Id, Location, Origin, Profile, Sample, Unit};

/// A list that never decays would grow for ever.
const MAX_ENTRIES: usize = 512 * 1024;
/// In place of an offset: the location is precise as it is.
const NO_OFFSET: u32 = u32::MAX;

/// Which thread on which CPU, as in an [`Origin`].
#[derive(Clone, Copy, Debug)]
pub struct ThreadOnCpu {
    pub pid: i32,
    pub tid: i32,
    pub cpu: i32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub origin: Id<Origin>,
    pub location: Id<Location>,
    offset: u32,
    pid: i32,
    tid: i32,
    cpu: i16,
    samples: u16,
    period: u64,
}

impl Entry {
    pub fn moved(self, origin: Id<Origin>, location: Id<Location>) -> Self {
        Self { origin, location, ..self }
    }

    fn counted_as(&self) -> Sample {
        flat(self.origin, self.location)
    }

    fn count(&self) -> Count {
        Count { samples: self.samples.into(), period: self.period }
    }
}

fn flat(origin: Id<Origin>, location: Id<Location>) -> Sample {
    Sample { origin, location, callers: Callers::NONE, extra: Extra::NONE }
}

impl Profile {
    /// Call on a profile without samples or stacks.
    pub fn defer_detail(&mut self) {
        self.deferred = Some(Vec::new());
    }

    pub fn defers_detail(&self) -> bool {
        self.deferred.is_some()
    }

    /// `origin` has no thread or CPU, and `location` stands for a whole function. Each comes with
    /// the detail that it lacks.
    #[inline]
    pub fn add_deferred(
        &mut self,
        (origin, thread): (Id<Origin>, ThreadOnCpu),
        (location, offset): (Id<Location>, Option<u64>),
        count: Count,
    ) {
        let ThreadOnCpu { pid, tid, cpu } = thread;
        let short_offset =
            offset.map_or(Some(NO_OFFSET), |it| it.try_into().ok().filter(|&it| it != NO_OFFSET));
        if let (Some(list), Some(offset), Ok(cpu), Ok(samples)) =
            (&mut self.deferred, short_offset, cpu.try_into(), count.samples.try_into())
            && list.len() < MAX_ENTRIES
        {
            list.push(Entry {
                origin,
                location,
                offset,
                pid,
                tid,
                cpu,
                samples,
                period: count.period,
            });
            return self.add(flat(origin, location), count);
        }
        self.restore_detail();
        self.add_in_detail((origin, thread), (location, offset), count);
    }

    fn add_in_detail(
        &mut self,
        (origin, ThreadOnCpu { pid, tid, cpu }): (Id<Origin>, ThreadOnCpu),
        (location, offset): (Id<Location>, Option<u64>),
        count: Count,
    ) {
        let origin = self.origins.intern(Origin { pid, tid, cpu, ..self.origins[origin] });
        let function = self.locations[location].function;
        let precise = offset.map(|offset| self.locations.intern(Location { function, offset }));
        self.add(flat(origin, precise.unwrap_or(location)), count);
    }

    /// From now on the counts are in full detail. Tells whether they were not before.
    pub fn restore_detail(&mut self) -> bool {
        let Some(list) = self.deferred.take() else { return false };
        self.counts[Unit::Samples as usize].clear();
        for entry @ Entry { origin, location, offset, pid, tid, cpu, .. } in list {
            let offset = (offset != NO_OFFSET).then_some(offset.into());
            let thread = ThreadOnCpu { pid, tid, cpu: cpu.into() };
            self.add_in_detail((origin, thread), (location, offset), entry.count());
        }
        true
    }

    /// Takes from the counts exactly what the list loses, so that the two go on agreeing.
    pub(super) fn decay_deferred(&mut self, mut decayed: impl FnMut(Count) -> Count) {
        let counts = &mut self.counts[Unit::Samples as usize];
        self.deferred.iter_mut().for_each(|list| {
            list.retain_mut(|entry| {
                let (before, after) = (entry.count(), decayed(entry.count()));
                if after != before {
                    let sum = &mut counts[&entry.counted_as()];
                    sum.samples -= before.samples - after.samples;
                    sum.period -= before.period - after.period;
                    (entry.samples, entry.period) = (after.samples as u16, after.period);
                }
                after.samples > 0
            });
        });
        counts.retain(|_, count| count.samples > 0);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::profile::example::{add, empty};

    /// Each sample is a thread, an offset and a number. The last of those is too large for the list.
    fn profile(samples: &[(i32, u64, usize)], is_deferred: bool) -> Profile {
        let mut profile = empty(&["cycles"], &["cpu"]);
        add(&mut profile, (0, 0), "app;app!work", 1, 1);
        let (Sample { origin, location, .. }, _) = profile.samples().next().unwrap();
        profile.zero();
        is_deferred.then(|| profile.defer_detail());
        for &(tid, offset, number) in samples {
            let samples = [1, 2, 9, 40, 70_000][number];
            let (thread, count) =
                (ThreadOnCpu { pid: 1, tid, cpu: 0 }, Count { samples, period: 7 * samples });
            profile.add_deferred((origin, thread), (location, Some(offset)), count);
        }
        profile
    }

    fn in_detail(mut profile: Profile) -> BTreeMap<(i32, u64), u64> {
        profile.restore_detail();
        let key =
            |it: Sample| (profile.origins[it.origin].tid, profile.locations[it.location].offset);
        profile.samples().map(|(sample, count)| (key(sample), count.period)).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nothing_is_lost_by_waiting(samples in prop::collection::vec((0..3, 0..4u64, 0..5usize), 0..8)) {
            let mut deferred = profile(&samples, true);
            prop_assert_eq!(in_detail(deferred.compacted()), in_detail(profile(&samples, false)));
            deferred.decay();
            let shown = deferred.totals();
            deferred.restore_detail();
            prop_assert_eq!(deferred.totals(), shown);
        }
    }
}
