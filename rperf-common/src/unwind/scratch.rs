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
    /// The range of user addresses that `window` is a copy of.
    pub window_start: u64,
    pub window_bytes: u64,
    /// For an unfinished walk: the words of stack tried, and those up to the last that was there.
    pub tried_words: u64,
    pub copied_words: u64,
    pub window: [u64; CHUNK_WORDS],
    pub recent: RecentRules,
}
