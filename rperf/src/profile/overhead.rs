//! What collecting a profile has cost so far.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Overhead {
    /// Records read from the kernel.
    pub records: u64,
    /// The size of all BPF maps and perf rings.
    pub kernel_bytes: u64,
    /// The CPU time of the rperf process.
    pub cpu_seconds: f64,
    /// The run time of the BPF program, as it estimates it.
    pub bpf_seconds: f64,
    /// Runs of the BPF program: the samples shown, lost and filtered.
    pub runs: u64,
    /// Samples that belong to no target, or that arrived twice.
    pub filtered: u64,
    /// Stacks that the kernel lacked a rule for, and left to user space.
    pub unfinished_walks: u64,
    /// The size of the table of processes.
    pub processes: u64,
}
