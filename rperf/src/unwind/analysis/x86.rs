//! Decodes x86-64 instructions for the analysis of stack frames.

use std::cell::RefCell;

use iced_x86::{
    Decoder, DecoderError, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register as X86,
};
use rperf_common::config::Arch;
use rperf_common::unwind::Register;
use smallvec::{SmallVec, smallvec};

use super::instruction::{Effect, Flow, Instruction};

pub fn decode(address: u64, bytes: &[u8]) -> Option<Instruction> {
    let mut decoder = Decoder::try_with_ip(64, bytes, address, DecoderOptions::NONE).ok()?;
    let decoded = decoder.decode();
    if decoder.last_error() == DecoderError::NoMoreBytes {
        return None;
    }
    let target = (decoded.op0_kind() == OpKind::NearBranch64).then(|| decoded.near_branch64());
    let flow = match (decoded.mnemonic(), decoded.flow_control(), target) {
        (Mnemonic::INVALID, ..) => Flow::Invalid,
        (Mnemonic::Nop, ..) => Flow::Padding,
        (Mnemonic::Syscall, ..) => Flow::Next,
        (Mnemonic::Hlt | Mnemonic::Int3, ..) | (_, FlowControl::Exception, _) => Flow::Trap,
        (_, FlowControl::Call | FlowControl::IndirectCall, _) => Flow::Call(target),
        (_, FlowControl::UnconditionalBranch, Some(target)) => Flow::Jump(target),
        (_, FlowControl::ConditionalBranch, Some(target)) => Flow::Branch(target),
        (_, FlowControl::IndirectBranch, _) => Flow::IndirectJump,
        (_, FlowControl::Return, _) => Flow::Return,
        _ => Flow::Next,
    };
    let pointer = match (decoded.mnemonic(), decoded.op1_kind()) {
        (Mnemonic::Lea, _) if decoded.is_ip_rel_memory_operand() => {
            Some(decoded.ip_rel_memory_address())
        }
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => {
            Some(decoded.immediate(1))
        }
        _ => None,
    };
    let effects = match flow {
        Flow::Next => frame_effects(&decoded).unwrap_or_else(|| writes(&decoded)),
        _ => SmallVec::new(),
    };
    let length = if flow == Flow::Invalid { 1 } else { decoded.len() as u64 };
    Some(Instruction { address, end: address + length, flow, effects, pointer })
}

fn general(register: X86) -> Option<Register> {
    const DWARF_NUMBERS: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    let number = register.is_gpr64().then(|| DWARF_NUMBERS[register.number()])?;
    Register::from_dwarf(Arch::X86_64, number)
}

/// The effects of the instructions that build a frame and take it down.
fn frame_effects(decoded: &iced_x86::Instruction) -> Option<SmallVec<[Effect; 3]>> {
    use Effect::{CopySp, Grow, Load, SetSp, Store};
    const SP: Option<Register> = Some(Register::SP);
    let (first, second) = (general(decoded.op0_register()), general(decoded.op1_register()));
    let base = general(decoded.memory_base()).filter(|_| decoded.memory_index() == X86::None);
    let offset = decoded.memory_displacement64() as i64;
    let immediate = || decoded.try_immediate(1).ok().map(|value| value as i64);
    let growth = -i64::from(decoded.stack_pointer_increment());
    Some(match (decoded.mnemonic(), first, second) {
        (Mnemonic::Push, Some(from), _) => smallvec![Grow(8), Store(from, 0)],
        (Mnemonic::Pop, SP, _) => return None,
        (Mnemonic::Pop, Some(to), _) => smallvec![Load(to, 0), Grow(-8)],
        (Mnemonic::Push | Mnemonic::Pop | Mnemonic::Pushfq | Mnemonic::Popfq, ..) => {
            smallvec![Grow(growth)]
        }
        (Mnemonic::Leave, ..) => smallvec![SetSp(Register::FP, 0), Load(Register::FP, 0), Grow(-8)],
        (Mnemonic::Sub, SP, _) => smallvec![Grow(immediate()?)],
        (Mnemonic::Add, SP, _) => smallvec![Grow(-immediate()?)],
        (Mnemonic::Lea, SP, _) if base == SP => smallvec![Grow(-offset)],
        (Mnemonic::Lea, SP, _) => smallvec![SetSp(base?, offset)],
        (Mnemonic::Lea, Some(to), _) if base == SP => smallvec![CopySp(to, offset)],
        (Mnemonic::Mov, SP, from) => smallvec![SetSp(from?, 0)],
        (Mnemonic::Mov, Some(to), SP) => smallvec![CopySp(to, 0)],
        (Mnemonic::Mov, Some(to), None) if base == SP => smallvec![Load(to, offset)],
        (Mnemonic::Mov, None, Some(from)) if base == SP => smallvec![Store(from, offset)],
        _ => return None,
    })
}

fn writes(decoded: &iced_x86::Instruction) -> SmallVec<[Effect; 3]> {
    thread_local! {
        static FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
    }
    FACTORY.with_borrow_mut(|factory| {
        let used = factory.info(decoded).used_registers().iter();
        used.filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead))
            .filter_map(|used| general(used.register().full_register()).map(Effect::Write))
            .collect()
    })
}
