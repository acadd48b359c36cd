//! `rperf diff` on recordings of real programs.

use std::fs::{self, File};

use serde_json::{Value, json};

use crate::harness::{
    CLOCK, FAULTS, Process, Scratch, assert_near, command, peer_perf, rperf, rperf_path, workload,
};

crate::tests! {
    needs [Root];
    a_faster_function_is_found_in_a_renamed_build_at_another_rate [Program("cc")],
    the_last_two_recordings_are_compared_exactly,
    perf_data_from_a_pipe_is_compared_with_a_folder [Program("cc"), Perf],
    the_flame_graph_shows_what_came_and_went [Program("cc")],
    builds_with_less_debug_information_show_no_change [Program("cc")],
    two_times_in_one_folder_are_compared,
    only_perf_data_is_compared_with_perf_data_old [Perf],
    what_cannot_be_compared_is_refused,
}

fn record(file: String, flags: &str, line: &str) -> String {
    rperf(&format!("record -o {file} {flags} -- {line}")).success();
    file
}

fn document(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

fn row<'a>(diff: &'a Value, function: &str) -> &'a Value {
    let mut rows = diff["tables"][0]["rows"].as_array().unwrap().iter();
    rows.find(|row| row["sym"] == function).unwrap_or_else(|| panic!("no {function} in {diff}"))
}

fn milliseconds(period: &Value) -> f64 {
    period.as_f64().unwrap() / 1e6
}

fn a_faster_function_is_found_in_a_renamed_build_at_another_rate() {
    let scratch = Scratch::new();
    let old = scratch.compile("spin.c", "app-old", "");
    let new = scratch.compile("spin.c", "app-new", "-O2 -no-pie");
    let before = record(scratch.path("a"), &format!("{CLOCK} -F 999"), &format!("{old} 600 300"));
    let after = record(scratch.path("b"), CLOCK, &format!("{new} 100 300"));
    let diff = document(&rperf(&format!("diff --json {before} {after}")).success().stdout);
    let (table, heavy, light) = (&diff["tables"][0], row(&diff, "heavy"), row(&diff, "light"));
    assert_eq!((&table["rows"][0], &heavy["dso"]), (heavy, &json!("app-new")), "{diff}");
    assert_near(milliseconds(&heavy["change"]), -500.0, 100.0, &diff);
    assert_near(milliseconds(&table["change"]), -500.0, 100.0, &diff);
    assert_near(milliseconds(&light["before"]["period"]), 300.0, 60.0, &diff);
    assert_eq!([table, heavy, light].map(|it| &it["within_noise"]), [false, false, true], "{diff}");

    let text = rperf(&format!("diff -d app-old {before} {after}")).success();
    let has_line = |words: &[&str]| {
        text.stdout.lines().any(|line| words.iter().all(|word| line.contains(word)))
    };
    assert!(has_line(&[" less ", "[.] heavy"]) && has_line(&[" noise ", "[.] light"]), "{text}");
    assert!(
        has_line(&["app-old", "app-new"]) && has_line(&["Before:", "999 Hz", "lost"]),
        "{text}"
    );
}

fn the_last_two_recordings_are_compared_exactly() {
    let scratch = Scratch::new();
    let in_scratch = |arguments: &str| {
        let mut rperf = command(&format!("{} {arguments}", rperf_path()));
        Process::spawn(rperf.current_dir(scratch.path(""))).finish()
    };
    in_scratch(&format!("record {FAULTS} -- {}", workload("faults=3000"))).success();
    in_scratch("diff").assert_refusal(1, &["rperf.pb.gz.old"]);
    in_scratch(&format!("record {FAULTS} -- {}", workload("faults=1000"))).success();
    let diff = document(&in_scratch("diff --json -E 1").success().stdout);
    let [row] = &diff["tables"][0]["rows"].as_array().unwrap()[..] else { panic!("{diff}") };
    let pair = |count: u64| json!({"samples": count, "period": count});
    assert_eq!((&row["before"], &row["after"]), (&pair(3000), &pair(1000)), "{diff}");
    assert_eq!((&row["change"], &row["within_noise"]), (&json!(-2000), &json!(false)));
    assert_eq!(document(&in_scratch("diff --json -E 1 rperf.pb.gz").success().stdout), diff);
}

