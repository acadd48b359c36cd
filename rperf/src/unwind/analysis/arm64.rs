//! Decodes the few arm64 instructions that branch, or that build a stack frame and take it down.

use rperf_common::config::Arch;
use rperf_common::unwind::Register;
use smallvec::{SmallVec, smallvec};

use super::instruction::{Code, Effect, Flow, Instruction};

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn field(self, first: u32, bits: u32) -> i64 {
        i64::from(self.0 >> first) % (1 << bits)
    }

    fn signed(self, first: u32, bits: u32) -> i64 {
        self.field(first, bits) << (64 - bits) >> (64 - bits)
    }

    /// Number 31 is the stack pointer. Where it means zero, storing it saves nothing either.
    fn register(self, first: u32) -> Register {
        Register::from_dwarf(Arch::Arm64, self.field(first, 5) as u16).unwrap_or(Register::SP)
    }

    /// The operand of `add` or `sub` with an immediate, as a number to add.
    fn addend(self) -> Option<i64> {
        let size = self.field(10, 12) << (12 * self.field(22, 1));
        self.is(0xbf80_0000, 0x9100_0000).then(|| size * (1 - 2 * self.field(30, 1)))
    }
}

pub fn decode(address: u64, bytes: &[u8; 4], code: &Code) -> Instruction {
    let word = Word(u32::from_le_bytes(*bytes));
    let target = |first, bits| address.wrapping_add_signed(4 * word.signed(first, bits));
    let flow = match word {
        Word(0xd503_201f) => Flow::Padding,
        _ if word.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        _ if word.is(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(target(0, 26))),
        // `b.cond`, `cbz` and `cbnz`; then `tbz` and `tbnz`.
        _ if word.is(0xff00_0000, 0x5400_0000) || word.is(0x7e00_0000, 0x3400_0000) => {
            Flow::Branch(target(5, 19))
        }
        _ if word.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
        _ if word.is(0xfeff_f000, 0xd61f_0000) => Flow::IndirectJump,
        _ if word.is(0xfeff_f000, 0xd63f_0000) => Flow::Call(None),
        _ if word.is(0xffff_f000, 0xd65f_0000) => Flow::Return,
        // `brk` and `udf`.
        _ if word.is(0xffe0_001f, 0xd420_0000) || word.is(0xffff_0000, 0) => Flow::Trap,
        _ => Flow::Next,
    };
    let effects = match flow {
        Flow::Call(_) => smallvec![Effect::Write(Register::EXTRA)],
        _ => transfers(word).or_else(|| arithmetic(word)).unwrap_or_default(),
    };
    Instruction { address, end: address + 4, flow, effects, pointer: pointer(address, word, code) }
}

/// Loads and stores at the stack pointer, of one register or a pair.
fn transfers(word: Word) -> Option<SmallVec<[Effect; 3]>> {
    const POST_INDEX: i64 = 1;
    const PRE_INDEX: i64 = 3;
    (word.register(5) == Register::SP).then_some(())?;
    let is_vector = word.field(26, 1) == 1;
    let (count, offset, mode) = if word.is(0x3a00_0000, 0x2800_0000) {
        let scale = if is_vector { word.field(30, 2) } else { word.field(31, 1) };
        (2, word.signed(15, 7) << (2 + scale), word.field(23, 2))
    } else if word.is(0x3b20_0000, 0x3800_0000) {
        (1, word.signed(12, 9), word.field(10, 2))
    } else if word.is(0xff80_0000, 0xf900_0000) {
        (1, 8 * word.field(10, 12), 0)
    } else {
        return None;
    };
    let transfer = if word.field(22, 1) == 1 { Effect::Load } else { Effect::Store };
    let at = if mode == POST_INDEX { 0 } else { offset };
    let moved = [(word.register(0), at), (word.register(10), at + 8)].into_iter().take(count);
    let whole = moved.filter(|(it, _)| !is_vector && word.field(31, 1) == 1 && *it != Register::SP);
    let growth = matches!(mode, POST_INDEX | PRE_INDEX).then_some(Effect::Grow(-offset));
    Some(whole.map(|(register, at)| transfer(register, at)).chain(growth).collect())
}

fn arithmetic(word: Word) -> Option<SmallVec<[Effect; 3]>> {
    let (to, from) = (word.register(0), word.register(5));
    Some(smallvec![match (word.addend(), to, from) {
        (Some(addend), Register::SP, Register::SP) => Effect::Grow(-addend),
        (Some(addend), Register::SP, _) => Effect::SetSp(from, addend),
        (Some(addend), Register::FP, Register::SP) => Effect::CopySp(to, addend),
        // `add` or `sub` with a register, and `and` with an immediate, can write the stack pointer.
        (None, Register::SP, _)
            if word.is(0xbfe0_0000, 0x8b20_0000) || word.is(0xff80_0000, 0x9200_0000) =>
        {
            Effect::Write(to)
        }
        // Any instruction that processes data, with an immediate or with registers.
        (_, Register::FP | Register::EXTRA, _)
            if word.is(0x1c00_0000, 0x1000_0000) || word.is(0x0e00_0000, 0x0a00_0000) =>
        {
            Effect::Write(to)
        }
        _ => return None,
    }])
}

/// The address that `adrp` makes together with an `add` soon after it.
fn pointer(address: u64, word: Word, code: &Code) -> Option<u64> {
    const REACH: usize = 8;
    word.is(0x9f00_0000, 0x9000_0000).then_some(())?;
    let page =
        (address & !0xfff).wrapping_add_signed((word.signed(5, 19) << 2 | word.field(29, 2)) << 12);
    let following = code.bytes.get((address - code.start) as usize + 4..)?.as_chunks().0;
    let words = following.iter().take(REACH).map(|bytes| Word(u32::from_le_bytes(*bytes)));
    let addend =
        words.filter(|next| next.register(5) == word.register(0)).find_map(Word::addend)?;
    Some(page.wrapping_add_signed(addend))
}
