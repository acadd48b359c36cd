//! Unpacks `perf record -z`. All compressed records together are one zstd stream, and the records
//! inside it can straddle them.

use anyhow::{Result, ensure};
use zstd::stream::raw::{DParameter, Decoder, InBuffer, Operation, OutBuffer};

use crate::perf::record::{Front, Record};

/// 128 MiB, which perf's highest level uses.
const MAX_WINDOW_LOG: u32 = 27;
const BUFFER_BYTES: usize = 256 * 1024;
/// Dumps of nearly empty stacks pack best, and stay below this.
const MAX_BYTES_PER_BYTE: u64 = 4096;
/// Every real record has a time of its own, which does not pack to nothing.
const MAX_RECORDS_PER_BYTE: u64 = 4;
/// The limits treat the input as this much longer than it is.
const GRACE_BYTES: u64 = 16 * 1024;

pub struct Unpacker {
    decoder: Decoder<'static>,
    /// Begins with the record that is not whole yet.
    buffer: Vec<u8>,
    packed_bytes: u64,
    unpacked_bytes: u64,
    records: u64,
}

impl Unpacker {
    pub fn new() -> Result<Self> {
        let mut decoder = Decoder::new()?;
        decoder.set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG))?;
        let buffer = Vec::with_capacity(BUFFER_BYTES);
        Ok(Self { decoder, buffer, packed_bytes: GRACE_BYTES, unpacked_bytes: 0, records: 0 })
    }

    /// Hands on each record that `packed` completes. Gives false if the stream is damaged.
    pub fn unpack(
        &mut self,
        packed: &[u8],
        mut take: impl FnMut(Record) -> Result<()>,
    ) -> Result<bool> {
        self.packed_bytes += packed.len() as u64;
        let mut input = InBuffer::around(packed);
        loop {
            let held = self.buffer.len();
            let mut output = OutBuffer::around_pos(&mut self.buffer, held);
            if self.decoder.run(&mut input, &mut output).is_err() {
                return Ok(false);
            }
            let is_full = self.buffer.len() == self.buffer.capacity();
            self.unpacked_bytes += (self.buffer.len() - held) as u64;
            ensure!(
                self.unpacked_bytes / MAX_BYTES_PER_BYTE <= self.packed_bytes
                    && self.records / MAX_RECORDS_PER_BYTE <= self.packed_bytes,
                "its compressed records unpack to far more than any real recording's do"
            );
            let mut used = 0;
            loop {
                match Record::at_front(&self.buffer[used..]) {
                    Front::Whole(record) => {
                        used += record.size();
                        self.records += 1;
                        take(record)?;
                    }
                    Front::Partial => break,
                    Front::Damaged => return Ok(false),
                }
            }
            self.buffer.drain(..used);
            if !is_full && input.pos() == packed.len() {
                return Ok(true);
            }
        }
    }

    pub fn is_inside_record(&self) -> bool {
        !self.buffer.is_empty()
    }
}
