//! Samples without stacks whose file is known, and whose function has not been looked up yet.
//!
//! rperf wakes with cold caches, so a look-up costs several misses. Samples therefore wait until
//! they are to be shown. In the order of their offsets, all those of one function then take one
//! look-up together, also if they are from many drains and many processes.

use std::rc::Rc;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use crate::normalise::{Code, Place, Run};
use crate::profile::{Callers, Count, Extra, Id, Location, Origin, Precision, Profile, Sample};

/// Beyond these, samples wait no longer: they take memory, and keep their files open.
const MAX_HITS: usize = 32 * 1024;
const MAX_NANOSECONDS: u64 = 3_000_000_000;

/// The samples at one address or offset.
#[derive(Clone, Copy)]
pub struct Hit {
    pub at: u64,
    pub count: Count,
}

/// An origin with its names spelt out, as the profile may be compacted while its samples wait.
#[derive(PartialEq, Eq, Hash)]
struct Spelt {
    origin: Origin,
    comm: String,
    cgroup: String,
}

struct Batch {
    code: Rc<Code>,
    hits: Vec<Hit>,
}

#[derive(Default)]
pub struct Backlog {
    origins: IndexSet<Spelt, RandomState>,
    /// By the index of the origin, and the code.
    batches: IndexMap<(usize, *const Code), Batch, RandomState>,
    hits: usize,
    emptied_at: u64,
}

impl Backlog {
    /// Gives what [`add`](Self::add) knows the origin by, until the backlog is next emptied.
    pub fn enrol(&mut self, origin: Id<Origin>, profile: &Profile) -> usize {
        let origin = profile.origins[origin];
        let [comm, cgroup] = [origin.comm, origin.cgroup].map(|id| profile.names[id].raw().into());
        self.origins.insert_full(Spelt { origin, comm, cgroup }).0
    }

    /// `hits` are at offsets in `code`.
    pub fn add(&mut self, origin: usize, code: &Rc<Code>, hits: &[Hit]) {
        self.hits += hits.len();
        let batch = self.batches.entry((origin, Rc::as_ptr(code)));
        batch
            .or_insert_with(|| Batch { code: Rc::clone(code), hits: Vec::new() })
            .hits
            .extend_from_slice(hits);
    }

    pub fn is_due(&self, now: u64) -> bool {
        self.hits > MAX_HITS || now > self.emptied_at + MAX_NANOSECONDS
    }

    pub fn empty_into(&mut self, profile: &mut Profile, precision: Precision, now: u64) {
        let intern = |Spelt { origin, comm, cgroup }| {
            let (comm, cgroup) = (profile.name(&comm), profile.name(&cgroup));
            profile.origins.intern(Origin { comm, cgroup, ..origin })
        };
        let origins: Vec<_> = self.origins.drain(..).map(intern).collect();
        for ((origin, _), Batch { code, mut hits }) in self.batches.drain(..) {
            // This sort merges the runs that are in order already.
            hits.sort_by_key(|hit| hit.at);
            count_sorted(&hits, &code, origins[origin], precision, profile);
        }
        (self.hits, self.emptied_at) = (0, now);
    }
}

/// A JIT may soon put other code at its addresses. A file may be overwritten as soon as its process
/// has gone, so its hot functions are named at once.
pub fn can_wait(code: &Code) -> bool {
    const FIRST_RECORDS: usize = 4096;
    !code.is_generated() && code.records.get() > FIRST_RECORDS
}

/// Adds samples at rising offsets of `code` to the profile.
pub fn count_sorted(
    mut hits: &[Hit],
    code: &Code,
    origin: Id<Origin>,
    precision: Precision,
    profile: &mut Profile,
) {
    let total = |hits: &[Hit]| hits.iter().map(|hit| hit.count).sum::<Count>();
    let (mut counts, mut instructions) = (Vec::new(), Vec::new());
    while let [first, ..] = hits {
        let Run { place, bytes } = code.run_at(first.at, precision, profile);
        let same;
        (same, hits) =
            hits.split_at(hits.iter().take_while(|hit| hit.at - first.at < bytes).count());
        match place {
            Place::Whole(location) => counts.push((location, total(same))),
            Place::Instruction(start) => {
                instructions.extend(same.chunk_by(|a, b| a.at == b.at).map(|hits| {
                    let offset = start.offset + (hits[0].at - first.at);
                    (Location { offset, ..start }, total(hits))
                }))
            }
        }
    }
    // In short loops of their own, the cache misses of several look-ups overlap.
    counts
        .extend(instructions.into_iter().map(|(at, count)| (profile.locations.intern(at), count)));
    for (location, count) in counts {
        profile.add(Sample { origin, location, callers: Callers::NONE, extra: Extra::NONE }, count);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::normalise::CodeInfo;
    use crate::profile::example;
    use crate::symbols::{Symbol, Symbols};

    /// Functions of ten bytes, with two nameless bytes after each.
    struct Tens;

    impl Symbols for Tens {
        fn function_at(&self, offset: u64) -> Option<Symbol> {
            let start = offset - offset % 12;
            let symbol = Symbol { name: start.to_string(), range: start..start + 10, module: None };
            (offset % 12 < 10).then_some(symbol)
        }
    }

    fn origin(comm: &str, profile: &mut Profile) -> Id<Origin> {
        let (comm, cgroup) = (profile.name(comm), profile.name(""));
        profile.origins.intern(Origin {
            event: 0,
            core_type: 0,
            cpu: 0,
            pid: 1,
            tid: 1,
            comm,
            cgroup,
        })
    }

    fn by_place(profile: &Profile) -> BTreeMap<(&str, &str, u64), u64> {
        let place = |Sample { origin, location, .. }| {
            let names = [profile.origins[origin].comm, profile.function_at(location).name];
            let [comm, function] = names.map(|name| profile.names[name].raw());
            (comm, function, profile.locations[location].offset)
        };
        profile.samples().map(|(sample, count)| (place(sample), count.period)).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn waiting_through_a_compaction_changes_no_count(
            samples in prop::collection::vec(("[ab]", 0u64..100, 1u64..9), 0..60), is_exact: bool,
        ) {
            let precision = if is_exact { Precision::Instruction } else { Precision::Function };
            let code = Code::in_memory(CodeInfo::named("code"), Tens);
            let [mut direct, mut waited] = [(); 2].map(|()| example::empty(&["cycles"], &["cpu"]));
            let mut backlog = Backlog::default();
            for (comm, at, period) in samples {
                let count = Count { samples: 1, period };
                let location = code.locate(at, precision, &mut direct);
                let (callers, extra) = (Callers::NONE, Extra::NONE);
                let sample = Sample { origin: origin(&comm, &mut direct), location, callers, extra };
                direct.add(sample, count);
                let enrolled = backlog.enrol(origin(&comm, &mut waited), &waited);
                backlog.add(enrolled, &code, &[Hit { at, count }]);
            }
            waited = waited.compacted();
            backlog.empty_into(&mut waited, precision, 0);
            prop_assert_eq!(by_place(&waited), by_place(&direct));
        }
    }
}
