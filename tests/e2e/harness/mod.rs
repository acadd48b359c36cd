//! What the tests share. A helper panics when it cannot do its job, and cleans up when dropped.

mod agent;
mod cgroup;
mod elf;
mod machine;
mod need;
mod process;
mod profile;
mod rperf;
mod scratch;
mod stacks;
mod terminal;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use agent::{Agent, get, word_after};
pub use cgroup::{Cgroup, Isolation, own_cgroup};
pub use elf::{COMPRESSED, Sections};
pub use machine::{Setting, core_pmus, kernel_objects};
pub use need::{Need, is_guest, peer_perf, trial};
pub use process::{Output, Process, command, workload, workload_path};
pub use profile::{Count, Profile, Rows, percent_in_text};
pub use rperf::{
    Attached, CLOCK, FAULTS, profile, report, rperf, rperf_path, top, with_advised_limit,
};
pub use scratch::Scratch;
pub use stacks::{Stacks, has_in_order};
pub use terminal::{Terminal, lines_with};

/// Lists a topic's tests, each with what it [needs](Need) beyond the topic's own needs.
#[macro_export]
macro_rules! tests {
    (needs $common:tt; $($test:ident $([$($need:expr),*])?,)*) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            use $crate::harness::Need::{self, *};
            let common: &[Need] = &$common;
            let topic = module_path!().rsplit("::").next().unwrap();
            vec![$($crate::harness::trial(
                format!("{topic}::{}", stringify!($test)),
                [common, &[$($($need),*)?]].concat(),
                $test,
            )),*]
        }
    };
}

/// Polls until `attempt` succeeds. The limit only turns a hang into a failure, with the last error.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let (pause, limit) = if is_guest() { (100, 120) } else { (10, 30) };
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(state) if start.elapsed().as_secs() >= limit => panic!("after {limit} s: {state}"),
            Err(_) => sleep(Duration::from_millis(pause)),
        }
    }
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64, tolerance: f64, context: impl std::fmt::Display) {
    let is_near = (actual - expected).abs() <= tolerance;
    assert!(is_near, "{actual:.1} is not {expected} ± {tolerance}\n{context}");
}
