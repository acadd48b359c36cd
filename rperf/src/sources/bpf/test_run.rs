//! Runs the BPF code for branches and memory accesses on made-up samples, which needs no PMU.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use rperf_common::branch::{Entry, MAX_ENTRIES};
use rperf_common::config::Config;
use rperf_common::fold_log::Log;
use rperf_common::load::Load;

use super::btf::Btf;
use super::object::{BpfObject, MapSize};
use super::programs::{LARGE_LOG_BYTES, extra_settings, offsets};
use crate::profile::Extras;
use crate::sources::this_machine;
use crate::sys::bpf;
use crate::sys::regions::Regions;

pub struct TestRun {
    branches: OwnedFd,
    loads: OwnedFd,
    regions: Regions,
}

impl TestRun {
    pub fn load(extras: Extras) -> Result<Self> {
        let log_words = LARGE_LOG_BYTES / 8;
        let object = BpfObject::open(
            &[
                MapSize {
                    name: "REGIONS",
                    entries: 1,
                    value_bytes: Regions::bytes_each(log_words),
                },
                MapSize {
                    name: "SCRATCH",
                    entries: 1,
                    value_bytes: size_of::<[Entry; MAX_ENTRIES]>(),
                },
            ],
            false,
        )?;
        let config = Config {
            arch: this_machine()?.0 as u64,
            log_words: log_words as u64,
            offsets: offsets(&mut Btf::of_kernel()?, false)?,
            ..extra_settings(extras)
        };
        // The real sampler needs a PMU to run, but not to be verified.
        object.load("rperf_branches", &config)?;
        Ok(Self {
            branches: object.load("rperf_branches_test", &config)?,
            loads: object.load("rperf_loads_test", &config)?,
            regions: Regions::new(object.map("REGIONS"), 1, log_words)?,
        })
    }

    pub fn sample_branches(&mut self, entries: &[Entry]) -> Result<()> {
        let arguments = |stack: &[Entry]| [stack.as_ptr() as u64, stack.len() as u64];
        let run = |stack| bpf::run(self.branches.as_fd(), &arguments(stack));
        Ok(entries.chunks(MAX_ENTRIES).try_for_each(run)?)
    }

    pub fn sample_load(&mut self, load: Load) -> Result<()> {
        Ok(bpf::run(self.loads.as_fd(), &bytemuck::cast::<_, [u64; 4]>(load))?)
    }

    /// Whether a sampler would have woken user space.
    pub fn is_half_full(&mut self) -> bool {
        self.regions.state(0).take_half();
        let is_half_full = self.regions.idle_half(0).is_half_full();
        self.regions.state(0).take_half();
        is_half_full
    }

    /// Shows `read` what has been counted since the last time.
    pub fn drain<T>(&mut self, read: impl FnOnce(&Log) -> T) -> T {
        self.regions.state(0).take_half();
        let mut log = self.regions.idle_half(0);
        let result = read(&log);
        log.clear();
        result
    }
}
