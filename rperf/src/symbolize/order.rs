//! Puts a batch's frames in the order of their modules and offsets.
//!
//! A profile's tables are far larger than the processor's caches. In this order each function is
//! looked up once for all its frames, and each instruction once for all its samples.

use crate::ingest::Frame;

/// The indices of `frames`. The order need not be exact, so each frame and its index are squeezed
/// into one word, which sorts several times faster than a frame does.
pub fn by_offset(frames: impl ExactSizeIterator<Item = Frame>) -> impl Iterator<Item = usize> {
    const OFFSET_BITS: u32 = 28;
    let index_bits = usize::BITS - frames.len().leading_zeros();
    let word = |(frame, index): (Frame, u64)| match frame {
        Frame::Code { module, offset } => {
            (u64::from(module.0) << OFFSET_BITS | (offset % (1 << OFFSET_BITS))) << index_bits
                | index
        }
        Frame::Cut(_) => index,
    };
    let mut words: Vec<u64> = frames.zip(0..).map(word).collect();
    words.sort_unstable();
    words.into_iter().map(move |word| (word % (1 << index_bits)) as usize)
}
