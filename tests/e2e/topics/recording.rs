//! `record`, and `report` on what it wrote.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;

crate::tests! {
    needs [Root];
    a_file_reads_back_as_the_tables_that_top_printed [Cpus(2)],
    files_and_folders_are_added_together,
    the_file_is_private_and_the_last_one_is_kept,
    the_commands_status_is_passed_on,
    an_unwritable_path_fails_before_the_command_runs,
    an_interrupt_gives_a_whole_file,
    a_command_cleans_up_after_ctrl_c_and_gives_its_status [Program("sh")],
    a_hangup_is_ignored_under_nohup [Program("nohup")],
    programs_that_vanish_keep_their_names_in_a_storm [Program("sh")],
    a_profile_can_be_piped [Program("sh")],
    empty_and_foreign_files_are_named,
    go_agrees_on_the_top_functions_and_sees_no_addresses [Program("go")],
    p_saves_from_the_screen [Program("tmux")],
}

fn record(flags: &str, steps: &str) -> Output {
    rperf(&format!("record {flags} -- {}", workload(steps)))
}

fn tables(output: &Output) -> Value {
    serde_json::from_str::<Value>(&output.stdout).unwrap()["tables"].take()
}

/// The faults in the workload's function, as `report` shows them.
fn faults(arguments: &str) -> u64 {
    let tables =
        tables(&rperf(&format!("report --json --symbols touch_page -s sym {arguments}")).success());
    tables[0]["rows"][0]["samples"].as_u64().unwrap()
}

fn a_file_reads_back_as_the_tables_that_top_printed() {
    let scratch = Scratch::new();
    let (file, steps) =
        (scratch.path("a.pb.gz"), workload("pin=0 spin=first:50 pin=1 renaming-faults=2000"));
    for (sampling, view) in [("", ""), ("-g", "--hybrid-merge")] {
        let view = format!("--json -s comm,tgid,pid,cpu,cgroup,dso,sym {view}");
        let events = "-e cpu-clock,page-faults --core-type a=0 --core-type b=1";
        let mut live = top(&format!("{events} {sampling} {view} --pprof {file} -- {steps}"));
        let live = Process::spawn(live.env("RPERF_LOG_BYTES", "512")).finish().success();
        assert!(tables(&live)[0]["samples"].as_u64() > Some(0), "{live}");
        assert_eq!(tables(&rperf(&format!("report {view} {file}")).success()), tables(&live));
    }
}

fn files_and_folders_are_added_together() {
    let scratch = Scratch::new();
    let (first, second) = (scratch.path("a.pb.gz"), scratch.path("b.pb.gz"));
    for (file, count) in [(&first, 1), (&first, 10), (&second, 100)] {
        record(&format!("{FAULTS} -o {file}"), &format!("faults={count}")).success();
    }
    fs::write(scratch.path("notes.txt"), "not a profile").unwrap();
    assert_eq!(
        [
            faults(&format!("-i {first}")),
            faults(&format!("{first} {second}")),
            faults(&scratch.path(""))
        ],
        [10, 110, 110]
    );
}

fn the_file_is_private_and_the_last_one_is_kept() {
    let scratch = Scratch::new();
    let file = scratch.path("a.pb.gz");
    for count in [1, 10] {
        let line = format!(
            "{} record {FAULTS} -o {file} -- {}",
            rperf_path(),
            workload(&format!("faults={count}"))
        );
        Process::spawn(command(&line).env("SUDO_UID", "1234").env("SUDO_GID", "1235"))
            .finish()
            .success();
    }
    let written = fs::metadata(&file).unwrap();
    assert_eq!((written.mode() & 0o777, written.uid(), written.gid()), (0o600, 1234, 1235));
    assert_eq!((faults(&file), faults(&format!("{file}.old"))), (10, 1));
}

fn the_commands_status_is_passed_on() {
    let scratch = Scratch::new();
    let file = scratch.path("a.pb.gz");
    assert_eq!(record(&format!("{FAULTS} -o {file}"), "faults=5 exit=7").status, Some(7));
    assert_eq!(faults(&file), 5);
}

fn an_unwritable_path_fails_before_the_command_runs() {
    let output = record("-o /no/such/folder/a.pb.gz", "say=ran");
    output.assert_refusal(1, &["/no/such/folder"]);
    assert!(!output.stdout.contains("ran"), "{output}");
}

fn an_interrupt_gives_a_whole_file() {
    let scratch = Scratch::new();
    let file = scratch.path("a.pb.gz");
    let recorder = Process::start(&format!(
        "{} record {FAULTS} -o {file} -- {}",
        rperf_path(),
        workload("faults=50 say=done sleep=60000")
    ));
    recorder.await_output(|output| output.stdout.contains("done"));
    recorder.signal(Signal::INT);
    recorder.finish().success();
    assert_eq!(faults(&file), 50);
}

