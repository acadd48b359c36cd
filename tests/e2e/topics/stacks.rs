//! Whole and true call stacks, through code without frame pointers.

use crate::harness::*;

crate::tests! {
    needs [Root];
    deep_stacks_through_qsort_are_whole,
    a_short_life_has_whole_stacks,
    none_of_many_distinct_stacks_is_dropped_or_merged,
    stacks_are_whole_after_an_exec,
    kernel_and_user_frames_join_in_a_system_call,
    kernel_and_user_frames_join_with_a_precise_event,
    kernel_and_user_frames_join_in_a_page_fault,
    a_stack_of_64_kib_is_whole,
    a_stack_of_900_frames_is_whole,
    a_stack_past_the_limit_is_marked,
    the_vdso_has_callers,
    a_signal_handler_leads_to_the_interrupted_code,
    a_tiny_log_loses_stacks_but_no_count,
    optimised_c_is_whole_however_it_starts [Program("cc")],
    a_replaced_library_never_has_the_old_ones_callers [Program("cc")],
    frame_pointers_are_followed_on_request [Program("cc")],
    cpp_and_plt_stubs_have_callers [Program("c++")],
    a_frameless_go_leaf_has_its_caller [Program("go")],
    generated_code_has_callers [Program("node")],
    perfs_copies_of_the_stack_are_unwound [Program("cc"), Perf],
}

const RELEASE: &str = "-O2 -fomit-frame-pointer";

/// The rate is so low that the log holds the stacks that are copied while rperf first reads a
/// program's tables, even on a busy or an emulated machine.
fn stack_flags() -> String {
    format!("{CLOCK} -g --no-inline -F {}", if is_guest() { 101 } else { 499 })
}

/// The steps that take a few page faults in `touch_page`, once the log has been drained of the
/// stacks of the faults before them.
const FEW_FAULTS: &str = "sleep=500 faults=2";

#[track_caller]
fn assert_faults(steps: &str, is_right: impl Fn(&[&str]) -> bool) {
    Stacks::of_faults(&workload(steps)).assert_exactly("touch_page", 2, is_right);
}

fn descends(stack: &[&str], frames: usize) -> bool {
    stack.iter().filter(|frame| **frame == "descend").count() == frames
        && stack.iter().take_while(|frame| **frame != "descend").any(|frame| *frame == "main")
}

#[track_caller]
fn assert_deep(before: &str, milliseconds: u32) {
    let deep = workload(&format!("descend=100 [ qsort [ spin=first:{milliseconds} ] ]"));
    let stacks = Stacks::of(&stack_flags(), &format!("{before} {deep}"));
    stacks.assert_right("spin_first", |stack| descends(stack, 100));
}

fn deep_stacks_through_qsort_are_whole() {
    assert_deep("", 500);
}

fn a_short_life_has_whole_stacks() {
    assert_deep("", 50);
}

fn stacks_are_whole_after_an_exec() {
    assert_deep(&workload("descend=7 [ spin=second:50 ] exec"), 200);
}

fn kernel_and_user_frames_join_in_a_system_call() {
    let stacks = Stacks::of(&stack_flags(), &workload("descend=5 [ random=200 ]"));
    stacks.assert_right("descend", |stack| descends(stack, 5));
    let joined = stacks.period(|stack| has_in_order(stack, &["descend", "vfs_read", "chacha"]));
    assert!(joined > 80_000_000, "{}", stacks.0);
}

/// The kernel makes a precise event's callchain early, and begins it with a context mark.
fn kernel_and_user_frames_join_with_a_precise_event() {
    let flags = stack_flags().replace("cpu-clock", "cpu-clock:p");
    let stacks = Stacks::of(&flags, &workload("descend=5 [ random=200 ]"));
    let is_reading = |stack: &[&str]| has_in_order(stack, &["descend", "vfs_read", "chacha"]);
    let calls_itself = |stack: &[&str]| stack[stack.len() - 1] == stack[stack.len() - 2];
    assert!(flags.contains(":p") && stacks.period(is_reading) > 80_000_000, "{}", stacks.0);
    assert_eq!(stacks.period(|it| is_reading(it) && calls_itself(it)), 0, "{}", stacks.0);
}

