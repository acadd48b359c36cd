//! The registers that `perf record --call-graph dwarf` keeps with each copy of the stack.

use perf_event_open_sys::bindings::PERF_SAMPLE_REGS_ABI_64;
use rperf_common::config::Arch;
use rperf_common::unwind::{Registers, Target};

use super::sample::Sample;
use crate::unwind;

/// Where the walk of a sample's user stack starts, if it has one that rperf can walk.
pub fn start(sample: &Sample, arch: &str) -> Option<(Target, Registers)> {
    if sample.user_stack.is_empty()
        || sample.user_registers.abi != u64::from(PERF_SAMPLE_REGS_ABI_64)
    {
        return None;
    }
    // The numbers in each architecture's `perf_regs.h`.
    let (arch, numbers) = match arch {
        "x86_64" => (Arch::X86_64, [8, 7, 6, 1]),
        "aarch64" | "arm64" => (Arch::Arm64, [32, 31, 29, 30]),
        "ppc64le" => (Arch::Ppc64, [32, 1, 31, 36]),
        _ => return None,
    };
    let [pc, sp, fp, extra] = numbers.map(|number| sample.user_registers.get(number));
    let registers = Registers {
        pc: pc?,
        sp: sp?,
        fp: fp.unwrap_or(0),
        extra: extra.unwrap_or(0),
        has_called: 0,
    };
    Some((unwind::target(arch), registers))
}
