//! Profiles that other tools wrote, and the densest of rperf's own.

use std::collections::BTreeMap;
use std::fs::{self, File};

use serde_json::Value;

use crate::harness::*;

crate::tests! {
    needs [];
    go_profiles_give_the_rows_that_go_gives [Program("go"), Program("gzip")],
    folded_stacks_are_read_by_report_and_diff_from_files_folders_and_pipes,
    a_flame_graph_is_announced_and_prints_no_table_unless_asked,
    the_gate_fails_on_growth_and_on_any_error [Program("gzip")],
    a_dense_profile_that_rperf_wrote_opens_without_lifting_the_limits [Program("gzip")],
}

fn document(arguments: &str) -> Value {
    serde_json::from_str(&rperf(arguments).success().stdout).unwrap()
}

fn saved(scratch: &Scratch, name: &str, text: &str) -> String {
    fs::write(scratch.path(name), text).unwrap();
    scratch.path(name)
}

/// Each function's own and inclusive amount, as `go tool pprof -top` lists them.
fn rows_of_go(flags: &str) -> BTreeMap<String, [u64; 2]> {
    let listing =
        Process::run(&format!("go tool pprof -top -nodefraction=0 -symbolize=none {flags}")).stdout;
    let row = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let amount = |at: usize| words[at].trim_end_matches(char::is_alphabetic).parse().unwrap();
        let name = words[5..].join(" ").replace(" (inline)", "").replace(" (partial-inline)", "");
        (name, [amount(0), amount(3)])
    };
    listing
        .split_once("cum%\n")
        .unwrap()
        .1
        .lines()
        .map(row)
        .filter(|(name, _)| !name.starts_with(['<', '[']))
        .collect()
}

fn go_profiles_give_the_rows_that_go_gives() {
    let scratch = Scratch::new();
    saved(&scratch, "profiles.go", include_str!("../../fixtures/profiles.go"));
    let mut go = command("go run profiles.go");
    Process::spawn(go.current_dir(scratch.path("")).env("GOCACHE", scratch.path("cache")))
        .finish()
        .success();
    for (name, chosen, unit, heading) in [
        ("cpu", "", "ns", "CPU time"),
        ("heap", "", "B", "Bytes"),
        ("heap", "alloc_objects", "minimum", "Count"),
        ("allocs", "", "B", "Bytes"),
        ("mutex", "", "ns", "Time"),
        ("goroutine", "", "minimum", "Count"),
    ] {
        let (packed, plain) = (scratch.path(&format!("{name}.pprof")), scratch.path(name));
        Process::spawn_into(
            &mut command(&format!("gzip -dc {packed}")),
            File::create(&plain).unwrap(),
        )
        .finish()
        .success();
        let expected = rows_of_go(&format!("-unit={unit} -sample_index={chosen} {packed}"));
        let event = if chosen.is_empty() { String::new() } else { format!("--event {chosen}") };
        for file in [&packed, &plain] {
            let report = document(&format!("report --json -s sym {event} {file}"));
            let rows = report["tables"][0]["rows"].as_array().unwrap().iter().map(|row| {
                let amounts =
                    [&row["period"], &row["children"]["period"]].map(|it| it.as_u64().unwrap());
                (row["sym"].as_str().unwrap().to_owned(), amounts)
            });
            // Go counts a sample without a stack in its total, but in no row.
            let rows = rows.filter(|(name, _)| name != "[unknown]");
            assert_eq!(rows.collect::<BTreeMap<_, _>>(), expected, "{file} {event}");
        }
        let text = rperf(&format!("report -E 1 {event} {plain}")).success();
        assert!(
            lines_with(&text.stdout, "Children")[0].contains(&format!("  {heading}  ")),
            "{text}"
        );
    }
    let folded = rperf(&format!("report --folded {}", scratch.path("heap"))).success();
    assert!(
        ["one event: inuse_space", "--event", "alloc_space"]
            .iter()
            .all(|it| folded.stderr.contains(it)),
        "{folded}"
    );
}

