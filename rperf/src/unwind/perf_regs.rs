//! The user registers that perf samples keep beside a copy of the stack.

use rperf_common::config::Arch;
use rperf_common::unwind::Registers;

/// The numbers in each architecture's `perf_regs.h`.
fn numbers(arch: Arch) -> [u32; 4] {
    match arch {
        Arch::X86_64 => [8, 7, 6, 1],
        Arch::Arm64 => [32, 31, 29, 30],
        Arch::Ppc64 => [32, 1, 31, 36],
    }
}

/// The `sample_regs_user` that a walk needs.
pub fn perf_register_mask(arch: Arch) -> u64 {
    numbers(arch).iter().map(|number| 1 << number).sum()
}

/// Where a walk starts. `get` gives the register with a number, if the sample has it.
pub fn from_perf_registers(arch: Arch, get: impl Fn(u32) -> Option<u64>) -> Option<Registers> {
    let [pc, sp, fp, extra] = numbers(arch).map(get);
    let (fp, extra) = (fp.unwrap_or(0), extra.unwrap_or(0));
    Some(Registers { pc: pc?, sp: sp?, fp, extra, has_called: 0 })
}
