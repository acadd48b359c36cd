//! `rperf stat`: its counts, its targets and its exit status.

use rustix::process::Signal;

use crate::harness::*;

crate::tests! {
    needs [];
    a_command_counts_with_its_threads_and_children,
    a_migrating_task_has_its_true_total[Root, HybridPmu],
    a_core_type_never_visited_counts_zero[Root, HybridPmu],
    a_group_of_software_and_hardware_counts_on_each_pmu[Root, HybridPmu],
    software_events_split_by_named_core_types[Cpus(2)],
    each_cpu_can_have_its_own_row[Cpus(2)],
    a_running_process_counts_from_the_attach_on[Cpus(2)],
    each_cgroup_has_its_own_rows[Root, FileSystem("cgroup2")],
    the_whole_machine_counts_every_cpu[Root, Guest],
    intervals_add_up_to_the_total,
    repeats_run_the_command_again_and_give_the_mean,
    the_commands_status_is_passed_on,
    an_interrupt_still_prints_the_counts,
    output_can_be_replaced_or_appended_to,
    ones_own_command_needs_no_privileges[Root, Program("setpriv")],
    wrong_usage_gets_one_line,
}

/// More page faults than a workload takes in starting up.
const START_UP: f64 = 900.0;

/// The count of each CSV row with this event.
fn counts(output: &Output, event: &str) -> Vec<f64> {
    let count = |line: &str| {
        let fields: Vec<&str> = line.split(',').collect();
        let at = fields.iter().position(|field| {
            field.trim_end_matches(":u") == event || field.strip_suffix('u') == Some(event)
        })?;
        Some(fields[at - 2].parse().unwrap_or_else(|_| panic!("no count: {output}")))
    };
    output.stderr.lines().filter_map(count).collect()
}

#[track_caller]
fn count(output: &Output, event: &str) -> f64 {
    let [count] = counts(output, event)[..] else { panic!("not one row of {event}: {output}") };
    count
}

#[track_caller]
fn stat(flags: &str, steps: &str) -> Output {
    rperf(&format!("stat -x, {flags} -- {}", workload(steps))).success()
}

#[track_caller]
fn assert_faults(count: f64, touched: f64, output: &Output) {
    assert!((touched..touched + START_UP).contains(&count), "{count} for {touched}: {output}");
}

fn a_command_counts_with_its_threads_and_children() {
    let steps =
        |count: u32| format!("faults={count} thread [ faults={count} ] fork=2 [ faults={count} ]");
    let [few, many] = [1000, 6000].map(|count| stat("--hybrid-merge", &steps(count)));
    assert_near(count(&many, "page-faults") - count(&few, "page-faults"), 20_000.0, 40.0, &many);
}

fn a_migrating_task_has_its_true_total() {
    let [(one, one_cpu), (two, two_cpu), ..] = &core_pmus()[..] else { panic!("not hybrid") };
    let steps = |second| format!("pin={one_cpu} rounds=100 pin={second} rounds=300");
    let flags = "-e instructions:u --hybrid-merge";
    let (staying, moving) = (stat(flags, &steps(one_cpu)), stat(flags, &steps(two_cpu)));
    let truth = count(&staying, "instructions");
    assert!(truth > 400.0 * 100_000.0, "{staying}");
    // Under QEMU, runs differ by up to 0.1%. Scaling, or missing a core type, is off by 25% or more.
    let slack = truth / 200.0;
    assert_near(count(&moving, "instructions"), truth, slack, &moving);
    let split = stat("-e instructions:u", &steps(two_cpu));
    let [first, second] = [one, two].map(|pmu| count(&split, &format!("{pmu}/instructions/")));
    assert_near(first + second, truth, slack, &split);
    assert_near(second / first, 3.0, 0.1, &split);
    assert!(split.stderr.lines().all(|line| line.contains(",100.00,")), "{split}");
}

