//! Unpacks a part of a file that may be a compression bomb.

use std::io::Read;

use flate2::bufread::ZlibDecoder;
use object::Endian;
use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD};

use super::elf::{Elf, Section};

/// A part may unpack to this much, and to so many times its size. Real ones shrink about fivefold.
const FREE_BYTES: u64 = 4 << 20;
const MAX_RATIO: u64 = 100;
const MAX_SECTION_BYTES: u64 = 192 << 20;

/// Gives nothing if the result would be over `most` bytes, or out of proportion to `packed_bytes`.
pub fn unpack(decoder: impl Read, packed_bytes: usize, most: u64) -> Option<Vec<u8>> {
    let (limit, mut bytes) = (most.min(FREE_BYTES + MAX_RATIO * packed_bytes as u64), Vec::new());
    decoder
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .ok()
        .filter(|&length| length as u64 <= limit)?;
    bytes.shrink_to_fit();
    Some(bytes)
}

impl Elf {
    /// The section `.debug_NAME`, or `.zdebug_NAME`, as older toolchains call a compressed one.
    /// Of several it is the last: in a `.dwo` file, gcc puts each type unit in one before the code's.
    pub fn debug_section(&self, name: &str) -> Option<&Section> {
        let old = || self.section(&format!(".z{}", name.strip_prefix('.')?));
        self.sections_named(name).next_back().or_else(old)
    }

    /// All of a section, unpacked if it is compressed.
    pub fn unpacked_section(&self, name: &str) -> Option<Vec<u8>> {
        let section = self.debug_section(name)?;
        let bytes = self.contents.read(section.offset, section.size)?;
        let decoder: Box<dyn Read> = if !section.is_compressed {
            return Some(bytes);
        } else if let Some(rest) = bytes.strip_prefix(b"ZLIB") {
            // In `.zdebug`, the unpacked size and the stream follow this tag.
            Box::new(ZlibDecoder::new(rest.get(size_of::<u64>()..)?))
        } else {
            let (header, stream) = bytes.split_at_checked(if self.is_64_bit { 24 } else { 12 })?;
            match self.endian.read_u32(*header.first_chunk()?) {
                ELFCOMPRESS_ZLIB => Box::new(ZlibDecoder::new(stream)),
                ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::with_buffer(stream).ok()?),
                _ => return None,
            }
        };
        unpack(decoder, bytes.len(), MAX_SECTION_BYTES)
    }
}
