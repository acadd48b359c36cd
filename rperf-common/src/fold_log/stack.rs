//! Records of call stacks, whose keys vary in length and are built in place at the log's end.
//!
//! After the tag come the period, the length of the trailer, the time of the process table that
//! the walk used, and the addresses, innermost first. A walk that could not be finished has a
//! trailer: its registers, then a [`StackCopy`](crate::unwind::StackCopy). Such a record never folds.

use super::{ContextRef, INDEX_BITS, Kind, Log, MIX, ONE_SAMPLE, shape};
use crate::unwind::{FOOTER_WORDS, Registers};
use crate::verifier::{bpf_loop, opaque};

/// The most addresses in a stack, counting the mark of a cut one.
pub const MAX_FRAMES: usize = 1024;
const ATTACHMENT_WORDS: usize = 3 * crate::branch::MAX_ENTRIES;
const HEADER_WORDS: usize = 4;
pub(super) const REGISTER_WORDS: usize = size_of::<Registers>() / 8;
/// The most of a stack that one call can add to a trailer.
pub const CHUNK_WORDS: usize = 512;

#[repr(C)]
pub struct StackDraft {
    tag: u64,
    period: u64,
    trailer_words: u64,
    pub table_time: u64,
    pub addresses: [u64; MAX_FRAMES],
}

pub const STACK_RECORD_WORDS: usize = size_of::<StackDraft>() / 8;

impl Log<'_> {
    #[inline(always)]
    fn last_stack_start(&self) -> Option<usize> {
        Some(opaque(self.words.len().checked_sub(STACK_RECORD_WORDS)?))
    }

    /// Adds a [`Kind::Attachment`]. `fill` writes its words, and gives their number.
    #[inline(always)]
    pub fn attach(
        &mut self,
        context: ContextRef,
        fill: impl FnOnce(&mut [u64; ATTACHMENT_WORDS]) -> usize,
    ) -> Option<()> {
        let record = self.window::<{ 1 + ATTACHMENT_WORDS }>(self.head.used_words as usize)?;
        let [tag, words @ ..] = record;
        let length = fill(words).min(ATTACHMENT_WORDS);
        *tag = ONE_SAMPLE | u64::from(shape(Kind::Attachment, context, length));
        self.head.used_words += 1 + length as u32;
        Some(())
    }

    /// The place of the next record. `None` means a full log.
    #[inline(always)]
    pub fn draft_stack(&mut self) -> Option<&mut StackDraft> {
        let window = self.window::<STACK_RECORD_WORDS>(self.head.used_words as usize)?;
        // SAFETY: the window is as long as a draft, which is plain words.
        Some(unsafe { &mut *window.as_mut_ptr().cast() })
    }

    /// Counts the drafted stack of `depth` addresses. Equal stacks must have an equal `hash`.
    #[inline(always)]
    pub fn fold_stack(
        &mut self,
        context: ContextRef,
        depth: usize,
        hash: u64,
        period: u64,
    ) -> Option<()> {
        let shape = shape(Kind::Stack, context, 1 + depth);
        let slot = ((hash ^ u64::from(shape)).wrapping_mul(MIX) >> (64 - INDEX_BITS)) as usize;
        let at = self.head.used_words as usize;
        let (known_at, last_start) =
            (opaque(self.head.index[slot].into()), self.last_stack_start()?);
        let draft_at = opaque(at);
        if known_at > last_start || draft_at > last_start {
            return None;
        }
        let words = self.words.as_mut_ptr();
        // SAFETY: a draft fits at both positions. The two can overlap, so both pointers come from
        // one borrow of the log, and no reference is made to either.
        unsafe {
            let known = words.add(known_at).cast::<StackDraft>();
            let draft = words.add(draft_at).cast::<StackDraft>();
            // The loop must keep its result in map memory, so it borrows the draft's period for that.
            (*draft).period = 0;
            // An unused index slot points at position 0, which is the draft itself in an empty log.
            if known_at != draft_at
                && (*known).tag as u32 == shape
                && (*known).tag >> 32 != u64::from(u32::MAX)
                && (*known).table_time == (*draft).table_time
            {
                bpf_loop(depth, move |index| {
                    let index = opaque(index) % MAX_FRAMES;
                    (*draft).period |= (*known).addresses[index] ^ (*draft).addresses[index];
                    (*draft).period == 0
                });
                if (*draft).period == 0 {
                    (*known).tag += ONE_SAMPLE;
                    (*known).period += period;
                    return Some(());
                }
            }
        }
        self.head.index[slot] = at as u16;
        self.append_stack(context, depth, 0, period)
    }

    /// Keeps the drafted stack as a record of its own.
    #[inline(always)]
    pub fn append_stack(
        &mut self,
        context: ContextRef,
        depth: usize,
        trailer_words: usize,
        period: u64,
    ) -> Option<()> {
        let draft = self.draft_stack()?;
        draft.tag = ONE_SAMPLE | u64::from(shape(Kind::Stack, context, 1 + depth));
        (draft.period, draft.trailer_words) = (period, trailer_words as u64);
        self.head.used_words += (HEADER_WORDS + depth + trailer_words) as u32;
        Some(())
    }

    /// Part of the trailer of a draft of `depth` addresses, from its word `offset` on.
    #[inline(always)]
    pub fn draft_trailer(
        &mut self,
        depth: usize,
        offset: usize,
    ) -> Option<&mut [u64; CHUNK_WORDS + FOOTER_WORDS]> {
        self.window(self.head.used_words as usize + HEADER_WORDS + depth + offset)
    }
}

/// A stack as it was read from the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stack<'a> {
    pub period: u64,
    pub table_time: u64,
    pub addresses: &'a [u64],
    /// The registers of the last address, and the memory that the rest of the walk needs.
    pub unfinished: Option<(&'a Registers, &'a [u64])>,
}

impl<'a> Stack<'a> {
    pub(super) fn new(values: &[u64], key: &'a [u64], trailer: &'a [u64]) -> Option<Self> {
        let (&table_time, addresses) = key.split_first()?;
        let unfinished = trailer
            .split_first_chunk::<REGISTER_WORDS>()
            .map(|(registers, stack)| (bytemuck::cast_ref(registers), stack));
        Some(Self { period: *values.first()?, table_time, addresses, unfinished })
    }
}
