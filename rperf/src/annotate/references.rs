//! Names what instructions jump to, call and read.

use std::cell::LazyCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::Instruction;
use crate::profile::Name;
use crate::symbols::{FileSymbols, Slot, Symbols, Variables, slots};

/// Names can be long, so their total has a limit of its own.
const MAX_REFERENCES: usize = 8192;

#[derive(Clone, Debug)]
pub struct Reference {
    pub address: u64,
    /// With the distance from its start.
    pub name: Option<(Name, u64)>,
    /// For a function in the same file, the offset that is meant.
    pub code_offset: Option<u64>,
    /// The address is that of a pointer to what is named.
    pub is_pointer: bool,
    /// The instruction's text shows only a PC-relative offset, and not the address.
    pub is_operand: bool,
}

pub fn name(instructions: &mut [Instruction], symbols: &FileSymbols) {
    let elf = symbols.elf();
    let tables = [".got", ".got.plt"].map(|name| elf.section(name));
    let is_pointer = |at: &u64| tables.iter().flatten().any(|it| it.addresses().contains(at));
    let pointers = instructions.iter().filter_map(|it| it.operand).filter(is_pointer);
    let slots = slots(elf, &pointers.take(MAX_REFERENCES * 8).collect::<HashSet<u64>>());
    let variables = LazyCell::new(|| Variables::read(elf).unwrap_or_default());
    let function = |address| {
        let offset = elf.code_offset_of(address)?;
        let symbol = symbols.function_at(offset)?;
        Some((symbol.name, offset - symbol.range.start, Some(offset)))
    };
    let variable =
        |address| variables.find(elf, address).map(|(name, within)| (name, within, None));
    let look_up = |address, is_operand| {
        let slot = slots.get(&address);
        let found = match slot {
            Some(Slot::Symbol(name)) => Some((name.clone(), 0, None)),
            Some(&Slot::Address(address)) => function(address).or_else(|| variable(address)),
            None => function(address).or_else(|| variable(address)),
        };
        Reference {
            address,
            code_offset: found.as_ref().and_then(|found| found.2),
            name: found.map(|(name, within, _)| (Name::new(&name), within)),
            is_pointer: slot.is_some(),
            is_operand,
        }
    };
    // Most targets are within the function, and those need no name.
    let inner: HashSet<u64> = instructions.iter().map(|it| it.address).collect();
    let mut known = HashMap::default();
    for instruction in instructions {
        let is_inner = |to: &u64| instruction.flow == super::Flow::Jump && inner.contains(to);
        let target = instruction.target.filter(|to| !is_inner(to));
        let Some(address) = target.or(instruction.operand) else { continue };
        let key = (address, target.is_none());
        if known.len() < MAX_REFERENCES {
            known.entry(key).or_insert_with(|| Rc::new(look_up(key.0, key.1)));
        }
        instruction.reference = known.get(&key).cloned();
    }
}
