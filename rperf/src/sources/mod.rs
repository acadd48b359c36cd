//! Where samples come from: BPF programs, perf's rings, or a perf.data file. Each source tells a
//! [`Sink`] of processes and samples, and knows nothing of symbols.

pub mod bpf;
mod branch_filter;
mod choose;
#[cfg(test)]
mod choose_tests;
mod coverage;
mod drained;
mod events;
mod hotplug;
mod live;
pub mod perfdata;
mod plan;
mod rate;
mod replay;
mod ring;
mod side_band;
mod sink;
mod threads;
mod unsampled;

use rperf_common::config::Arch;
use rperf_common::unwind::Target;

pub use self::branch_filter::BranchFilter;
pub use self::drained::{Accounts, Decoder, Drained};
pub use self::live::{LiveSource, Started};
pub use self::plan::{Payload, Plan};
pub use self::side_band::{Change, SharedSideBand};
pub use self::sink::{Address, Attachment, Comm, Lost, Sample, Sink, Span, Task, UserStack};

/// This machine's architecture, and what the stack walker must know of it.
fn this_machine() -> anyhow::Result<(Arch, Target)> {
    let arch = match std::env::consts::ARCH {
        "x86_64" => Arch::X86_64,
        "aarch64" => Arch::Arm64,
        "powerpc64" => Arch::Ppc64,
        other => anyhow::bail!("rperf samples x86-64, arm64 and ppc64le, not {other}"),
    };
    // Arm signs the bits above its addresses, whose width is the kernel's choice. Stacks are at their top.
    let on_stack = std::ptr::from_ref(&arch) as u64;
    let mask = if arch == Arch::Arm64 { on_stack.next_power_of_two() - 1 } else { u64::MAX };
    Ok((arch, Target { address_mask: mask, ..crate::unwind::target(arch) }))
}