fn a_core_type_never_visited_counts_zero() {
    let [(one, _), (two, two_cpu), ..] = &core_pmus()[..] else { panic!("not hybrid") };
    let line = format!("pin={two_cpu} exec {} stat -x, -- {}", rperf_path(), workload("rounds=10"));
    let output = Process::run(&workload(&line));
    for event in ["cycles", "instructions"] {
        assert_eq!(count(&output, &format!("{one}/{event}/")), 0.0, "{output}");
        assert!(count(&output, &format!("{two}/{event}/")) > 1e6, "{output}");
    }
    assert!(count(&output, "task-clock") > 0.0, "{output}");
}

fn a_group_of_software_and_hardware_counts_on_each_pmu() {
    let [(one, one_cpu), (two, two_cpu), ..] = &core_pmus()[..] else { panic!("not hybrid") };
    let steps =
        format!("pin={one_cpu} rounds=100 faults=2000 pin={two_cpu} rounds=100 faults=3000");
    let output = stat("-e {faults,instructions:u,cycles}", &steps);
    assert_faults(count(&output, "faults"), 5000.0, &output);
    let [first, second] = [one, two].map(|pmu| count(&output, &format!("{pmu}/instructions/")));
    assert_near(second / first, 1.0, 0.05, &output);
}

const NAMED: &str = "--core-type a=0 --core-type b=1";

fn software_events_split_by_named_core_types() {
    let steps = "pin=0 faults=2000 spin=first:20 pin=1 faults=5000";
    let split = stat(&format!("{NAMED} -e faults,task-clock"), steps);
    assert_faults(count(&split, "a/faults/"), 2000.0, &split);
    assert_faults(count(&split, "b/faults/"), 5000.0, &split);
    assert!(count(&split, "a/task-clock/") >= 19.0, "{split}");
    let merged = stat(&format!("{NAMED} -e faults --hybrid-merge"), steps);
    assert_faults(count(&merged, "faults"), 7000.0, &merged);
    let pinned = format!("pin=1 exec {} stat {NAMED} -- {}", rperf_path(), workload(""));
    let text = Process::run(&workload(&pinned));
    assert!(text.stderr.contains(" 0.000000000 seconds on a (0.0%)"), "{text}");
    assert!(text.stderr.contains(" seconds on b (100.0%)"), "{text}");
}

fn each_cpu_can_have_its_own_row() {
    let output = stat("-A -e faults", "pin=0 faults=2000 pin=1 faults=5000");
    assert!(output.stderr.starts_with("CPU0,"), "{output}");
    assert_faults(counts(&output, "faults")[0], 2000.0, &output);
    assert_faults(counts(&output, "faults")[1], 5000.0, &output);
}

/// Counts while a waiting `target` runs to its next `wait` step.
fn count_while(flags: &str, target: &mut Process) -> Output {
    let stat = Process::start(&format!("{} stat -x, -I 20 -e faults {flags}", rperf_path()));
    stat.await_output(|output| output.stderr.contains("faults"));
    target.resume();
    target.await_pause();
    stat.signal(Signal::INT);
    stat.finish().success()
}

fn a_running_process_counts_from_the_attach_on() {
    let steps = "pin=0 faults=9000 wait faults=1000 fork=1 [ faults=2000 ] pin=1 faults=4000 wait";
    for (flags, touched) in [("-p", 7000.0), ("-t", 5000.0), ("-i -p", 5000.0), ("-C 1 -p", 4000.0)]
    {
        let mut target = Process::waiting(&workload(steps));
        let output = count_while(&format!("{flags} {}", target.pid()), &mut target);
        assert_faults(counts(&output, "faults").iter().sum(), touched, &output);
    }
}

fn each_cgroup_has_its_own_rows() {
    let [one, two] = ["stat-one", "stat-two"].map(Cgroup::new);
    let steps = format!("cgroup={} faults=2000 cgroup={} faults=5000", one.folder, two.folder);
    let output = stat(&format!("-e faults -G {},{}", two.name, one.name), &steps);
    assert!(output.stderr.contains(&format!(",faults,{},", one.name)), "{output}");
    assert_faults(counts(&output, "faults")[0], 5000.0, &output);
    assert_faults(counts(&output, "faults")[1], 2000.0, &output);
}

