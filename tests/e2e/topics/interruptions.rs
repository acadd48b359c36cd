//! rperf is stopped, suspended or loses its terminal. The counts stay honest and nothing is left.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

crate::tests! {
    needs [Root];
    a_stopped_top_accounts_for_every_sample,
    a_stopped_record_accounts_for_every_sample,
    a_stopped_agent_accounts_for_every_sample,
    closing_the_terminal_ends_everything [Program("tmux"), Program("bash")],
    the_screen_comes_back_after_a_suspension [Program("tmux"), Program("bash")],
    every_screen_survives_20_columns_and_1_row [Program("tmux")],
}

const SMALL_LOG: &str = "RPERF_LOG_BYTES=4096";
/// 20,000 faults that share no records while rperf is stopped, and 1,000 after it has caught up.
const STEPS: &str = "wait renaming-faults=20000 wait faults=1000";

/// Stops rperf for long enough to miss several refreshes, or for `RPERF_STOP_SECONDS`.
fn work_during_stop(rperf: &Process, mut target: Process) {
    let seconds = std::env::var("RPERF_STOP_SECONDS").map_or(2, |seconds| seconds.parse().unwrap());
    rperf.signal(Signal::STOP);
    target.resume();
    target.await_pause();
    std::thread::sleep(Duration::from_secs(seconds));
    rperf.signal(Signal::CONT);
    std::thread::sleep(Duration::from_millis(300));
    target.resume();
    target.finish().success();
}

#[track_caller]
fn assert_honest(profile: &Profile) {
    let [samples, lost] = [profile.total(|table| table.samples), profile.total(|table| table.lost)];
    // The workload takes a few faults of its own.
    assert!((21_000..21_400).contains(&(samples + lost)) && lost > 19_000, "{profile}");
    assert_eq!(profile.total(|table| table.unsampled), 0, "{profile}");
}

fn a_stopped_top_accounts_for_every_sample() {
    let target = Process::waiting(&workload(STEPS));
    let line = format!("env {SMALL_LOG} {} top {FAULTS} -s sym -p {}", rperf_path(), target.pid());
    let top = Attached::spawn(command(&line));
    work_during_stop(&top.0, target);
    let profile = Profile::parse(top.0.finish());
    assert_honest(&profile);
    profile.assert_balanced();
}

fn a_stopped_record_accounts_for_every_sample() {
    let (scratch, target) = (Scratch::new(), Process::waiting(&workload(STEPS)));
    let flags = format!("{FAULTS} -g -o {} -p {}", scratch.path("file"), target.pid());
    let record = Process::start(&format!("env {SMALL_LOG} {} record {flags}", rperf_path()));
    record.await_output(|output| output.stderr.contains("recording"));
    work_during_stop(&record, target);
    record.finish().success();
    assert_honest(&report(&format!("-s sym {}", scratch.path("file"))));
}

fn a_stopped_agent_accounts_for_every_sample() {
    let scratch = Scratch::new();
    let flags = format!("{FAULTS} --dir {} --interval 0.3 --listen 0", scratch.path(""));
    let agent = Agent::under(&format!("env {SMALL_LOG}"), &flags);
    let target = agent.work(STEPS);
    target.await_pause();
    work_during_stop(&agent.process, target);
    agent.await_more_files();
    let served =
        ["rperf_samples_total", "rperf_lost_samples_total"].map(|name| agent.metric(name) as u64);
    assert_eq!(agent.metric("rperf_faults_total"), 0.0);
    agent.stop();
    let profile = report(&format!("-s sym {}", scratch.path("")));
    assert_honest(&profile);
    assert_eq!(served, [profile.total(|table| table.samples), profile.total(|table| table.lost)]);
}

/// A shell whose processes are all in `cgroup`.
fn shell_in(cgroup: &Cgroup) -> Terminal {
    let terminal = Terminal::shell();
    terminal.enter(&format!("echo 0 >{}/cgroup.procs", cgroup.folder));
    terminal
}

fn members(cgroup: &Cgroup) -> String {
    fs::read_to_string(format!("{}/cgroup.procs", cgroup.folder)).unwrap()
}

