//! Names for generated code, inlined functions and source lines.

use serde_json::Value;

use crate::harness::*;

crate::tests! {
    needs [Root];
    node_names_its_code_live_and_in_recordings [Program("node")],
    node_without_a_map_is_told_the_flag [Program("node")],
    a_map_is_read_in_the_processs_own_namespaces [Program("node"), Program("unshare")],
    a_map_names_the_code_in_perf_data [Program("node"), Perf],
    javas_map_names_the_samples_before_it [Program("java"), Program("javac")],
    inlined_functions_are_frames_wherever_the_dwarf_is [Program("cc"), Program("objcopy")],
    each_of_a_thousand_functions_has_its_inlined_frames [Program("cc")],
    inlined_functions_are_marked_kept_and_can_be_left_out [Program("cc")],
    a_flat_profile_has_outer_functions_and_inner_lines [Program("cc")],
    the_screen_can_turn_to_lines [Program("cc"), Program("tmux")],
    perf_data_has_inlined_functions [Program("cc"), Perf],
}

const MAP_PREFIX: &str = "map: ";

/// The command line of a script that says where its map would be.
pub fn node(scratch: &Scratch, flags: &str) -> String {
    let log = format!("--no-logfile-per-isolate --logfile={}", scratch.path("log"));
    let frames = "--no-turbo-inlining --interpreted-frames-native-stack";
    format!("node {frames} {log} {flags} {}", scratch.fixture("hot.js"))
}

pub fn remove_map(output: &Output) {
    let lines = output.stdout.lines().chain(output.stderr.lines());
    std::fs::remove_file(
        lines.filter_map(|line| line.strip_prefix(MAP_PREFIX)).next_back().unwrap(),
    )
    .unwrap();
}

/// The samples of the rows of `report` in which `key` contains `part`.
fn reported(arguments: &str, key: &str, part: &str) -> u64 {
    let output = rperf(&format!("report --json {arguments}")).success();
    let document: Value = serde_json::from_str(&output.stdout).unwrap();
    let rows = document["tables"][0]["rows"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row[key].as_str().unwrap().contains(part));
    rows.map(|row| row["samples"].as_u64().unwrap()).sum()
}

#[track_caller]
fn assert_hot(profile: &Profile) {
    let generated = profile.rows().containing("dso", "[JIT]");
    let hot = generated.clone().containing("sym", "hotLoop").samples();
    assert!(hot * 10 > generated.samples() * 8, "{profile}");
    assert!(!profile.notes().contains("has no names"), "{profile}");
}

fn node_names_its_code_live_and_in_recordings() {
    let scratch = Scratch::new();
    let file = scratch.path("a.pb.gz");
    let profile = profile(&format!("{CLOCK} --pprof {file}"), &node(&scratch, "--perf-basic-prof"));
    remove_map(&profile.output);
    assert_hot(&profile);
    let live = profile.rows().containing("sym", "hotLoop").samples();
    assert_eq!(reported(&file, "sym", "hotLoop"), live);
}

fn node_without_a_map_is_told_the_flag() {
    let profile = profile(CLOCK, &node(&Scratch::new(), ""));
    assert!(profile.notes().contains("--perf-basic-prof"), "{profile}");
    assert_eq!(profile.rows().containing("dso", "[JIT]").0.len(), 1, "{profile}");
}

fn a_map_is_read_in_the_processs_own_namespaces() {
    let scratch = Scratch::new();
    let (script, source) = (scratch.path("start"), scratch.fixture("hot.js"));
    let node = "node --no-turbo-inlining --perf-basic-prof";
    std::fs::write(
        &script,
        format!("exec <{source}; mount -t tmpfs tmp /tmp && cd /tmp && exec {node}"),
    )
    .unwrap();
    assert_hot(&profile(CLOCK, &format!("unshare --mount --pid --fork sh {script}")));
}

fn a_map_names_the_code_in_perf_data() {
    let scratch = Scratch::new();
    let (data, node) = (scratch.path("perf.data"), node(&scratch, "--perf-basic-prof"));
    let output = Process::run(&format!("{} record -N {CLOCK} -o {data} -- {node}", peer_perf()));
    let hot = reported(&data, "sym", "hotLoop");
    remove_map(&output);
    assert!(hot * 10 > reported(&data, "dso", "[JIT]") * 8);
}

fn javas_map_names_the_samples_before_it() {
    let scratch = Scratch::new();
    Process::run(&format!("javac {}", scratch.fixture("Hot.java")));
    let java = |flags| {
        let plain = "-XX:+PreserveFramePointer -XX:-Inline";
        profile(CLOCK, &format!("java {plain} {flags} -cp {} Hot", scratch.path(".")))
    };
    let named = java("-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit");
    remove_map(&named.output);
    assert_hot(&named);
    assert!(java("").notes().contains("Compiler.perfmap"));
}

const INLINED: [&str; 4] = ["main", "walk", "visit", "touch"];

fn inlined_faults(stacks: &Stacks) -> u64 {
    stacks.period(|stack| stack.ends_with(&INLINED))
}

