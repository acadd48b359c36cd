//! A file's variables, by address. Names stay in the file until they are asked for.

use object::Endianness;
use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;

use super::Elf;

#[derive(Default)]
pub struct Variables {
    /// The section of their names.
    names: usize,
    /// The start, size and name of each, lowest first.
    entries: Vec<(u64, u64, u32)>,
}

impl Variables {
    pub fn read(file: &Elf) -> Option<Self> {
        let table =
            file.section_of_kind(elf::SHT_SYMTAB).or(file.section_of_kind(elf::SHT_DYNSYM))?;
        let bytes = file.contents.read(table.offset, table.size)?;
        let objects = if file.is_64_bit { objects::<Sym64<_>> } else { objects::<Sym32<_>> };
        let mut entries = objects(&bytes, file.endian)?;
        entries.sort_unstable();
        Some(Self { names: table.link as usize, entries })
    }

    /// The name at one of the file's own addresses, and the offset in that variable.
    pub fn find(&self, file: &Elf, address: u64) -> Option<(String, u64)> {
        let after = self.entries.partition_point(|(start, ..)| *start <= address);
        let &(start, _, name) = self.entries[..after].last().filter(|it| address - it.0 < it.1)?;
        let names = file.sections.get(self.names)?;
        let (name, end) =
            (names.offset.checked_add(name.into())?, names.offset.checked_add(names.size)?);
        Some((file.contents.read_name(name, end)?, address - start))
    }
}

fn objects<S: Sym<Endian = Endianness>>(
    bytes: &[u8],
    endian: Endianness,
) -> Option<Vec<(u64, u64, u32)>> {
    let symbols: &[S] = object::pod::slice_from_all_bytes(bytes).ok()?;
    let objects = symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_OBJECT);
    let entry =
        |it: &S| (it.st_value(endian).into(), it.st_size(endian).into(), it.st_name(endian));
    // A mere mark, such as POWER's `.TOC.`, can lie inside a variable and would hide its rest.
    Some(objects.map(entry).filter(|(_, size, _)| *size > 0).collect())
}
