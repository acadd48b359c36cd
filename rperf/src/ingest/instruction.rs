//! Tells the type of a branch from its instruction, where the processor did not.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};
use object::{Endian, Endianness, elf};
use rperf_common::branch::BranchType as Type;

use crate::symbols::Elf;

const LONGEST_INSTRUCTION: u64 = 15;

pub fn branch_type(file: &Elf, offset: u64) -> Type {
    let length = file.contents.size().saturating_sub(offset).min(LONGEST_INSTRUCTION);
    let bytes = file.contents.read(offset, length).unwrap_or_default();
    branch_type_of(&bytes, file.machine, file.endian)
}

/// `machine` is ELF's number for the architecture.
pub fn branch_type_of(bytes: &[u8], machine: u16, endian: Endianness) -> Type {
    match (machine, bytes.first_chunk()) {
        (elf::EM_X86_64, _) => x86(64, bytes),
        (elf::EM_386, _) => x86(32, bytes),
        (elf::EM_AARCH64, Some(word)) => arm64(u32::from_le_bytes(*word)),
        (elf::EM_PPC64, Some(word)) => ppc64(endian.read_u32(*word)),
        _ => Type::UNKNOWN,
    }
}

fn x86(bits: u32, bytes: &[u8]) -> Type {
    let instruction = Decoder::new(bits, bytes, DecoderOptions::NONE).decode();
    match (instruction.mnemonic(), instruction.flow_control()) {
        (Mnemonic::Syscall | Mnemonic::Sysenter, _) | (_, FlowControl::Interrupt) => Type::SYSCALL,
        (Mnemonic::Sysret | Mnemonic::Sysretq | Mnemonic::Sysexit, _) => Type::SYSRET,
        (Mnemonic::Iret | Mnemonic::Iretd | Mnemonic::Iretq, _) => Type::ERET,
        (_, FlowControl::ConditionalBranch) => Type::COND,
        (_, FlowControl::UnconditionalBranch) => Type::UNCOND,
        (_, FlowControl::IndirectBranch) => Type::IND,
        (_, FlowControl::Call) => Type::CALL,
        (_, FlowControl::IndirectCall) => Type::IND_CALL,
        (_, FlowControl::Return) => Type::RET,
        _ => Type::UNKNOWN,
    }
}

pub fn arm64(word: u32) -> Type {
    // A mask, and what it leaves. Those through a register cover their authenticated forms.
    const FORMS: [(u32, u32, Type); 9] = [
        (0xfc00_0000, 0x1400_0000, Type::UNCOND),
        (0xfc00_0000, 0x9400_0000, Type::CALL),
        (0xff00_0000, 0x5400_0000, Type::COND),
        (0x7c00_0000, 0x3400_0000, Type::COND),
        (0xfeff_0000, 0xd61f_0000, Type::IND),
        (0xfeff_0000, 0xd63f_0000, Type::IND_CALL),
        (0xffff_0000, 0xd65f_0000, Type::RET),
        (0xffff_0000, 0xd69f_0000, Type::ERET),
        (0xffe0_001f, 0xd400_0001, Type::SYSCALL),
    ];
    FORMS.iter().find(|(mask, bits, _)| word & mask == *bits).map_or(Type::UNKNOWN, |form| form.2)
}

fn ppc64(word: u32) -> Type {
    const TO_LINK: u32 = 16;
    const TO_COUNT: u32 = 528;
    const TO_TARGET: u32 = 560;
    let (links, is_always) = (word & 1 == 1, word >> 21 & 0x14 == 0x14);
    match (word >> 26, word >> 1 & 0x3ff) {
        (16, _) if !is_always && links => Type::COND_CALL,
        (16, _) if !is_always => Type::COND,
        (16 | 18, _) if links => Type::CALL,
        (16 | 18, _) => Type::UNCOND,
        (17, _) => Type::SYSCALL,
        (19, TO_LINK | TO_COUNT | TO_TARGET) if links => Type::IND_CALL,
        (19, TO_LINK) if is_always => Type::RET,
        (19, TO_LINK) => Type::COND_RET,
        (19, TO_COUNT | TO_TARGET) => Type::IND,
        (19, 82) => Type::SYSRET,
        (19, 18 | 274) => Type::ERET,
        _ => Type::UNKNOWN,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::branch_type_name;

    fn names(types: impl IntoIterator<Item = Type>) -> String {
        types.into_iter().map(branch_type_name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn decodes_x86_64() {
        // jne, jmp, notrack jmp *%rax, call, call *%r11, rep ret, syscall, iretq, nop, half a call
        #[rustfmt::skip]
        let code: [&[u8]; 10] = [
            &[0x75, 2], &[0xeb, 2], &[0x3e, 0xff, 0xe0], &[0xe8, 0, 0, 0, 0], &[0x41, 0xff, 0xd3],
            &[0xf3, 0xc3], &[0x0f, 5], &[0x48, 0xcf], &[0x90], &[0xe8, 0],
        ];
        let expected = "COND UNCOND IND CALL IND_CALL RET SYSCALL ERET N/A N/A";
        assert_eq!(names(code.map(|bytes| x86(64, bytes))), expected);
    }

    #[test]
    fn decodes_arm64() {
        // b.ne, cbz, tbnz, b, br, bl, blr, blraa, ret, retaa, svc, nop
        #[rustfmt::skip]
        let code = [
            0x5400_0041, 0xb400_0040, 0x3700_0040, 0x17ff_ffff, 0xd61f_0220, 0x9400_0002,
            0xd63f_0020, 0xd73f_0822, 0xd65f_03c0, 0xd65f_0bff, 0xd400_0001, 0xd503_201f,
        ];
        let expected = "COND COND COND UNCOND IND CALL IND_CALL IND_CALL RET RET SYSCALL N/A";
        assert_eq!(names(code.map(arm64)), expected);
    }

    #[test]
    fn decodes_ppc64() {
        // bne, bdnz, b, bctr, bl, bctrl, blr, beqlr, sc, nop
        #[rustfmt::skip]
        let code = [
            0x4082_0008, 0x4200_fff8, 0x4800_0008, 0x4e80_0420, 0x4800_0009, 0x4e80_0421,
            0x4e80_0020, 0x4d82_0020, 0x4400_0002, 0x6000_0000,
        ];
        let expected = "COND COND UNCOND IND CALL IND_CALL RET COND_RET SYSCALL N/A";
        assert_eq!(names(code.map(ppc64)), expected);
    }
}
