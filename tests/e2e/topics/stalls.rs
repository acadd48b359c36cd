//! Whatever rperf's output or a file system makes it wait for, it goes on draining.

use std::io::Read;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::*;

crate::tests! {
    needs [Root, RealSpeed];
    an_unread_pipe_loses_nothing,
    a_stopped_terminal_loses_nothing [Program("tmux")],
    a_hung_file_system_loses_nothing [FileSystem("fuse")],
    a_command_that_floods_the_screen_is_not_harmed [Program("tmux")],
}

/// 50,000 samples in 2.5 s that share no records, which is many times what a log holds.
const WORK: &str = "repeat=250 [ renaming-faults=200 sleep=10 ]";

fn an_unread_pipe_loses_nothing() {
    let mut target = Process::waiting(&workload(&format!("wait {WORK} wait")));
    let (mut reader, writer) = std::io::pipe().unwrap();
    let flags = format!("--json -d 0.1s {FAULTS} -g --no-children -s comm,sym -p {}", target.pid());
    let top = Process::spawn_into(&mut top(&flags), writer);
    let mut stdout = vec![0];
    reader.read_exact(&mut stdout).unwrap();
    target.resume();
    target.await_pause();
    target.resume();
    reader.read_to_end(&mut stdout).unwrap();
    let stdout = String::from_utf8(stdout).unwrap();
    let profile = Profile::parse(Output { stdout, ..top.finish() });
    assert_eq!(profile.sym("touch_page").samples(), 50_000, "{profile}");
}

fn a_stopped_terminal_loses_nothing() {
    let mut target = Process::waiting(&workload(&format!("wait {WORK} wait")));
    let flags = format!("{FAULTS} -g -n --no-decay -d 0.1s -s sym -p {}", target.pid());
    let terminal = Terminal::top(&flags);
    terminal.expect(&["lost"], &[]);
    let device = terminal.tmux("display-message -p #{pane_tty}");
    let device = std::fs::File::open(device.trim()).unwrap();
    rustix::termios::tcflow(&device, rustix::termios::Action::OOff).unwrap();
    target.resume();
    target.await_pause();
    rustix::termios::tcflow(&device, rustix::termios::Action::OOn).unwrap();
    terminal.expect(&["touch_page", " 50000 ", " 0 lost"], &[]);
    terminal.signal(Signal::TERM);
}

/// rperf looks for libc's debug file in the folder that hangs.
fn a_hung_file_system_loses_nothing() {
    let top = format!(
        "{} top --json {FAULTS} -g --no-children -s sym -- {}",
        rperf_path(),
        workload(WORK)
    );
    let (steps, began) = (
        format!("namespaces [ hung-mount=/usr/lib/debug:4000 exec {top} ]"),
        std::time::Instant::now(),
    );
    let profile = Profile::parse(Process::run(&workload(&steps)));
    assert!(began.elapsed() > Duration::from_secs(4), "rperf never waited: {profile}");
    assert_eq!(profile.sym("touch_page").samples(), 50_000, "{profile}");
}

fn a_command_that_floods_the_screen_is_not_harmed() {
    let scratch = Scratch::new();
    let done = scratch.path("done");
    let script = scratch
        .source("flood", &format!("yes '' | head -c 300000000 | tr '\\n' '\\0' && touch {done}"));
    let terminal = Terminal::top(&format!("{CLOCK} -- sh {script}"));
    eventually(|| std::fs::metadata(&done).map_err(|error| error.to_string()));
    terminal.press("q");
    let screen = terminal.expect_clean_exit();
    assert!(screen.contains("left out"), "{screen}");
}
