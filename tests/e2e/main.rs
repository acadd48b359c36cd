//! End-to-end tests: the real binary profiles workloads whose right answers are known.
//!
//! The binary under test is `RPERF_BIN`, else the `rperf` that cargo built last in this profile.
//! Given the argument `workload`, this executable is [the workload](workload) instead.

mod harness;
mod topics;
mod workload;

use std::process::ExitCode;

use libtest_mimic::Arguments;

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let Some(("workload", steps)) = words.split_first().map(|(first, rest)| (&**first, rest)) {
        workload::run(steps);
        return ExitCode::SUCCESS;
    }
    // The summary has each failure's message, but not its place.
    std::panic::set_hook(Box::new(|panic| eprint!("at {} ", panic.location().unwrap())));
    // Tests pin themselves to CPUs and, in a guest, change the whole machine.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, topics::all()).exit_code()
}
