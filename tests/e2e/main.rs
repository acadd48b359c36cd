//! End-to-end tests: the real binary profiles workloads whose right answers are known.
//!
//! The binary under test is `RPERF_BIN`, else the `rperf` that cargo built last in this profile.
//! Given the argument `workload`, this executable is [the workload](workload) instead.

mod harness;
mod topics;
mod workload;

use std::process::{Command, ExitCode};

use libtest_mimic::Arguments;

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let Some(("workload", steps)) = words.split_first().map(|(first, rest)| (&**first, rest)) {
        workload::run(steps);
        return ExitCode::SUCCESS;
    }
    if let Some(status) = rerun_from_a_plain_path(&words) {
        return status;
    }
    // The summary has each failure's message, but not its place.
    std::panic::set_hook(Box::new(|panic| eprint!("at {} ", panic.location().unwrap())));
    // Tests pin themselves to CPUs and, in a guest, change the whole machine.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let _isolation = harness::Isolation::enter();
    libtest_mimic::run(&arguments, topics::all()).exit_code()
}

/// Tests split command lines at spaces and hand them to shells. If a program's path has a space or
/// a sign that a shell acts on, they run from copies.
fn rerun_from_a_plain_path(words: &[String]) -> Option<ExitCode> {
    let is_plain =
        |path: &str| path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c));
    let own = harness::workload_path();
    if is_plain(&own) && std::env::var("RPERF_BIN").ok().is_none_or(|path| is_plain(&path)) {
        return None;
    }
    let copies = harness::Scratch::new();
    assert!(is_plain(&copies.path("")), "set TMPDIR to a path of letters and digits");
    let mut tests = Command::new(copies.workload(own.rsplit('/').next()?));
    tests.args(words).env("RPERF_BIN", copies.copy(harness::rperf_path(), "rperf"));
    Some(if tests.status().unwrap().success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
