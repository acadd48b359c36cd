//! Translates DWARF call frame information into the walker's rules.

use std::ops::Range;

use gimli::{CfaRule, Register, RegisterRule, UnwindContext, UnwindTableRow};
use rperf_common::config::Arch;
use rperf_common::unwind::{Base, Rule};

use crate::symbols::FrameEntry;

/// The DWARF numbers of the stack pointer, the frame pointer and the walker's extra register.
fn registers(arch: Arch) -> [Register; 3] {
    match arch {
        Arch::X86_64 => [7, 6, 3],
        Arch::Arm64 => [31, 29, 30],
        Arch::Ppc64 => [1, 31, 65],
    }
    .map(Register)
}

/// Tells `found` of each range of one function that overlaps `wanted`, and of its rule.
pub fn rules(
    arch: Arch,
    entry: &FrameEntry,
    wanted: &Range<u64>,
    context: &mut UnwindContext<usize>,
    mut found: impl FnMut(Range<u64>, Rule),
) -> Option<()> {
    let (section, function) = (entry.section(), entry.parse()?);
    // What the rows below do not cover stays unknown: guessing could name a wrong caller.
    found(
        function.initial_address()..function.end_address(),
        Rule::of(if function.is_signal_trampoline() { Base::Signal } else { Base::Unknown }),
    );
    if function.is_signal_trampoline() {
        return Some(());
    }
    let return_address = function.cie().return_address_register();
    let mut rows = function.rows(&section, entry.bases(), context).ok()?;
    while let Some(row) = rows.next_row().ok()?.filter(|row| row.start_address() < wanted.end) {
        let range = row.start_address().max(wanted.start)..row.end_address().min(wanted.end);
        let expression = match row.cfa() {
            CfaRule::Expression(expression) => expression.get(&section).ok()?.0.slice(),
            CfaRule::RegisterAndOffset { .. } => &[],
        };
        match expression {
            _ if range.is_empty() => {}
            // An x86 PLT: the frame grows by a word at one offset in each 16-byte stub.
            &[0x77, 8, 0x80, 0, 0x3f, 0x1a, pushed @ 0x30..=0x3f, 0x2a, 0x33, 0x24, 0x22] => {
                for address in range {
                    let distance = if address % 16 >= u64::from(pushed - 0x30) { 16 } else { 8 };
                    found(address..address + 1, Rule::new(Base::StackPointer, distance, 0, 0));
                }
            }
            _ => found(
                range,
                translate(arch, row, return_address, expression).unwrap_or(Rule::of(Base::Unknown)),
            ),
        }
    }
    Some(())
}

fn translate(
    arch: Arch,
    row: &UnwindTableRow<usize>,
    return_address: Register,
    expression: &[u8],
) -> Option<Rule> {
    let [sp, fp, extra] = registers(arch);
    if row.register(return_address) == Some(RegisterRule::Undefined) {
        return Some(Rule::of(Base::Root));
    }
    let below = |register| match row.register(register) {
        Some(RegisterRule::Offset(offset)) => u64::try_from(offset.checked_neg()?).ok(),
        None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(0),
        _ => None,
    };
    let (base, distance) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            let bases = [(sp, Base::StackPointer), (fp, Base::FramePointer), (extra, Base::Extra)];
            (
                bases.into_iter().find(|(known, _)| *known == register)?.1,
                u64::try_from(offset).ok()?,
            )
        }
        CfaRule::Expression(_) if arch == Arch::X86_64 => stored_base(expression)?,
        CfaRule::Expression(_) => return None,
    };
    Some(match arch {
        // Until a function has both a frame and a saved return address, the link register has it.
        Arch::Ppc64
            if distance == 0
                || !matches!(row.register(return_address), Some(RegisterRule::Offset(_))) =>
        {
            Rule::new(base, distance, 0, 0)
        }
        Arch::Ppc64 => Rule::of(Base::BackChain),
        Arch::Arm64 if return_address != extra => return None,
        Arch::Arm64 => Rule::new(base, distance, below(fp)?, below(extra)?),
        Arch::X86_64 if below(return_address)? != 8 => return None,
        Arch::X86_64 if base == Base::BelowFramePointer => Rule::new(base, distance, 0, 0),
        Arch::X86_64 => Rule::new(base, distance, below(fp)?, below(extra).unwrap_or(0)),
    })
}

/// The two ways in which x86 code keeps the end of its frame in memory.
fn stored_base(expression: &[u8]) -> Option<(Base, u64)> {
    const FROM_RBP: u8 = 0x76;
    const FROM_RSP: u8 = 0x77;
    const DEREFERENCE: u8 = 0x06;
    const ADD: u8 = 0x23;
    let (&register, operand) = expression.split_first()?;
    let mut rest = gimli::EndianSlice::new(operand, gimli::LittleEndian);
    let offset = gimli::leb128::read::signed(&mut rest).ok()?;
    match (register, rest.slice()) {
        (FROM_RBP, [DEREFERENCE]) => {
            Some((Base::BelowFramePointer, offset.checked_neg()?.try_into().ok()?))
        }
        (FROM_RSP, [DEREFERENCE, ADD, 8]) => {
            Some((Base::AboveStackPointer, offset.try_into().ok()?))
        }
        _ => None,
    }
}
