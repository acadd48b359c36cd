//! Text and JSON: what they hold, when they are printed, and how they end.

use std::io::{BufRead, BufReader};

use rustix::process::Signal;

use crate::harness::*;

crate::tests! {
    needs [Root];
    text_shows_shares_and_counts,
    text_shares_follow_periods_not_samples,
    a_row_has_a_field_for_each_sort_key,
    a_hierarchy_nests_one_key_under_another,
    filters_choose_rows,
    limits_cut_rows_and_never_totals,
    the_collector_reports_its_cost,
    a_duration_gives_one_document,
    without_a_terminal_frames_are_plain,
    text_ends_and_says_so_when_the_target_exits,
    a_commands_output_and_status_stay_out_of_the_json,
    signals_finish_the_output,
    ctrl_c_on_a_command_finishes_the_output,
    a_closed_pipe_ends_quietly,
    hostile_names_stay_text,
}

const TWO_NAMES: &str = "name=alpha faults=30000 name=beta faults=10000";

fn text(flags: &str, line: &str) -> String {
    rperf(&format!("top --stdio --hybrid-merge {flags} -- {line}")).success().stdout
}

fn text_shows_shares_and_counts() {
    let text = text(&format!("{FAULTS} -n -s comm,sym"), &workload(TWO_NAMES));
    assert!(text.contains("page-faults"), "{text}");
    assert_near(percent_in_text(&text, "alpha"), 75.0, 1.0, &text);
    assert_near(percent_in_text(&text, "beta"), 25.0, 1.0, &text);
    let row = lines_with(&text, "touch_page")[0].replace(',', "");
    assert!(row.split_whitespace().any(|word| word == "30000"), "{text}");
}

fn text_shares_follow_periods_not_samples() {
    let text = text("-e page-faults -F 500 -s sym", &workload("slow-faults=600 faults=200000"));
    assert!(percent_in_text(&text, "touch_page") > 90.0, "{text}");
}

fn a_row_has_a_field_for_each_sort_key() {
    let keys_of = |flags: &str| {
        let profile = profile(&format!("{FAULTS} {flags}"), &workload("faults=10"));
        profile.rows().0[0].keys.keys().cloned().collect::<Vec<_>>()
    };
    assert_eq!(keys_of(""), ["dso", "sym"]);
    assert_eq!(keys_of("--sort Comm,cpu,tgid"), ["comm", "cpu", "tgid"]);
    assert_eq!(keys_of("-s symbol,tid"), ["sym", "tid"]);
}

fn a_hierarchy_nests_one_key_under_another() {
    let text = text(&format!("{FAULTS} --hierarchy -s sym,comm"), &workload(TWO_NAMES));
    let rows: Vec<&str> = text.lines().skip_while(|line| !line.contains("touch_page")).collect();
    assert!(rows[1].contains("alpha") && rows[2].contains("beta"), "{text}");
    assert_eq!(lines_with(&text, "touch_page").len(), 1, "{text}");
    assert_near(percent_in_text(&text, "touch_page"), 100.0, 2.0, &text);
}

fn filters_choose_rows() {
    let scratch = Scratch::new();
    let steps = "name=alpha spin=first:30 random=30 name=beta spin=second:30";
    let line = format!("{} workload {steps}", scratch.workload("app"));
    let names = |flags: &str, key: &str| {
        profile(&format!("{CLOCK} -s comm,dso,sym {flags}"), &line).rows().names(key)
    };
    assert_eq!(names("--comms beta", "comm"), ["beta"]);
    assert_eq!(names("--dsos app", "dso"), ["app"]);
    assert_eq!(names("--symbols spin_first,spin_second", "sym"), ["spin_first", "spin_second"]);
    assert_eq!(names("-U", "dso"), ["[kernel.kallsyms]"]);
    let user = names("-K", "dso");
    assert!(
        user.contains(&"app".into()) && !user.contains(&"[kernel.kallsyms]".into()),
        "{user:?}"
    );
}

fn limits_cut_rows_and_never_totals() {
    for (limit, rows) in [("-E 1", 1), ("--percent-limit 10", 2), ("--percent-limit 50", 1)] {
        let flags = format!("{FAULTS} --hybrid-merge -s comm,sym {limit}");
        let profile = profile(&flags, &workload(TWO_NAMES));
        assert_eq!(profile.rows().0.len(), rows, "{profile}");
        assert!(profile.total(|table| table.samples) > 40_000, "{profile}");
    }
}

