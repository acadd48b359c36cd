//! The function table of a Go program (1.18 and later), which survives stripping.

use std::ops::Range;
use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian, leb128};

use super::elf::{Elf, Section};

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;
/// Far more than the frame sizes of one function take.
const MAX_SIZES_BYTES: u64 = 4096;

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
    pub switches_stacks: bool,
    name: u64,
    quantum: u64,
    sizes: Vec<u8>,
}

impl GoTable {
    pub fn read(elf: &Arc<Elf>) -> Option<Self> {
        let section =
            elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"))?.clone();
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
        let text = if text != 0 { text } else { elf.section(".text")?.address };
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
            switches_stacks: flags & 2 != 0,
            name: field(4)?,
            quantum: self.quantum,
            sizes: sizes.unwrap_or_default(),
        })
    }

    pub fn find(&self, address: u64) -> Option<(String, Range<u64>)> {
        let function =
            self.function_before(address).filter(|function| function.range.contains(&address))?;
        let start = self.section.offset.checked_add(self.names)?.checked_add(function.name)?;
        Some((
            self.elf
                .contents
                .read_name(start, self.section.offset.checked_add(self.section.size)?)?,
            function.range,
        ))
    }

    fn bytes(&self, offset: u64, most: u64) -> Option<Vec<u8>> {
        self.elf.contents.read(
            self.section.offset.checked_add(offset)?,
            most.min(self.section.size.checked_sub(offset)?),
        )
    }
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
