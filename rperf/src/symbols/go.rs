//! The function table of a Go program (1.18 and later), which survives stripping.

use std::ops::Range;
use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian, leb128};
use object::elf::SHT_RELA;

use super::elf::{Elf, Section};

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;
/// Far more than the frame sizes of one function take.
const MAX_SIZES_BYTES: u64 = 4096;

/// Sections are searched in pieces of this size, which holds whole words and whole relocations.
const CHUNK_BYTES: u64 = 24 << 12;
const MAX_SEARCHED_BYTES: u64 = 256 << 20;

pub struct GoTable {
    elf: Arc<Elf>,
    section: Section,
    /// The size of the smallest instruction.
    quantum: u64,
    text: u64,
    /// Where the parts of the table start within it.
    names: u64,
    sizes: u64,
    functions: u64,
    flags_offset: usize,
    /// Each function's start, from `text`, and its place among `functions`. The last only marks the end.
    index: Vec<[u32; 2]>,
}

pub struct GoFunction {
    pub range: Range<u64>,
    pub is_root: bool,
    /// Whether it sets the stack pointer in a way that `frame_sizes` does not show.
    pub writes_sp: bool,
    name: u64,
    quantum: u64,
    sizes: Vec<u8>,
}

impl GoTable {
    pub fn read(elf: &Arc<Elf>) -> Option<Self> {
        let named = elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"));
        let section = named.cloned().or_else(|| find_merged_table(elf))?;
        let header: [u64; 9] =
            bytemuck::pod_read_unaligned(&elf.contents.read(section.offset, 72)?);
        let [start, count, _, text, names, _, _, sizes, functions] = header;
        let flags_offset = match (start as u32, start >> 56) {
            (GO_1_18, 8) => 37,
            (GO_1_20, 8) => 41,
            _ => return None,
        };
        let index = elf
            .contents
            .read(section.offset.checked_add(functions)?, count.checked_add(1)?.checked_mul(8)?)?;
        let text = text_start(elf, &section, text)?;
        let (quantum, index) = (start >> 48 & 0xff, bytemuck::pod_collect_to_vec(&index));
        Some(Self {
            elf: Arc::clone(elf),
            section,
            quantum,
            text,
            names,
            sizes,
            functions,
            flags_offset,
            index,
        })
    }

    /// The last function that starts at or before `address`.
    pub fn function_before(&self, address: u64) -> Option<GoFunction> {
        let offset = address.checked_sub(self.text)?;
        let after = self
            .index
            .partition_point(|[start, _]| u64::from(*start) <= offset)
            .min(self.index.len() - 1);
        let ([start, place], [end, _]) = (self.index[after.checked_sub(1)?], self.index[after]);
        let fields = self.bytes(self.functions.checked_add(place.into())?, 44)?;
        let field =
            |at: usize| Some(u64::from(u32::from_le_bytes(*fields.get(at..)?.first_chunk()?)));
        let flags = *fields.get(self.flags_offset)?;
        let sizes = field(16)
            .filter(|&at| at != 0)
            .and_then(|at| self.bytes(self.sizes.checked_add(at)?, MAX_SIZES_BYTES));
        Some(GoFunction {
            range: self.text.checked_add(start.into())?..self.text.checked_add(end.into())?,
            is_root: flags & 1 != 0,
            writes_sp: flags & 2 != 0,
            name: field(4)?,
            quantum: self.quantum,
            sizes: sizes.unwrap_or_default(),
        })
    }

    pub fn find(&self, address: u64) -> Option<(String, Range<u64>)> {
        let function =
            self.function_before(address).filter(|function| function.range.contains(&address))?;
        Some((self.name(&function)?, function.range))
    }

    pub fn name(&self, function: &GoFunction) -> Option<String> {
        let start = self.section.offset.checked_add(self.names)?.checked_add(function.name)?;
        self.elf.contents.read_name(start, self.section.offset.checked_add(self.section.size)?)
    }

    fn bytes(&self, offset: u64, most: u64) -> Option<Vec<u8>> {
        self.elf.contents.read(
            self.section.offset.checked_add(offset)?,
            most.min(self.section.size.checked_sub(offset)?),
        )
    }
}

