//! Hardware events on a machine with several core PMUs.

use crate::harness::*;

crate::tests! {
    needs [Root, HybridPmu];
    pinned_loops_land_on_their_own_pmus,
    merged_totals_are_the_sums_of_their_parts,
    the_default_is_cycles_and_instructions_with_ipc,
    an_event_of_one_pmu_samples_only_there,
    software_events_split_by_core_type,
    list_names_every_core_type,
    throttled_cycles_are_counted_as_unsampled [Guest],
    events_that_take_turns_say_what_they_missed [Guest],
}

/// The names of two core PMUs, and a workload that runs `first` on one and `second` on the other.
fn on_two_pmus(first: &str, second: &str) -> ([String; 2], String) {
    let [(one, one_cpu), (two, two_cpu), ..] = &core_pmus()[..] else { panic!("not hybrid") };
    ([one.clone(), two.clone()], workload(&format!("pin={one_cpu} {first} pin={two_cpu} {second}")))
}

fn pinned_loops_land_on_their_own_pmus() {
    let (pmus, steps) = on_two_pmus("spin=first:100", "spin=second:100");
    let profile = profile("-e cycles", &steps);
    for (pmu, function) in pmus.iter().zip(["spin_first", "spin_second"]) {
        let rows = profile.rows_of(|table| {
            table.event == format!("{pmu}/cycles/") && table.core_type.as_ref() == Some(pmu)
        });
        let there = rows.with("sym", function).samples();
        assert!(there > 50 && there == profile.sym(function).samples(), "{function}: {profile}");
    }
    profile.assert_balanced();
}

fn merged_totals_are_the_sums_of_their_parts() {
    let (pmus, steps) = on_two_pmus("spin=first:100", "spin=first:100");
    let profile = profile("-e cycles -c 500000 --hybrid-merge", &steps);
    let [table] = &profile.documents[0].tables[..] else { panic!("not one table: {profile}") };
    assert_eq!((&*table.event, &table.core_type), ("cycles", &None));
    assert_eq!(table.by_core_type.values().map(|part| part.period).sum::<u64>(), table.period);
    let [row] = profile.sym("spin_first").0[..] else { panic!("not one row: {profile}") };
    let [one, two] = pmus.map(|pmu| row.by_core_type[&pmu]);
    assert!(one.samples > 50 && two.samples > 50, "{profile}");
    assert_eq!((row.samples, row.period), (one.samples + two.samples, one.period + two.period));
    assert_eq!(row.period, row.samples * 500_000, "a count was scaled: {profile}");
    profile.assert_balanced();
}

fn the_default_is_cycles_and_instructions_with_ipc() {
    let (pmus, steps) = on_two_pmus("spin=first:400", "spin=first:400");
    let profile = profile("--hybrid-merge", &steps);
    assert!(profile.tables().map(|table| &table.event).eq(["cycles", "instructions"]), "{profile}");
    let [cycles, instructions] = profile.sym("spin_first").0[..] else { panic!("{profile}") };
    for pmu in &pmus {
        let (cycles, instructions) = (cycles.by_core_type[pmu], instructions.by_core_type[pmu]);
        let ipc = cycles.ipc.unwrap_or_else(|| panic!("no IPC on {pmu}: {profile}"));
        assert_near(ipc, instructions.period as f64 / cycles.period as f64, 0.01, &profile);
    }
}

fn an_event_of_one_pmu_samples_only_there() {
    let ([_, two], steps) = on_two_pmus("spin=first:100", "spin=second:100");
    let profile = profile(&format!("-e {two}/cycles/"), &steps);
    assert!(profile.sym("spin_second").samples() > 50, "{profile}");
    assert_eq!(profile.sym("spin_first").samples(), 0, "{profile}");
}

fn software_events_split_by_core_type() {
    let (pmus, steps) = on_two_pmus("faults=300", "faults=500");
    let profile = profile(FAULTS, &steps);
    let faults_on = |pmu: String| {
        let rows = profile.rows_of(|table| table.core_type.as_ref() == Some(&pmu));
        rows.with("sym", "touch_page").samples()
    };
    assert_eq!(pmus.map(faults_on), [300, 500], "{profile}");
}

fn list_names_every_core_type() {
    let list = rperf("list").success();
    assert!(core_pmus().iter().all(|(pmu, _)| list.stdout.contains(pmu)), "{list}");
}

/// An emulated CPU counts a cycle for each nanosecond.
fn throttled_cycles_are_counted_as_unsampled() {
    let _throttling = Setting::kernel("perf_cpu_time_max_percent", "99");
    let _rate = Setting::kernel("perf_event_max_sample_rate", "250");
    let profile = profile("-e cycles -c 400000 --hybrid-merge", &workload("spin=first:500"));
    let [sampled, unsampled] = [profile.rows().period(), profile.total(|table| table.unsampled)];
    assert!(unsampled > sampled && profile.notes().contains("throttled"), "{profile}");
    assert_near((sampled + unsampled) as f64 / 1e6, 500.0, 150.0, &profile);
}

/// The emulated PMU has seven counters.
fn events_that_take_turns_say_what_they_missed() {
    let ([pmu, _], _) = on_two_pmus("", "");
    let events = (0..14).map(|index| format!("-e {pmu}/cpu_cycles,name=cycles{index}/ "));
    let steps = workload(&format!("pin={} spin=first:1000", core_pmus()[0].1));
    let profile = profile(&format!("{} -c 10000000", String::from_iter(events)), &steps);
    assert_eq!(profile.tables().count(), 14, "{profile}");
    for table in profile.tables() {
        assert!(table.unsampled > table.period / 4, "{}: {profile}", table.event);
        assert_near((table.period + table.unsampled) as f64 / 1e6, 1000.0, 300.0, &profile);
    }
    assert!(profile.notes().contains("took turns"), "{profile}");
}
