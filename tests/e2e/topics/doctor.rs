//! `rperf doctor`.

use serde_json::Value;

use crate::harness::*;

crate::tests! {
    needs [Root];
    only_verbose_shows_what_the_bpf_program_saw,
    the_json_has_the_machine_the_checks_and_the_log,
    the_log_has_a_line_for_each_sample [RealSpeed],
    each_core_type_is_given_a_known_answer [HybridPmu],
}

const LOGGED: &str = "× a sample";

fn checks(name: &str) -> (Value, Vec<Value>) {
    let report: Value = serde_json::from_str(&rperf("doctor --json").success().stdout).unwrap();
    let named = report["checks"].as_array().unwrap().iter().filter(|it| it["name"] == name);
    let named = named.cloned().collect();
    (report, named)
}

fn only_verbose_shows_what_the_bpf_program_saw() {
    let [plain, verbose] = ["doctor", "doctor -v"].map(|line| rperf(line).success());
    assert!(!plain.stdout.contains(LOGGED), "{plain}");
    assert!(
        verbose.stdout.contains(LOGGED) && verbose.stdout.contains("sample flags"),
        "{verbose}"
    );
}

fn the_json_has_the_machine_the_checks_and_the_log() {
    let (report, sampling) = checks("Sampling");
    assert_eq!(report["arch"], std::env::consts::ARCH, "{report}");
    assert!(sampling[0]["ok"] == true && sampling[0]["bpf_log"][0]["count"].as_u64() > Some(0));
}

fn the_log_has_a_line_for_each_sample() {
    let (report, stacks) = checks("Call stacks");
    let samples: u64 = word_after(stacks[0]["detail"].as_str().unwrap(), ": ").parse().unwrap();
    let log = stacks[0]["bpf_log"].as_array().unwrap();
    let lines = log.iter().filter(|it| it["line"].as_str().unwrap().starts_with("a sample"));
    let logged: u64 = lines.map(|it| it["count"].as_u64().unwrap()).sum();
    assert!(logged >= samples * 3 / 4, "{report}");
}

fn each_core_type_is_given_a_known_answer() {
    let (report, cycles) = checks("Hardware events");
    for (pmu, _) in core_pmus() {
        assert!(cycles.iter().any(|it| it["core_type"] == *pmu && it["ok"] == true), "{report}");
    }
}
