//! Known answers, from made-up readings on an Alder Lake.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::report::Value;
use super::tally::{Mean, Raw};
use super::text::{self, Digits};
use super::*;
use crate::machine::fixture::Sysfs;

const MS: u64 = 1_000_000;

fn plan(events: &str, merge: bool) -> Plan {
    let machine = Sysfs::alder_lake().read();
    let events = choose_events(&machine, &[events.to_owned()], 0, true).unwrap();
    let mut plan = Plan::new(&machine, events, None, Split::CoreTypes);
    plan.merge = merge;
    plan
}

/// A task's milliseconds on each core type in one second, and each event's counts there with their
/// milliseconds on a counter.
fn snapshot(times: [u64; 2], events: &[&[(u64, u64)]]) -> Snapshot {
    let mut raws = Vec::new();
    for (event, places) in events.iter().enumerate() {
        for (place, &(count, running)) in places.iter().enumerate() {
            let (running, wanted) = (running * MS, times[place] * MS);
            raws.push(Raw {
                cgroup: 0,
                event,
                place,
                count,
                running,
                wanted,
                is_clocked: true,
                ..Raw::default()
            });
        }
    }
    Snapshot {
        elapsed: Duration::from_secs(1),
        raws,
        times: vec![times.map(|time| time * MS).into()],
    }
}

fn tally(plan: &Plan, snapshot: &Snapshot) -> Tally {
    Tally::between(&Snapshot::default(), snapshot, plan)
}

fn csv_of(plan: &Plan, tallies: &[Tally]) -> Vec<String> {
    let rows = Report::new(plan, tallies, true).rows;
    rows.iter().map(|row| script::csv(row, None, tallies.len() > 1).join(",")).collect()
}

fn csv(plan: &Plan, times: [u64; 2], events: &[&[(u64, u64)]]) -> Vec<String> {
    csv_of(plan, &[tally(plan, &snapshot(times, events))])
}

const MIGRATING: &[&[(u64, u64)]] = &[
    &[(100 * MS, 100), (300 * MS, 300)],
    &[(400 * MS, 100), (600 * MS, 300)],
    &[(1200 * MS, 100), (600 * MS, 300)],
];

#[test]
fn time_on_another_core_type_scales_nothing() {
    assert_eq!(
        csv(&plan("task-clock,cycles,instructions", false), [100, 300], MIGRATING),
        [
            "400.00,msec,task-clock,400000000,100.00,0.400,CPUs utilized",
            "400000000,,cpu_core/cycles/,100000000,100.00,4.000,GHz",
            "600000000,,cpu_atom/cycles/,300000000,100.00,2.000,GHz",
            "1200000000,,cpu_core/instructions/,100000000,100.00,3.00,insn per cycle",
            "600000000,,cpu_atom/instructions/,300000000,100.00,1.00,insn per cycle",
        ]
    );
}

#[test]
fn merged_text_has_totals_splits_times_and_a_warning() {
    let plan = plan("task-clock,cycles,instructions", true);
    let report = Report::new(&plan, &[tally(&plan, &snapshot([100, 300], MIGRATING))], false);
    let digits = Digits { thousands: ",".into(), point: ".".into() };
    let expected = "
 Performance counter stats for 'app':
 cycles means different things on each core type; its total mixes them.

            400.00 msec task-clock                       #    0.400 CPUs utilized               [cpu_core 25.0%, cpu_atom 75.0%]
     1,000,000,000      cycles                           #    2.500 GHz                         [cpu_core 40.0%, cpu_atom 60.0%]
     1,800,000,000      instructions                     #    1.80  insn per cycle              [cpu_core 66.7%, cpu_atom 33.3%]

       1.000000000 seconds time elapsed

       0.100000000 seconds on cpu_core (25.0%)
       0.300000000 seconds on cpu_atom (75.0%)
";
    assert_eq!(text::totals(&report, "'app'", &digits).join("\n"), expected);
}

#[test]
fn a_core_type_never_visited_counts_zero() {
    assert_eq!(
        csv(&plan("cycles", false), [100, 0], &[&[(500, 100), (0, 0)]]),
        ["500,,cpu_core/cycles/,100000000,100.00,,", "0,,cpu_atom/cycles/,0,100.00,,"]
    );
}

#[test]
fn multiplexing_scales_to_the_time_on_that_core_type() {
    let readings: &[&[_]] = &[&[(500, 25), (70, 300)]];
    assert_eq!(
        csv(&plan("cycles", false), [100, 300], readings)[0],
        "2000,,cpu_core/cycles/,25000000,25.00,,"
    );
    let mut merged = plan("cycles", true);
    assert_eq!(csv(&merged, [100, 300], readings), ["2070,,cycles,325000000,81.25,,"]);
    merged.scale = false;
    assert_eq!(csv(&merged, [100, 300], readings), ["570,,cycles,325000000,81.25,,"]);
}

