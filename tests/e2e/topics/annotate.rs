//! `rperf annotate`, and `a` on the screen.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::harness::*;

crate::tests! {
    needs [Root, Program("cc"), Program("c++")];
    each_fault_is_at_its_instruction_and_line,
    instructions_equal_objdumps [Program("objdump")],
    shares_equal_perfs [Perf, Program("objdump")],
    a_part_of_a_name_finds_the_function_or_lists_the_matches,
    a_rebuilt_program_is_refused_until_symfs_has_the_old_one,
    without_a_build_id_a_file_must_be_unchanged_or_vouched_for,
    a_rebuilt_program_fails_perf_data_too [Perf],
    a_profile_of_whole_functions_is_refused,
    the_first_word_is_a_path_where_it_names_one,
    flags_that_select_nothing_say_so,
    two_builds_at_one_path_are_told_apart,
    a_stripped_function_is_bounded_by_its_unwind_data,
    the_vdso_has_its_instructions,
    named_core_types_get_a_table_each [Cpus(2), Program("taskset")],
    source_is_shown_only_if_the_binarys_owner_may_read_it [Program("mkfifo")],
    source_stays_text_and_a_newer_file_is_pointed_out,
    code_inlined_from_a_missing_file_shows_its_call,
    a_live_screen_keeps_a_program_that_has_ended_and_been_replaced [Program("tmux")],
    the_command_opens_the_screen_at_the_function [Program("tmux")],
}

const CHECKSUM: &str = "shop::checksum(char const*, unsigned long)";

fn compile_checksum(scratch: &Scratch, flags: &str) -> String {
    let (source, app) = (scratch.fixture("checksum.cc"), scratch.path("app"));
    Process::run(&format!("c++ -O2 -Wl,--build-id -o {app} {source} {flags}"));
    app
}

/// Gives the flag that reads the recording.
fn record(scratch: &Scratch, flags: &str, line: &str) -> String {
    let file = scratch.path("profile.pb.gz");
    rperf(&format!("record -o {file} {flags} -- {line}")).success();
    format!("-i {file}")
}

/// A recording of 1000 faults at one instruction of `walk`.
fn record_walk(scratch: &Scratch, flags: &str) -> String {
    record(scratch, FAULTS, &scratch.compile("inlined.c", "app", flags))
}

fn annotate(arguments: &str) -> Value {
    serde_json::from_str(&rperf(&format!("annotate --json {arguments}")).success().stdout).unwrap()
}

fn rows(document: &Value) -> &[Value] {
    document["tables"][0]["rows"].as_array().unwrap()
}

fn hottest(document: &Value) -> &Value {
    rows(document).iter().max_by_key(|row| row["samples"].as_u64()).unwrap()
}

fn address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
}

fn each_fault_is_at_its_instruction_and_line() {
    let scratch = Scratch::new();
    for (build, sampling) in [("-g", ""), ("-g -no-pie", "-g"), ("-g -gz", "")] {
        let app = scratch.compile("inlined.c", "app", build);
        let input = record(&scratch, &format!("{FAULTS} {sampling}"), &app);
        for name in ["walk", "touch", ""] {
            let walk = annotate(&format!("{input} {name}"));
            let store = hottest(&walk);
            assert_eq!(
                [&walk["sym"], &store["source"], &store["inlined"]],
                ["walk", "*page = 1;", "touch"]
            );
            assert_eq!(
                [&store["samples"], &store["line"], &store["inlined_at"][1]["line"]],
                [1000, 6, 15]
            );
            assert!(rows(&walk).iter().any(|row| row["target"] == "madvise@plt"), "{walk}");
        }
    }
}

