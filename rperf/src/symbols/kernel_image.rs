//! A kernel's functions, from the ELF file of its image or of a module.

use std::sync::Arc;

use object::elf::SHT_SYMTAB;

use super::symbol_table::SymbolTable;
use super::{Elf, Symbol, Symbols, build_id_in};

/// The anchor marks the start of the code, so it is among the first functions.
const ANCHOR_CANDIDATES: usize = 4096;

/// The build id among the notes of this machine's kernel, or of one of its modules.
pub fn running_build_id(notes: &str) -> Option<String> {
    build_id_in(&std::fs::read(notes).ok()?, object::Endianness::default())
}

pub struct KernelImage {
    table: SymbolTable,
    /// A running kernel's address plus this is the address in the file.
    shift: u64,
}

impl KernelImage {
    /// For a boot that put the symbol `anchor` at `address`.
    pub fn vmlinux(elf: Elf, anchor: &str, address: u64) -> Option<Self> {
        let table = SymbolTable::read(&Arc::new(elf), SHT_SYMTAB)?;
        let linked =
            table.named_starts().take(ANCHOR_CANDIDATES).find(|(name, _)| name == anchor)?.1;
        Some(Self { table, shift: linked.wrapping_sub(address) })
    }

    /// The file, and the offset in it of the code at a running kernel's address.
    pub fn code_at(&self, address: u64) -> Option<(&Elf, u64)> {
        let elf = Some(self.table.elf()).filter(|elf| elf.has_code())?;
        Some((elf, elf.code_offset_of(address.wrapping_add(self.shift))?))
    }

    /// For a module loaded at `start`, where the kernel puts its `.text`. The places of its other
    /// sections are not recorded.
    pub fn module(mut elf: Elf, start: u64) -> Option<Self> {
        let text = elf.section(".text")?.clone();
        for section in &mut elf.sections {
            section.is_code &= (section.offset, section.size) == (text.offset, text.size);
        }
        let table = SymbolTable::read(&Arc::new(elf), SHT_SYMTAB)?;
        Some(Self { table, shift: text.address.wrapping_sub(start) })
    }
}

impl Symbols for KernelImage {
    fn function_at(&self, address: u64) -> Option<Symbol> {
        let linked = address.wrapping_add(self.shift);
        let (name, range) = self.table.find(linked)?;
        Symbol { name, range, module: None }.moved(linked, address)
    }
}
