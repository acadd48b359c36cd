//! Rules for Go code, which has no `.eh_frame`, from the frame sizes that its runtime keeps.
//!
//! Frame pointers alone would skip the caller of every leaf function that has no frame, and the
//! runtime clears them when it leaves a goroutine's stack for its thread's system stack.

use std::ops::Range;

use rperf_common::config::Arch;
use rperf_common::unwind::{Register, Rule, RuleKind, SavedRegisters, Slot};

use super::analysis::{Code, Effect, Flow};
use super::rule_table::RuleTableBuilder;
use super::target;
use crate::symbols::{FileSymbols, GoFunction};

/// The runtime's functions that switch stacks are shorter than this.
const MAX_SWITCH_BYTES: u64 = 4096;

/// Sets the rules of the Go functions in the table's page.
pub fn add_functions(table: &mut RuleTableBuilder, file: &FileSymbols) -> Option<()> {
    let (functions, page, arch) = (file.go_table()?, table.page(), table.arch);
    // A function at the very start of the next page can claim the last byte of this one.
    let mut next = page.end + 1;
    while next > page.start {
        let function = functions.function_before(next - 1)?;
        let (start, name) = (function.range.start, functions.name(&function).unwrap_or_default());
        let name = name.strip_prefix("runtime.").unwrap_or(&name);
        let is_injected = matches!(name, "asyncPreempt" | "sigpanic");
        let kind = if is_injected { RuleKind::GoInjected } else { RuleKind::Offset };
        for (range, size) in function.frame_sizes() {
            let rule = frame_rule(arch, size, |offset| Rule::new(kind, Register::SP, offset));
            table.set(range, if function.is_root { Rule::ROOT } else { rule });
        }
        if function.writes_sp && !function.is_root {
            add_stack_switches(table, file, &function, name);
        }
        // Before Go 1.21, a callback from C returns to this function's first instruction.
        if name == "systemstack_switch" && arch == Arch::X86_64 {
            table.fill(start.saturating_sub(1)..start, Rule::of(RuleKind::BeforeEntry));
        }
        // The padding after the function needs no analysis.
        if function.frame_sizes().next().is_some() {
            table.fill(function.range, Rule::UNKNOWN);
        }
        next = start.min(next - 1);
    }
    Some(())
}

/// The rule for a frame of `size` bytes. `cfa` is given the CFA less the stack pointer.
fn frame_rule(arch: Arch, size: u64, cfa: impl FnOnce(u64) -> Rule) -> Rule {
    let mut saved = SavedRegisters::default();
    match (arch, u32::try_from(size)) {
        (_, Err(_)) => return Rule::UNKNOWN,
        (_, Ok(0)) => {}
        (Arch::X86_64, _) => saved[0] = Slot::Below(16),
        (_, Ok(size)) => saved[1] = Slot::Below(size),
    }
    cfa(if arch == Arch::X86_64 { size + 8 } else { size }).saving(arch, &saved)
}

/// Sets the rules of those parts of a function that run with another stack pointer than it had.
fn add_stack_switches(
    table: &mut RuleTableBuilder,
    file: &FileSymbols,
    function: &GoFunction,
    name: &str,
) -> Option<()> {
    let (arch, Range { start, end }) = (table.arch, function.range.clone());
    // This one gives itself an ordinary frame on each of the two stacks.
    if name == "cgocallback" {
        return Some(());
    }
    if arch == Arch::Ppc64 {
        table.set(start..end, if name == "mcall" { Rule::ROOT } else { Rule::UNKNOWN });
        return Some(());
    }
    let bytes = file.elf().read_at_address(start, end.checked_sub(start)?.min(MAX_SWITCH_BYTES))?;
    let (code, g) = (Code { arch, start, bytes: &bytes }, target(arch).goroutine_register());
    let (mut sizes, mut away) = (function.frame_sizes().peekable(), None::<Away>);
    for instruction in code.sweep() {
        while sizes.next_if(|(range, _)| range.end <= instruction.address).is_some() {}
        let size = sizes.peek()?.1;
        if let Some(away) = &mut away {
            away.has_called |= matches!(instruction.flow, Flow::Call(_));
            let on_goroutine = |offset| Rule::new(RuleKind::GoSystemStack, g, offset);
            let rule = match name {
                // These never return: the scheduler, a new thread or another goroutine takes over.
                "mcall" | "clone" | "gogo" => Rule::ROOT,
                "morestack" => Rule::new(RuleKind::GoMoreStack, g, 0),
                "asmcgocall" if away.has_called => frame_rule(arch, size, |offset| {
                    Rule::stored(
                        RuleKind::GoCgoCall,
                        Register::SP,
                        away.goroutine_slot(arch),
                        offset,
                    )
                }),
                "systemstack" | "asmcgocall" => frame_rule(arch, size, on_goroutine),
                // Such as the calls of the vDSO, which leave the frame pointer as it was.
                _ if size == 0 => Rule::UNKNOWN,
                _ if arch == Arch::X86_64 => Rule::frame_record(RuleKind::Offset, arch),
                _ => frame_rule(arch, size, |it| Rule::new(RuleKind::Offset, Register::FP, it + 8)),
            };
            table.set(instruction.address..instruction.end, rule);
        }
        for effect in instruction.effects {
            match (effect, &mut away) {
                (Effect::SetSp(..) | Effect::Write(Register::SP), None) => {
                    away = Some(Away::default())
                }
                (Effect::SetSp(..) | Effect::Write(Register::SP), Some(it)) if it.has_called => {
                    away = None
                }
                (Effect::Store(_, offset), Some(away)) => {
                    _ = away.first_store.get_or_insert(offset)
                }
                _ => {}
            }
        }
        // Only these two have code after a return that runs on the stack that they began with.
        if instruction.flow == Flow::Return && matches!(name, "systemstack" | "asmcgocall") {
            away = None;
        }
    }
    Some(())
}

/// What a function has done since it switched stacks.
#[derive(Default)]
struct Away {
    has_called: bool,
    first_store: Option<i64>,
}

impl Away {
    /// Where `asmcgocall` keeps the goroutine. On x86, older versions leave room for Windows's
    /// arguments below it.
    fn goroutine_slot(&self, arch: Arch) -> i64 {
        match (arch, self.first_store) {
            (Arch::X86_64, Some(40..)) => 48,
            (Arch::X86_64, _) => 8,
            _ => 0,
        }
    }
}
