//! The screens of branches and memory accesses.

use rperf_common::branch::BranchType;

use super::tests::screen_after;
use crate::profile::example::hybrid;
use crate::profile::{Access, Branch, Count, Extra, Profile, Sample, Unit};

/// Adds to the example's nth sample.
fn add(profile: &mut Profile, unit: Unit, nth: usize, extra: Extra, count: Count) {
    let (plain, _) = profile.samples().nth(nth).unwrap();
    let extra = profile.extras.intern(extra);
    profile.add_to(unit, Sample { extra, ..plain }, count);
}

fn with_branches() -> Profile {
    let mut profile = hybrid();
    profile.layout.has_branches = true;
    let source = profile.samples().next().unwrap().0.location;
    for (nth, core_type, branch_type, is_mispredicted, samples) in [
        (0, 0, BranchType::COND, false, 500),
        (0, 0, BranchType::COND, true, 100),
        (4, 0, BranchType::CALL, true, 50),
        (4, 0, BranchType::CALL, false, 350),
        (2, 1, BranchType::COND, false, 1000),
    ] {
        let stats = &mut profile.layout.events[0].parts[core_type].as_mut().unwrap().branches;
        stats.retype(branch_type, 2, 1, samples);
        stats.0[rperf_common::branch::MISPREDICTED] += if is_mispredicted { samples } else { 0 };
        let branch = Branch {
            source,
            branch_type,
            is_mispredicted: Some(is_mispredicted),
            cycles: 0,
            range: None,
        };
        add(
            &mut profile,
            Unit::Branches,
            nth,
            Extra::Branch(branch),
            Count { samples, period: samples },
        );
    }
    profile
}

#[test]
fn branches_are_shown_split_and_merged() {
    insta::assert_snapshot!("branches_split", screen_after(&with_branches(), "b", (80, 24)));
    insta::assert_snapshot!("branches_merged", screen_after(&with_branches(), "bm", (100, 20)));
}

#[test]
fn search_and_zoom_reach_the_mispredicted_branches() {
    for typed in ["bm/memcpy", "bm↓d"] {
        let screen = screen_after(&with_branches(), typed, (100, 20));
        assert!(screen.contains("→ [.] memcpy") && !screen.contains("→ [.] checksum"), "{screen}");
    }
    let screen = |typed| screen_after(&with_branches(), typed, (80, 24));
    assert_eq!(screen("bb"), screen(""));
    assert!(screen_after(&hybrid(), "b", (80, 24)).contains("sample with -b"));
}

#[test]
fn the_selected_row_has_its_levels_and_histogram() {
    let mut profile = hybrid();
    profile.layout.has_loads = true;
    for (level, latency, samples) in [(1, 8, 60), (3, 70, 38), (13, 400, 2)] {
        let access = Access { source: level << 33 | 2 << 5, weights: [latency, 0, 0], data: None };
        let count = Count { samples, period: samples * u64::from(latency) };
        add(&mut profile, Unit::Loads, 0, Extra::Access(access), count);
    }
    insta::assert_snapshot!("loads", screen_after(&profile, "bm", (80, 24)));
}
