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
