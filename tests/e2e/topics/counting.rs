//! The numbers are right, and every sample is accounted for.

use crate::harness::*;

crate::tests! {
    needs [Root];
    shares_of_three_functions_are_within_three_points,
    page_faults_count_exactly_in_few_records,
    an_overflowing_log_counts_what_it_loses,
    drains_that_race_the_program_miss_nothing,
    time_that_the_kernel_did_not_sample_is_unsampled,
    shares_are_weighted_by_period,
}

/// Faults that a workload takes outside `touch_page` once it has started.
const STRAY_FAULTS: u64 = 200;

/// Emulated page faults are slow.
fn many_faults() -> u64 {
    if is_guest() { 50_000 } else { 500_000 }
}

fn shares_of_three_functions_are_within_three_points() {
    let steps = "wait repeat=4 [ spin=first:150 spin=second:75 spin=third:25 ]";
    let target = Process::waiting(&workload(steps));
    let profile = Attached::new(&format!("{CLOCK} -p {}", target.pid())).follow(target);
    profile.assert_shares(&[("spin_first", 60.0), ("spin_second", 30.0), ("spin_third", 10.0)]);
    profile.assert_time(profile.rows(), 1000.0);
    profile.assert_balanced();
}

fn page_faults_count_exactly_in_few_records() {
    let faults = many_faults();
    let profile = profile(FAULTS, &workload(&format!("faults={faults}")));
    let rows = profile.sym("touch_page");
    assert_eq!((rows.samples(), rows.period()), (faults, faults), "{profile}");
    assert_eq!(profile.total(|table| table.lost + table.unsampled), 0, "{profile}");
    profile.assert_balanced();
    let records = profile.documents[0].collector.records;
    assert!((1..faults / 100).contains(&records), "{profile}");
}

fn attach_with_small_log(target: &Process) -> Attached {
    let mut top = top(&format!("{FAULTS} -s sym -p {}", target.pid()));
    top.env("RPERF_LOG_BYTES", "512");
    Attached::spawn(top)
}

#[track_caller]
fn assert_accounted_for(profile: &Profile, faults: u64) {
    profile.assert_balanced();
    let counted = profile.total(|table| table.samples + table.lost);
    assert!((faults..faults + STRAY_FAULTS).contains(&counted), "{counted} counted: {profile}");
    assert_eq!(profile.total(|table| table.unsampled), 0, "lost is not unsampled: {profile}");
}

fn an_overflowing_log_counts_what_it_loses() {
    let mut target = Process::waiting(&workload("wait renaming-faults=10000 wait faults=1000"));
    let top = attach_with_small_log(&target);
    top.stop_during(&mut target);
    let profile = top.follow(target);
    assert!(profile.total(|table| table.lost) > 9000, "{profile}");
    assert_accounted_for(&profile, 11_000);
}

fn drains_that_race_the_program_miss_nothing() {
    let faults = many_faults() / 2;
    let target = Process::waiting(&workload(&format!("wait renaming-faults={faults}")));
    let profile = attach_with_small_log(&target).follow(target);
    assert_accounted_for(&profile, faults);
    // A half holds a handful of these samples, so there were many drains.
    assert!(profile.sym("touch_page").samples() > 20, "{profile}");
}

fn time_that_the_kernel_did_not_sample_is_unsampled() {
    let profile = profile(CLOCK, &workload("map-lookups=500"));
    let milliseconds = |nanoseconds: u64| nanoseconds as f64 / 1e6;
    assert!(milliseconds(profile.total(|table| table.unsampled)) > 25.0, "{profile}");
    let whole = milliseconds(profile.total(|table| table.period + table.unsampled));
    assert_near(whole, 500.0, 150.0, &profile);
}

/// At a set frequency the kernel varies the period, and only the periods add up to the truth.
fn shares_are_weighted_by_period() {
    let faults = many_faults() as f64;
    let steps = workload(&format!("slow-faults=400 faults={faults}"));
    let profile = profile("-e page-faults -F 500 -s sym", &steps);
    let frequent = profile.sym("touch_page");
    assert_near(frequent.period() as f64, faults, faults / 10.0, &profile);
    assert!(frequent.samples() * 10 < frequent.period(), "{profile}");
    assert!(profile.sym("touch_rarely").period() * 10 < frequent.period(), "{profile}");
}
