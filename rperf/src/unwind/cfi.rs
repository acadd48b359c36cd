//! Translates DWARF call frame information (CFI) into the walker's rules.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, EndianSlice, FrameDescriptionEntry, Operation, RegisterRule,
    RunTimeEndian, UnwindContext, UnwindSection, UnwindTableRow,
};
use rperf_common::config::Arch;
use rperf_common::unwind::{Register, Rule, RuleKind, SavedRegisters, Slot};

use super::rule_table::RuleTableBuilder;

pub type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

/// Sets the rules that one FDE of `.eh_frame` or `.debug_frame` gives for the table's page.
pub fn add_fde<'a>(
    table: &mut RuleTableBuilder,
    section: &impl UnwindSection<Reader<'a>>,
    bases: &BaseAddresses,
    fde: &FrameDescriptionEntry<Reader<'a>>,
    context: &mut UnwindContext<usize>,
) -> Option<()> {
    let (arch, page) = (table.arch, table.page());
    let function = fde.initial_address()..fde.end_address();
    if fde.is_signal_trampoline() {
        table.set(function, Rule::of(RuleKind::Signal));
        return Some(());
    }
    // What the rows below do not cover stays unknown: guessing could name a wrong caller.
    table.set(function, Rule::UNKNOWN);
    let return_address = fde.cie().return_address_register();
    let mut rows = fde.rows(section, bases, context).ok()?;
    while let Some(row) = rows.next_row().ok()?.filter(|row| row.start_address() < page.end) {
        let range = row.start_address().max(page.start)..row.end_address().min(page.end);
        let expression = match row.cfa() {
            CfaRule::Expression(expression) => expression.get(section).ok()?.0.slice(),
            CfaRule::RegisterAndOffset { .. } => &[],
        };
        match expression {
            _ if range.is_empty() => {}
            &[0x77, 8, 0x80, 0, 0x3f, 0x1a, pushed @ 0x30..=0x3f, 0x2a, 0x33, 0x24, 0x22] => {
                add_plt(table, range, u64::from(pushed - 0x30));
            }
            _ => {
                let row = Row { arch, row, section };
                table.set(range, row.rule(return_address, expression).unwrap_or(Rule::UNKNOWN));
            }
        }
    }
    Some(())
}

/// An x86 PLT: the frame grows by a word at the offset `pushed` in each 16-byte stub.
fn add_plt(table: &mut RuleTableBuilder, range: Range<u64>, pushed: u64) {
    for address in range {
        let offset = if address % 16 >= pushed { 16 } else { 8 };
        table.set(address..address + 1, Rule::new(RuleKind::Offset, Register::SP, offset));
    }
}

struct Row<'a, S> {
    arch: Arch,
    row: &'a UnwindTableRow<usize>,
    section: &'a S,
}

impl<'a, S: UnwindSection<Reader<'a>>> Row<'_, S> {
    fn rule(&self, return_address: gimli::Register, expression: &[u8]) -> Option<Rule> {
        let arch = self.arch;
        let register = |number: gimli::Register| Register::from_dwarf(arch, number.0);
        let return_rule = self.row.register(return_address);
        if return_rule == Some(RegisterRule::Undefined) {
            return Some(Rule::ROOT);
        }
        let cfa = match *self.row.cfa() {
            CfaRule::RegisterAndOffset { register: base, offset } => {
                Cfa::Offset(register(base)?, offset)
            }
            CfaRule::Expression(_) => Cfa::evaluate(arch, expression)?,
        };
        let in_register = match return_rule {
            Some(RegisterRule::Register(holder)) if arch != Arch::Ppc64 => Some(register(holder)?),
            Some(RegisterRule::Offset(_)) if arch == Arch::Ppc64 => {
                // Until the function also has a frame, the link register has the return address.
                if cfa != Cfa::Offset(Register::SP, 0) {
                    return Some(Rule::of(RuleKind::BackChain));
                }
                None
            }
            Some(RegisterRule::Offset(-8)) if arch == Arch::X86_64 => None,
            _ if arch == Arch::X86_64 => return None,
            _ if register(return_address)? == Register::EXTRA => None,
            None => Some(register(return_address)?),
            _ => return None,
        };
        let is_realigned = matches!(cfa, Cfa::Stored(Register::FP, ..0, 0));
        let rule = match (cfa, in_register) {
            (Cfa::Offset(Register::SP, offset), Some(holder)) => {
                Rule::new(RuleKind::ReturnInRegister, holder, offset.try_into().ok()?)
            }
            (_, Some(_)) | (Cfa::Constant(_) | Cfa::Scaled(..), _) => return None,
            (Cfa::Offset(base, offset), _) => {
                Rule::new(RuleKind::Offset, base, offset.try_into().ok()?)
            }
            (Cfa::Stored(base, displacement, addend), _) => {
                let kind = if is_realigned { RuleKind::Realigned } else { RuleKind::Stored };
                Rule::stored(kind, base, displacement, addend.try_into().ok()?)
            }
            (Cfa::Indexed(index, displacement, addend), _) => {
                Rule::stored(RuleKind::Indexed, index, displacement, addend.try_into().ok()?)
            }
        };
        Some(if arch == Arch::Ppc64 { rule } else { rule.saving(arch, &self.saved(is_realigned)) })
    }

    fn saved(&self, is_realigned: bool) -> SavedRegisters {
        let mut saved = SavedRegisters::default();
        for (number, rule) in self.row.registers() {
            let register = Register::from_dwarf(self.arch, number.0);
            let Some(index) = register.and_then(|it| it.saved_index(self.arch)) else { continue };
            let offset = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) if !is_realigned => Some(*offset),
                RegisterRule::Expression(expression) if is_realigned => {
                    let bytes = expression.get(self.section).ok().map(|it| it.0.slice());
                    match bytes.and_then(|bytes| Cfa::evaluate(self.arch, bytes)) {
                        Some(Cfa::Offset(Register::FP, offset)) => offset.checked_sub(16),
                        _ => None,
                    }
                }
                _ => None,
            };
            let below = offset.and_then(|offset| offset.checked_neg()?.try_into().ok());
            saved[index] = below.map_or(Slot::Lost, Slot::Below);
        }
        saved
    }
}

