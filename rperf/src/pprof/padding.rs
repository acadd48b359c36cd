//! Compresses a file, and makes it large enough on disk for what it takes to read.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::limits::{Cost, Limits, MAX_FILE_BYTES, Resource};

/// Without a name or a comment.
const GZIP_HEADER_BYTES: usize = 10;
/// A stored deflate block of no bytes, which every decoder passes over.
const EMPTY_BLOCK: [u8; 5] = [0, 0, 0, 0xff, 0xff];

pub struct PaddedGzip {
    packed: BufWriter<GzEncoder<Vec<u8>>>,
    pub cost: Cost,
}

impl PaddedGzip {
    pub fn new() -> Self {
        let encoder = GzEncoder::new(Vec::new(), Compression::new(7));
        Self { packed: BufWriter::with_capacity(64 * 1024, encoder), cost: Cost::default() }
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.cost.add(Resource::UnpackedBytes, bytes.len());
        self.packed.write_all(bytes)
    }

    /// Tells whether the file is within the limits. No padding gets one past their ceilings.
    pub fn finish(self, out: &mut dyn Write, limits: Limits) -> io::Result<bool> {
        let packed = self.packed.into_inner()?.finish()?;
        let least = self.cost.least_file_bytes(limits);
        // The limit on unpacking grows with what has been read, so the padding comes first.
        let missing = least.map_or(0, |least| (least as usize).saturating_sub(packed.len()));
        let (header, rest) = packed.split_at(GZIP_HEADER_BYTES);
        let padding = EMPTY_BLOCK.repeat(missing.div_ceil(EMPTY_BLOCK.len()));
        [header, &padding, rest].into_iter().try_for_each(|part| out.write_all(part))?;
        Ok(least.is_some() && (packed.len() + padding.len()) as u64 <= MAX_FILE_BYTES)
    }
}
