//! What the disassemblers of every architecture give.

use object::elf;

use super::{arm64, x86};

/// How x86 is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Syntax {
    #[default]
    Att,
    Intel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Next,
    Jump,
    Call,
    Return,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decoded {
    pub size: usize,
    pub text: String,
    pub flow: Flow,
    /// The address that the text ends with: mostly where a jump or call leads.
    pub target: Option<u64>,
    /// The address of an operand in memory, where the text has only its distance.
    pub operand: Option<u64>,
}

/// Decodes the first instruction of some bytes at an address. Its size is never 0.
pub type Decoder = Box<dyn FnMut(&[u8], u64) -> Decoded>;

pub fn decoder(machine: u16, syntax: Syntax) -> Option<Decoder> {
    match machine {
        elf::EM_X86_64 => Some(x86::decoder(64, syntax)),
        elf::EM_386 => Some(x86::decoder(32, syntax)),
        elf::EM_AARCH64 => Some(Box::new(arm64::decode)),
        _ => None,
    }
}

pub fn machine_name(machine: u16) -> String {
    let name = match machine {
        elf::EM_ARM => "32-bit Arm",
        elf::EM_PPC | elf::EM_PPC64 => "POWER",
        elf::EM_RISCV => "RISC-V",
        elf::EM_S390 => "s390",
        elf::EM_LOONGARCH => "LoongArch",
        _ => return format!("ELF machine {machine}"),
    };
    name.to_owned()
}

/// Puts operands in a column, as objdump does.
pub fn aligned(mnemonic: &str, operands: &str) -> String {
    format!("{mnemonic:<6} {operands}").trim_end().to_owned()
}
