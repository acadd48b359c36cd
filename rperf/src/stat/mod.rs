//! Counts of events, right on hybrid CPUs.
//!
//! [`Counters`] reads the kernel's raw numbers, [`Tally`] corrects them for multiplexing, and a
//! [`Report`] arranges the tallies of one or more runs into rows, which a [`Printer`] writes in
//! perf stat's forms. Only the first step makes system calls.

mod counters;
#[cfg(test)]
mod counters_tests;
mod derived;
mod plan;
mod print;
mod report;
mod script;
mod tally;
#[cfg(test)]
mod tests;
mod text;

pub use self::counters::Counters;
pub use self::plan::{Plan, Split, choose_events};
pub use self::print::{Form, Printer};
pub use self::report::Report;
pub use self::tally::{Snapshot, Tally};