fn instructions_equal_objdumps() {
    let scratch = Scratch::new();
    let app = compile_checksum(&scratch, "-fno-plt");
    let input = record(&scratch, &format!("{CLOCK} -g"), &format!("{app} 100"));
    for (name, symbol) in [("checksum", "_ZN4shop8checksumEPKcm"), ("main", "main")] {
        let dump =
            Process::run(&format!("objdump --no-show-raw-insn --disassemble={symbol} {app}"));
        let lines = dump.stdout.lines().filter_map(|line| line.split_once(":\t"));
        let theirs: Vec<_> = lines.filter_map(|(at, text)| Some((address(at)?, text))).collect();
        let ours = annotate(&format!("{input} {name}"));
        assert_eq!(rows(&ours).len(), theirs.len(), "{dump}");
        for (row, (at, text)) in rows(&ours).iter().zip(theirs) {
            assert_eq!(address(row["address"].as_str().unwrap()), Some(at));
            // Suffixes of size, and the forms of padding, are a matter of taste.
            let mnemonic = text.split_whitespace().next().unwrap();
            let own = row["instruction"].as_str().unwrap();
            assert!(own.starts_with(mnemonic) || own.contains("nop"), "{own} is not {text}");
            let callee = text.split_once('<').and_then(|(_, name)| name.split_once('@'));
            assert!(
                callee
                    .is_none_or(|(callee, _)| row["target"].as_str().unwrap().starts_with(callee))
            );
        }
    }
}

fn shares_equal_perfs() {
    let scratch = Scratch::new();
    let (app, data, perf) =
        (compile_checksum(&scratch, "-g"), scratch.path("perf.data"), peer_perf());
    Process::run(&format!("{perf} record -N {CLOCK} -o {data} -- {app} 300"));
    let mut peer = command(&format!("{perf} annotate --stdio --no-source -i {data}"));
    let theirs = Process::spawn(peer.arg(CHECKSUM)).finish().success();
    let share = |line: &str| {
        let mut fields = line.split(':');
        let share = fields.next()?.trim().parse::<f64>().ok().filter(|&share| share > 0.0)?;
        Some((address(fields.next()?)?, format!("{share:.2}")))
    };
    let expected: BTreeMap<u64, String> = theirs.stdout.lines().filter_map(share).collect();
    let ours = annotate(&format!("checksum {data} --percent-limit 0.001"));
    let share = |row: &Value| {
        Some((address(row["address"].as_str()?)?, format!("{:.2}", row["percent"].as_f64()?)))
    };
    assert!(!expected.is_empty(), "{theirs}");
    assert_eq!(rows(&ours).iter().filter_map(share).collect::<BTreeMap<_, _>>(), expected);
}

fn a_part_of_a_name_finds_the_function_or_lists_the_matches() {
    let scratch = Scratch::new();
    let input = record(&scratch, CLOCK, &format!("{} 300", compile_checksum(&scratch, "")));
    for name in ["checksum", "-s CHECKSUM", "shop::checksum -d app", ""] {
        assert_eq!(annotate(&format!("{input} {name}"))["sym"], CHECKSUM);
    }
    let matches = &annotate(&format!("{input} shop"))["matches"];
    assert_eq!(
        [&matches[0]["sym"], &matches[1]["sym"]],
        [CHECKSUM, "shop::checksum_twice(char const*)"]
    );
    let refusal = |arguments| rperf(&format!("annotate {input} {arguments}"));
    refusal("chekcsum").assert_refusal(2, &["did you mean checksum?"]);
    refusal("checksum -d apq").assert_refusal(2, &["did you mean app?"]);
    refusal("checksum --objdump x").assert_refusal(2, &["--objdump"]);
    refusal("checksum --comms other").assert_refusal(1, &["--comms"]);
}

/// Moves `app` into a folder, builds another in its place, and gives the flag for that folder.
fn replace_app(scratch: &Scratch, flags: &str) -> String {
    fs::rename(scratch.path("app"), scratch.path("old/app")).unwrap();
    scratch.compile("inlined.c", "app", &format!("-O0 {flags}"));
    format!("--symfs {}", scratch.path("old"))
}

