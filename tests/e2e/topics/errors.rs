//! Bad input gets one clear line and the right exit status.

use crate::harness::*;

crate::tests! {
    needs [];
    a_misspelt_event_suggests_the_right_one,
    a_tracepoint_is_refused_by_name,
    a_misspelt_sort_key_suggests_the_right_one,
    a_bad_cpu_list_is_wrong_usage,
    a_bad_core_type_is_wrong_usage,
    bad_numbers_are_wrong_usage,
    a_perf_flag_that_rperf_lacks_is_refused_by_name,
    characters_pasted_from_a_web_page_are_pointed_out,
    a_dead_pid_is_a_failure [Root],
    a_missing_command_is_a_failure [Root],
    a_missing_cgroup_is_named [Root],
    a_hardware_event_without_a_pmu_is_named [Root, NoPmu],
}

/// With a command as its target, so that a run that is wrongly allowed ends at once.
fn top_with(flags: &str) -> Output {
    rperf(&format!("top {flags} -- {}", workload("")))
}

fn a_misspelt_event_suggests_the_right_one() {
    top_with("-e page-fualts").assert_refusal(2, &["page-fualts", "page-faults"]);
}

fn a_tracepoint_is_refused_by_name() {
    top_with("-e sched:sched_switch").assert_refusal(2, &["sched:sched_switch", "racepoint"]);
}

fn a_misspelt_sort_key_suggests_the_right_one() {
    top_with("-s dso,cgruop").assert_refusal(2, &["cgruop", "cgroup"]);
}

fn a_bad_cpu_list_is_wrong_usage() {
    for list in ["one", "3-1", "99999", "0-99999999999"] {
        top_with(&format!("-C {list}")).assert_refusal(2, &["CPU"]);
    }
}

fn a_bad_core_type_is_wrong_usage() {
    for flags in ["--core-type big", "--core-type a=x", "--core-type a=0 --core-type b=0"] {
        top_with(flags).assert_refusal(2, &[]);
    }
}

fn bad_numbers_are_wrong_usage() {
    for flags in ["-F 0", "-c 0", "-F fast", "-d 0", "--duration soon", "--percent-limit x"] {
        let output = top_with(flags);
        assert!(output.status == Some(2) && !output.stderr.is_empty(), "{output}");
    }
}

fn characters_pasted_from_a_web_page_are_pointed_out() {
    rperf("report \u{2014}stdio").assert_refusal(1, &["dash (U+2014)", "type - or --"]);
    top_with("-C 0\u{2013}1").assert_refusal(2, &["dash (U+2013)"]);
    top_with("-s \u{201c}dso\u{201d}").assert_refusal(2, &["quote (U+201C)"]);
    rperf("report -s dso,\u{a0}sym\r\n /nowhere").assert_refusal(1, &["/nowhere"]);
}

fn a_perf_flag_that_rperf_lacks_is_refused_by_name() {
    let output = top_with("--overwrite");
    assert!(output.status == Some(2) && output.stderr.contains("--overwrite"), "{output}");
}

fn a_dead_pid_is_a_failure() {
    // Above the kernel's highest pid, so that it can be nobody's.
    rperf("top -p 4194305").assert_refusal(1, &["4194305"]);
}

fn a_missing_command_is_a_failure() {
    rperf(&format!("top {CLOCK} -- /no/such/program")).assert_refusal(1, &["/no/such/program"]);
}

#[track_caller]
fn assert_refused_either_way(output: &Output, word: &str) {
    output.assert_refusal(if output.status == Some(2) { 2 } else { 1 }, &[word]);
}

fn a_missing_cgroup_is_named() {
    assert_refused_either_way(&rperf("top --duration 0.1s -G no-such-group"), "no-such-group");
}

fn a_hardware_event_without_a_pmu_is_named() {
    assert_refused_either_way(&top_with("-e instructions"), "instructions");
}
