use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;

use super::{refusal, seeded};
use crate::machine::CpuSet;

#[test]
fn lists_may_be_untidy() {
    let cpus: CpuSet = "8, 2 - 3,0-2 ,10,11".parse().unwrap();
    assert_eq!(cpus.to_string(), "0-3,8,10-11");
    assert_eq!((cpus.len(), cpus.contains(8), cpus.contains(9)), (7, true, false));
}

#[test]
fn bad_lists_are_refused() {
    assert!(refusal("3-1".parse::<CpuSet>()).ends_with("write 1-3"));
    assert!(refusal("0-4000000000".parse::<CpuSet>()).starts_with("CPU 4000000000 does not"));
    for list in ["", "x", "1,", "-1", "1-", "1-2-3", "1 2", "1\n2", "99999999999999999999999"] {
        refusal(list.parse::<CpuSet>());
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_list_means_the_union_of_its_ranges(ranges in vec((0..99u32, 0..9u32), 1..9)) {
        let list: Vec<_> = ranges.iter().map(|(at, more)| format!("{at}-{}", at + more)).collect();
        let model: BTreeSet<_> = ranges.iter().flat_map(|&(at, more)| at..=at + more).collect();
        let cpus: CpuSet = list.join(",").parse().unwrap();
        prop_assert!(cpus.iter().eq(model));
        prop_assert_eq!(cpus.to_string().parse::<CpuSet>().unwrap(), cpus);
    }

    #[test]
    fn a_set_is_its_intersection_plus_its_difference(a in vec(0..30u32, 0..20), b in vec(0..30u32, 0..20)) {
        let (a, b) = (CpuSet::from_iter(a), CpuSet::from_iter(b));
        let (inside, outside) = (a.intersection(&b), a.difference(&b));
        prop_assert!(inside.iter().all(|cpu| b.contains(cpu)));
        prop_assert!(!outside.iter().any(|cpu| b.contains(cpu)));
        prop_assert_eq!(inside.union(&outside), a);
    }
}