fn a_command_cleans_up_after_ctrl_c_and_gives_its_status() {
    for tool in ["record -o /dev/null", "stat"] {
        let script =
            "trap 'sleep .7; echo cleaned; exit 7' INT; echo ready; while :; do sleep .05; done";
        let tool =
            Process::spawn(command(&format!("{} {tool} -- sh -c", rperf_path())).arg(script));
        tool.await_output(|output| output.stdout.contains("ready"));
        tool.signal_group(Signal::INT);
        let output = tool.finish();
        assert!(output.stdout.contains("cleaned") && output.status == Some(7), "{output}");
    }
}

fn a_hangup_is_ignored_under_nohup() {
    let steps = workload("wait say=finished");
    let mut recorder =
        Process::waiting(&format!("nohup {} record -o /dev/null -- {steps}", rperf_path()));
    recorder.signal_group(Signal::HUP);
    recorder.resume();
    assert!(recorder.finish().success().stdout.contains("finished"));
}

fn programs_that_vanish_keep_their_names_in_a_storm() {
    let scratch = Scratch::new();
    let (program, copy) = (scratch.workload("kept"), scratch.path("gone"));
    let storm = "for i in $(seq 300); do /bin/true; done";
    let script = format!(
        "{storm}; for i in $(seq 20); do cp {program} {copy}; {copy} workload spin=first:30; rm {copy}; done"
    );
    let profile = Profile::parse(
        Process::spawn(top(&format!("--json {CLOCK} -- sh -c")).arg(script)).finish(),
    );
    let (named, all) =
        (profile.sym("spin_first").samples(), profile.rows().with("dso", "gone").samples());
    assert!(named > 0 && named * 10 >= all * 8, "{named} of {all}\n{profile}");
}

fn a_profile_can_be_piped() {
    let line = format!(
        "{0} record {FAULTS} -o - -- {1} | {0} report --json --symbols touch_page -",
        rperf_path(),
        workload("say=noise faults=9")
    );
    let output = Process::spawn(command("sh -c").arg(line)).finish().success();
    assert_eq!(tables(&output)[0]["rows"][0]["samples"], 9, "{output}");
}

fn empty_and_foreign_files_are_named() {
    let scratch = Scratch::new();
    for (name, contents, cause) in [
        ("empty", "", "empty"),
        ("page.html", "<html></html>", "neither"),
        ("notes", "\n\nsome text", "pprof"),
    ] {
        fs::write(scratch.path(name), contents).unwrap();
        rperf(&format!("report {}", scratch.path(name)))
            .assert_refusal(1, &[&scratch.path(name), cause]);
    }
}

fn go_agrees_on_the_top_functions_and_sees_no_addresses() {
    let scratch = Scratch::new();
    let file = scratch.path("a.pb.gz");
    record(&format!("{CLOCK} -g -o {file}"), "spin=first:200 spin=second:100 random=30").success();
    let go =
        |flags: &str| Process::run(&format!("go tool pprof -symbolize=none {flags} {file}")).stdout;
    let (listing, ours) = (
        go("-top -unit=us -nodecount=2"),
        tables(&rperf(&format!("report --json --no-children -s sym {file}"))),
    );
    let rows: Vec<&str> =
        listing.lines().skip_while(|line| !line.contains("flat%")).skip(1).collect();
    assert_eq!(rows.len(), 2, "{listing}");
    for (theirs, ours) in rows.iter().zip(ours[0]["rows"].as_array().unwrap()) {
        let microseconds: f64 = theirs.split("us").next().unwrap().trim().parse().unwrap();
        assert!(
            (microseconds - ours["period"].as_f64().unwrap() / 1000.0).abs() < 0.01
                && theirs.contains(ours["sym"].as_str().unwrap()),
            "{listing}\n{ours}"
        );
    }
    let raw = go("-raw");
    let addresses: Vec<u64> = raw
        .split([' ', '/'])
        .filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
        .collect();
    assert!(
        raw.contains("[kernel.kallsyms]")
            && !addresses.is_empty()
            && addresses.iter().all(|address| address >> 32 == 0),
        "{raw}"
    );
}

fn p_saves_from_the_screen() {
    let scratch = Scratch::new();
    let folder = format!("cd {};", scratch.path(""));
    let terminal = Terminal::sized(
        100,
        24,
        &folder,
        &format!("{FAULTS} --no-decay -- {}", workload("faults=300")),
    );
    terminal.expect(&["touch_page", "exited"], &[]);
    terminal.press("P");
    terminal.expect(&["rperf.pb.gz"], &[]);
    assert_eq!(faults(&scratch.path("rperf.pb.gz")), 300);
}
