//! The program's context, whose layout differs between architectures. One object serves all three.

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::PerfEventContext;
use rperf_common::config::Arch;
use rperf_common::unwind::Registers;
use rperf_common::verifier::opaque;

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

/// Whether x86's entry code has yet to save the task's user registers. An NMI can come that early,
/// and would find those of the entry before.
#[inline(always)]
pub fn are_unsaved(context: &PerfEventContext, task: Task) -> bool {
    const PT_REGS_BYTES: usize = 168;
    if config!(arch) != Arch::X86_64 as u64 || instruction_pointer(context) >> 63 == 0 {
        return false;
    }
    // The registers are pushed from the top down. Before that, the stack is still the user's.
    let (sp, saved) = (load::<152>(context) as usize, task.user_registers_address());
    sp >> 63 == 0 || (sp > opaque(saved) && sp <= opaque(saved + PT_REGS_BYTES))
}

/// Sets the registers from which a walk of the task's user stack starts.
#[inline(always)]
pub fn of_user(task: Task, registers: &mut Registers) {
    // Offsets in `pt_regs`. The others are in the order of `Register::from_dwarf`.
    const X86_OTHERS: [u64; 16] = [24, 16, 8, 0, 80, 96, 88, 40, 104, 112, 32, 152, 72, 64, 56, 48];
    let read = task.user_registers();
    let [pc, sp, fp, extra] = match config!(arch) {
        arch if arch == Arch::X86_64 as u64 => {
            for (other, offset) in registers.others.iter_mut().zip(X86_OTHERS) {
                *other = read(offset);
            }
            [128, 152, 32, 40]
        }
        arch if arch == Arch::Arm64 as u64 => {
            for (index, other) in registers.others.iter_mut().enumerate() {
                *other = read(8 * index as u64);
            }
            [256, 248, 232, 240]
        }
        _ => [256, 8, 248, 288],
    };
    (registers.pc, registers.sp) = (read(pc), read(sp));
    (registers.fp, registers.extra) = (read(fp), read(extra));
    (registers.has_called, registers.save_count) = (0, 0);
}
