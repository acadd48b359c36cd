//! Names PLT stubs `function@plt`, as perf does. No symbol table lists them.

use std::ops::Range;

use object::Endianness;
use object::elf::{self, Rela64, Sym64};

use super::elf::{Elf, Section};
use super::symbol_table::name_in;

const STUB_BYTES: u64 = 16;

pub struct Plt {
    stubs: Range<u64>,
    table: Section,
    /// Each stub's index in `table`.
    symbols: Vec<u32>,
}

impl Plt {
    pub fn read(elf: &Elf) -> Option<Self> {
        let (stubs, header_bytes) = match (elf.machine, elf.section(".plt.sec")) {
            (elf::EM_X86_64, Some(stubs)) => (stubs, 0),
            (elf::EM_X86_64, None) => (elf.section(".plt")?, 16),
            (elf::EM_AARCH64, _) => (elf.section(".plt")?, 32),
            _ => return None,
        };
        let table = elf.section(".rela.plt")?;
        let bytes = elf.contents.read(table.offset, table.size)?;
        let mut relocations: Vec<&Rela64<Endianness>> =
            object::slice_from_all_bytes(&bytes).ok()?.iter().collect();
        // Stubs of another size, as with Arm's branch protection, would be given the wrong names.
        if stubs.size.checked_sub(header_bytes)? / STUB_BYTES > relocations.len() as u64 + 2 {
            return None;
        }
        // Stubs are in the order of the slots that they jump through.
        relocations.sort_by_key(|relocation| relocation.r_offset.get(elf.endian));
        Some(Self {
            stubs: stubs.address.checked_add(header_bytes)?..stubs.addresses().end,
            table: elf.sections.get(table.link as usize)?.clone(),
            symbols: relocations.iter().map(|it| it.r_sym(elf.endian, false)).collect(),
        })
    }

    /// The stretch without other stubs around an address that has no name. `None` if there is no bound.
    pub fn gap_around(&self, address: u64) -> Option<Range<u64>> {
        Some(match address.checked_sub(self.stubs.start) {
            None => 0..self.stubs.start,
            Some(_) if address >= self.stubs.end => self.stubs.end..u64::MAX,
            Some(within) => {
                let start = address - within % STUB_BYTES;
                start..start.checked_add(STUB_BYTES)?
            }
        })
    }

    pub fn find(&self, elf: &Elf, address: u64) -> Option<(String, Range<u64>)> {
        let within = self.stubs.contains(&address).then(|| address - self.stubs.start)?;
        let name =
            symbol_name(elf, &self.table, *self.symbols.get((within / STUB_BYTES) as usize)?)?;
        let start = address - within % STUB_BYTES;
        Some((format!("{name}@plt"), start..start.checked_add(STUB_BYTES)?))
    }
}

pub fn symbol_name(elf: &Elf, table: &Section, index: u32) -> Option<String> {
    let size = size_of::<Sym64<Endianness>>() as u64;
    let bytes = elf.contents.read(table.offset.checked_add(u64::from(index) * size)?, size)?;
    let (symbol, _) = object::from_bytes::<Sym64<Endianness>>(&bytes).ok()?;
    let name =
        name_in(elf, elf.sections.get(table.link as usize)?, symbol.st_name.get(elf.endian))?;
    Some(name).filter(|name| !name.is_empty())
}
