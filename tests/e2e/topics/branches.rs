//! Branch stacks from a PMU.

use serde_json::Value;

use crate::harness::*;

crate::tests! {
    needs [Root, BranchStacks];
    a_known_mix_is_reported,
    a_filter_keeps_only_its_branches,
    a_recording_keeps_the_branches,
    the_doctor_sees_branches,
    each_branch_has_its_callers,
    a_kernel_stack_goes_on_into_user_code,
    the_agent_counts_branches_by_type,
}

const SAMPLING: &str = "-e cycles:u -c 1000003";

fn first_table(output: &Output) -> Value {
    serde_json::from_str::<Value>(&output.stdout).unwrap()["tables"][0].take()
}

#[track_caller]
fn assert_mix(output: &Output) {
    let table = first_table(output);
    assert!(table["samples"].as_u64().unwrap() > 1000 && table["lost"] == 0, "{output}");
    for (name, share) in [("CALL", 0.4), ("RET", 0.4), ("COND", 0.2), ("COND_BWD", 0.2)] {
        let count = table["branch_stats"][name].as_f64().unwrap_or(0.0);
        let found = count / table["samples"].as_f64().unwrap();
        assert!((found - share).abs() < 0.03, "{name} is {found}: {output}");
    }
    println!("{}, {} untyped", table["branch_stats"], table["untyped_branches"]);
}

fn a_known_mix_is_reported() {
    let profile = profile(&format!("-b {SAMPLING}"), &workload("branch-mix=300"));
    assert_mix(&profile.output);
    let calls = profile.rows().with("branch_type", "CALL").with("symbol_from", "mix_caller");
    assert!(calls.with("symbol_to", "mix_callee").samples() > 400, "{profile}");
}

fn a_filter_keeps_only_its_branches() {
    let profile = profile(&format!("-j any_call,u {SAMPLING}"), &workload("branch-mix=200"));
    let calls = profile.rows().with("branch_type", "CALL").samples();
    assert!(calls > 100 && calls > profile.rows().samples() * 9 / 10, "{profile}");
}

fn a_recording_keeps_the_branches() {
    let scratch = Scratch::new();
    let file = scratch.path("branches.pb.gz");
    rperf(&format!("record -b {SAMPLING} -o {file} -- {}", workload("branch-mix=300"))).success();
    assert_mix(&rperf(&format!("report --json {file}")).success());
    let plain = rperf(&format!("report --json --no-branch-stack -s sym {file}")).success();
    assert!(first_table(&plain)["rows"][0]["sym"].as_str().unwrap().starts_with("mix_"), "{plain}");
}

fn the_doctor_sees_branches() {
    let doctor = rperf("doctor");
    assert!(doctor.stdout.contains("ok    Branches"), "{doctor}");
}

fn the_agent_counts_branches_by_type() {
    let agent = Agent::start(&format!("-b {SAMPLING} --listen 0"));
    agent.work("branch-mix=100 sleep=300").finish().success();
    let text = get(&agent.address(), "/metrics", "");
    let calls = lines_with(&text, "rperf_branches_total{").into_iter();
    let calls = calls.filter(|line| line.contains("type=\"CALL\""));
    let calls: f64 = calls.map(|line| word_after(line, "} ").parse::<f64>().unwrap()).sum();
    assert_near(100.0 * calls / agent.metric("rperf_branches_total"), 40.0, 5.0, text);
}

fn each_branch_has_its_callers() {
    let flags = format!("-b -g {SAMPLING} -s symbol_from");
    let text =
        rperf(&format!("top --stdio {flags} -- {}", workload("descend=3 [ branch-mix=300 ]")));
    let lines = Vec::from_iter(text.stdout.lines());
    assert!(has_in_order(&lines, &["] mix_callee", "mix_caller", "descend", "descend"]), "{text}");
}

/// POWER's kernel puts a zero in a callchain for each frame that it doubts.
fn a_kernel_stack_goes_on_into_user_code() {
    let stacks = Stacks::of("-g -e cycles -c 1000003", &workload("descend=3 [ random=300 ]"));
    let reading = stacks.period(|stack| has_in_order(stack, &["vfs_read"]));
    let joined = stacks.period(|stack| has_in_order(stack, &["descend", "vfs_read"]));
    assert!(reading > 0 && joined > reading * 9 / 10, "{}", stacks.0);
}
