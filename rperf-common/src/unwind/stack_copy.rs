//! The memory that was copied with a sample, for a walk in user space.
//!
//! perf copies one run of bytes from the stack pointer up. The BPF program copies pieces, so that it
//! can skip absent pages and add a goroutine's stack. Each piece is followed by a footer: its address
//! and its length in bytes.

use super::{Memory, Registers};

pub const FOOTER_WORDS: usize = 2;

pub struct StackCopy<'a> {
    bytes: &'a [u8],
    pieces: u32,
    /// The address and the bytes of the piece that was read last.
    current: (u64, &'a [u8]),
}

impl<'a> StackCopy<'a> {
    pub fn new(registers: &Registers, bytes: &'a [u8]) -> Self {
        let current = (registers.sp, if registers.pieces == 0 { bytes } else { &[] });
        Self { bytes, pieces: registers.pieces, current }
    }
}

fn word_in((start, bytes): (u64, &[u8]), address: u64) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(address.checked_sub(start)? as usize..)?.first_chunk()?))
}

impl Memory for StackCopy<'_> {
    fn stack(&mut self, address: u64) -> Option<u64> {
        word_in(self.current, address).or_else(|| {
            let mut rest = self.bytes;
            let mut pieces = (0..self.pieces).map_while(|_| {
                let (before, length) = rest.split_last_chunk()?;
                let (before, start) = before.split_last_chunk()?;
                let at = before.len().checked_sub(u64::from_le_bytes(*length) as usize)?;
                rest = &before[..at];
                Some((u64::from_le_bytes(*start), &before[at..]))
            });
            self.current = pieces.find(|&piece| word_in(piece, address).is_some())?;
            word_in(self.current, address)
        })
    }

    fn word(&mut self, address: u64) -> Option<u64> {
        self.stack(address)
    }
}