fn kernel_and_user_frames_join_in_a_page_fault() {
    let stacks = Stacks::of(&stack_flags(), &workload("descend=5 [ faults=200000 ]"));
    stacks.assert_right("touch_page", |stack| descends(stack, 5));
    let joined = stacks.period(|stack| has_in_order(stack, &["touch_page", "handle_mm_fault"]));
    assert!(joined > 0, "{}", stacks.0);
}

fn a_stack_of_64_kib_is_whole() {
    assert_faults(&format!("descend=3 [ large-frame [ {FEW_FAULTS} ] ]"), |stack| {
        descends(stack, 3) && stack.contains(&"large_frame")
    });
}

fn a_stack_of_900_frames_is_whole() {
    assert_faults(&format!("descend=900 [ {FEW_FAULTS} ]"), |stack| descends(stack, 900));
}

fn a_stack_past_the_limit_is_marked() {
    assert_faults(&format!("descend=1200 [ {FEW_FAULTS} ]"), |stack| {
        Stacks::is_cut(stack) && stack.len() > 1023
    });
}

fn the_vdso_has_callers() {
    let stacks = Stacks::of(&stack_flags(), &workload("descend=5 [ vdso=300 ]"));
    stacks.assert_right("clock_getres", |stack| descends(stack, 5));
    let in_vdso = |stack: &[&str]| has_in_order(stack, &["clock_getres", "clock_getres"]);
    assert!(stacks.period(in_vdso) > 0, "{}", stacks.0);
}

fn a_signal_handler_leads_to_the_interrupted_code() {
    assert_faults(&format!("descend=5 [ signal [ {FEW_FAULTS} ] ]"), |stack| {
        descends(stack, 5) && has_in_order(stack, &["in_signal_handler", "on_signal"])
    });
}

fn a_tiny_log_loses_stacks_but_no_count() {
    let steps = workload("descend=20 [ renaming-faults=20000 ]");
    let mut top = top(&format!("--json {FAULTS} -g --no-children -- {steps}"));
    let profile = Profile::parse(Process::spawn(top.env("RPERF_LOG_BYTES", "512")).finish());
    profile.assert_balanced();
    assert!(profile.total(|table| table.lost) > 0, "{profile}");
}

fn is_sorting(stack: &[&str]) -> bool {
    descends(stack, 100) && has_in_order(stack, &["descend", "qsort", "compare"])
}

fn optimised_c_is_whole_however_it_starts() {
    let scratch = Scratch::new();
    let app = scratch.compile("sorted.c", "app", RELEASE);
    let after_exec = workload(&format!("spin=first:30 exec {app} 200"));
    for line in [format!("{app} 500"), format!("{app} 50"), after_exec] {
        let stacks = Stacks::of(&stack_flags(), &line);
        stacks.assert_right("compare", is_sorting);
    }
}

fn a_replaced_library_never_has_the_old_ones_callers() {
    let scratch = Scratch::new();
    let host = scratch.compile("plugin_host.c", "host", &format!("{RELEASE} -ldl"));
    let [old, new] = [("old", 200), ("new", 600)].map(|(name, locals)| {
        let names = format!("-DTOUCH={name}_touch -DOUTER={name}_outer -DLOCALS={locals}");
        scratch.compile("nested_plugin.c", name, &format!("{RELEASE} -shared -fPIC {names}"))
    });
    let stacks = Stacks::of(&stack_flags(), &format!("{host} {old} 300000 {new} 300000"));
    let places = lines_with(&stacks.0.stderr, "at 0x");
    assert_eq!(places[0], places[1], "the libraries were not at one address");
    for [outer, touch] in [["old_outer", "old_touch"], ["new_outer", "new_touch"]] {
        stacks
            .assert_right(touch, |stack| stack.windows(3).any(|run| run == ["main", outer, touch]));
    }
}

