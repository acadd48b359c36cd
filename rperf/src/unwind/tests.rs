//! Walks of made-up stacks.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rperf_common::unwind::{Register, SavedRegisters, Slot};

use super::*;

const SP: u64 = 0x8000;

/// Each function is 256 bytes long and has one rule.
fn walked(arch: Arch, registers: Registers, stack: &[u64], rules: &[(u64, Rule)]) -> Vec<u64> {
    let mut addresses = Vec::new();
    let rule_at = |address: u64| {
        rules.iter().find(|(function, _)| address >> 8 == function >> 8).map(|(_, rule)| *rule)
    };
    walk(target(arch), registers, bytemuck::cast_slice(stack), &mut addresses, rule_at);
    addresses
}

fn start() -> Registers {
    Registers { pc: 0x100, sp: SP, ..Registers::default() }
}

fn from_sp(offset: u64) -> Rule {
    Rule::new(RuleKind::Offset, Register::SP, offset)
}

/// `slots` are indexes of [`SavedRegisters`], each with its distance below the CFA.
fn saved(slots: &[(usize, u32)]) -> SavedRegisters {
    let mut saved = SavedRegisters::default();
    slots.iter().for_each(|&(index, bytes)| saved[index] = Slot::Below(bytes));
    saved
}

#[test]
fn crosses_frames_with_and_without_a_frame_pointer() {
    let arch = Arch::X86_64;
    let rules = [
        (0x100, from_sp(24).saving(arch, &saved(&[(0, 16)]))),
        (0x200, Rule::frame_record(RuleKind::Offset, arch)),
        (0x300, Rule::ROOT),
    ];
    let stack = [7, 0x8020, 0x210, 7, 0, 0x310];
    assert_eq!(walked(arch, start(), &stack, &rules), [0x20f, 0x30f]);
    assert_eq!(walked(arch, start(), &stack[..5], &rules), [0x20f, Cut::UnreadableStack.mark()]);
    assert_eq!(walked(arch, start(), &stack, &rules[..2]), [0x20f, Cut::UnknownCode.mark()]);
}

#[test]
fn a_null_is_no_root() {
    let (arch, cut) = (Arch::X86_64, Cut::NoUnwindData.mark());
    let guess = [(0x100, target(arch).chain_rule())];
    assert_eq!(walked(arch, Registers { fp: SP, ..start() }, &[0, 0x110], &guess), [0x10f, cut]);
    assert_eq!(walked(arch, Registers { fp: SP, ..start() }, &[0, 0], &guess), [cut]);
    assert_eq!(walked(arch, start(), &[0], &[(0x100, from_sp(8))]), [cut]);
}

#[test]
fn uses_the_link_register_once_and_strips_signatures() {
    let framed = from_sp(16).saving(Arch::Arm64, &saved(&[(0, 16), (1, 8)]));
    let rules = [(0x100, from_sp(0)), (0x200, framed), (0x300, from_sp(16))];
    let registers = Registers { extra: 0x210, ..start() };
    assert_eq!(
        walked(Arch::Arm64, registers, &[0, 0x002a_0000_0000_0310], &rules),
        [0x20f, 0x30f, Cut::NoUnwindData.mark()]
    );
}

#[test]
fn follows_a_back_chain_to_its_end() {
    let rules = [(0x100, Rule::of(RuleKind::BackChain))];
    assert_eq!(walked(Arch::Ppc64, start(), &[0x8020, 0, 0, 0, 0, 0, 0x120], &rules), [0x11f]);
}

#[test]
fn reads_the_red_zone_and_other_pieces_of_a_copy() {
    let stored = Rule::stored(RuleKind::Stored, Register::SP, -8, 8);
    let pieces = [0x9000, 7, SP - 8, 16, 0x210, 0x9000, 8];
    let (registers, rules) =
        (Registers { pieces: 2, ..start() }, [(0x100, stored), (0x200, Rule::ROOT)]);
    assert_eq!(walked(Arch::X86_64, registers, &pieces, &rules), [0x20f]);
    let short = Registers { pieces: 1, is_copy_short: 1, ..registers };
    assert_eq!(walked(Arch::X86_64, short, &pieces[..4], &rules), [Cut::NoRoom.mark()]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Two callees save the register, and the outer one's value counts.
    #[test]
    fn finds_a_cfa_in_a_saved_register(number in prop::sample::select(vec![3, 6, 12, 13, 14, 15]), slot in 2..8_usize) {
        let (arch, register) = (Arch::X86_64, Register::from_dwarf(Arch::X86_64, number).unwrap());
        let callee = from_sp(64).saving(arch, &saved(&[(register.saved_index(arch).unwrap(), 8 * slot as u32)]));
        let rules = [(0x100, callee), (0x200, Rule::new(RuleKind::Offset, register, 8)), (0x300, Rule::ROOT)];
        let mut stack = [7; 21];
        (stack[7], stack[15], stack[16 - slot], stack[20]) = (0x110, 0x210, SP + 8 * 20, 0x310);
        prop_assert_eq!(walked(arch, start(), &stack, &rules), [0x10f, 0x20f, 0x30f]);
    }

    #[test]
    fn any_rule_and_stack_end_the_walk(rule: u64, pieces in 0..3_u32, stack in prop::collection::vec(prop_oneof![any::<u64>(), SP..SP + 99, 0..99_u64], 0..80)) {
        let rule = bytemuck::cast::<u64, rperf_common::unwind::Row>(rule).rule();
        for arch in [Arch::X86_64, Arch::Arm64, Arch::Ppc64] {
            let (mut addresses, registers) = (Vec::new(), Registers { fp: SP, pieces, ..start() });
            walk(target(arch), registers, bytemuck::cast_slice(&stack), &mut addresses, |_| Some(rule));
            prop_assert!(addresses.len() <= MAX_FRAMES);
        }
    }
}
