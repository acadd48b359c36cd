//! Unpacks a part of a file that may be a compression bomb.

use std::io::Read;

/// A part may unpack to this much, and to so many times its size. Real ones shrink about fivefold.
const FREE_BYTES: u64 = 4 << 20;
const MAX_RATIO: u64 = 100;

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
