//! The unwind data in `.debug_frame`, which `-g` gives a program that was built without `.eh_frame`.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use gimli::{BaseAddresses, CieOrFde, RunTimeEndian, UnwindContext, UnwindSection};
use object::Endian;

use super::cfi::{self, Reader};
use super::file_rules::MAX_RUN_BYTES;
use super::rule_table::RuleTableBuilder;
use crate::symbols::FileSymbols;

const NAME: &str = ".debug_frame";
/// The section is held in memory. This is enough for half a million functions.
const MAX_BYTES: u64 = 32 << 20;

pub struct DebugFrame {
    bytes: Vec<u8>,
    endian: RunTimeEndian,
    /// Each function's addresses and the offset of its FDE, in order.
    index: Vec<(Range<u64>, usize)>,
}

impl DebugFrame {
    pub fn read(file: &FileSymbols) -> Option<Self> {
        let is_big = file.elf().endian.is_big_endian();
        let endian = if is_big { RunTimeEndian::Big } else { RunTimeEndian::Little };
        let mut files = [file.elf()].into_iter().chain(file.debug_file().map(Arc::as_ref));
        let bytes = files.find_map(|elf| {
            elf.debug_section(NAME).filter(|section| section.size <= MAX_BYTES)?;
            elf.unpacked_section(NAME).filter(|bytes| bytes.len() as u64 <= MAX_BYTES)
        })?;
        let mut frames = Self { bytes, endian, index: Vec::new() };
        frames.index = frames.scan();
        Some(frames)
    }

    fn section(&self) -> gimli::DebugFrame<Reader<'_>> {
        let mut section = gimli::DebugFrame::new(&self.bytes, self.endian);
        section.set_address_size(8);
        section.set_vendor(gimli::Vendor::AArch64);
        section
    }

    fn scan(&self) -> Vec<(Range<u64>, usize)> {
        let (section, bases) = (self.section(), BaseAddresses::default());
        let (mut entries, mut cies, mut index) =
            (section.entries(&bases), HashMap::default(), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            match entry {
                CieOrFde::Cie(cie) => _ = cies.insert(cie.offset(), cie),
                CieOrFde::Fde(partial) => {
                    let fde = partial.parse(|_, _, at| {
                        cies.get(&at.0).cloned().ok_or(gimli::Error::OffsetOutOfBounds(at.0 as u64))
                    });
                    // The linker leaves the FDEs of functions that it dropped at address 0.
                    let fde = fde.ok().filter(|fde| fde.initial_address() != 0);
                    index.extend(
                        fde.map(|it| (it.initial_address()..it.end_address(), it.offset())),
                    );
                }
            }
        }
        index.sort_unstable_by_key(|(range, _)| range.start);
        index.dedup_by_key(|(range, _)| range.start);
        index
    }

    /// Gives rules to those bytes of the page that have none.
    pub fn fill(&self, table: &mut RuleTableBuilder) -> Option<()> {
        let (page, section, bases) = (table.page(), self.section(), BaseAddresses::default());
        let mut own = RuleTableBuilder::new(table.arch, page.start)?;
        let before = &self.index[..self.index.partition_point(|(range, _)| range.start < page.end)];
        let first =
            before.partition_point(|(range, _)| range.start <= page.start).saturating_sub(1);
        let (mut context, mut bytes_left) = (UnwindContext::new(), MAX_RUN_BYTES);
        for &(_, offset) in &before[first..] {
            let fde = section
                .fde_from_offset(&bases, offset.into(), UnwindSection::cie_from_offset)
                .ok()?;
            bytes_left = bytes_left.checked_sub(fde.entry_len() + fde.cie().entry_len())?;
            cfi::add_fde(&mut own, &section, &bases, &fde, &mut context);
        }
        table.fill_from(&own);
        Some(())
    }
}
