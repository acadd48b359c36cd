//! Reads the memory of the interrupted process.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use rperf_common::fold_log::CHUNK_WORDS;
use rperf_common::unwind::{Memory, Window};
use rperf_common::verifier::opaque;

pub const CHUNK_BYTES: u64 = 8 * CHUNK_WORDS as u64;
const WINDOW_BYTES: u64 = 2048;

pub struct UserMemory<'a>(pub &'a mut Window);

impl Memory for UserMemory<'_> {
    #[inline(always)]
    fn stack(&mut self, address: u64) -> Option<u64> {
        let window = &mut *self.0;
        // One copy of many frames is far cheaper than a helper call for each word.
        if address.wrapping_sub(window.start) >= window.bytes {
            window.bytes = copy_to_page_end(&mut window.words, address, WINDOW_BYTES)?;
            window.start = address;
        }
        Some(window.words[opaque((address - window.start) as usize / 8) % CHUNK_WORDS])
    }

    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        read_word(address)
    }
}

#[inline(always)]
pub fn read_word(address: u64) -> Option<u64> {
    let mut word = 0_u64;
    // SAFETY: the helper checks the source, and the size is that of the word.
    let error = unsafe { bpf_probe_read_user((&raw mut word).cast(), 8, address as *const _) };
    (error == 0).then_some(word)
}

/// Copies up to `most` bytes, but not beyond their page: the next may be absent. Gives their number.
#[inline(always)]
pub fn copy_to_page_end(buffer: &mut [u64; CHUNK_WORDS], address: u64, most: u64) -> Option<u64> {
    let last =
        opaque(((CHUNK_BYTES - address % CHUNK_BYTES).min(most) - 1) as usize) as u64 % CHUNK_BYTES;
    // SAFETY: the helper checks the source, and the size is at most that of the buffer.
    let error = unsafe {
        bpf_probe_read_user(buffer.as_mut_ptr().cast(), last as u32 + 1, address as *const _)
    };
    (error == 0).then_some(last + 1)
}
