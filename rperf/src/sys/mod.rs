//! The raw perf and BPF system calls. All of rperf's `unsafe` that concerns them is here.

pub mod bpf;
pub mod doorbell;
pub mod explain;
pub mod perf;
pub mod perf_ring;
#[cfg(test)]
pub mod pmu_model;
pub mod poller;
pub mod process;
pub mod procfs;
pub mod regions;
pub mod users;

use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Lets the runtime wait for a descriptor to become readable.
pub fn async_fd(fd: OwnedFd) -> std::io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}
