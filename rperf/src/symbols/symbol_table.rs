//! One ELF symbol table, sorted by address. Names stay in the file until they are asked for.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use object::Endianness;
use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;

use super::elf::{Elf, Section};

/// Several times what the largest real programs have.
const MAX_SYMBOLS: u64 = 8_000_000;
/// How far back to look for a function that encloses smaller symbols, and how many aliases to compare.
const NEIGHBOURS: usize = 16;

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    size: u32,
    name: u32,
    section: u16,
    binding: u8,
}

impl Entry {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.size.into())
    }
}

pub struct SymbolTable {
    elf: Arc<Elf>,
    names: Section,
    /// Whether the table lists every function, so that one without a size reaches to the next.
    is_complete: bool,
    entries: Vec<Entry>,
}

impl SymbolTable {
    /// Reads the table of this kind: `SHT_SYMTAB` or `SHT_DYNSYM`.
    pub fn read(elf: &Arc<Elf>, kind: u32) -> Option<Self> {
        let table = elf.section_of_kind(kind)?;
        let names = elf.sections.get(table.link as usize)?.clone();
        let read = if elf.is_64_bit {
            functions::<Sym64<Endianness>>
        } else {
            functions::<Sym32<Endianness>>
        };
        let mut entries = read(elf, table);
        entries.sort_unstable_by_key(|entry| entry.start);
        entries.shrink_to_fit();
        Some(Self { elf: Arc::clone(elf), names, is_complete: kind == elf::SHT_SYMTAB, entries })
    }

    pub fn elf(&self) -> &Elf {
        &self.elf
    }

    /// The name at `address`, and the stretch around it that has this name.
    pub fn find(&self, address: u64) -> Option<(String, Range<u64>)> {
        let (before, after) =
            self.entries.split_at(self.entries.partition_point(|entry| entry.start <= address));
        let next = after.first().map_or(u64::MAX, |entry| entry.start);
        let near = &before[before.len().saturating_sub(NEIGHBOURS)..];
        let last = near.last()?;
        let (start, end) = match near.iter().rfind(|entry| address < entry.end()) {
            Some(sized) => (sized.start, sized.end()),
            None if self.is_complete
                && near.iter().all(|entry| entry.start < last.start || entry.size == 0) =>
            {
                (last.start, self.elf.sections[usize::from(last.section)].addresses().end)
            }
            None => return None,
        };
        let after_inner =
            near.iter().map(Entry::end).filter(|&end| end <= address).max().unwrap_or(0);
        let aliases = near.iter().filter(|entry| entry.start == start);
        let name = aliases.filter_map(|entry| self.ranked_name(entry)).max()?.1.0;
        (address < end).then(|| (name, start.max(after_inner)..end.min(next)))
    }

    /// The stretch between the functions before and after an address that is in none.
    pub fn gap_around(&self, address: u64) -> Range<u64> {
        let (before, after) =
            self.entries.split_at(self.entries.partition_point(|entry| entry.start <= address));
        let ends = before.iter().rev().take(NEIGHBOURS).map(Entry::end);
        let start = ends.filter(|&end| end <= address).max().unwrap_or(0);
        start..after.first().map_or(u64::MAX, |entry| entry.start)
    }

    /// The addresses at which the table's functions start.
    pub fn starts(&self) -> impl Iterator<Item = u64> {
        self.entries.iter().map(|entry| entry.start)
    }

    /// The addresses of the functions of this name.
    pub fn starts_of(&self, name: &str) -> Vec<u64> {
        let names = self.elf.contents.read(self.names.offset, self.names.size).unwrap_or_default();
        let is_named = |entry: &&Entry| {
            let rest = names.get(entry.name as usize..).unwrap_or_default();
            rest.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
        };
        let mut starts: Vec<_> = self.entries.iter().filter(is_named).map(|it| it.start).collect();
        starts.dedup();
        starts
    }

    /// Some of the names that hold this text. The limits keep a crafted table from taking long.
    pub fn names_with(&self, text: &str) -> Vec<String> {
        const SEARCHED_BYTES: usize = 1024;
        const MOST: usize = 10_000;
        let names = self.elf.contents.read(self.names.offset, self.names.size).unwrap_or_default();
        let wanted = memchr::memmem::Finder::new(text);
        let has_text = |entry: &&Entry| {
            let rest = names.get(entry.name as usize..).unwrap_or_default();
            let start = &rest[..rest.len().min(SEARCHED_BYTES)];
            wanted.find(&start[..memchr::memchr(0, start).unwrap_or(start.len())]).is_some()
        };
        let found = self.entries.iter().filter(has_text);
        found.filter_map(|entry| name_in(&self.elf, &self.names, entry.name)).take(MOST).collect()
    }

    /// Every name with its address, lowest first.
    pub fn named_starts(&self) -> impl Iterator<Item = (String, u64)> {
        let name = |entry: &Entry| name_in(&self.elf, &self.names, entry.name).unwrap_or_default();
        self.entries.iter().map(move |entry| (name(entry), entry.start))
    }

    /// Of several names for one function, the best is sized, public, strong, and least decorated.
    fn ranked_name(&self, entry: &Entry) -> Option<(impl Ord + use<>, Reverse<String>)> {
        let mut name =
            name_in(&self.elf, &self.names, entry.name).filter(|name| !name.is_empty())?;
        name.truncate(name.find('@').filter(|&at| at > 0).unwrap_or(name.len()));
        let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
        let is_public = entry.binding != elf::STB_LOCAL;
        let rank = (
            entry.size > 0,
            is_public,
            Reverse(underscores),
            entry.binding != elf::STB_WEAK,
            name.len(),
        );
        Some((rank, Reverse(name)))
    }
}

pub fn name_in(elf: &Elf, names: &Section, index: u32) -> Option<String> {
    elf.contents
        .read_name(names.offset.checked_add(index.into())?, names.offset.checked_add(names.size)?)
}

fn functions<S: Sym<Endian = Endianness>>(elf: &Elf, table: &Section) -> Vec<Entry> {
    let (endian, entry_bytes) = (elf.endian, size_of::<S>() as u64);
    let count = (elf.contents.stored(table.offset, table.size) / entry_bytes).min(MAX_SYMBOLS);
    let (length, mut entries) = (count * entry_bytes, Vec::with_capacity(count as usize));
    for chunk in elf.contents.chunks(table.offset, length, 2048 * entry_bytes) {
        for symbol in object::slice_from_all_bytes::<S>(&chunk).unwrap_or_default() {
            let (section, size) = (symbol.st_shndx(endian), symbol.st_size(endian).into());
            let is_function = match symbol.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
                // Assembly often leaves the type out. Local marks without a size are only labels.
                elf::STT_NOTYPE => size > 0 || symbol.st_bind() != elf::STB_LOCAL,
                _ => false,
            };
            if is_function
                && elf.sections.get(usize::from(section)).is_some_and(|section| section.is_code)
            {
                // Bit 0 marks Thumb code.
                let start = symbol.st_value(endian).into() & !u64::from(elf.machine == elf::EM_ARM);
                let size = size.try_into().unwrap_or(u32::MAX);
                entries.push(Entry {
                    start,
                    size,
                    name: symbol.st_name(endian),
                    section,
                    binding: symbol.st_bind(),
                });
            }
        }
    }
    entries
}
