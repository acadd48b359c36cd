//! The rperf profiler. This library serves the `rperf` command and has no stable interface.

pub mod agent;
pub mod annotate;
pub mod binaries;
pub mod cli;
pub mod collect;
pub mod error;
pub mod history;
pub mod machine;
pub mod normalise;
pub mod output;
pub mod perfdata;
pub mod pipeline;
pub mod pprof;
pub mod profile;
pub mod stat;
pub mod symbolize;
pub mod symbols;
pub mod sys;
pub mod tui;
pub mod unwind;
pub mod view;