#[test]
fn skew_between_a_counter_and_its_clock_is_not_multiplexing() {
    assert_eq!(
        csv(&plan("cycles", true), [1000, 0], &[&[(500, 998), (0, 0)]]),
        ["500,,cycles,998000000,100.00,,"]
    );
}

#[test]
fn a_counter_that_never_had_its_turn_is_not_guessed_from_another_core_type() {
    let readings: &[&[_]] = &[&[(500, 100), (0, 0)]];
    assert_eq!(
        csv(&plan("cycles", false), [100, 300], readings)[1],
        "<not counted>,,cpu_atom/cycles/,0,0.00,,"
    );
    assert_eq!(csv(&plan("cycles", true), [100, 300], readings), ["500,,cycles,100000000,25.00,,"]);
}

#[test]
fn ratios_divide_counts_of_the_same_core_types_and_rings() {
    let plan = plan("branches:u,branches,cpu_core/branch-misses/", true);
    let readings: &[&[_]] = &[&[(10, 1), (10, 1)], &[(1000, 1), (9000, 1)], &[(25, 1)]];
    assert_eq!(
        csv(&plan, [1, 1], readings)[2],
        "25,,branch-misses,1000000,100.00,2.50,of all branches"
    );
    let report = Report::new(&plan, &[tally(&plan, &snapshot([1, 1], readings))], false);
    assert_eq!(report.notes, ["branch-misses is counted only on cpu_core."]);
}

#[test]
fn json_keeps_perfs_row_for_a_software_event_and_adds_the_split() {
    let plan = plan("faults", false);
    let tallies = [tally(&plan, &snapshot([1, 2], &[&[(3, 1), (4, 2)]]))];
    let [row] = &Report::new(&plan, &tallies, true).rows[..] else { panic!("not one row") };
    let row: serde_json::Value = serde_json::from_str(&script::json(row, None, false)).unwrap();
    assert_eq!([&row["event"], &row["counter-value"]], ["faults", "7.000000"]);
    assert_eq!(row["by_core_type"]["cpu_atom"]["counter-value"], "4.000000");
    let rows = Report::new(&plan, &tallies, false).rows;
    assert!(rows.iter().map(|row| &row.name).eq(["cpu_core/faults/", "cpu_atom/faults/"]));
}

#[test]
fn repeats_give_the_mean_and_its_standard_error() {
    let plan = plan("faults", true);
    let tallies =
        [90, 100, 110].map(|count| tally(&plan, &snapshot([1, 0], &[&[(count, 1), (0, 0)]])));
    // The standard deviation is 10, and 10 / √3 is 5.77.
    assert_eq!(csv_of(&plan, &tallies), ["100,,faults,5.77%,1000000,100.00,,"]);
    assert_eq!(Mean::of([]), None);
}

#[test]
fn an_interval_is_scaled_by_its_own_times() {
    let plan = plan("cycles", true);
    let earlier = snapshot([100, 0], &[&[(1000, 100), (0, 0)]]);
    let later = snapshot([200, 0], &[&[(1300, 150), (0, 0)]]);
    let interval = Tally::between(&earlier, &later, &plan);
    assert_eq!(interval.times, [[100 * MS, 0]]);
    assert_eq!(csv_of(&plan, &[interval]), ["600,,cycles,50000000,50.00,,"]);
}

#[test]
fn a_late_reading_does_not_scale_the_next_interval() {
    let plan = plan("cycles", true);
    let mut earlier = snapshot([10, 0], &[&[(130, 13), (0, 0)]]);
    earlier.raws[0].lag = 3 * MS;
    let later = snapshot([20, 0], &[&[(200, 20), (0, 0)]]);
    let interval = Tally::between(&earlier, &later, &plan);
    assert_eq!(csv_of(&plan, &[interval]), ["70,,cycles,7000000,100.00,,"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn without_multiplexing_the_total_is_the_raw_sum(counts in [0..1u64 << 50, 0..1u64 << 50], times in [1..100_000u64, 1..100_000u64]) {
        let plan = plan("instructions", true);
        let readings = snapshot(times, &[&[(counts[0], times[0]), (counts[1], times[1])]]);
        let report = Report::new(&plan, &[tally(&plan, &readings)], true);
        let sum = Mean { value: (counts[0] + counts[1]) as f64, error: 0.0 };
        prop_assert_eq!(report.rows[0].measure.value, Value::Counted(sum));
    }
}