fn a_rebuilt_program_is_refused_until_symfs_has_the_old_one() {
    let scratch = Scratch::new();
    let input = record_walk(&scratch, "-Wl,--build-id");
    let before = annotate(&input);
    let symfs = replace_app(&scratch, "-Wl,--build-id");
    let remedy = ["no longer the build", "--symfs", before["build_id"].as_str().unwrap()];
    rperf(&format!("annotate walk {input}")).assert_refusal(1, &remedy);
    let all = rperf(&format!("annotate {input} --percent-limit 0"));
    assert!(all.status == Some(1) && all.stderr.contains("no longer the build"), "{all}");
    assert_eq!(annotate(&format!("{input} {symfs}")), before);
    fs::rename(scratch.path("old/app"), scratch.path("old/moved")).unwrap();
    assert_eq!(annotate(&format!("{input} {symfs}")), before);
}

fn a_rebuilt_program_fails_perf_data_too() {
    let scratch = Scratch::new();
    let (app, data) = (scratch.compile("inlined.c", "app", "-Wl,--build-id"), scratch.path("data"));
    Process::run(&format!(
        "{} record -N --buildid-mmap -e page-faults -c 1 -o {data} -- {app}",
        peer_perf()
    ));
    let symfs = replace_app(&scratch, "-Wl,--build-id");
    fs::rename(scratch.path("old/app"), scratch.path("old/moved")).unwrap();
    for name in ["walk", ""] {
        let lost = rperf(&format!("annotate {name} {data}"));
        assert!(lost.status == Some(1) && lost.stderr.contains("no longer the build"), "{lost}");
        assert_eq!(hottest(&annotate(&format!("{name} {data} {symfs}")))["samples"], 1000);
    }
}

fn a_profile_of_whole_functions_is_refused() {
    let scratch = Scratch::new();
    let folder = scratch.path("history");
    let agent = Agent::start(&format!("{FAULTS} --dir {folder}"));
    agent.work("faults=100").finish().success();
    agent.stop();
    for others in [String::new(), record_walk(&scratch, "")] {
        rperf(&format!("annotate touch_page {folder} {others}"))
            .assert_refusal(1, &["only functions", "rperf record"]);
    }
}

fn the_first_word_is_a_path_where_it_names_one() {
    let scratch = Scratch::new();
    let expected = annotate(&record_walk(&scratch, ""));
    for copy in ["prof", "runs/1.pb.gz"] {
        scratch.copy(scratch.path("profile.pb.gz"), copy);
    }
    // A program or a folder of sources may well be called as a function is.
    scratch.copy(scratch.path("app"), "walk");
    let lines = ["prof", "runs", "-s walk prof", "walk prof -d ./app --children --no-inline"];
    for arguments in lines {
        let mut line = command(&format!("{} annotate --json {arguments}", rperf_path()));
        let output = Process::spawn(line.current_dir(scratch.path("."))).finish().success();
        assert_eq!(serde_json::from_str::<Value>(&output.stdout).unwrap(), expected, "{arguments}");
    }
}

fn flags_that_select_nothing_say_so() {
    let scratch = Scratch::new();
    let input = record_walk(&scratch, "");
    let run = |arguments| rperf(&format!("annotate {input} {arguments}"));
    run("-d app,nope").assert_refusal(2, &["no file 'nope'"]);
    run("-k /nope").assert_refusal(1, &["-k /nope", "No such file"]);
    run("--prefix /nope").assert_refusal(1, &["--prefix /nope"]);
    run("-C 1023").assert_refusal(1, &["passes --cpu"]);
    run("_fini -d app").assert_refusal(1, &["_fini in app has no samples"]);
    let text = run("walk --percent-limit 100 --percent-type global-hits").success().stdout;
    assert!(text.contains("no instruction reaches --percent-limit 100; the hottest has"), "{text}");
}

