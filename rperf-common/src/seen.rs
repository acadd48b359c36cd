//! The program images that have been sampled lately. User space is woken for any other, as it may
//! have to look at that process before it exits.

use crate::fold_log::MIX;
use crate::shared_word::SharedWord;
use crate::verifier::opaque;

/// With four images in each word, a few thousand processes seldom push one another out.
const WORDS: usize = 4096;

/// All CPUs share it. A lost update only means that an image counts as new once more.
#[repr(transparent)]
pub struct SeenImages([SharedWord; WORDS]);

impl SeenImages {
    /// Remembers an image by a fingerprint of 16 bits, and tells whether it was new.
    #[inline(always)]
    pub fn insert(&self, image: u64) -> bool {
        const EACH: u64 = 0x0001_0001_0001_0001;
        let hash = image.wrapping_mul(MIX);
        let (word, fingerprint) = (&self.0[opaque((hash >> 52) as usize) % WORDS], hash >> 36 | 1);
        let (known, fingerprint) = (word.get(), fingerprint & 0xffff);
        // A quarter that equals the fingerprint is 0 here, and borrows when 1 is taken from it.
        let differences = known ^ (fingerprint * EACH);
        let is_new = differences.wrapping_sub(EACH) & !differences & EACH << 15 == 0;
        if is_new {
            word.set(known << 16 | fingerprint);
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_images_are_new_only_once() {
        // SAFETY: zeros are valid atomics.
        let seen: SeenImages = unsafe { core::mem::zeroed() };
        let new = || (1..=1000).filter(|start| seen.insert(start * 1_234_567)).count();
        assert_eq!([new(), new()], [1000, 0]);
    }
}