/// The value of a DWARF expression, in one of the forms that lead to a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cfa {
    Constant(i64),
    /// `register + offset`
    Offset(Register, i64),
    /// `8 * register + offset`, and whether the stack pointer is added.
    Scaled(Register, i64, bool),
    /// `*(register + displacement) + addend`
    Stored(Register, i64, i64),
    /// `*(sp + 8 * register + displacement) + addend`
    Indexed(Register, i64, i64),
}

impl Cfa {
    fn evaluate(arch: Arch, expression: &[u8]) -> Option<Self> {
        const MAX_BYTES: usize = 64;
        let encoding =
            gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let bytes = Some(expression).filter(|bytes| bytes.len() <= MAX_BYTES)?;
        let mut operations =
            gimli::Expression(EndianSlice::new(bytes, gimli::LittleEndian)).operations(encoding);
        let mut stack = Vec::<Self>::new();
        while let Some(operation) = operations.next().ok()? {
            let value = match operation {
                Operation::RegisterOffset { register, offset, .. } => {
                    Self::Offset(Register::from_dwarf(arch, register.0)?, offset)
                }
                Operation::UnsignedConstant { value } => Self::Constant(value as i64),
                Operation::SignedConstant { value } => Self::Constant(value),
                Operation::PlusConstant { value } => {
                    stack.pop()?.plus(Self::Constant(value as i64))?
                }
                Operation::Plus | Operation::Minus | Operation::Mul | Operation::Shl => {
                    match (operation, stack.pop()?, stack.pop()?) {
                        (Operation::Plus, right, left) => left.plus(right).or(right.plus(left))?,
                        (Operation::Minus, Self::Constant(right), left) => {
                            left.plus(Self::Constant(right.checked_neg()?))?
                        }
                        (Operation::Mul, Self::Constant(8), Self::Offset(index, offset))
                        | (Operation::Shl, Self::Constant(3), Self::Offset(index, offset)) => {
                            Self::Scaled(index, offset.checked_mul(8)?, false)
                        }
                        _ => return None,
                    }
                }
                Operation::Deref { size: 8, space: false, .. } => match stack.pop()? {
                    Self::Offset(base, offset) => Self::Stored(base, offset, 0),
                    Self::Scaled(index, offset, true) => Self::Indexed(index, offset, 0),
                    _ => return None,
                },
                _ => return None,
            };
            stack.push(value);
        }
        stack.pop()
    }

    fn plus(mut self, other: Self) -> Option<Self> {
        let addend = match (&mut self, other) {
            (_, Self::Constant(addend)) => addend,
            (Self::Scaled(_, _, has_sp @ false), Self::Offset(Register::SP, addend)) => {
                *has_sp = true;
                addend
            }
            _ => return None,
        };
        let (Self::Constant(sum)
        | Self::Offset(_, sum)
        | Self::Scaled(_, sum, _)
        | Self::Stored(_, _, sum)
        | Self::Indexed(_, _, sum)) = &mut self;
        *sum = sum.checked_add(addend)?;
        Some(self)
    }
}
