//! One CPU's working memory for a walk in the kernel. The verifier cannot track it on the stack.

use super::Registers;
use super::cache::{ProcessTable, RecentRules};
use crate::fold_log::CHUNK_WORDS;

#[repr(C)]
pub struct Scratch {
    pub registers: Registers,
    pub table: ProcessTable,
    /// The addresses so far, and their hash.
    pub depth: u64,
    pub hash: u64,
    pub ending: u64,
    pub copy: CopyProgress,
    pub window: Window,
    pub recent: RecentRules,
}

/// A copy of the part of the stack that the walk is in.
#[repr(C)]
pub struct Window {
    pub start: u64,
    pub bytes: u64,
    pub words: [u64; CHUNK_WORDS],
}

/// How far the copying of memory for an unfinished walk has come.
#[repr(C)]
pub struct CopyProgress {
    /// The length of the trailer so far.
    pub words: u64,
    /// The start and end of each range of user addresses that is left to copy, and the one in hand.
    pub ranges: [[u64; 2]; 8],
    pub range: u64,
    /// How many pages in a row could not be read, and after how many a range is given up.
    pub absent_pages: u64,
    pub max_absent_pages: u64,
}
