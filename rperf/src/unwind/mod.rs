//! Makes the walker's rules from a file's unwind data, and runs the walker on copies of stacks.

mod analysis;
mod cfi;
mod debug_frame;
mod file_rules;
mod go;
mod landmarks;
mod perf_regs;
mod rule_table;
#[cfg(test)]
mod tests;

use rperf_common::config::Arch;
use rperf_common::fold_log::MAX_FRAMES;
use rperf_common::unwind::{Cut, Registers, Rule, RuleKind, StackCopy, Step, Target};

pub use self::analysis::{Code, Flow};
pub use self::file_rules::FileRules;
pub use self::perf_regs::{from_perf_registers, perf_register_mask};

/// For stacks from any machine of this architecture.
pub fn target(arch: Arch) -> Target {
    Target {
        arch: arch as u64,
        address_mask: if arch == Arch::Arm64 { (1 << 48) - 1 } else { u64::MAX },
    }
}

/// Appends the callers of the frame that `registers` describe, and then the mark of a [`Cut`] if
/// they do not reach the root. `stack` is a [`StackCopy`]. `rule_at` gives `None` where there is no code.
pub fn walk(
    target: Target,
    mut registers: Registers,
    stack: &[u8],
    addresses: &mut Vec<u64>,
    mut rule_at: impl FnMut(u64) -> Option<Rule>,
) {
    let (mut memory, first) = (StackCopy::new(&registers, stack), addresses.len());
    let mut rule = rule_at(registers.pc).ok_or(Cut::UnknownCode);
    // A step that adds no frame counts too, so that no file's rules can make the walk endless.
    for _ in first..MAX_FRAMES - 1 {
        let Ok(known) = rule else { break };
        let step = target.step(&mut registers, known, &mut memory);
        rule = match step {
            Step::Root => return,
            Step::Cut(Cut::UnreadableStack) if registers.is_copy_short != 0 => Err(Cut::NoRoom),
            Step::Cut(reason) => Err(reason),
            _ if known.has(RuleKind::FrameChain) => rule_at(registers.pc).ok_or(Cut::NoUnwindData),
            _ => rule_at(registers.pc).ok_or(Cut::UnknownCode),
        };
        match (rule, addresses.last_mut()) {
            (Err(_), _) => {}
            (Ok(_), Some(last)) if step == Step::Moved => *last = registers.pc,
            (Ok(_), _) => addresses.push(registers.pc),
        }
    }
    addresses.push(rule.err().unwrap_or(Cut::TooDeep).mark());
}