fn perf_data_from_a_pipe_is_compared_with_a_folder() {
    let scratch = Scratch::new();
    let (app, data) = (scratch.compile("spin.c", "app", ""), scratch.path("perf.data"));
    Process::run(&format!("{} record -N -e task-clock -o {data} -- {app} 100 200", peer_perf()));
    for name in ["runs/1.pb.gz", "runs/2.pb.gz"] {
        record(scratch.path(name), &format!("{CLOCK} -g"), &format!("{app} 200 100"));
    }
    let mut diff = command(&format!("{} diff --json - {}", rperf_path(), scratch.path("runs")));
    let diff = document(&Process::spawn(diff.stdin(File::open(data).unwrap())).finish().stdout);
    assert_near(milliseconds(&row(&diff, "heavy")["change"]), 300.0, 80.0, &diff);
    assert_eq!(row(&diff, "light")["within_noise"], true, "{diff}");
    assert!(diff["notes"].to_string().contains("only after has call stacks"), "{diff}");
}

fn the_flame_graph_shows_what_came_and_went() {
    let scratch = Scratch::new();
    let [before, after] = ["went", "came"].map(|name| {
        let flags = format!("-DHEAVY={name} -DLIGHT=stayed");
        let app = scratch.compile("spin.c", &format!("{name}/app"), &flags);
        record(
            scratch.path(&format!("{name}.pb.gz")),
            &format!("{CLOCK} -g"),
            &format!("{app} 200 100"),
        )
    });
    let svg = scratch.path("diff.svg");
    rperf(&format!("diff --flamegraph {svg} {before} {after}")).success();
    let svg = fs::read_to_string(svg).unwrap();
    for (function, verdict, colour) in [
        ("went", "(gone)<", "#5596f0"),
        ("came", "(new)<", "#f56955"),
        ("stayed", "within noise<", "#dadada"),
    ] {
        let frame = svg.split("<g ").find(|it| it.contains(&format!("<title>{function}\n")));
        let frame = frame.unwrap_or_else(|| panic!("no {function} in {svg}"));
        assert!(frame.contains(verdict) && frame.contains(colour), "{frame}");
        let width = frame.split("width=\"").nth(1).and_then(|rest| rest.split('%').next());
        assert_near(width.unwrap().parse().unwrap(), 33.0, 8.0, frame);
    }
}

fn builds_with_less_debug_information_show_no_change() {
    let scratch = Scratch::new();
    let builds = [("full", "-g"), ("plain", ""), ("bare", "-s"), ("other", "-s -O2")];
    let [full, plain, bare, other] = builds.map(|(name, flags)| {
        let app = scratch.compile("inlined.c", &format!("{name}/app"), flags);
        record(scratch.path(&format!("{name}.pb.gz")), &format!("{FAULTS} -g"), &app)
    });
    let same = rperf(&format!("diff {full} {full}")).success();
    assert!(same.stdout.contains("[.] touch (inlined)"), "{same}");
    for (arguments, note, hottest) in [
        (format!("{plain} {full}"), "only after has inlined functions in app", "walk"),
        (format!("{full} {plain} --no-children"), "only before has inlined functions", "walk"),
        (format!("{plain} {full} -s sym,srcline"), "before lacks source lines for app", "walk"),
        (format!("{bare} {full}"), "before lacks symbols for app", "[all of app]"),
        (format!("{bare} {other}"), "nameless functions in app", "[unknown]"),
    ] {
        let diff = rperf(&format!("diff --json -d app {arguments}")).success();
        let diff = document(&diff.stdout);
        assert!(diff["notes"].to_string().contains(note), "{diff}");
        let rows = diff["tables"][0]["rows"].as_array().unwrap();
        assert!(rows.iter().all(|row| row["within_noise"] == true), "{diff}");
        for side in ["before", "after"] {
            assert_near(row(&diff, hottest)[side]["period"].as_f64().unwrap(), 1000.0, 10.0, &diff);
        }
    }
}

