//! Disassembles x86, in the form that objdump prints.

use iced_x86::{DecoderOptions, FlowControl, Formatter, GasFormatter, IntelFormatter, OpKind};

use super::decode::{Decoded, Decoder, Flow, Syntax, aligned};

pub fn decoder(bits: u32, syntax: Syntax) -> Decoder {
    let mut formatter: Box<dyn Formatter> = match syntax {
        Syntax::Att => Box::new(GasFormatter::new()),
        Syntax::Intel => Box::new(IntelFormatter::new()),
    };
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_add_leading_zero_to_hex_numbers(false);
    options.set_small_hex_numbers_in_decimal(false);
    options.set_rip_relative_addresses(true);
    options.set_show_branch_size(false);
    Box::new(move |bytes, address| decode(&mut *formatter, bits, bytes, address))
}

fn decode(formatter: &mut dyn Formatter, bits: u32, bytes: &[u8], address: u64) -> Decoded {
    let instruction =
        iced_x86::Decoder::with_ip(bits, bytes, address, DecoderOptions::NONE).decode();
    if instruction.is_invalid() {
        return Decoded { size: 1, text: "(bad)".to_owned(), ..Decoded::default() };
    }
    let is_direct = matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
    let target = is_direct.then(|| instruction.near_branch_target());
    let (mut mnemonic, mut operands) = (String::new(), String::new());
    formatter.format_mnemonic(&instruction, &mut mnemonic);
    match target {
        Some(target) => operands = format!("{target:x}"),
        None => formatter.format_all_operands(&instruction, &mut operands),
    }
    let flow = match instruction.flow_control() {
        FlowControl::ConditionalBranch
        | FlowControl::UnconditionalBranch
        | FlowControl::IndirectBranch => Flow::Jump,
        // `syscall` counts as a call too.
        FlowControl::Call if is_direct => Flow::Call,
        FlowControl::IndirectCall => Flow::Call,
        FlowControl::Return => Flow::Return,
        _ => Flow::Next,
    };
    Decoded {
        size: instruction.len(),
        text: aligned(&mnemonic, &operands),
        flow,
        target,
        operand: instruction
            .is_ip_rel_memory_operand()
            .then(|| instruction.ip_rel_memory_address()),
    }
}
