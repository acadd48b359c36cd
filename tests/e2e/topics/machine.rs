//! Watching a whole machine, and machines in odd states.

use crate::harness::*;

crate::tests! {
    needs [Root, Guest, Cpus(4)];
    plain_top_shows_the_whole_machine,
    every_process_on_every_cpu_is_counted,
    a_user_is_a_target,
    a_cpu_list_is_a_target,
    a_lowered_sample_rate_is_obeyed_and_mentioned,
    throttled_time_is_counted_as_unsampled,
    tracefs_is_not_needed,
    offline_cpus_are_left_out,
    sampling_resumes_on_a_cpu_that_comes_back,
    a_cpu_that_comes_online_later_is_sampled,
}

/// The counts are powers of ten, so their sum tells which CPUs were counted.
const ON_EACH_CPU: &str = "pin=0 faults=1 pin=1 faults=10 pin=2 faults=100 pin=3 faults=1000";

/// Runs a workload that rperf knows nothing of, and counts its faults.
#[track_caller]
fn assert_faults_seen(top: Attached, steps: &str, faults: u64) {
    Process::run(&workload(steps));
    let profile = top.interrupt();
    assert_eq!(profile.sym("touch_page").samples(), faults, "{profile}");
    profile.assert_balanced();
}

fn plain_top_shows_the_whole_machine() {
    let _busy =
        Process::start(&workload("repeat=1000 [ pin=0 spin=first:50 pin=3 spin=second:50 ]"));
    let top = Process::spawn(&mut top(""));
    top.await_output(|output| {
        output.stdout.contains("spin_first") && output.stdout.contains("spin_second")
    });
    top.signal(rustix::process::Signal::INT);
    top.finish().success();
}

fn every_process_on_every_cpu_is_counted() {
    assert_faults_seen(Attached::new(FAULTS), ON_EACH_CPU, 1111);
    let mut bystander = Process::waiting(&workload("wait repeat=10000 [ faults=10 sleep=10 ]"));
    bystander.resume();
    let profile = profile(&format!("{FAULTS} -a -s tgid,sym"), &workload("sleep=300"));
    assert!(profile.sym("touch_page").with("tgid", bystander.pid()).samples() > 0, "{profile}");
}

fn a_user_is_a_target() {
    let top = Attached::new(&format!("{FAULTS} -u 1234"));
    assert_faults_seen(top, "faults=1 fork=1 [ user=1234 faults=10 ] user=1235 faults=100", 10);
}

fn a_cpu_list_is_a_target() {
    assert_faults_seen(Attached::new(&format!("{FAULTS} -C 0,2-3")), ON_EACH_CPU, 1101);
}

fn a_lowered_sample_rate_is_obeyed_and_mentioned() {
    // The kernel takes no new rate while its own throttling is off.
    let _throttling = Setting::kernel("perf_cpu_time_max_percent", "99");
    let _rate = Setting::kernel("perf_event_max_sample_rate", "500");
    let profile = profile(&format!("{CLOCK} -F 4000"), &workload("spin=first:400"));
    let rows = profile.sym("spin_first");
    assert!(rows.samples() > 0 && rows.period() == rows.samples() * 2_000_000, "{profile}");
    // At its limit the kernel throttles, which must show.
    let whole = profile.total(|table| table.period + table.unsampled);
    assert_near(whole as f64 / 1e6, 400.0, 40.0, &profile);
    let said = profile.notes();
    assert!(said.contains("perf_event_max_sample_rate") && said.contains("500"), "{profile}");
}

fn throttled_time_is_counted_as_unsampled() {
    let _throttling = Setting::kernel("perf_cpu_time_max_percent", "99");
    let _rate = Setting::kernel("perf_event_max_sample_rate", "1000");
    // A fixed period is not lowered. Ten times the allowed rate is asked for.
    let profile =
        profile(&format!("{CLOCK} -c 100000"), &workload("spin=first:300 spin=second:100"));
    profile.assert_balanced();
    let [sampled, unsampled] = [profile.rows().period(), profile.total(|table| table.unsampled)];
    assert!(unsampled > 2 * sampled, "{profile}");
    assert_near((sampled + unsampled) as f64 / 1e6, 400.0, 40.0, &profile);
    let [first, second] = ["spin_first", "spin_second"].map(|name| profile.sym(name).period());
    assert_near(first as f64 / second as f64, 3.0, 0.5, &profile);
}

fn tracefs_is_not_needed() {
    let has_tracefs = || {
        let mounts = std::fs::read_to_string("/proc/mounts").unwrap();
        mounts.contains("tracefs") || mounts.contains("debugfs")
    };
    assert!(!has_tracefs());
    assert_faults_seen(Attached::new(&format!("{FAULTS} -g --no-children")), "faults=100", 100);
    rperf(&format!("stat -e page-faults -- {}", workload("faults=1"))).success();
    assert!(rperf("list").success().stdout.contains("cpu-clock"));
    assert!(!has_tracefs());
}

fn offline_cpus_are_left_out() {
    let _gap = Setting::offline(2);
    let steps = "pin=0 faults=1 pin=1 faults=10 pin=3 faults=1000";
    assert_faults_seen(Attached::new(FAULTS), steps, 1011);
    let profile = profile("", &workload("pin=3 spin=first:100"));
    assert!(profile.sym("spin_first").samples() > 50, "{profile}");
    let counted = rperf("stat -a -A -e cpu-clock --duration 0.1s").success();
    let text = counted.stdout.clone() + &counted.stderr;
    assert!(text.contains("CPU3") && !text.contains("CPU2"), "{counted}");
    rperf("top --duration 0.1s -C 2").assert_refusal(2, &["CPU"]);
}

fn sampling_resumes_on_a_cpu_that_comes_back() {
    let top = Attached::new(FAULTS);
    let gone = Setting::offline(2);
    top.await_refreshes(2);
    drop(gone);
    top.await_refreshes(20);
    assert_faults_seen(top, ON_EACH_CPU, 1111);
}

fn a_cpu_that_comes_online_later_is_sampled() {
    let gone = Setting::offline(2);
    let top = Attached::new(FAULTS);
    drop(gone);
    top.await_refreshes(20);
    assert_faults_seen(top, ON_EACH_CPU, 1111);
}
