//! The unwind data in `.eh_frame`, read one FDE at a time. It marks functions' bounds even in a stripped file.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use gimli::{BaseAddresses, EndianSlice, FrameDescriptionEntry, RunTimeEndian, UnwindSection};
use object::Endian;

use super::elf::Elf;

/// The most that one FDE or CIE may take.
const MAX_ENTRY_BYTES: u64 = 256 * 1024;

pub type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

pub struct EhFrame {
    elf: Arc<Elf>,
    index: Index,
    fdes: Window,
    cies: Window,
}

enum Index {
    /// The linker's search table, and its address.
    Header(Vec<u8>, u64),
    /// Each function's start and the address of its FDE. Static programs often lack the table.
    Scanned(Vec<(u64, u64)>),
}

/// One function's FDE (frame description entry), behind a copy of its CIE (common information entry).
pub struct Fde {
    bytes: Vec<u8>,
    cie_bytes: usize,
    bases: BaseAddresses,
    endian: RunTimeEndian,
    address_size: u8,
}

impl EhFrame {
    pub fn read(elf: &Arc<Elf>) -> Option<Self> {
        let index = match elf
            .segments
            .iter()
            .find(|segment| segment.kind == object::elf::PT_GNU_EH_FRAME)
        {
            Some(header) => {
                Index::Header(elf.contents.read(header.offset, header.size)?, header.address)
            }
            None => Index::Scanned(scan(elf)?),
        };
        Some(Self { elf: Arc::clone(elf), index, fdes: Window::default(), cies: Window::default() })
    }

    pub fn function_bounds(&self, address: u64) -> Option<Range<u64>> {
        let entry = self.fde_before(address)?;
        let function = entry.parse()?;
        function.contains(address).then(|| function.initial_address()..function.end_address())
    }

    /// The FDE of the last function that starts at or before `address`.
    pub fn fde_before(&self, address: u64) -> Option<Fde> {
        let elf = &*self.elf;
        let at = match &self.index {
            Index::Header(bytes, base) => {
                let bases = BaseAddresses::default().set_eh_frame_hdr(*base);
                let header = gimli::EhFrameHdr::new(bytes, endian(elf))
                    .parse(&bases, address_size(elf))
                    .ok()?;
                header.table()?.lookup(address, &bases).ok()?.direct().ok()?
            }
            Index::Scanned(entries) => {
                entries[..entries.partition_point(|entry| entry.0 <= address)].last()?.1
            }
        };
        let fde = self.fdes.entry(elf, at)?;
        let to_cie = elf.endian.read_u32(*fde.get(4..)?.first_chunk()?);
        let mut bytes = self.cies.entry(elf, at.checked_add(4)?.checked_sub(to_cie.into())?)?;
        let cie_bytes = bytes.len();
        bytes.extend(fde);
        // The FDE states the distance back to its CIE, which now lies right before it.
        bytes[cie_bytes + 4..][..4].copy_from_slice(&elf.endian.write_u32(cie_bytes as u32 + 4));
        let bases = BaseAddresses::default().set_eh_frame(at.wrapping_sub(cie_bytes as u64));
        Some(Fde { bytes, cie_bytes, bases, endian: endian(elf), address_size: address_size(elf) })
    }
}

impl Fde {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn bases(&self) -> &BaseAddresses {
        &self.bases
    }

    pub fn section(&self) -> gimli::EhFrame<Reader<'_>> {
        let mut section = gimli::EhFrame::new(&self.bytes, self.endian);
        section.set_address_size(self.address_size);
        section.set_vendor(gimli::Vendor::AArch64);
        section
    }

    pub fn parse(&self) -> Option<FrameDescriptionEntry<Reader<'_>>> {
        self.section()
            .fde_from_offset(&self.bases, self.cie_bytes.into(), gimli::EhFrame::cie_from_offset)
            .ok()
    }
}

/// The last bytes read, and their address. Neighbouring functions have neighbouring entries.
#[derive(Default)]
struct Window(RefCell<(u64, Vec<u8>)>);

impl Window {
    fn entry(&self, elf: &Elf, address: u64) -> Option<Vec<u8>> {
        const REACH: u64 = 1024;
        let length = |bytes: &[u8]| Some(4 + u64::from(elf.endian.read_u32(*bytes.first_chunk()?)));
        let within = |(start, bytes): &(u64, Vec<u8>)| {
            let rest = bytes.get(address.checked_sub(*start)? as usize..)?;
            rest.get(..length(rest)? as usize).map(<[u8]>::to_vec)
        };
        let mut window = self.0.borrow_mut();
        within(&window).or_else(|| {
            let start = address - address % REACH;
            *window = (start, elf.read_at_address(start, 2 * REACH).unwrap_or_default());
            within(&window).or_else(|| {
                elf.read_at_address(
                    address,
                    length(&elf.read_at_address(address, 4)?)?.min(MAX_ENTRY_BYTES),
                )
            })
        })
    }
}

fn scan(elf: &Elf) -> Option<Vec<(u64, u64)>> {
    let (address, bytes) = (elf.section(".eh_frame")?.address, elf.section_bytes(".eh_frame")?);
    let mut section = gimli::EhFrame::new(&bytes, endian(elf));
    section.set_address_size(address_size(elf));
    let bases = BaseAddresses::default().set_eh_frame(address);
    let (mut entries, mut found) = (section.entries(&bases), Vec::new());
    let mut cies = HashMap::default();
    while let Ok(Some(entry)) = entries.next() {
        match entry {
            // Each CIE is parsed once, since a file could give every FDE the same very long one.
            gimli::CieOrFde::Cie(entry) => _ = cies.insert(entry.offset(), entry),
            gimli::CieOrFde::Fde(partial) => {
                let function = partial.parse(|_, _, at| {
                    cies.get(&at.0).cloned().ok_or(gimli::Error::OffsetOutOfBounds(at.0 as u64))
                });
                found.extend(function.map(|function| {
                    (function.initial_address(), address.wrapping_add(function.offset() as u64))
                }));
            }
        }
    }
    found.sort_unstable();
    Some(found)
}

fn endian(elf: &Elf) -> RunTimeEndian {
    if elf.endian.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big }
}

fn address_size(elf: &Elf) -> u8 {
    if elf.is_64_bit { 8 } else { 4 }
}
