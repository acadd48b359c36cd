//! One step of a walk, packed into a word.

use bytemuck::{Pod, Zeroable};

use super::PAGE_BYTES;

/// Where a frame ends: the value of the stack pointer before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// There is no way to the caller.
    Unknown,
    /// There is no caller.
    Root,
    /// At a distance above a register.
    StackPointer,
    FramePointer,
    Extra,
    /// As `FramePointer`, for code without unwind data. Its chain ends at a null pointer.
    FrameChain,
    /// POWER: at the address that the stack pointer points to.
    BackChain,
    /// A realigned stack: at the address stored at a distance below the frame pointer.
    BelowFramePointer,
    /// Assembly that saves its stack pointer at a distance above the new one.
    AboveStackPointer,
    /// The caller is interrupted code, whose registers the kernel saved.
    Signal,
}

/// From the lowest bit: the base (4 bits), its distance in words (18), and how many words below
/// the frame's end the frame pointer (15) and the extra register (15) are saved, or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub(super) u64);

pub(super) const RULE_BITS: u32 = 52;
pub(super) const RULE_MASK: u64 = (1 << RULE_BITS) - 1;

impl Rule {
    /// A frame record: the caller's frame pointer, then the return address.
    pub const FRAME_CHAIN: Self = Self::new(Base::FrameChain, 16, 16, 8);

    pub const fn of(base: Base) -> Self {
        Self(base as u64)
    }

    /// Distances are in bytes. One that does not fit makes the rule [`Base::Unknown`].
    pub const fn new(
        base: Base,
        distance: u64,
        saved_frame_pointer: u64,
        saved_extra: u64,
    ) -> Self {
        let is_aligned = (distance | saved_frame_pointer | saved_extra).is_multiple_of(8);
        if !is_aligned || distance >> 21 != 0 || (saved_frame_pointer | saved_extra) >> 18 != 0 {
            return Self::of(Base::Unknown);
        }
        Self(base as u64 | distance << 1 | saved_frame_pointer << 19 | saved_extra << 34)
    }

    #[inline(always)]
    pub(super) fn has(self, base: Base) -> bool {
        self.0 & 15 == base as u64
    }

    #[inline(always)]
    pub(super) fn distance(self) -> u64 {
        self.0 >> 1 & 0x1f_fff8
    }

    #[inline(always)]
    pub(super) fn saved_frame_pointer(self) -> u64 {
        self.0 >> 19 & 0x3_fff8
    }

    #[inline(always)]
    pub(super) fn saved_extra(self) -> u64 {
        self.0 >> 34 & 0x3_fff8
    }
}

/// A rule, and the offset in its page from which it holds. Rows sort by that offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Row(pub(super) u64);

impl Row {
    pub fn new(offset: u64, rule: Rule) -> Self {
        Self((offset % PAGE_BYTES) << RULE_BITS | rule.0)
    }

    #[inline(always)]
    pub fn offset(self) -> u64 {
        self.0 >> RULE_BITS
    }

    #[inline(always)]
    pub fn rule(self) -> Rule {
        Rule(self.0 & RULE_MASK)
    }
}