fn without_a_build_id_a_file_must_be_unchanged_or_vouched_for() {
    let scratch = Scratch::new();
    let input = record_walk(&scratch, "-Wl,--build-id=none");
    let before = annotate(&input);
    assert!(hottest(&before)["instruction"].is_string() && before["build_id"] == "", "{before}");
    scratch.copy(scratch.path("app"), "copy/app");
    replace_app(&scratch, "-Wl,--build-id=none");
    for flags in [String::new(), format!("--symfs {}", scratch.path("."))] {
        rperf(&format!("annotate {input} {flags}")).assert_refusal(1, &["has changed", "--symfs"]);
    }
    let copy = annotate(&format!("{input} --symfs {}", scratch.path("copy")));
    assert!(rows(&copy) == rows(&before) && copy["notes"][0].is_string(), "{copy}");
}

fn two_builds_at_one_path_are_told_apart() {
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let scratch = Scratch::new();
        record_walk(&scratch, flags);
        let old = scratch.copy(scratch.path("profile.pb.gz"), "old.pb.gz");
        let both =
            format!("annotate walk -i {old} {}", record_walk(&scratch, &format!("-O0 {flags}")));
        let list = rperf(&both).success().stdout;
        let builds = lines_with(&list, "%").into_iter().map(|line| line.split_whitespace().nth(3));
        let status = |build: Option<&str>| rperf(&format!("{both} -d {}", build.unwrap())).status;
        let mut statuses = Vec::from_iter(builds.map(status));
        statuses.sort();
        assert_eq!(statuses, [Some(0), Some(1)], "{list}");
    }
}

fn a_stripped_function_is_bounded_by_its_unwind_data() {
    let texts = |flags: &str| {
        let scratch = Scratch::new();
        let walk = annotate(&record_walk(&scratch, flags));
        Vec::from_iter(rows(&walk).iter().map(|row| row["instruction"].clone()))
    };
    assert_eq!(texts("-s -fasynchronous-unwind-tables"), texts("-fasynchronous-unwind-tables"));
}

fn the_vdso_has_its_instructions() {
    let scratch = Scratch::new();
    let (source, app) = (scratch.path("clock.c"), scratch.path("app"));
    let body =
        "struct timespec t; for (int i = 0; i < 2000000; i++) clock_gettime(CLOCK_MONOTONIC, &t);";
    fs::write(&source, format!("#include <time.h>\nint main(void) {{ {body} }}")).unwrap();
    Process::run(&format!("cc -o {app} {source}"));
    let vdso = annotate(&format!("-d [vdso] {}", record(&scratch, CLOCK, &app)));
    assert!(rows(&vdso).iter().all(|row| row["instruction"].is_string()), "{vdso}");
}

