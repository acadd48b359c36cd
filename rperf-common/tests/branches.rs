//! Branch stacks in the log, and the rounding of latencies.

use proptest::prelude::*;
use rperf_common::branch::{
    BACKWARD, BranchType, COUNTERS, CROSS_4K, Flags, MAX_ENTRIES, MISPREDICTED, with_ranges,
};
use rperf_common::fold_log::{ContextRef, HEAD_WORDS, Kind, Log, Record};
use rperf_common::load::bucket;

#[test]
fn counters_stay_exact_in_a_full_log() {
    let mut half = vec![0; HEAD_WORDS + 400];
    let mut log = Log::new(&mut half);
    let mut folded = 0;
    for sample in 0..10 {
        let entries = std::array::from_fn(|index| {
            [0x2000 + sample * MAX_ENTRIES as u64 + index as u64, 0x1000, 1 << 20 | 1]
        });
        let outcome =
            log.fold_branches(ContextRef(0), &entries, 32, Flags::mask(true, true), sample);
        folded += u32::from(outcome.is_some());
    }
    let (mut pairs, mut counters) = (0, Vec::<u32>::new());
    for record in log.records() {
        match record {
            Record::Samples { kind: Kind::Branch, count, .. } => pairs += count,
            Record::Samples { values, .. } => {
                counters.extend(bytemuck::cast_slice::<_, u32>(values))
            }
            _ => {}
        }
    }
    assert_eq!((folded, pairs), (2, 64));
    let counted = [BranchType::COND.0.into(), BACKWARD, CROSS_4K, MISPREDICTED];
    let expected = (0..COUNTERS).map(|counter| if counted.contains(&counter) { 320 } else { 0 });
    assert_eq!(counters, expected.collect::<Vec<_>>());
}

#[test]
fn a_range_runs_from_a_target_to_the_next_source() {
    // Newest first. The third entry's range would run backwards.
    let stack = [[0x140, 0x500, 0], [0x100, 0x140, 0], [0x90, 0x200, 0], [0x10, 0x80, 1 << 32]];
    let mut entries = [[0; 3]; MAX_ENTRIES];
    entries[..4].copy_from_slice(&stack);
    let (mut half, mask) = (vec![0; HEAD_WORDS + 400], Flags::mask(false, true));
    let mut log = Log::new(&mut half);
    log.fold_branches(ContextRef(0), &entries, 4, mask, 0).unwrap();
    let range = |record| match record {
        Record::Samples { kind: Kind::Branch, key, .. } => Some(Flags(key[2]).range()),
        _ => None,
    };
    let expected = [None, Some(0), None, Some(0x10)];
    assert!(log.records().filter_map(range).eq(expected));
    assert!(with_ranges(&stack, mask).map(|entry| Flags(entry[2]).range()).eq(expected));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(5), ..Default::default() })]
    #[test]
    fn a_bucket_is_just_below_its_latency(latency: u32, shift in 0..32) {
        let latency = u64::from(latency >> shift);
        let least = bucket(latency);
        prop_assert!(least <= latency && 4 * latency <= 5 * least && bucket(least) == least);
    }
}
