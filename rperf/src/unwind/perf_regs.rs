//! The user registers that perf samples keep beside a copy of the stack.

use rperf_common::config::Arch;
use rperf_common::unwind::{Register, Registers};

/// The number of the program counter in the architecture's `perf_regs.h`.
fn pc_number(arch: Arch) -> u32 {
    if arch == Arch::X86_64 { 8 } else { 32 }
}

/// The general registers that rules can use, each with its number in `perf_regs.h`.
fn general(arch: Arch) -> impl Iterator<Item = (Register, u32)> {
    const X86_BY_DWARF: [u32; 16] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23];
    (0..=65).filter_map(move |dwarf| {
        let register = Register::from_dwarf(arch, dwarf)?;
        Some(match (arch, register) {
            (Arch::X86_64, _) => (register, X86_BY_DWARF[usize::from(dwarf)]),
            (Arch::Ppc64, Register::EXTRA) => (register, 36),
            _ => (register, dwarf.into()),
        })
    })
}

/// The `sample_regs_user` that a walk needs.
pub fn perf_register_mask(arch: Arch) -> u64 {
    general(arch).fold(1 << pc_number(arch), |mask, (_, number)| mask | 1 << number)
}

/// Where a walk starts. `get` gives the register with a number, if the sample has it.
pub fn from_perf_registers(arch: Arch, get: impl Fn(u32) -> Option<u64>) -> Option<Registers> {
    let mut registers = Registers { pc: get(pc_number(arch))?, ..Registers::default() };
    for (register, number) in general(arch) {
        *registers.general(register) = get(number).or((register != Register::SP).then_some(0))?;
    }
    Some(registers)
}