fn folded_stacks_are_read_by_report_and_diff_from_files_folders_and_pipes() {
    let scratch = Scratch::new();
    let before = saved(&scratch, "runs/a.folded", "app;main;parse 3000\napp;main;emit 1000\n");
    let after = saved(&scratch, "runs/b.collapsed", "\u{feff}app;main;parse 500\r\n\r\n");
    let sum = rperf(&format!("report --folded {}", scratch.path("runs"))).success();
    assert_eq!(sum.stdout, "app;main;emit 1000\napp;main;parse 3500\n");
    let mut diff = command(&format!("{} diff --json {before} -", rperf_path()));
    let diff = Process::spawn(diff.stdin(File::open(after).unwrap())).finish().success();
    let diff: Value = serde_json::from_str(&diff.stdout).unwrap();
    let row = &diff["tables"][0]["rows"][0];
    assert_eq!((&row["sym"], &row["change"]), (&"parse".into(), &(-2500).into()), "{diff}");
}

fn a_flame_graph_is_announced_and_prints_no_table_unless_asked() {
    let scratch = Scratch::new();
    let (stacks, svg) = (saved(&scratch, "stacks", "main;parse 30\n"), scratch.path("flame.svg"));
    for start in [format!("report {stacks}"), format!("diff {stacks} {stacks}")] {
        for form in ["", "--stdio", "--json"] {
            let output = rperf(&format!("{start} --flamegraph {svg} {form}")).success();
            assert_eq!(output.stdout.contains("parse"), !form.is_empty(), "{output}");
            assert!(output.stderr.contains("wrote") && output.stderr.contains(&svg), "{output}");
            assert!(fs::read_to_string(&svg).unwrap().contains("parse"));
        }
    }
}

fn the_gate_fails_on_growth_and_on_any_error() {
    let scratch = Scratch::new();
    let base = saved(&scratch, "base", "main;parse 100000\nmain;emit 100000\n");
    let slower = saved(&scratch, "runs/slower.folded", "main;parse 140000\nmain;emit 100000\n");
    let (few, more) = (saved(&scratch, "few", "main 4\n"), saved(&scratch, "more", "main 7\n"));
    let gate = |arguments: String| rperf(&format!("diff --fail-above {arguments}"));
    for (arguments, status) in [
        (format!("19 {base} {slower}"), 3),
        (format!("21% {base} {slower}"), 0),
        (format!("0 {slower} {base}"), 0),
        (format!("30 -S parse {base} {slower}"), 3),
        (format!("0 -S emit {base} {slower}"), 0),
        (format!("10 {few} {more}"), 0),
        (format!("150 {few} {base}"), 3),
        (format!("5 {} {slower}", scratch.path("missing")), 1),
        (format!("5 {base} {}", saved(&scratch, "idle", "main 0\n")), 1),
        (format!("much {base} {slower}"), 2),
    ] {
        let output = gate(arguments);
        assert_eq!(
            (output.status, output.stderr.contains("grew")),
            (Some(status), status == 3),
            "{output}"
        );
    }
    let closed = std::io::pipe().unwrap().1;
    let mut unread = command(&format!("{} diff --fail-above 5 {base} {slower}", rperf_path()));
    assert_eq!(Process::spawn_into(&mut unread, closed).finish().status, Some(3));

    Process::run(&format!("gzip -k {base}"));
    let packed = fs::read(format!("{base}.gz")).unwrap();
    fs::write(scratch.path("cut"), &packed[..packed.len() - 4]).unwrap();
    gate(format!("5 {base} {}", scratch.path("cut"))).assert_refusal(1, &["cut off"]);
    saved(&scratch, "runs/broken.folded", "main\n");
    gate(format!("50 {base} {}", scratch.path("runs"))).assert_refusal(1, &["broken.folded"]);
}

/// Stacks that part near their roots and then recurse have millions of frames, and pack to nothing.
fn a_dense_profile_that_rperf_wrote_opens_without_lifting_the_limits() {
    let scratch = Scratch::new();
    let tail = ";f".repeat(4000);
    let text: String = (0..700).map(|number| format!("t{number}{tail} 1\n")).collect();
    let (stacks, file) = (saved(&scratch, "stacks", &text), scratch.path("dense.pb.gz"));
    Process::run(&format!("gzip {stacks}"));
    rperf(&format!("report {stacks}.gz")).assert_refusal(1, &["distinct frames", "--no-limits"]);
    rperf(&format!("report --no-limits --json --pprof {file} {stacks}.gz")).success();
    assert_eq!(report(&file).sym("f").samples(), 700);
    Process::run(&format!("gzip --test {file}"));
}