/// The address of the first record of `N` words in a section that passes a test, and that record.
fn search<const N: usize>(
    elf: &Elf,
    section: &Section,
    mut passes: impl FnMut(u64, [u64; N]) -> bool,
) -> Option<(u64, [u64; N])> {
    let length = elf.contents.stored(section.offset, section.size.min(MAX_SEARCHED_BYTES));
    let chunks = elf.contents.chunks(section.offset, length, CHUNK_BYTES);
    chunks.zip((0..).step_by(CHUNK_BYTES as usize)).find_map(|(bytes, start): (_, u64)| {
        let records =
            bytes.as_chunks::<8>().0.as_chunks::<N>().0.iter().zip((start..).step_by(8 * N));
        records
            .map(|(words, at)| (section.address.wrapping_add(at), words.map(u64::from_le_bytes)))
            .find(|&(address, words)| passes(address, words))
    })
}

fn word_at(elf: &Elf, address: u64) -> Option<u64> {
    Some(u64::from_le_bytes(*elf.read_at_address(address, 8)?.first_chunk()?))
}

/// The first dynamic relocation that passes a test: the address of a pointer, and its value.
fn relocation(elf: &Elf, mut passes: impl FnMut(u64, u64) -> bool) -> Option<(u64, u64)> {
    let tables = elf.sections.iter().filter(|section| section.kind == SHT_RELA);
    let mut found = tables
        .take(4)
        .filter_map(|table| search(elf, table, |_, [at, _, value]| passes(at, value)));
    found.next().map(|(_, [at, _, value])| (at, value))
}

/// Before Go 1.26, a C linker merges the table of a position-independent program with other data.
fn find_merged_table(elf: &Elf) -> Option<Section> {
    elf.section(".go.buildinfo")?;
    let mut section = elf.section(".data.rel.ro")?.clone();
    let (address, _) = search(elf, &section, |address, [word]| {
        // The magic number, two zeros, the quantum and the size of a pointer. Names follow the header.
        matches!(word as u32, GO_1_18 | GO_1_20)
            && matches!(word >> 32, 0x0801_0000 | 0x0804_0000)
            && word_at(elf, address.wrapping_add(32))
                .is_some_and(|names| (72..=128).contains(&names))
    })?;
    let skipped = address.wrapping_sub(section.address);
    (section.address, section.size) = (address, section.size - skipped);
    section.offset = section.offset.checked_add(skipped)?;
    Some(section)
}

/// The address from which the table counts. With cgo, C code comes before it in `.text`.
///
/// Up to Go 1.25 it is `in_header`, or in that word's relocation. Later it is only in the runtime's
/// `moduledata`, which has a section of its own.
fn text_start(elf: &Elf, table: &Section, in_header: u64) -> Option<u64> {
    const TEXT_IN_HEADER: u64 = 24;
    const TEXT_IN_MODULE: u64 = 176;
    let relocated = |address| Some(relocation(elf, |at, _| at == address)?.1);
    let in_module = || {
        let address = elf.section(".go.module")?.address.checked_add(TEXT_IN_MODULE)?;
        word_at(elf, address).filter(|&text| text != 0).or_else(|| relocated(address))
    };
    let stated = Some(in_header).filter(|&text| text != 0);
    let text =
        stated.or_else(in_module).or_else(|| relocated(table.address.wrapping_add(TEXT_IN_HEADER)));
    text.filter(|&text| elf.code_offset_of(text).is_some())
}

impl GoFunction {
    /// How far the stack pointer is below its value at entry, for each range of the function.
    pub fn frame_sizes(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let (mut pairs, mut address, mut size) =
            (EndianSlice::new(&self.sizes, LittleEndian), self.range.start, -1i64);
        // Pairs of a zigzag change in size, and the length for which it holds. A change of 0 ends them.
        std::iter::from_fn(move || {
            let change = leb128::read::unsigned(&mut pairs).ok().filter(|&change| change != 0)?;
            size = size.checked_add((change >> 1) as i64 ^ -((change & 1) as i64))?;
            let start = Some(address).filter(|&start| start < self.range.end)?;
            address = address
                .checked_add(leb128::read::unsigned(&mut pairs).ok()?.checked_mul(self.quantum)?)?;
            Some((start..address, u64::try_from(size).ok()?))
        })
    }
}