fn two_times_in_one_folder_are_compared() {
    let scratch = Scratch::new();
    for (hour, faults) in [(1, 3000), (2, 1000), (3, 500)] {
        let name = format!("runs/rperf-agent-20200101T0{hour}0000.000Z-3600000ms.pb.gz");
        record(scratch.path(&name), FAULTS, &workload(&format!("faults={faults}")));
    }
    let diff = |flags: &str| rperf(&format!("diff --json {} {flags}", scratch.path("runs")));
    let [one, two] = [1, 2].map(|hour| format!("2020-01-01T0{hour}:00:00Z"));
    let changes =
        document(&diff(&format!("--before {one}..{two} --after {two}..")).success().stdout);
    let row = &changes["tables"][0]["rows"][0];
    assert_eq!([&row["before"]["period"], &row["after"]["period"]], [3000, 1500], "{changes}");
    diff("").assert_refusal(1, &["--before", "--after"]);
    diff(&format!("--before {one}..")).assert_refusal(2, &["--after"]);
    diff("--before 13:00 --after 14:00").assert_refusal(2, &["13:00..13:30"]);
    diff(&format!("--before {two}..{one} --after {two}..")).assert_refusal(2, &["swap"]);
    diff(&format!("--before ..{one} --after {two}..")).assert_refusal(1, &["no profile between"]);
}

fn only_perf_data_is_compared_with_perf_data_old() {
    let scratch = Scratch::new();
    let (perf, work) = (peer_perf(), workload("spin=first:20"));
    for file in ["perf.data.old", "theirs"].map(|name| scratch.path(name)) {
        Process::run(&format!("{perf} record -N -e task-clock -o {file} -- {work}"));
    }
    record(scratch.path("ours"), CLOCK, &work);
    let diff = |after: &str| {
        let mut rperf = command(&format!("{} diff {after}", rperf_path()));
        Process::spawn(rperf.current_dir(scratch.path(""))).finish()
    };
    assert!(diff("theirs").success().stdout.starts_with("# from perf.data.old to theirs\n"));
    diff("ours").assert_refusal(1, &["ours.old"]);
    let whole = fs::read(scratch.path("theirs")).unwrap();
    let [start, length] =
        [40, 48].map(|at| u64::from_le_bytes(whole[at..at + 8].try_into().unwrap()));
    fs::write(scratch.path("cut"), &whole[..(start + length) as usize - 4]).unwrap();
    let gated = diff("--fail-above 1000 theirs cut");
    assert!(gated.status == Some(1) && gated.stderr.contains("cut off or damaged"), "{gated}");
}

fn what_cannot_be_compared_is_refused() {
    let scratch = Scratch::new();
    let time = record(scratch.path("time"), CLOCK, &workload("spin=first:5"));
    let faults = record(scratch.path("faults"), FAULTS, &workload("faults=5"));
    rperf(&format!("diff {time} {faults}")).assert_refusal(1, &["cpu-clock", "page-faults", "-e"]);
    rperf(&format!("diff {time} /nowhere")).assert_refusal(1, &["/nowhere"]);
    rperf(&format!("diff -S nope {faults} {faults}")).assert_refusal(1, &["function 'nope'"]);
    let flat = rperf(&format!("diff --children {faults} {faults}")).success();
    assert!(flat.stderr.contains("--children") && flat.stderr.contains("-g"), "{flat}");
    rperf("diff - -").assert_refusal(2, &["standard input"]);
    for flag in ["-c", "--compute", "--formula", "-o", "-t", "--stream", "--hierarchy"] {
        rperf(&format!("diff {flag} {time} {time}")).assert_refusal(2, &[flag]);
    }
    rperf(&format!("diff -s symbol_to {time} {time}")).assert_refusal(2, &["branches"]);
}