fn the_collector_reports_its_cost() {
    let profile = profile(CLOCK, &workload("spin=first:50"));
    let collector = &profile.documents[0].collector;
    assert!(collector.cpu_seconds > 0.0, "{profile}");
    // SAFETY: the call takes a number and gives one.
    let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as u64;
    // The set of a command's pids takes 512 KiB.
    let budget = (cpus * 256 + 128 + 512) << 10;
    assert!((1..=budget).contains(&collector.kernel_bytes), "{profile}");
}

/// Keeps a CPU a fifth busy.
fn steady_target() -> Process {
    Process::start(&workload("repeat=10000 [ spin=first:2 sleep=8 ]"))
}

fn a_duration_gives_one_document() {
    let target = steady_target();
    let flags = format!("{CLOCK} --json -d 0.1s --duration 0.5s -p {}", target.pid());
    let profile = Profile::parse(rperf(&format!("top {flags}")));
    assert_eq!(profile.documents.len(), 1, "{profile}");
    assert!(profile.sym("spin_first").samples() > 0, "{profile}");
    assert_eq!(target.output().status, None, "rperf ended a process that it did not start");
}

fn without_a_terminal_frames_are_plain() {
    let target = steady_target();
    let top = Process::spawn(&mut top(&format!("{CLOCK} -d 0.2s -p {}", target.pid())));
    top.await_output(|output| lines_with(&output.stdout, "spin_first").len() >= 3);
    top.signal(Signal::TERM);
    let output = top.finish().success();
    assert!(!output.stdout.contains('\x1b') && output.stdout.len() < 100_000, "{output}");
}

fn text_ends_and_says_so_when_the_target_exits() {
    let target = steady_target();
    let top = Process::spawn(&mut top(&format!("{CLOCK} -d 0.1s -p {}", target.pid())));
    top.await_output(|output| output.stdout.contains("spin_first"));
    drop(target);
    let output = top.finish().success();
    assert!(output.stderr.contains("exited"), "{output}");
}

fn a_commands_output_and_status_stay_out_of_the_json() {
    let profile = profile(FAULTS, &workload("say=greetings faults=100 exit=3"));
    assert!(profile.output.stderr.contains("greetings\n"), "{profile}");
    assert_eq!(profile.sym("touch_page").samples(), 100, "{profile}");
}

fn signals_finish_the_output() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut target = Process::waiting(&workload("wait faults=1234 wait"));
        let top = Attached::new(&format!("{FAULTS} -p {}", target.pid()));
        // Stopped, it cannot refresh between the faults and the signal.
        top.0.signal(Signal::STOP);
        target.resume();
        target.await_pause();
        top.0.signal(signal);
        top.0.signal(Signal::CONT);
        let profile = Profile::parse(top.0.finish());
        assert_eq!(profile.sym("touch_page").samples(), 1234, "{profile}");
    }
}

fn ctrl_c_on_a_command_finishes_the_output() {
    let steps = workload("faults=1234 say=halfway sleep=600000");
    let top = Process::spawn(&mut top(&format!("{FAULTS} --json -- {steps}")));
    top.await_output(|output| output.stderr.contains("halfway"));
    top.signal_group(Signal::INT);
    let profile = Profile::parse(top.finish());
    assert_eq!(profile.sym("touch_page").samples(), 1234, "{profile}");
}

fn a_closed_pipe_ends_quietly() {
    let target = steady_target();
    for format in ["--stdio", "--json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        let flags = format!("{CLOCK} {format} -d 0.1s -p {}", target.pid());
        let top = Process::spawn_into(&mut top(&flags), writer);
        BufReader::new(reader).read_line(&mut String::new()).unwrap();
        let output = top.finish().success();
        assert_eq!(output.stderr, "", "{output}");
    }
}

fn hostile_names_stay_text() {
    let scratch = Scratch::new();
    let app = scratch.renamed_workload("a\x1b[2J\r\n\"\u{9b}pp", b"s\x1b]0;\x07\n\xffzq");
    let (flags, line) =
        (format!("{CLOCK} -s comm,dso,sym"), format!("{app} workload spin=first:100"));
    let is_plain = |text: &str| !text.chars().any(|letter| letter.is_control() && letter != '\n');
    let text = text(&flags, &line);
    assert!(is_plain(&text), "{text:?}");
    assert!(percent_in_text(&text, "zq") > 50.0, "{text}");
    let profile = profile(&flags, &line);
    assert!(is_plain(&profile.output.stdout), "{:?}", profile.output.stdout);
    profile.assert_time(profile.rows().containing("sym", "zq").containing("dso", "pp"), 100.0);
}
