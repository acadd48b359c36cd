//! The raw perf and BPF system calls. All of rperf's `unsafe` that concerns them is here.

pub mod bpf;
pub mod doorbell;
pub mod perf;
pub mod perf_ring;
pub mod process;
pub mod regions;
