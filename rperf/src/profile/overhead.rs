//! What collecting a profile has cost so far.

use serde::Serialize;

/// How samples leave the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// A BPF program counts them there.
    #[default]
    Bpf,
    /// Each goes through one of perf's rings.
    Ring,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Overhead {
    pub source: Source,
    /// Records read from the kernel.
    pub records: u64,
    /// The size of all BPF maps and perf rings.
    pub kernel_bytes: u64,
    /// The CPU time of the rperf process.
    pub cpu_seconds: f64,
    /// The run time of the BPF program, as it estimates it.
    pub bpf_seconds: f64,
    /// All samples: those shown, lost and filtered.
    pub runs: u64,
    /// Samples that belong to no target.
    pub filtered: u64,
    /// Stacks that the kernel lacked a rule for, and left to user space.
    pub unfinished_walks: u64,
    /// The size of the table of processes.
    pub processes: u64,
}