fn inlined_functions_are_frames_wherever_the_dwarf_is() {
    for (flags, strip) in [
        ("", ""),
        ("-gz -gdwarf-4", ""),
        ("-flto", ""),
        ("", "--strip-all"),
        ("-gz", "--strip-debug"),
    ] {
        let scratch = Scratch::new();
        let app = scratch.compile("inlined.c", "app", &format!("-O2 -g {flags}"));
        if !strip.is_empty() {
            Process::run(&format!("objcopy --only-keep-debug {app} {app}.debug"));
            Process::run(&format!("objcopy {strip} --add-gnu-debuglink={app}.debug {app}"));
        }
        let stacks = Stacks::of(&format!("{FAULTS} -g"), &app);
        assert_eq!(inlined_faults(&stacks), 1000, "{flags} {strip}: {}", stacks.0);
    }
}

fn each_of_a_thousand_functions_has_its_inlined_frames() {
    let scratch = Scratch::new();
    let (source, app) = (scratch.fixture("inlined.c"), scratch.path("app"));
    let text = std::fs::read_to_string(&source).unwrap();
    let each =
        |line: &str| (0..1000).map(|n| line.replace('N', &n.to_string())).collect::<String>();
    let functions = each("__attribute__((noipa)) void fN(char *p, long s) { visit(p, s); }\n");
    let text = text.replace(
        "for (int left = 1000; left > 0; left--) visit(page, size);",
        &each("fN(page, size);"),
    );
    let walk = "__attribute__((noipa)) static void walk";
    std::fs::write(&source, text.replace(walk, &(functions + walk))).unwrap();
    Process::run(&format!("cc -O1 -g -gz -o {app} {source}"));
    let stacks = Stacks::of(&format!("{FAULTS} -g"), &app);
    let lines = stacks.0.stdout.lines().filter(|line| line.ends_with(";visit;touch 1"));
    assert_eq!(lines.count(), 1000, "{}", stacks.0);
}

fn inlined_functions_are_marked_kept_and_can_be_left_out() {
    let scratch = Scratch::new();
    let (app, file) = (scratch.compile("inlined.c", "app", "-O2 -g"), scratch.path("a.pb.gz"));
    let outer_faults = |stacks: Stacks| stacks.period(|stack| stack.ends_with(&INLINED[..2]));
    let report = |flags| rperf(&format!("report {flags} {file}")).success();
    assert_eq!(outer_faults(Stacks::of(&format!("{FAULTS} -g --no-inline"), &app)), 1000);
    rperf(&format!("record {FAULTS} -g --no-inline -o {file} -- {app}")).success();
    assert_eq!(outer_faults(Stacks(report("--folded"))), 1000);

    rperf(&format!("record {FAULTS} -g -o {file} -- {app}")).success();
    std::fs::remove_file(app).unwrap();
    assert_eq!(inlined_faults(&Stacks(report("--folded"))), 1000);
    assert_eq!(outer_faults(Stacks(report("--folded --no-inline"))), 1000);
    assert_eq!(reported(&format!("-s srcline {file}"), "srcline", "inlined.c:6"), 1000);
    let text = report("--stdio");
    assert!(
        text.stdout.contains("[.] touch (inlined)") && !text.stdout.contains("walk (inl"),
        "{text}"
    );
}

fn a_flat_profile_has_outer_functions_and_inner_lines() {
    let scratch = Scratch::new();
    let (app, file) = (scratch.compile("inlined.c", "app", "-O2 -g"), scratch.path("a.pb.gz"));
    let profile = profile(&format!("{FAULTS} -s sym,srcline"), &app);
    assert_eq!(profile.sym("walk").with("srcline", "inlined.c:6").samples(), 1000, "{profile}");
    rperf(&format!("record {FAULTS} -o {file} -- {app}")).success();
    assert_eq!(reported(&format!("-s srcline {file}"), "srcline", "inlined.c:6"), 1000);
    scratch.compile("inlined.c", "app", "-O1 -g");
    assert_eq!(reported(&format!("-s srcline {file}"), "srcline", "inlined.c"), 0);
}

fn the_screen_can_turn_to_lines() {
    let scratch = Scratch::new();
    let app = scratch.compile("sorted.c", "app", "-g");
    let terminal = Terminal::top(&format!("{CLOCK} -d 0.2s -- {app} 5000"));
    terminal.expect(&["spin"], &["sorted.c"]);
    terminal.press(&format!("s {}Space Enter", "Down ".repeat(20)));
    terminal.expect(&["Source:Line", "sorted.c:9"], &[]);
}

fn perf_data_has_inlined_functions() {
    let scratch = Scratch::new();
    let (app, data) = (scratch.compile("inlined.c", "app", "-O2 -g"), scratch.path("perf.data"));
    Process::run(&format!("{} record -N {FAULTS} -g -o {data} -- {app}", peer_perf()));
    let stacks = Stacks(rperf(&format!("report --folded {data}")).success());
    assert_eq!(stacks.period(|stack| stack.ends_with(&INLINED[1..])), 1000, "{}", stacks.0);
}
