//! The headers of an ELF file.

use std::fmt::Write;
use std::ops::Range;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{Endianness, Pod};

use super::Contents;

/// Each lookup passes over them, and real files have about a dozen.
const MAX_SEGMENTS: u16 = 256;
const MAX_NOTE_BYTES: u64 = 64 * 1024;
const MAX_SECTION_NAME_BYTES: u64 = 1 << 20;
const MAX_KEPT_SYMBOL_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct Section {
    name: u32,
    pub kind: u32,
    pub is_code: bool,
    pub is_compressed: bool,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
}

impl Section {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub kind: u32,
    pub is_code: bool,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
}

pub struct Elf {
    pub contents: Contents,
    pub is_64_bit: bool,
    pub endian: Endianness,
    pub machine: u16,
    /// Whether it can be loaded anywhere, as a library or a PIE can.
    pub is_position_independent: bool,
    /// Where the program starts; 0 in most libraries.
    pub entry: u64,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    section_names: Vec<u8>,
    has_code: bool,
    /// In hexadecimal; empty if there is none.
    pub build_id: String,
}

impl Elf {
    pub fn parse(contents: Contents) -> Option<Self> {
        let header = contents.read(0, size_of::<FileHeader64<Endianness>>() as u64)?;
        match FileHeader64::<Endianness>::parse(&*header) {
            Ok(header) => Self::parse_class(header, contents),
            Err(_) => {
                Self::parse_class(FileHeader32::<Endianness>::parse(&*header).ok()?, contents)
            }
        }
    }

    fn parse_class<H: FileHeader<Endian = Endianness>>(
        header: &H,
        contents: Contents,
    ) -> Option<Self> {
        let endian = header.endian().ok()?;
        let segments: Vec<H::ProgramHeader> = read_array(
            &contents,
            header.e_phoff(endian).into(),
            header.e_phnum(endian).min(MAX_SEGMENTS),
        );
        let sections: Vec<H::SectionHeader> =
            read_array(&contents, header.e_shoff(endian).into(), header.e_shnum(endian));
        let segment = |header: &H::ProgramHeader| Segment {
            kind: header.p_type(endian),
            is_code: header.p_flags(endian) & elf::PF_X != 0,
            address: header.p_vaddr(endian).into(),
            offset: header.p_offset(endian).into(),
            size: header.p_filesz(endian).into(),
        };
        let section = |header: &H::SectionHeader| Section {
            name: header.sh_name(endian),
            kind: header.sh_type(endian),
            is_code: header.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0,
            is_compressed: header.sh_flags(endian).into() & u64::from(elf::SHF_COMPRESSED) != 0,
            address: header.sh_addr(endian).into(),
            offset: header.sh_offset(endian).into(),
            size: header.sh_size(endian).into(),
            link: header.sh_link(endian),
        };
        let mut elf = Self {
            contents,
            is_64_bit: header.is_class_64(),
            endian,
            entry: header.e_entry(endian).into(),
            machine: header.e_machine(endian),
            is_position_independent: header.e_type(endian) == elf::ET_DYN,
            segments: segments.iter().map(segment).collect(),
            sections: sections.iter().map(section).collect(),
            section_names: Vec::new(),
            has_code: true,
            build_id: String::new(),
        };
        let names = elf.sections.get(usize::from(header.e_shstrndx(endian)));
        let names = names.and_then(|names| {
            elf.contents.read(names.offset, names.size.min(MAX_SECTION_NAME_BYTES))
        });
        elf.section_names = names.unwrap_or_default();
        for section in &mut elf.sections {
            let name = elf.section_names.get(section.name as usize..).unwrap_or_default();
            section.is_compressed |= name.starts_with(b".zdebug");
        }
        let code = || elf.sections.iter().filter(|section| section.is_code);
        elf.has_code = code().next().is_none() || code().any(|it| it.kind != elf::SHT_NOBITS);
        if !elf.has_code {
            restore_layout(&mut elf.segments, &segments, endian);
        }
        // A debug file keeps the note's section, but not always its segment.
        let in_section = elf.section(".note.gnu.build-id").map(|note| (note.offset, note.size));
        let in_segments =
            elf.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE).take(8);
        let mut notes =
            in_section.into_iter().chain(in_segments.map(|note| (note.offset, note.size)));
        let found = notes.find_map(|(offset, size)| {
            let bytes = elf.contents.read(offset, size.min(MAX_NOTE_BYTES))?;
            Some((build_id_in(&bytes, endian)?, offset, bytes))
        });
        drop(notes);
        if let Some((build_id, offset, bytes)) = found {
            elf.build_id = build_id;
            elf.contents.set_build_id_note(offset, bytes);
        }
        elf.keep_symbols();
        Some(elf)
    }

    /// Copies a small symbol table of a fresh build, which the next build may overwrite before
    /// the names are needed.
    fn keep_symbols(&mut self) -> Option<()> {
        let table = self.section_of_kind(elf::SHT_SYMTAB)?;
        let names = self.sections.get(table.link as usize)?;
        if table.size.saturating_add(names.size) <= MAX_KEPT_SYMBOL_BYTES {
            for (offset, size) in [table, names].map(|section| (section.offset, section.size)) {
                self.contents.keep_if_recent(offset, size);
            }
        }
        Some(())
    }

    /// The section of this name, if the file holds its bytes.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections_named(name).next()
    }

    pub(super) fn sections_named(&self, name: &str) -> impl DoubleEndedIterator<Item = &Section> {
        self.sections.iter().filter(move |section| {
            let rest = self.section_names.get(section.name as usize..).unwrap_or_default();
            section.kind != elf::SHT_NOBITS
                && rest.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
        })
    }

    pub fn has_symtab(&self) -> bool {
        self.section_of_kind(elf::SHT_SYMTAB).is_some()
    }

    pub fn has_dwarf(&self) -> bool {
        self.debug_section(".debug_info").is_some()
    }

    /// False for a debug file, which has the build id of the file that it was split from.
    pub fn has_code(&self) -> bool {
        self.has_code
    }

    pub fn section_of_kind(&self, kind: u32) -> Option<&Section> {
        self.sections.iter().find(|section| section.kind == kind)
    }

    pub fn section_bytes(&self, name: &str) -> Option<Vec<u8>> {
        self.section(name).and_then(|section| self.contents.read(section.offset, section.size))
    }

    fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// The address that the file's own tables use for a file offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let holds = |segment: &&Segment| offset.wrapping_sub(segment.offset) < segment.size;
        let segment = self.loaded().filter(holds).max_by_key(|segment| segment.is_code)?;
        segment.address.checked_add(offset.checked_sub(segment.offset)?)
    }

    /// The file offset of an address that holds code.
    pub fn code_offset_of(&self, address: u64) -> Option<u64> {
        let holds = |segment: &&Segment| address.wrapping_sub(segment.address) < segment.size;
        let segment = self.loaded().filter(|segment| segment.is_code).find(holds)?;
        segment.offset.checked_add(address.wrapping_sub(segment.address))
    }

    /// The bytes at one of the file's own addresses, up to the end of their segment.
    pub fn read_at_address(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let segment =
            self.loaded().find(|segment| address.wrapping_sub(segment.address) < segment.size)?;
        let within = address.checked_sub(segment.address).filter(|_| self.has_code)?;
        self.contents.read(segment.offset.checked_add(within)?, length.min(segment.size - within))
    }
}

