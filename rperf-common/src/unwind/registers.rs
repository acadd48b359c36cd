//! The registers of the frame that a walk has reached.

use bytemuck::{Pod, Zeroable};

use crate::config::Arch;
use crate::verifier::opaque;

/// A general register, by its position in [`Registers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub(super) u8);

impl Register {
    pub const SP: Self = Self(0);
    pub const FP: Self = Self(1);
    /// The link register; on x86 `rbx`.
    pub const EXTRA: Self = Self(2);

    /// x86's callee-saved registers come first: `rbp`, `rbx`, and `r12` to `r15`.
    pub const fn from_dwarf(arch: Arch, number: u16) -> Option<Self> {
        Some(match (arch, number) {
            (Arch::X86_64, 7) | (Arch::Arm64, 31) | (Arch::Ppc64, 1) => Self::SP,
            (Arch::X86_64, 6) | (Arch::Arm64, 29) | (Arch::Ppc64, 31) => Self::FP,
            (Arch::X86_64, 3) | (Arch::Arm64, 30) | (Arch::Ppc64, 65) => Self::EXTRA,
            (Arch::X86_64, 12..=15) => Self(number as u8 - 9),
            (Arch::X86_64, ..12) => Self(number as u8 + 7),
            (Arch::Arm64, ..29) => Self(number as u8 + 3),
            _ => return None,
        })
    }

    /// Its index in [`SavedRegisters`](super::SavedRegisters), if rules follow it across calls.
    pub fn saved_index(self, arch: Arch) -> Option<usize> {
        let last = if arch == Arch::X86_64 { 6 } else { 2 };
        (1..=last).contains(&self.0).then(|| usize::from(self.0) - 1)
    }
}

const GENERAL: usize = 32;
pub(super) const KEPT_SAVES: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    pub sp: u64,
    pub fp: u64,
    /// The link register; on x86 `rbx`.
    pub extra: u64,
    /// The other general registers. These, and `rbx`, stay as they were in the innermost frame.
    pub others: [u64; GENERAL - 3],
    /// An address inside the instruction that is running, or that made the call.
    pub pc: u64,
    /// 1 if the frame made a call, and 0 if it was interrupted, which can be at any instruction.
    pub has_called: u64,
    /// A ring of the last frames that saved `rbx` or `r12` to `r15`: each one's CFA and slots. Few
    /// rules need these registers, so they are read from the stack only when one does.
    pub saves: [u64; KEPT_SAVES],
    pub save_count: u64,
    /// The number of pieces in the [`StackCopy`](super::StackCopy) that goes with these registers.
    pub pieces: u32,
    /// 1 if that copy stops short of the stack's top for lack of room.
    pub is_copy_short: u32,
}

impl Registers {
    #[inline(always)]
    pub fn general(&mut self, register: Register) -> &mut u64 {
        let words: &mut [u64; size_of::<Self>() / 8] = bytemuck::cast_mut(self);
        &mut words[opaque(register.0.into()) % GENERAL]
    }
}
