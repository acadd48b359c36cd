//! Disassembles arm64.

use rperf_common::branch::BranchType;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode, Operand, ShiftStyle, SizeCode};

use super::decode::{Decoded, Flow, aligned};
use crate::ingest::arm64_branch_type;

const PAGE_MASK: u64 = !0xfff;

pub fn decode(bytes: &[u8], address: u64) -> Decoded {
    let unknown = |text| Decoded { size: 4, text, ..Decoded::default() };
    let Some(word) = bytes.first_chunk().copied().map(u32::from_le_bytes) else {
        return unknown("(bad)".to_owned());
    };
    let Ok(mut instruction) = InstDecoder::default().decode(&mut U8Reader::new(bytes)) else {
        return unknown(aligned(".inst", &format!("{word:#010x}")));
    };
    correct(&mut instruction, word);
    let base = if instruction.opcode == Opcode::ADRP { address & PAGE_MASK } else { address };
    let target = instruction.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(distance) => Some(base.wrapping_add_signed(*distance)),
        _ => None,
    });
    let mut text = landing_pad(word).map_or_else(|| instruction.to_string(), str::to_owned);
    // A distance is the last operand, and is written `$+0x10`.
    if let Some((start, target)) = text.rfind('$').zip(target) {
        text.replace_range(start.., &format!("{target:x}"));
    }
    let (mnemonic, operands) = text.split_once(' ').unwrap_or((&text, ""));
    let flow = match arm64_branch_type(word) {
        BranchType::COND | BranchType::UNCOND | BranchType::IND => Flow::Jump,
        BranchType::CALL | BranchType::IND_CALL => Flow::Call,
        BranchType::RET | BranchType::ERET => Flow::Return,
        _ => Flow::Next,
    };
    // What lies at the start of a page has nothing to do with the code that asks for the page.
    let target = target.filter(|_| instruction.opcode != Opcode::ADRP);
    Decoded { size: 4, text: aligned(mnemonic, operands), flow, target, operand: None }
}

/// Mends two operands that yaxpeax-arm 0.5 gets wrong.
fn correct(instruction: &mut Instruction, word: u32) {
    let register = |shift: u32| (word >> shift & 31) as u16;
    if word & 0xfff0_0000 == 0xd510_0000 {
        // It drops the top bit of the register that `msr` writes from.
        instruction.operands[1] = Operand::Register(SizeCode::X, register(0));
    } else if word & 0x9fe0_e000 == 0x8b20_4000 {
        // It takes the `uxtw` of a 64-bit addition or subtraction for `lsl`.
        let shift = (word >> 10 & 7) as u8;
        instruction.operands[2] =
            Operand::RegShift(ShiftStyle::UXTW, shift, SizeCode::W, register(16));
    }
}

/// With branch protection, most functions start with one of these hints.
fn landing_pad(word: u32) -> Option<&'static str> {
    (word & !0xc0 == 0xd503_241f)
        .then(|| ["bti", "bti c", "bti j", "bti jc"][word as usize >> 6 & 3])
}
