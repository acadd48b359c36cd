//! What an instruction does to the flow of control and to the stack frame.

use rperf_common::config::Arch;
use rperf_common::unwind::Register;
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// As `Next`, of an instruction that also fills the room between functions.
    Padding,
    Call(Option<u64>),
    Jump(u64),
    Branch(u64),
    IndirectJump,
    Return,
    Trap,
    Invalid,
}

/// Offsets count from the stack pointer as it is after the instruction's earlier effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The stack pointer falls by so many bytes.
    Grow(i64),
    Store(Register, i64),
    Load(Register, i64),
    /// The register becomes the stack pointer plus the offset.
    CopySp(Register, i64),
    /// The stack pointer becomes the register plus the offset.
    SetSp(Register, i64),
    /// Any other change of a register.
    Write(Register),
}

pub struct Instruction {
    pub address: u64,
    pub end: u64,
    pub flow: Flow,
    pub effects: SmallVec<[Effect; 3]>,
    /// An address that it puts in a register, which may be a function's.
    pub pointer: Option<u64>,
}

/// Machine code, and the address of its first byte.
pub struct Code<'a> {
    pub arch: Arch,
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Code<'_> {
    /// `None` outside the code, and on POWER, whose back chain makes decoding needless.
    pub fn decode(&self, address: u64) -> Option<Instruction> {
        let bytes = self.bytes.get(address.checked_sub(self.start)? as usize..)?;
        address.checked_add(16)?;
        match self.arch {
            Arch::X86_64 => super::x86::decode(address, bytes),
            Arch::Arm64 => Some(super::arm64::decode(address, bytes.first_chunk()?, self)),
            Arch::Ppc64 => None,
        }
    }

    /// The instructions in the order of their addresses.
    pub fn sweep(&self) -> impl Iterator<Item = Instruction> {
        std::iter::successors(self.decode(self.start), |last| self.decode(last.end))
    }
}
