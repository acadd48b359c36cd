//! The rperf profiler. This library serves the `rperf` command and has no stable interface.

pub mod error;
pub mod machine;
