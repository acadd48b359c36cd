//! What the dynamic linker puts into a file's pointers, through which its code calls.

use foldhash::{HashMap, HashSet};
use object::Endianness;
use object::elf::{self, Rela64};

use super::{Elf, plt};

const CHUNK_BYTES: u64 = 8192 * size_of::<Rela64<Endianness>>() as u64;

pub enum Slot {
    /// Still mangled. It may be in any file.
    Symbol(String),
    /// One of the file's own addresses.
    Address(u64),
}

/// Those of the `wanted` addresses that are relocated pointers.
pub fn slots(elf: &Elf, wanted: &HashSet<u64>) -> HashMap<u64, Slot> {
    let mut found = HashMap::default();
    let tables = [".rela.plt", ".rela.dyn"].into_iter().filter_map(|name| elf.section(name));
    for table in tables.filter(|_| elf.is_64_bit && !wanted.is_empty()) {
        for chunk in elf.contents.chunks(table.offset, table.size, CHUNK_BYTES) {
            let relocations = object::slice_from_all_bytes::<Rela64<Endianness>>(&chunk);
            for relocation in relocations.unwrap_or_default() {
                let address = relocation.r_offset.get(elf.endian);
                if !wanted.contains(&address) || found.contains_key(&address) {
                    continue;
                }
                let slot = match (relocation.r_sym(elf.endian, false), elf.machine) {
                    (0, elf::EM_X86_64) => (relocation.r_type(elf.endian, false)
                        == elf::R_X86_64_RELATIVE)
                        .then(|| Slot::Address(relocation.r_addend.get(elf.endian) as u64)),
                    (symbol, _) => (elf.sections.get(table.link as usize))
                        .and_then(|symbols| plt::symbol_name(elf, symbols, symbol))
                        .map(Slot::Symbol),
                };
                found.extend(slot.map(|slot| (address, slot)));
            }
        }
    }
    found
}
