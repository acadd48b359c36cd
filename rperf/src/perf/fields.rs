//! Takes little-endian fields off the front of some bytes.

use std::borrow::Cow;

use bytes::Buf;

/// A 64-bit field that may lie at any alignment.
pub type Word = [u8; 8];

/// What it gives out borrows from the bytes, which `Buf` alone cannot do.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.0.try_get_u16_le().ok()
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.0.try_get_u32_le().ok()
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.0.try_get_u64_le().ok()
    }

    #[inline]
    pub fn words(&mut self, count: u64) -> Option<&'a [Word]> {
        Some(self.take(count.checked_mul(8)?)?.as_chunks().0)
    }

    /// A string of the header: its length with padding, then its bytes.
    pub fn string(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(Fields(self.take(length.into())?).text().into_owned())
    }

    /// What is left, up to the first NUL.
    pub fn until_nul(self) -> &'a [u8] {
        &self.0[..memchr::memchr(0, self.0).unwrap_or(self.0.len())]
    }

    pub fn text(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.until_nul())
    }
}

#[inline]
pub fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Fields(bytes.get(offset..)?).u64()
}
