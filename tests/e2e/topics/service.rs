//! `agent` on a whole machine.

use std::fs;

use rustix::process::Signal;
use rustix::time::{ClockId, clock_gettime, clock_settime};

use crate::harness::*;

crate::tests! {
    needs [Root, Guest];
    samples_carry_their_cgroup_and_idle_time_is_left_out,
    nothing_stays_in_the_kernel,
    a_clock_step_is_counted_and_costs_no_history,
    the_capabilities_of_the_unit_are_enough,
}

fn samples_carry_their_cgroup_and_idle_time_is_left_out() {
    let scratch = Scratch::new();
    let folder = scratch.path("history");
    let agent = Agent::on_whole_machine("", &format!("--dir {folder} -F 499"));
    let cgroup = format!("/{}", agent.cgroup.name);
    agent.work("spin=first:300 sleep=2000").finish().success();
    Process::run(&workload("spin=second:200"));
    agent.stop();
    let profile = report(&format!("-s comm,cgroup,sym {folder}"));
    profile.assert_time(profile.sym("spin_first").with("cgroup", cgroup), 300.0);
    profile.assert_time(profile.sym("spin_second").with("cgroup", own_cgroup()), 200.0);
    assert_eq!(profile.rows().containing("comm", "swapper").samples(), 0, "{profile}");
    // Four idle CPUs would add ten seconds.
    let own = profile.rows().containing("comm", "rperf").period();
    assert!(profile.rows().period() - own < 1_500_000_000, "{profile}");
}

fn nothing_stays_in_the_kernel() {
    let scratch = Scratch::new();
    // The kernel frees them a moment after their last descriptor.
    let await_none = || {
        eventually(|| match kernel_objects() {
            [0, 0, types] => Ok(types),
            left => Err(format!("programs, maps and types: {left:?}")),
        })
    };
    let types = await_none();
    for signal in [Signal::TERM, Signal::KILL] {
        let agent = Agent::on_whole_machine("", &format!("--dir {}", scratch.path("history")));
        agent.work("spin=first:100").finish().success();
        assert!(kernel_objects()[..2].iter().all(|&count| count > 0));
        agent.process.signal(signal);
        agent.process.finish();
        await_none();
        eventually(|| (kernel_objects()[2] <= types).then_some(()).ok_or("types stay".to_owned()));
    }
}

fn a_clock_step_is_counted_and_costs_no_history() {
    let step = |days: i64| {
        let mut now = clock_gettime(ClockId::Realtime);
        now.tv_sec += days * 24 * 3600;
        clock_settime(ClockId::Realtime, now).unwrap();
    };
    let scratch = Scratch::new();
    let folder = scratch.path("history");
    let agent = Agent::start(&format!("{FAULTS} --dir {folder} --interval 0.5 --listen 0"));
    // Each is longer than `--retain`.
    for (steps, (days, faults)) in (1..).zip([(90, 1), (-60, 10), (-30, 100)]) {
        agent.work_until_written(&format!("faults={faults}"));
        step(days);
        agent.await_log("the clock stepped", steps);
        agent.await_more_files();
    }
    assert_eq!(agent.metric("rperf_faults_total{kind=\"clock_step\"}"), 3.0);
    agent.work_until_written("faults=1000");
    agent.stop();
    let profile = report(&format!("-s sym {folder}"));
    assert_eq!(profile.sym("touch_page").samples(), 1111, "{profile}");
}

fn the_capabilities_of_the_unit_are_enough() {
    use std::os::unix::fs::{PermissionsExt, chown};
    let unit = include_str!("../../../deploy/rperf-agent.service");
    let granted = unit.lines().find_map(|line| line.strip_prefix("AmbientCapabilities=")).unwrap();
    let scratch = Scratch::new();
    let (folder, private) = (scratch.path("history"), scratch.workload("private"));
    fs::create_dir(&folder).unwrap();
    chown(&folder, Some(4321), None).unwrap();
    chown(&private, Some(1234), None).unwrap();
    fs::set_permissions(&private, fs::Permissions::from_mode(0o700)).unwrap();
    // Another user's program, which only they may read and which is deleted, began before the agent.
    let steps = "wait descend=3 [ spin=first:200 ] random=200 wait";
    let mut target =
        Process::waiting(&workload(&format!("user=1234 exec {private} workload {steps}")));
    fs::remove_file(private).unwrap();

    let service = workload(&format!("service=4321:{} exec", granted.replace(' ', ":")));
    // Debian's kernels start at a level that only CAP_SYS_ADMIN passes.
    let refused = Process::start(&format!("{service} {} agent --dir {folder}", rperf_path()));
    refused.finish().assert_refusal(1, &["perf_event_paranoid=3", "set it to 2"]);
    let _level = Setting::kernel("perf_event_paranoid", "2");
    let agent = Agent::on_whole_machine(&service, &format!("--dir {folder} -F 499 --interval 1"));
    target.resume();
    target.await_pause();
    agent.await_more_files();
    let log = agent.await_log("", 1);
    agent.stop();
    assert!(!log.contains("WARN"), "{log}");
    let profile = report(&format!("-s dso,sym {folder}"));
    profile.assert_time(profile.sym("spin_first").with("dso", "private"), 200.0);
    assert!(profile.rows().containing("sym", "chacha").samples() > 10, "{profile}");
    let stacks = Stacks(rperf(&format!("report --folded {folder}")).success());
    stacks.assert_right("spin_first", |stack| {
        has_in_order(stack, &["main", "descend", "spin_first"])
    });
}
