//! Ways to run the binary under test.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use super::{Output, Process, Profile, command, word_after, workload};

/// The flags that sample CPU time, on any machine.
pub const CLOCK: &str = "-e cpu-clock";
/// The flags that give exactly one sample for each page fault.
pub const FAULTS: &str = "-e page-faults -c 1";

pub fn rperf_path() -> String {
    // This executable is in the `deps` folder of the profile's folder.
    let built = || env::current_exe().unwrap().ancestors().nth(2).unwrap().join("rperf");
    let path = env::var_os("RPERF_BIN").map_or_else(built, PathBuf::from);
    assert!(path.is_file(), "there is no {path:?}: run `cargo build`, or set RPERF_BIN");
    path.display().to_string()
}

fn rperf_command(arguments: &str) -> Command {
    command(&format!("{} {arguments}", rperf_path()))
}

/// Runs rperf to its end, whatever that is.
#[track_caller]
pub fn rperf(arguments: &str) -> Output {
    Process::spawn(&mut rperf_command(arguments)).finish()
}

/// The command `rperf top FLAGS`.
pub fn top(flags: &str) -> Command {
    rperf_command(&format!("top {flags}"))
}

/// Profiles a command line from start to end.
#[track_caller]
pub fn profile(flags: &str, line: &str) -> Profile {
    let profile = Profile::parse(rperf(&format!("top --json {flags} -- {line}")));
    assert_eq!(profile.documents.len(), 1, "{profile}");
    assert!(!profile.output.stderr.contains("panicked"), "{profile}");
    profile
}

/// Asserts that 64 descriptors are refused, and gives the command under the limit that rperf asks for.
#[track_caller]
pub fn with_advised_limit(arguments: &str) -> Command {
    let under = |limit| {
        command(&workload(&format!("file-limit={limit} exec {} {arguments}", rperf_path())))
    };
    let refused = Process::spawn(&mut under("64")).finish();
    refused.assert_refusal(1, &["ulimit -n"]);
    under(word_after(&refused.stderr, "ulimit -n").trim_end_matches('`'))
}

/// What `rperf report` finds.
#[track_caller]
pub fn report(arguments: &str) -> Profile {
    Profile::parse(rperf(&format!("report --json --no-children {arguments}")))
}

/// An `rperf top --json` that is known to be sampling, since it has printed a refresh.
pub struct Attached(pub Process);

impl Attached {
    #[track_caller]
    pub fn new(flags: &str) -> Self {
        Self::spawn(top(flags))
    }

    #[track_caller]
    pub fn spawn(mut top: Command) -> Self {
        let attached = Self(Process::spawn(top.args(["--json", "-d", "0.1s"])));
        attached.await_refreshes(1);
        attached
    }

    #[track_caller]
    pub fn await_refreshes(&self, count: usize) {
        let printed = |output: &Output| output.stdout.matches('\n').count();
        let before = printed(&self.0.output());
        self.0.await_output(|output| printed(output) >= before + count);
    }

    /// Keeps rperf stopped while a waiting `target` runs to its next pause, and lets it catch up.
    #[track_caller]
    pub fn stop_during(&self, target: &mut Process) {
        self.0.signal(Signal::STOP);
        target.resume();
        target.await_pause();
        self.0.signal(Signal::CONT);
        self.await_refreshes(2);
    }

    /// Lets a waiting `target` run to its end, at which rperf must end as well.
    #[track_caller]
    pub fn follow(self, mut target: Process) -> Profile {
        target.resume();
        target.finish().success();
        Profile::parse(self.0.finish())
    }

    #[track_caller]
    pub fn interrupt(self) -> Profile {
        self.0.signal(Signal::INT);
        Profile::parse(self.0.finish())
    }
}
