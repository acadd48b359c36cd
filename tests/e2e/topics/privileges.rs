//! Running with few privileges and under low limits.

use crate::harness::*;

crate::tests! {
    needs [Root, Program("setpriv"), Program("prlimit")];
    doctor_is_content_with_root,
    perfmon_and_bpf_capabilities_are_enough,
    doctor_names_what_an_ordinary_user_lacks,
    a_low_soft_limit_on_files_is_raised,
    a_low_hard_limit_on_files_is_named,
    programs_beyond_the_limit_on_files_are_explained [Program("cc")],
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

fn doctor_names_what_an_ordinary_user_lacks() {
    let doctor = run_through(NOBODY, |_| "doctor".into());
    assert!(
        doctor.stdout.contains("CAP_BPF") && !doctor.stdout.contains("BPF program"),
        "{doctor}"
    );
}

fn a_low_soft_limit_on_files_is_raised() {
    assert_counted(count_faults_through("prlimit --nofile=8:"));
}

fn a_low_hard_limit_on_files_is_named() {
    let run = |limit: &str| {
        count_faults_through(&format!("prlimit --nofile={limit} {NOBODY} {CAPABILITIES}"))
    };
    run("8").assert_refusal(1, &["ulimit -n"]);
    let refused = run("16");
    refused.assert_refusal(1, &["ulimit -n"]);
    assert_counted(run(word_after(&refused.stderr, "ulimit -n").trim_end_matches('`')));
}

fn programs_beyond_the_limit_on_files_are_explained() {
    let scratch = Scratch::new();
    let app = scratch.compile("spin.c", "app", "");
    let limit = 64 + 2 * std::thread::available_parallelism().unwrap().get();
    let copies = (0..limit).map(|index| scratch.copy(&app, &format!("app{index}")) + " 30 0 & ");
    std::fs::write(scratch.path("script"), copies.collect::<String>() + "wait").unwrap();
    let top = format!("{} top --json {CLOCK} -- sh {}", rperf_path(), scratch.path("script"));
    let profile = Profile::parse(Process::run(&format!("prlimit --nofile={limit} {top}")));
    assert!(profile.notes().contains("ulimit -n"), "{profile}");
}

fn a_low_limit_on_locked_memory_is_overcome_or_named() {
    let output = count_faults_through(&format!("prlimit --memlock=0 {NOBODY} {CAPABILITIES}"));
    match output.status {
        Some(0) => assert_counted(output),
        _ => output.assert_refusal(1, &["ulimit -l"]),
    }
}
