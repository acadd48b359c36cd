//! The rperf profiler. This library serves the `rperf` command and has no stable interface.

pub mod error;
pub mod machine;
pub mod collect;
pub mod normalise;
pub mod profile;
pub mod symbols;
pub mod sys;
