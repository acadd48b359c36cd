//! Makes the walker's rules from a file's unwind data, and runs the walker on copies of stacks.

mod cfi;
mod file_rules;
mod go;
mod perf_regs;

use rperf_common::config::Arch;
use rperf_common::fold_log::MAX_FRAMES;
use rperf_common::unwind::{CUT, Registers, Rule, Step, Target};

pub use self::file_rules::FileRules;
pub use self::perf_regs::{from_perf_registers, perf_register_mask};

/// For stacks from any machine of this architecture.
pub fn target(arch: Arch) -> Target {
    Target {
        arch: arch as u64,
        address_mask: if arch == Arch::Arm64 { (1 << 48) - 1 } else { u64::MAX },
    }
}

/// Appends the callers of the frame that `registers` describe, and then [`CUT`] if they do not
/// reach the root. `stack` starts at the stack pointer. `rule_at` gives `None` where there is no code.
pub fn walk(
    target: Target,
    mut registers: Registers,
    stack: &[u8],
    addresses: &mut Vec<u64>,
    mut rule_at: impl FnMut(u64) -> Option<Rule>,
) {
    let start = registers.sp;
    let read = |address: u64| {
        Some(u64::from_le_bytes(*stack.get(address.checked_sub(start)? as usize..)?.first_chunk()?))
    };
    let mut rule = rule_at(registers.pc);
    while let Some(known) = rule.filter(|_| addresses.len() < MAX_FRAMES - 1) {
        match target.step(&mut registers, known, read) {
            Step::Root => return,
            Step::Cut => break,
            Step::Caller => {
                rule = rule_at(registers.pc);
                addresses.extend(rule.map(|_| registers.pc));
            }
        }
    }
    addresses.push(CUT);
}

#[cfg(test)]
mod tests {
    use rperf_common::unwind::Base;

    use super::*;

    fn walked(arch: Arch, registers: Registers, stack: &[u64], rules: &[(u64, Rule)]) -> Vec<u64> {
        let mut addresses = Vec::new();
        let rule_at = |address: u64| {
            rules.iter().find(|(function, _)| address >> 8 == function >> 8).map(|(_, rule)| *rule)
        };
        walk(target(arch), registers, bytemuck::cast_slice(stack), &mut addresses, rule_at);
        addresses
    }

    #[test]
    fn crosses_frames_with_and_without_a_frame_pointer() {
        let registers = Registers { pc: 0x100, sp: 0x8000, fp: 0xdead, ..Registers::default() };
        let rules = [
            (0x100, Rule::new(Base::StackPointer, 24, 16, 0)),
            (0x200, Rule::new(Base::FramePointer, 16, 16, 0)),
            (0x300, Rule::of(Base::Root)),
        ];
        let stack = [7, 0x8020, 0x210, 7, 0, 0x310];
        assert_eq!(walked(Arch::X86_64, registers, &stack, &rules), [0x20f, 0x30f]);
        assert_eq!(walked(Arch::X86_64, registers, &stack[..5], &rules), [0x20f, CUT]);
        assert_eq!(walked(Arch::X86_64, registers, &stack, &rules[..2]), [0x20f, CUT]);
    }

    #[test]
    fn uses_the_link_register_once_and_strips_signatures() {
        let registers = Registers { pc: 0x100, sp: 0x8000, extra: 0x210, ..Registers::default() };
        let leaf = Rule::of(Base::StackPointer);
        let rules =
            [(0x100, leaf), (0x200, Rule::new(Base::StackPointer, 16, 16, 8)), (0x300, leaf)];
        assert_eq!(
            walked(Arch::Arm64, registers, &[0, 0x002a_0000_0000_0310], &rules),
            [0x20f, 0x30f, CUT]
        );
    }

    #[test]
    fn follows_a_back_chain_to_its_end() {
        let registers = Registers { pc: 0x100, sp: 0x8000, ..Registers::default() };
        let rules = [(0x100, Rule::of(Base::BackChain))];
        assert_eq!(
            walked(Arch::Ppc64, registers, &[0x8020, 0, 0, 0, 0, 0, 0x120], &rules),
            [0x11f]
        );
    }
}