fn closing_the_terminal_ends_everything() {
    let busy = workload("repeat=5000 [ spin=first:2 sleep=20 ]");
    let (scratch, target) = (Scratch::new(), Process::start(&busy));
    let (file, pid) = (scratch.path("file"), target.pid());
    rperf(&format!("record {CLOCK} -o {file} -- {}", workload("spin=first:50"))).success();
    let saved = scratch.path("saved");
    for arguments in [
        format!("top {CLOCK} -- {busy}"),
        format!("top {CLOCK} -p {pid}"),
        format!("top {CLOCK} -p {pid} --tui --pprof {saved}"),
        format!("report {file}"),
    ] {
        // Where hangups are ignored, only the terminal itself tells that it has gone.
        for wrapper in ["", "env --ignore-signal=HUP"] {
            let cgroup = Cgroup::new("terminal");
            let terminal = shell_in(&cgroup);
            terminal.enter(&format!("{wrapper} rperf {arguments}"));
            terminal.expect(&["spin_first", "lost"], &[]);
            terminal.tmux("kill-server");
            eventually(|| {
                Some(members(&cgroup)).filter(|left| !left.is_empty()).map_or(Ok(()), Err)
            });
            assert_eq!(fs::read_dir(terminal.path("tmp")).unwrap().count(), 0);
        }
    }
    assert!(report(&saved).sym("spin_first").samples() > 0);
    let mut left: Vec<_> =
        fs::read_dir(scratch.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["file", "saved", "saved.old"]);
}

fn the_screen_comes_back_after_a_suspension() {
    let (cgroup, mut target) = (
        Cgroup::new("suspended"),
        Process::waiting(&workload("repeat=3 [ wait faults=1000 ] wait")),
    );
    let terminal = shell_in(&cgroup);
    terminal.enter(&format!("rperf top {FAULTS} -n --no-decay -d 0.2s -p {}", target.pid()));
    terminal.expect(&["lost"], &[]);
    let rperf = members(&cgroup)
        .lines()
        .map(|pid| pid.parse().unwrap())
        .find(|pid: &i32| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() == "rperf\n");
    for (is_by_key, total) in [(true, " 1000 "), (false, " 2000 ")] {
        match is_by_key {
            true => terminal.press("C-z"),
            false => kill_process(Pid::from_raw(rperf.unwrap()).unwrap(), Signal::STOP).unwrap(),
        }
        terminal.expect(&["Stopped"], &[]);
        assert!(!is_by_key || terminal.modes() == Terminal::RESTORED);
        target.resume();
        target.await_pause();
        terminal.enter("fg");
        terminal.expect(&["touch_page", total, "0 lost"], &["Stopped"]);
        // A key needs no Enter.
        terminal.press("?");
        terminal.expect(&["this help"], &[]);
        terminal.press("Escape");
        terminal.expect(&[], &["this help"]);
    }
    terminal.press("q");
    terminal.expect(&["ready>"], &["lost"]);
    assert_eq!(terminal.modes(), Terminal::RESTORED);
    terminal.enter("exit");
    eventually(|| Some(members(&cgroup)).filter(|left| !left.is_empty()).map_or(Ok(()), Err));
}

fn every_screen_survives_20_columns_and_1_row() {
    let scratch = Scratch::new();
    for hour in [1, 2] {
        let file = scratch.path(&format!("rperf-agent-20200101T0{hour}0000.000Z-3600000ms.pb.gz"));
        rperf(&format!("record {FAULTS} -g -o {file} -- {}", workload("faults=500"))).success();
    }
    let terminal =
        Terminal::running(140, 50, "", &format!("report -n --no-children {}", scratch.path("")));
    terminal.expect(&["touch_page", " 1000 "], &[]);
    for (open, close) in [
        ("E", "C"),
        ("H", "H"),
        ("F", "F"),
        ("?", "?"),
        ("s", "Escape"),
        ("v", "Escape"),
        ("/ t", "Escape"),
        ("T", "Escape"),
        ("a", "Escape"),
    ] {
        terminal.press(&format!("Home {open}"));
        for (columns, lines) in [(20, 24), (20, 1), (140, 1), (140, 50)] {
            terminal.tmux(&format!("resize-window -x {columns} -y {lines}"));
            std::thread::sleep(Duration::from_millis(60));
        }
        terminal.press(close);
        terminal.expect(&["touch_page", " 1000 "], &["panicked"]);
    }
    terminal.press("q");
    terminal.expect_clean_exit();
}
