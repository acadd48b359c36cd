//! The stack heights that the analysis finds in small functions.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rperf_common::unwind::{RuleKind, SavedRegisters, Slot};

use super::*;

const START: u64 = 0x1000;
/// `call *%rax`, `sub $24, %rsp`, `add $24, %rsp` and `ret`.
const CALL: &[u8] = &[0xff, 0xd0];
const GROW: &[u8] = &[0x48, 0x83, 0xec, 24];
const SHRINK: &[u8] = &[0x48, 0x83, 0xc4, 24];
const RETURN: &[u8] = &[0xc3];

/// The rule at each instruction. A symbol names the first, if `is_named`.
fn rules(arch: Arch, instructions: &[&[u8]], is_named: bool) -> Vec<Option<Rule>> {
    let code = Code { arch, start: START, bytes: &instructions.concat() };
    let found = analyse(&code, &|address| is_named && address == START).rules;
    let rule = |address| found.iter().find(|(range, _)| range.contains(&address)).map(|it| it.1);
    code.sweep().map(|instruction| rule(instruction.address)).collect()
}

fn from_sp(height: u64) -> Option<Rule> {
    Some(Rule::new(RuleKind::Offset, Register::SP, height))
}

#[test]
fn a_return_proves_the_heights_before_it() {
    let found = rules(Arch::X86_64, &[GROW, CALL, SHRINK, RETURN], false);
    assert_eq!(found, [8, 32, 32, 8].map(from_sp));
}

#[test]
fn the_middle_of_a_function_is_not_taken_for_an_entry() {
    assert_eq!(rules(Arch::X86_64, &[CALL, SHRINK, RETURN], false), [None; 3]);
}

#[test]
fn a_call_that_never_returns_does_not_lead_into_the_next_function() {
    let code = [GROW, CALL, CALL, GROW, SHRINK, RETURN];
    assert_eq!(rules(Arch::X86_64, &code, true), [8, 32, 32, 8, 32, 8].map(from_sp));
    assert_eq!(rules(Arch::X86_64, &code, false)[..3], [None; 3]);
}

#[test]
fn padding_after_a_call_does_not_lead_into_a_function_that_never_returns() {
    let (padding, spin) = (&[0x90], &[0xeb, 0xfe]);
    let found = rules(Arch::X86_64, &[GROW, CALL, padding, GROW, spin], true);
    assert_eq!(found, [from_sp(8), from_sp(32), None, None, None]);
}

#[test]
fn a_case_of_a_jump_table_has_the_frame_of_the_jump() {
    let (to_case, jump) = (&[0x74, 7], &[0xff, 0xe0]);
    let code = [GROW, to_case, jump, SHRINK, RETURN, SHRINK, RETURN];
    assert_eq!(rules(Arch::X86_64, &code, false), [8, 32, 32, 32, 8, 32, 8].map(from_sp));
}

#[test]
fn a_frame_pointer_outlasts_alloca() {
    let (push, set, alloca, leave) = (&[0x55], &[0x48, 0x89, 0xe5], &[0x48, 0x29, 0xc4], &[0xc9]);
    let found = rules(Arch::X86_64, &[push, set, alloca, CALL, leave, RETURN], false);
    assert_eq!(found[3], Some(Rule::frame_record(RuleKind::Offset, Arch::X86_64)));
    assert_eq!(found[5], from_sp(8));
}

#[test]
fn follows_arms_link_register_to_the_stack_and_back() {
    // stp x29, x30, [sp, #-32]!; sub sp, sp, #64; blr x1; add sp, sp, #64; ldp x29, x30, [sp], #32; ret
    let words = [0xa9be_7bfd_u32, 0xd101_03ff, 0xd63f_0020, 0x9101_03ff, 0xa8c2_7bfd, 0xd65f_03c0];
    let mut saved = SavedRegisters::default();
    saved[..2].copy_from_slice(&[Slot::Below(32), Slot::Below(24)]);
    let framed = |height| from_sp(height).map(|rule| rule.saving(Arch::Arm64, &saved));
    assert_eq!(
        rules(Arch::Arm64, &[words.map(u32::to_le_bytes).as_flattened()], false),
        [from_sp(0), framed(32), framed(96), framed(96), framed(32), from_sp(0)]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_give_rules_within_the_code(bytes in prop::collection::vec(any::<u8>(), 0..2000)) {
        for arch in [Arch::X86_64, Arch::Arm64] {
            for (range, _) in analyse(&Code { arch, start: START, bytes: &bytes }, &|it| it % 3 == 0).rules {
                prop_assert!(range.start >= START && range.end <= START + bytes.len() as u64);
            }
        }
    }
}