fn frame_pointers_are_followed_on_request() {
    let scratch = Scratch::new();
    let app = scratch.compile("spin.c", "app", "-O0 -fno-omit-frame-pointer");
    let stacks = Stacks::of(&format!("{CLOCK} --call-graph fp"), &format!("{app} 150 50"));
    // Only in a prologue does the frame pointer lead past the nearest caller.
    let called = stacks.period(|stack| has_in_order(stack, &["main", "spend", "heavy"]));
    assert!(called > 100_000_000, "{}", stacks.0);
    let in_user_code = |stack: &[&str]| stack.contains(&"main");
    assert_eq!(
        stacks.period(|stack| in_user_code(stack) && !Stacks::is_cut(stack)),
        0,
        "{}",
        stacks.0
    );
}

fn cpp_and_plt_stubs_have_callers() {
    let scratch = Scratch::new();
    let source = scratch.source("stubs.cc", include_str!("../../fixtures/stubs.cc"));
    let app = scratch.path("app");
    Process::run(&format!("c++ {RELEASE} -fno-builtin -Wl,-z,now,-z,norelro -o {app} {source}"));
    let callers = ["main", "shop::Till<long>::~Till()", "shop::Till<long>::add()", "labs@plt"];
    Stacks::of_faults(&app).assert_exactly("labs@plt", 20, |stack| stack.ends_with(&callers));
}

fn a_frameless_go_leaf_has_its_caller() {
    let scratch = Scratch::new();
    let (source, app) = (scratch.fixture("leaf.go"), scratch.path("app"));
    for flags in ["", "-ldflags=-s"] {
        Process::run(&format!("go build {flags} -o {app} {source}"));
        // A preemption runs the scheduler on another stack.
        Stacks::of(&stack_flags(), &format!("env GODEBUG=asyncpreemptoff=1 {app}")).assert_right(
            "main.leaf",
            |stack| {
                stack
                    .windows(4)
                    .any(|run| run == ["runtime.main", "main.main", "main.middle", "main.leaf"])
            },
        );
    }
}

fn generated_code_has_callers() {
    let scratch = Scratch::new();
    let stacks = Stacks::of(&stack_flags(), &super::naming::node(&scratch, "--perf-basic-prof"));
    super::naming::remove_map(&stacks.0);
    // In a prologue, a frame pointer leads past the nearest caller.
    stacks.assert_right("hotLoop", |stack| has_in_order(stack, &["node::Start", "hotLoop"]));
    let called = stacks.period(|stack| has_in_order(stack, &["hotCaller", "hotLoop"]));
    assert!(called > 200_000_000, "{}", stacks.0);
}

fn perfs_copies_of_the_stack_are_unwound() {
    let scratch = Scratch::new();
    let (app, data) = (scratch.compile("sorted.c", "app", RELEASE), scratch.path("perf.data"));
    let record = format!("record -N {CLOCK} -F 500 --call-graph dwarf,16384 -o {data}");
    Process::run(&format!("{} {record} -- {app} 300", peer_perf()));
    let stacks = Stacks(rperf(&format!("report --folded --no-inline {data}")).success());
    stacks.assert_right("compare", is_sorting);
}

/// There are twice as many as the log's index has slots.
fn none_of_many_distinct_stacks_is_dropped_or_merged() {
    // The pauses let rperf learn the rules first, and keep up on a busy machine.
    let steps = "tree=1 [ slow-faults=50 ] tree=7 [ tree=6 [ faults=2 ] sleep=10 ]";
    let stacks = Stacks::of(&format!("{FAULTS} -g --no-inline"), &workload(steps));
    let mut ways = std::collections::BTreeMap::<String, u64>::new();
    for line in stacks.0.stdout.lines() {
        let Some((callers, count)) = line.split_once(";touch_page ") else { continue };
        let turns = callers.split(';').filter(|frame| frame.starts_with("go_"));
        *ways.entry(turns.collect()).or_default() += count.parse::<u64>().unwrap();
    }
    assert_eq!(ways.len(), 8192);
    assert!(ways.values().all(|&count| count == 2));
}
