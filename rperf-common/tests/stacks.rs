//! Stack records and the rule cache, against plain models.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rperf_common::fold_log::{ContextRef, HEAD_WORDS, Kind, Log, Record};
use rperf_common::unwind::cache::{CachedMapping, RuleCache, page_tag};
use rperf_common::unwind::{Register, Row, Rule, RuleKind};

fn empty_cache() -> Box<RuleCache> {
    // SAFETY: the cache is all words, and the kernel hands it over zeroed.
    unsafe { Box::new_zeroed().assume_init() }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn stacks_with_one_hash_are_never_merged(stacks in prop::collection::vec(prop::collection::vec(0u64..3, 1..5), 1..200)) {
        let mut half = vec![0; HEAD_WORDS + 4096];
        let (mut log, mut expected) = (Log::new(&mut half), HashMap::new());
        log.fold(Kind::Address, ContextRef(0), &[0], &[0]).unwrap();
        for stack in &stacks {
            let draft = log.draft_stack().unwrap();
            draft.table_time = 5;
            draft.addresses[..stack.len()].copy_from_slice(stack);
            log.fold_stack(ContextRef(0), stack.len(), 0, 10).unwrap();
            *expected.entry(&stack[..]).or_insert(0) += 10;
        }
        let mut found = HashMap::new();
        for record in log.records() {
            if let Record::Stack { count, stack, .. } = record {
                prop_assert_eq!(stack.period, 10 * u64::from(count));
                *found.entry(stack.addresses).or_insert(0) += stack.period;
            }
        }
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn the_cache_finds_the_row_before_an_address(offsets in prop::collection::btree_set(1u64..4096, 0..600), asked in 0u64..4096, mapping in 0u64..1000) {
        let (cache, rule) = (empty_cache(), |offset: u64| Rule::new(RuleKind::Offset, Register::SP, 8 * offset));
        let rows: Vec<Row> = [0].iter().chain(&offsets).map(|&offset| Row::new(offset, rule(offset))).collect();
        cache.pages.insert(&mut 0, page_tag(mapping + 1, 0x3000), &[&[rows.len() as u64], bytemuck::cast_slice(&rows)].concat()).unwrap();
        let start = |index: u64| 0x7f00_0000_0000 + index * 0x2000;
        let mappings: Vec<_> = (0..1000).map(|index| CachedMapping { start: start(index), end: start(index) + 0x1000, file: index + 1, file_offset: 0x3000 }).collect();
        let entry: Vec<u64> = RuleCache::process_entry(77, 1, 1, &mappings).collect();
        cache.processes.insert(&mut 0, RuleCache::process_tag(42), &entry).unwrap();

        prop_assert!(cache.process(42, 78).is_none());
        let table = cache.process(42, 77).unwrap();
        let look_up = |address| cache.rule(&table, address, Rule::UNKNOWN);
        prop_assert_eq!(look_up(start(mapping) + asked), Some(rule(*offsets.range(..=asked).last().unwrap_or(&0))));
        prop_assert_eq!([start(mapping) + 0x1000, start(mapping + 1), 5].map(look_up), [None; 3]);
    }
}
