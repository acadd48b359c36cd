//! Lets gimli read a section a page at a time, so that memory does not grow with the file.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{DwarfSections, Error, ReaderOffsetId, Result, RunTimeEndian, SectionId};
use object::Endian;

use super::Elf;
use super::allowance::Allowance;

const PAGE_BYTES: usize = 8192;
const CACHED_PAGES: usize = 16;
const MAX_TEXT_BYTES: usize = 64 * 1024;

enum Bytes {
    Unpacked(Vec<u8>),
    InFile { elf: Arc<Elf>, offset: u64, size: usize, pages: RefCell<Box<[Page; CACHED_PAGES]>> },
}

struct Section {
    bytes: Bytes,
    allowance: Rc<Allowance>,
}

#[derive(Default)]
struct Page {
    number: Option<usize>,
    bytes: Vec<u8>,
}

#[derive(Clone)]
pub struct SectionReader {
    section: Rc<Section>,
    start: usize,
    end: usize,
    endian: RunTimeEndian,
}

impl SectionReader {
    /// The sections that give functions and lines. `name_of` tells what this file calls each.
    pub fn load_all(
        elf: &Arc<Elf>,
        name_of: impl Fn(SectionId) -> Option<&'static str>,
        allowance: &Rc<Allowance>,
    ) -> DwarfSections<Self> {
        let Ok(sections) = DwarfSections::load(|id| {
            use SectionId::*;
            let is_unused = matches!(
                id,
                DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes
            );
            let name = name_of(id).filter(|_| !is_unused);
            Ok::<_, std::convert::Infallible>(Self::new(elf, name, allowance))
        });
        sections
    }

    /// Empty if the section is missing or cannot be unpacked.
    pub fn new(elf: &Arc<Elf>, name: Option<&str>, allowance: &Rc<Allowance>) -> Self {
        let section = name.and_then(|name| elf.debug_section(name));
        let bytes = match section {
            Some(section) if !section.is_compressed => Bytes::InFile {
                elf: Arc::clone(elf),
                offset: section.offset,
                size: section.size.min(elf.contents.size().saturating_sub(section.offset)) as usize,
                pages: RefCell::default(),
            },
            _ => Bytes::Unpacked(name.and_then(|it| elf.unpacked_section(it)).unwrap_or_default()),
        };
        let end = match &bytes {
            Bytes::Unpacked(bytes) => bytes.len(),
            Bytes::InFile { size, .. } => *size,
        };
        let stored = section.map(|it| elf.contents.stored(it.offset, it.size));
        allowance.add_section(end as u64, stored.unwrap_or(0));
        let is_big = elf.endian.is_big_endian();
        let endian = if is_big { RunTimeEndian::Big } else { RunTimeEndian::Little };
        let section = Rc::new(Section { bytes, allowance: Rc::clone(allowance) });
        Self { section, start: 0, end, endian }
    }

    fn ended(&self) -> Error {
        Error::UnexpectedEof(ReaderOffsetId(self.start as u64))
    }

    /// Shows `visit` some of the bytes from `at` on: at least one, and none past the reader's end.
    #[inline]
    fn with_bytes<T>(&self, at: usize, visit: impl FnOnce(&[u8]) -> T) -> Result<T> {
        if at >= self.end || !self.section.allowance.allows_read() {
            return Err(self.ended());
        }
        match &self.section.bytes {
            Bytes::Unpacked(bytes) => Ok(visit(&bytes[at..self.end])),
            Bytes::InFile { elf, offset, size, pages } => {
                let (number, first) = (at / PAGE_BYTES, at - at % PAGE_BYTES);
                let page = &mut pages.borrow_mut()[number % CACHED_PAGES];
                if page.number != Some(number) {
                    let length = PAGE_BYTES.min(size - first) as u64;
                    let bytes = elf.contents.read(offset + first as u64, length);
                    *page = Page { number: Some(number), bytes: bytes.ok_or(self.ended())? };
                }
                Ok(visit(&page.bytes[at - first..page.bytes.len().min(self.end - first)]))
            }
        }
    }
}

impl fmt::Debug for SectionReader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.start..self.end).fmt(formatter)
    }
}

impl gimli::Reader for SectionReader {
    type Endian = RunTimeEndian;
    type Offset = usize;

    fn endian(&self) -> RunTimeEndian {
        self.endian
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.end = self.start;
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        *self = self.split(length)?;
        Ok(())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start - base.start
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut at = self.start;
        loop {
            match self.with_bytes(at, |bytes| memchr::memchr(byte, bytes).ok_or(bytes.len()))? {
                Ok(index) => return Ok(at + index - self.start),
                Err(length) => at += length,
            }
        }
    }

    #[inline]
    fn skip(&mut self, length: usize) -> Result<()> {
        if length > self.end - self.start {
            return Err(self.ended());
        }
        self.start += length;
        Ok(())
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        let start = self.start;
        self.skip(length)?;
        Ok(Self { start, end: self.start, ..self.clone() })
    }

    /// gimli only asks this for strings, which are cut at `MAX_TEXT_BYTES`.
    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; MAX_TEXT_BYTES.min(self.end - self.start)];
        self.clone().read_slice(&mut bytes)?;
        Ok(bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8(self.to_slice()?.into_owned()).map_err(|_| Error::BadUtf8)?.into())
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    #[inline]
    fn read_u8(&mut self) -> Result<u8> {
        let byte = self.with_bytes(self.start, |bytes| bytes[0])?;
        self.start += 1;
        Ok(byte)
    }

    #[inline]
    fn read_slice(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let copied = self.with_bytes(self.start, |bytes| {
                let length = bytes.len().min(buffer.len());
                buffer[..length].copy_from_slice(&bytes[..length]);
                length
            })?;
            self.start += copied;
            buffer = &mut buffer[copied..];
        }
        Ok(())
    }
}
