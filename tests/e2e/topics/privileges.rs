//! Running with few privileges and under low limits.

use crate::harness::*;

crate::tests! {
    needs [Root, Program("setpriv"), Program("prlimit")];
    doctor_is_content_with_root,
    perfmon_and_bpf_capabilities_are_enough,
    without_privileges_one_line_names_the_remedy,
    a_low_soft_limit_on_files_is_raised,
    a_low_hard_limit_on_files_is_named,
    a_low_limit_on_locked_memory_is_overcome_or_named,
}

const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";
const CAPABILITIES: &str = "--inh-caps=+perfmon,+bpf --ambient-caps=+perfmon,+bpf";

/// Runs a copy of rperf that any user can reach, through the command line `wrapper`.
fn run_through(wrapper: &str, arguments: impl FnOnce(&str) -> String) -> Output {
    let scratch = Scratch::new();
    let (rperf, app) = (scratch.copy(rperf_path(), "rperf"), scratch.workload("app"));
    Process::start(&format!("{wrapper} {rperf} {}", arguments(&app))).finish()
}

fn count_faults_through(wrapper: &str) -> Output {
    run_through(wrapper, |app| format!("top --json {FAULTS} -- {app} workload faults=1000"))
}

#[track_caller]
fn assert_counted(output: Output) {
    let profile = Profile::parse(output);
    assert_eq!(profile.sym("touch_page").samples(), 1000, "{profile}");
}

fn doctor_is_content_with_root() {
    let doctor = rperf("doctor").success();
    assert!(doctor.stdout.contains("BPF"), "{doctor}");
}

fn perfmon_and_bpf_capabilities_are_enough() {
    let wrapper = format!("{NOBODY} {CAPABILITIES}");
    assert_counted(count_faults_through(&wrapper));
    let doctor = run_through(&wrapper, |_| "doctor".into());
    for further in ["CAP_SYSLOG", "CAP_SYS_PTRACE"] {
        assert!(doctor.stdout.contains(further), "{doctor}");
    }
}

fn without_privileges_one_line_names_the_remedy() {
    count_faults_through(NOBODY).assert_refusal(1, &["sudo", "CAP_PERFMON", "CAP_BPF"]);
    let doctor = run_through(NOBODY, |_| "doctor".into());
    assert!(doctor.stdout.contains("CAP_BPF"), "{doctor}");
}

fn a_low_soft_limit_on_files_is_raised() {
    assert_counted(count_faults_through("prlimit --nofile=8:"));
}

fn a_low_hard_limit_on_files_is_named() {
    for limit in [8, 12, 16] {
        let wrapper = format!("prlimit --nofile={limit} {NOBODY} {CAPABILITIES}");
        let output = count_faults_through(&wrapper);
        match output.status {
            Some(0) if limit > 8 => assert_counted(output),
            _ => output.assert_refusal(1, &["ulimit -n"]),
        }
    }
}

fn a_low_limit_on_locked_memory_is_overcome_or_named() {
    let output = count_faults_through(&format!("prlimit --memlock=0 {NOBODY} {CAPABILITIES}"));
    match output.status {
        Some(0) => assert_counted(output),
        _ => output.assert_refusal(1, &["ulimit -l"]),
    }
}
