//! What the header says about the run itself.

use std::time::Instant;

use crate::profile::Overhead;

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// The target or the file.
    pub subject: String,
    pub is_live: bool,
    pub is_frozen: bool,
    /// Why sampling has stopped.
    pub ending: Option<String>,
    /// rperf's own percent of one CPU, BPF included, and its bytes, the kernel's included.
    pub cost: Option<(f64, u64)>,
    measured: Option<(Instant, f64)>,
}

impl Status {
    pub fn new(subject: String, is_live: bool) -> Self {
        Self { subject, is_live, ..Self::default() }
    }

    pub fn measure(&mut self, overhead: &Overhead, resident_bytes: u64) {
        let (now, seconds) = (Instant::now(), overhead.cpu_seconds + overhead.bpf_seconds);
        if let Some((then, before)) = self.measured.replace((now, seconds)) {
            let percent = 100.0 * (seconds - before) / (now - then).as_secs_f64().max(1e-3);
            self.cost = Some((percent, resident_bytes + overhead.kernel_bytes));
        }
    }
}
