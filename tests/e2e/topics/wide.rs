//! A machine of 64 CPUs, which starts with few of them online.

use std::fs;

use crate::harness::*;

crate::tests! {
    needs [Root, Guest, SpareCpus(64)];
    start_up_grows_no_faster_than_the_cpus,
    the_needed_limit_on_files_is_named,
    the_default_rate_is_a_twentieth_of_4_khz_on_64_busy_cpus,
}

fn bring_online(cpus: impl IntoIterator<Item = usize>) {
    for cpu in cpus {
        fs::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), "1").unwrap();
    }
}

/// rperf's descriptors, its kernel memory in KiB, and its start-up in microseconds of CPU. A guest's
/// clock counts instructions, so that is an amount of work too.
fn start_up(last_cpu: usize) -> [u64; 3] {
    let top = Attached::new(&format!("{FAULTS} -s cpu,sym"));
    let perf_events = top.0.descriptors().iter().filter(|it| it.contains("perf_event")).count();
    Process::run(&workload(&format!("pin=0 faults=10 pin={last_cpu} faults=100")));
    let profile = top.interrupt();
    let faults_on = |cpu| profile.sym("touch_page").with("cpu", cpu).samples();
    assert_eq!([0, last_cpu].map(faults_on), [10, 100], "{profile}");
    profile.assert_balanced();
    let first = &profile.documents[0].collector;
    [perf_events as u64, first.kernel_bytes / 1024, (first.cpu_seconds * 1e6) as u64]
}

fn start_up_grows_no_faster_than_the_cpus() {
    // Numbers with a long gap cost no more than dense ones.
    bring_online([63]);
    let few = start_up(63);
    bring_online(1..15);
    let some = start_up(63);
    bring_online(15..63);
    let many = start_up(63);
    println!("4, 16 and 64 CPUs: {few:?} {some:?} {many:?}");
    assert_eq!([few[0], some[0], many[0]], [3 * 4, 3 * 16, 3 * 64]);
    assert!(few[1] <= 4 * 256 + 128 && many[1] <= 64 * 256 + 128);
    // Four times the new CPUs cost four times as much, and 16 times if the cost were quadratic.
    let [first_step, second_step] =
        [(few, some), (some, many)].map(|(a, b)| b[2].saturating_sub(a[2]));
    assert!(second_step < 8 * first_step.max(few[2] / 50));
}

fn the_needed_limit_on_files_is_named() {
    bring_online(1..64);
    for flags in ["top -e page-faults,cpu-clock", "top -g", "stat -a -e page-faults,cpu-clock"] {
        Process::spawn(&mut with_advised_limit(&format!("{flags} --duration 0.1s")))
            .finish()
            .success();
    }
}

fn the_default_rate_is_a_twentieth_of_4_khz_on_64_busy_cpus() {
    bring_online(1..64);
    // With every emulated CPU busy, rperf would take minutes to start.
    let top = Attached::new(&format!("{CLOCK} -s sym"));
    Process::run(&workload("burst=64 [ spin=first:500 ]"));
    let profile = top.interrupt();
    let hertz = 1_000_000_000 * profile.rows().samples() / profile.rows().period();
    println!("{} samples at {hertz} Hz", profile.rows().samples());
    assert!(profile.sym("spin_first").samples() > 0 && 20 * hertz <= 4000, "{profile}");
}
