//! Bounds the work and the depth of a parse of DWARF.
//!
//! Entries can share one long list, or nest without end, and the parser follows them. It reads at
//! every step, so it is stopped by making its reads fail.

use std::cell::Cell;

/// A parse may read so often, and so often more for each byte of the sections.
const FREE_READS: u64 = 1 << 20;
const READS_PER_BYTE: u64 = 8;
/// A compressed section counts as at most so many times its bytes on disk.
const MAX_RATIO: u64 = 4;
/// Enough for some hundred levels of inlining, and well within any thread's stack.
const MAX_STACK_BYTES: usize = 1 << 20;

pub struct Allowance {
    bytes: Cell<u64>,
    reads: Cell<u64>,
    stack_start: Cell<usize>,
}

#[inline(always)]
fn stack_position() -> usize {
    let local = 0_u8;
    (&raw const local).addr()
}

impl Allowance {
    pub fn new() -> Self {
        Self { bytes: 0.into(), reads: FREE_READS.into(), stack_start: stack_position().into() }
    }

    pub fn add_section(&self, bytes: u64, bytes_on_disk: u64) {
        let bytes = bytes.min(MAX_RATIO.saturating_mul(bytes_on_disk));
        self.bytes.update(|sum| sum.saturating_add(bytes));
        self.reads.update(|reads| reads.saturating_add(bytes.saturating_mul(READS_PER_BYTE)));
    }

    /// Call before each pass over the sections.
    pub fn renew(&self) {
        self.reads.set(FREE_READS.saturating_add(self.bytes.get().saturating_mul(READS_PER_BYTE)));
        self.stack_start.set(stack_position());
    }

    /// Allows for the names and lines of one more address.
    pub fn add_lookup(&self) {
        self.reads.update(|reads| reads.saturating_add(64));
    }

    #[inline]
    pub fn allows_read(&self) -> bool {
        let left = self.reads.replace(self.reads.get().saturating_sub(1));
        left > 0 && self.stack_start.get().abs_diff(stack_position()) < MAX_STACK_BYTES
    }
}