fn named_core_types_get_a_table_each() {
    let scratch = Scratch::new();
    let app = scratch.compile("inlined.c", "app", "");
    let input = record(&scratch, FAULTS, &format!("taskset -c 1 {app}"));
    let walk = annotate(&format!("{input} --core-type big=0 --core-type little=1"));
    let tables = walk["tables"].as_array().unwrap().iter();
    let samples = tables.map(|table| format!("{} {}", table["core_type"], table["samples"]));
    assert_eq!(Vec::from_iter(samples), [r#""big" 0"#, r#""little" 1000"#]);
    let text = rperf(&format!("annotate {input} --core-type big=0 --core-type little=1")).stdout;
    assert!(lines_with(&text, "1000 samples")[0].contains("little"), "{text}");
}

fn source_is_shown_only_if_the_binarys_owner_may_read_it() {
    let scratch = Scratch::new();
    let input = record_walk(&scratch, "-g");
    let [app, source] = ["app", "inlined.c"].map(|name| scratch.path(name));
    let is_shown = || {
        let walk = annotate(&input);
        assert_eq!(hottest(&walk)["line"], 6);
        assert_eq!(
            hottest(&walk)["source"].is_null(),
            walk["notes"].to_string().contains("not shown")
        );
        hottest(&walk)["source"].is_string()
    };
    for (app_owner, owner, mode, expected) in [
        (4321, 0, 0o644, true),
        (4321, 0, 0o600, false),
        (4321, 4321, 0o600, true),
        (4321, 4322, 0o640, false),
        (0, 0, 0o600, false),
    ] {
        chown(&app, Some(app_owner), None).and(chown(&source, Some(owner), None)).unwrap();
        fs::set_permissions(&source, Permissions::from_mode(mode)).unwrap();
        assert_eq!(is_shown(), expected, "{app_owner} {owner} {mode:o}");
    }
    fs::remove_file(&source).unwrap();
    Process::run(&format!("mkfifo -m 644 {source}"));
    assert!(!is_shown());
}

fn source_stays_text_and_a_newer_file_is_pointed_out() {
    let scratch = Scratch::new();
    let input = record_walk(&scratch, "-g");
    let text = || rperf(&format!("annotate walk {input}")).success().stdout;
    assert!(text().contains("inlined.c:6  *page = 1;") && !text().contains("newer"), "{}", text());
    fs::write(scratch.path("inlined.c"), b"\t\x1b[2Ja\t\xff\rb\n".repeat(20)).unwrap();
    let later = SystemTime::now() + Duration::from_secs(5);
    File::open(scratch.path("inlined.c")).unwrap().set_modified(later).unwrap();
    let text = text();
    assert!(text.contains("inlined.c is newer than the binary"), "{text}");
    assert!(text.contains("inlined.c:6  \\u{1b}[2Ja    \u{fffd}\\rb"), "{text}");
}

fn code_inlined_from_a_missing_file_shows_its_call() {
    let scratch = Scratch::new();
    let (source, app) = (scratch.fixture("inlined.c"), scratch.path("app"));
    let text = fs::read_to_string(&source).unwrap();
    let moved = format!("#line 1 \"gone.h\"\n*page = 1;\n#line 9 \"{source}\"");
    fs::write(&source, text.replace("*page = 1;", &moved)).unwrap();
    Process::run(&format!("cc -O1 -g -o {app} {source}"));
    let text = rperf(&format!("annotate -l {}", record(&scratch, FAULTS, &app))).success().stdout;
    assert!(text.contains("100.00  inlined.c:13  touch(page);"), "{text}");
    assert!(text.contains("touch(page);  (touch, inlined at inlined.c:17)"), "{text}");
}

fn a_live_screen_keeps_a_program_that_has_ended_and_been_replaced() {
    let scratch = Scratch::new();
    // It is too large to be copied, and only its descriptor can prove it.
    let app = compile_checksum(&scratch, "-g -static -Wl,--build-id=none");
    let script = scratch.path("script");
    let steps = format!("{app} 300; rm {app}; cp /bin/true {app}; sleep 5; exec /bin/true");
    fs::write(&script, steps).unwrap();
    let terminal =
        Terminal::sized(80, 24, "NO_COLOR=1", &format!("{CLOCK} --no-decay -- sh {script}"));
    terminal.expect(&["exited"], &[]);
    terminal.press("/ checksum( Enter a");
    terminal.expect(&["checksum.cc:"], &[]);
    terminal.press("/ 1000003 Enter");
    terminal.expect(&[CHECKSUM, "Instruction", "checksum.cc:8  return sum"], &["no instructions"]);
    assert!(!terminal.has_colour());
    terminal.press("q");
    terminal.expect_clean_exit();
}

fn the_command_opens_the_screen_at_the_function() {
    let scratch = Scratch::new();
    let input = record(&scratch, CLOCK, &format!("{} 300", compile_checksum(&scratch, "-g")));
    let terminal = Terminal::running(100, 50, "", &format!("annotate {input} twice"));
    terminal.expect(&["Instruction", "volatile int round"], &[]);
    assert!(terminal.has_colour());
    terminal.press("/ <shop::checksum( Enter Enter");
    terminal.expect(&["strlen@plt"], &["volatile"]);
    terminal.press("a");
    terminal.expect(&["Shared Object"], &["Instruction"]);
    let choice = Terminal::running(100, 50, "", &format!("annotate {input} shop"));
    choice.expect(&["2 functions match 'shop'"], &[]);
    choice.press("Down Enter");
    choice.expect(&["volatile int round"], &[]);
}
