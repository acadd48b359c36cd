//! The rperf profiler. This library serves the `rperf` command and has no stable interface. A module
//! is public only if a test, a fuzzer or the benchmark needs it, so that dead code shows.

mod agent;
mod annotate;
pub mod binaries;
pub mod cli;
mod error;
mod history;
mod ingest;
pub mod machine;
pub mod output;
pub mod perf;
mod pgo;
pub mod pipeline;
pub mod pprof;
pub mod profile;
pub mod sources;
mod stat;
mod symbolize;
pub mod symbols;
mod sys;
mod target;
mod tui;
pub mod unwind;
pub mod view;