/// Gives a debug file's segments the offsets and sizes that they have in the program, as profiles
/// hold file offsets. objcopy empties them, but linkers put each at the first offset that fits.
fn restore_layout<P: ProgramHeader>(segments: &mut [Segment], headers: &[P], endian: P::Endian) {
    let loaded = || headers.iter().filter(|header| header.p_type(endian) == elf::PT_LOAD);
    let is_emptied = |header: &P| {
        header.p_flags(endian) & elf::PF_X != 0
            && header.p_filesz(endian).into() < header.p_memsz(endian).into()
    };
    if !loaded().any(is_emptied) {
        return;
    }
    let mut end = 0;
    for (segment, header) in segments.iter_mut().filter(|it| it.kind == elf::PT_LOAD).zip(loaded())
    {
        let gap = segment.address.wrapping_sub(end) % header.p_align(endian).into().max(1);
        (segment.offset, segment.size) = (end.wrapping_add(gap), header.p_memsz(endian).into());
        end = segment.offset.wrapping_add(segment.size);
    }
}

/// The GNU build id among a run of notes, in hexadecimal.
pub fn build_id_in(notes: &[u8], endian: Endianness) -> Option<String> {
    let mut notes = NoteIterator::<FileHeader64<Endianness>>::new(endian, 4, notes).ok()?;
    while let Some(note) = notes.next().ok()? {
        if note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID {
            return Some(hexadecimal(note.desc()));
        }
    }
    None
}

pub fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

fn read_array<T: Pod>(contents: &Contents, offset: u64, count: u16) -> Vec<T> {
    let bytes = contents.read(offset, u64::from(count) * size_of::<T>() as u64).unwrap_or_default();
    object::slice_from_all_bytes(&bytes).map(<[T]>::to_vec).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_that_wraps_around_holds_no_earlier_offset() {
        let mut bytes = b"\x7fELF\x02\x01\x01".to_vec();
        bytes.resize(64, 0);
        let mut file = Elf::parse(bytes.into()).unwrap();
        let size = u64::MAX;
        file.segments.push(Segment {
            kind: elf::PT_LOAD,
            is_code: true,
            address: 0,
            offset: 64,
            size,
        });
        assert_eq!([8, 72].map(|offset| file.address_of(offset)), [None, Some(8)]);
    }
}
