//! The program's context, whose layout differs between architectures. One object serves all three.

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::PerfEventContext;
use rperf_common::config::Arch;
use rperf_common::unwind::Registers;

use crate::task::Task;

/// The verifier wants context offsets as immediates, and LLVM would merge three loads into one
/// with a computed offset.
#[inline(always)]
fn load<const OFFSET: usize>(context: &PerfEventContext) -> u64 {
    let word;
    // SAFETY: the verifier checks the offset against this architecture's context.
    unsafe {
        core::arch::asm!(
            "{word} = *(u64 *)({context} + {OFFSET})",
            word = lateout(reg) word,
            context = in(reg) context.as_ptr(),
            OFFSET = const OFFSET,
            options(nostack, readonly),
        );
    }
    word
}

#[inline(always)]
fn by_arch<const X86_64: usize, const ARM64: usize, const PPC64: usize>(
    context: &PerfEventContext,
) -> u64 {
    match config!(arch) {
        arch if arch == Arch::X86_64 as u64 => load::<X86_64>(context),
        arch if arch == Arch::Arm64 as u64 => load::<ARM64>(context),
        _ => load::<PPC64>(context),
    }
}

#[inline(always)]
pub fn instruction_pointer(context: &PerfEventContext) -> u64 {
    by_arch::<128, 256, 256>(context)
}

#[inline(always)]
pub fn period(context: &PerfEventContext) -> u64 {
    by_arch::<168, 272, 352>(context)
}

#[inline(always)]
pub fn of_user(task: Task, registers: &mut Registers) {
    let [pc, sp, fp, extra] = match config!(arch) {
        arch if arch == Arch::X86_64 as u64 => [128, 152, 32, 40],
        arch if arch == Arch::Arm64 as u64 => [256, 248, 232, 240],
        _ => [256, 8, 248, 288],
    };
    let read = task.user_registers();
    *registers =
        Registers { pc: read(pc), sp: read(sp), fp: read(fp), extra: read(extra), has_called: 0 };
}