fn the_whole_machine_counts_every_cpu() {
    let cpus = std::thread::available_parallelism().unwrap().get() as f64;
    let output = stat("-a -e faults,cpu-clock,duration_time", "faults=5000 sleep=500");
    assert_faults(count(&output, "faults"), 5000.0, &output);
    assert_near(
        count(&output, "cpu-clock") * 1e6 / count(&output, "duration_time"),
        cpus,
        0.2,
        &output,
    );
    let one = stat("-C 1 -e faults", "pin=0 faults=5000 pin=1 faults=2000");
    assert_faults(count(&one, "faults"), 2000.0, &one);
}

fn intervals_add_up_to_the_total() {
    let output = stat("-I 20 -e faults", "repeat=4 [ faults=1000 sleep=30 ]");
    let intervals = counts(&output, "faults");
    assert!(intervals.len() > 1, "{output}");
    assert_faults(intervals.iter().sum(), 4000.0, &output);
    let limited = stat("-I 10 --interval-count 3 -e faults", "sleep=60000");
    assert_eq!(counts(&limited, "faults").len(), 3, "{limited}");
}

fn repeats_run_the_command_again_and_give_the_mean() {
    let output = stat("-r 4 -e faults", "say=ran faults=3000");
    assert_eq!(output.stdout, "ran\n".repeat(4));
    assert_faults(count(&output, "faults"), 3000.0, &output);
    assert!(output.stderr.split(',').nth(3).unwrap().ends_with('%'), "{output}");
}

fn the_commands_status_is_passed_on() {
    let failed = rperf(&format!("stat -- {}", workload("exit=42")));
    assert!(failed.status == Some(42) && failed.stderr.contains("task-clock"), "{failed}");
    rperf("stat /no/such/program").assert_refusal(127, &["/no/such/program"]);
    rperf("stat /proc/version").assert_refusal(126, &["/proc/version"]);
}

fn an_interrupt_still_prints_the_counts() {
    let line = format!("{} stat -x, -e faults -- {}", rperf_path(), workload("faults=3000 wait"));
    let (from_terminal, alone) = (Process::waiting(&line), Process::waiting(&line));
    from_terminal.signal_group(Signal::INT);
    alone.signal(Signal::TERM);
    for (output, status) in [(from_terminal.finish(), 130), (alone.finish(), 143)] {
        assert_eq!(output.status, Some(status), "{output}");
        assert_faults(count(&output, "faults"), 3000.0, &output);
    }
}

fn output_can_be_replaced_or_appended_to() {
    let scratch = Scratch::new();
    let file = scratch.path("counts");
    for (flag, rows) in [("", 1), ("--append", 2), ("", 1)] {
        assert_eq!(stat(&format!("-e faults -o {file} {flag}"), "").stderr, "");
        let text = std::fs::read_to_string(&file).unwrap();
        assert!(
            text.starts_with("# started on ") && text.matches("faults").count() == rows,
            "{text}"
        );
    }
}

fn ones_own_command_needs_no_privileges() {
    let scratch = Scratch::new();
    let (rperf, app) = (scratch.copy(rperf_path(), "rperf"), scratch.workload("app"));
    let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    let line = format!("{nobody} {rperf} stat -x, -- {app} workload faults=3000");
    let output = Process::start(&line).finish();
    let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    // Debian's level 3 forbids every event.
    if paranoia.trim().parse::<i32>().unwrap() > 2 {
        return output.assert_refusal(1, &["perf_event_paranoid", "sudo"]);
    }
    assert_eq!(output.stderr.contains("page-faults:u"), paranoia.trim() == "2", "{output}");
    assert_faults(count(&output, "page-faults"), 3000.0, &output);
}

fn wrong_usage_gets_one_line() {
    for (flags, word) in [
        ("-e cycels", "cycles"),
        ("-r 0", "--repeat"),
        ("-I 0", "millisecond"),
        ("-j -x,", "--json"),
        ("--per-core", "--per-core"),
        ("-i", "-p"),
    ] {
        rperf(&format!("stat {flags} -- true")).assert_refusal(2, &[word]);
    }
    rperf("stat -o /no/such/folder/file -- true").assert_refusal(1, &["/no/such/folder/file"]);
    rperf("stat -p 2147483647").assert_refusal(1, &["no process"]);
}
