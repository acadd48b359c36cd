//! The fold log: an append log with a small index, in which equal samples share one record.
//!
//! A sample hashes its key and probes the index once. On a hit it adds to that record; on a miss
//! it appends one. Keys are compared in full, so a collision costs a record and never a count.
//!
//! A record is a tag word, then the values that its [`Kind`] sums, then its key.

mod branches;
mod stack;

use bytemuck::{Pod, Zeroable};

pub use self::stack::{CHUNK_WORDS, MAX_FRAMES, STACK_RECORD_WORDS, Stack, StackDraft};
use crate::config::MAX_EVENTS;
use crate::context::{ContextInfo, IDENTITY_WORDS, INFO_WORDS, Identity, TaskIds};
use crate::verifier::opaque;

const INDEX_BITS: u32 = 12;
pub const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

/// The longest record of fixed size. A record starts only where one this long would fit, which gives the
/// verifier a single bound to check.
pub const MAX_RECORD_WORDS: usize = 16;

/// The index holds positions in 16 bits.
pub const MAX_LOG_WORDS: usize = u16::MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// Values: a [`ContextInfo`]. Key: an [`Identity`].
    Context,
    /// Values: the period. Key: the sampled address.
    Address,
    /// See [`Stack`].
    Stack,
    /// Key: a branch's [`Entry`](crate::branch::Entry).
    Branch,
    /// Values: the [`COUNTERS`](crate::branch::COUNTERS), of 32 bits each. The key means nothing.
    BranchCounts,
    /// Values: the period and the latency. Key: a [`Load`](crate::load::Load).
    Load,
    /// Belongs to the stack that follows it. Key: a whole branch stack, or one `Load`.
    Attachment,
}

impl Kind {
    #[inline(always)]
    const fn value_words(self) -> usize {
        match self {
            Self::Context => INFO_WORDS,
            Self::Address => 1,
            Self::Stack | Self::Load => 2,
            Self::Branch | Self::Attachment => 0,
            Self::BranchCounts => crate::branch::COUNTERS / 2,
        }
    }

    fn from_bits(bits: u64) -> Option<Self> {
        use Kind::*;
        [Context, Address, Stack, Branch, BranchCounts, Load, Attachment]
            .get(bits as usize)
            .copied()
    }
}

/// The position of a context's record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ContextRef(pub u16);

/// What became of one event's samples. `runs` = samples in the records + `lost` + `filtered`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub runs: u64,
    /// The periods of all runs.
    pub period: u64,
    /// Samples that found the log full.
    pub lost: u64,
    pub lost_period: u64,
    /// Samples of tasks that the run does not ask about.
    pub filtered: u64,
    pub filtered_period: u64,
}

/// Bits of [`Head::process_changes`].
pub const NEW_PROCESS: u32 = 1;
pub const NEW_PROGRAM: u32 = 2;

/// Bits of [`Head::woken_for`].
pub const WOKEN_FOR_PROCESSES: u32 = 1;
pub const WOKEN_FOR_SPACE: u32 = 2;
pub const WOKEN_FOR_RULES: u32 = 4;

/// The start of each half. All zeros is an empty log.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    pub used_words: u32,
    last_context: u32,
    /// [`NEW_PROCESS`] and [`NEW_PROGRAM`], once user space may not know of a sampled one.
    pub process_changes: u32,
    /// The reasons for which user space has been woken.
    pub woken_for: u32,
    /// The program's own run time, estimated from a share of its runs.
    pub run_nanoseconds: u64,
    /// The unfinished walks in this half, and the words of stack copied for them.
    pub misses: u32,
    pub copied_words: u32,
    /// When the run that is being timed began, or 0.
    pub timed_since: u64,
    /// The tick and the identity with which `last_context` was last entered.
    last_tick: u64,
    last_identity: [u64; IDENTITY_WORDS],
    pub tallies: [Tally; MAX_EVENTS],
    index: [u16; 1 << INDEX_BITS],
}

pub const HEAD_WORDS: usize = size_of::<Head>() / 8;

/// One half of a CPU's log.
pub struct Log<'a> {
    pub head: &'a mut Head,
    pub words: &'a mut [u64],
}

/// The tag word: the count in the upper half, and below it what two equal records share.
#[inline(always)]
const fn shape(kind: Kind, context: ContextRef, key_words: usize) -> u32 {
    (context.0 as u32) << 16 | (kind as u32) << 13 | (1 + kind.value_words() + key_words) as u32
}

const ONE_SAMPLE: u64 = 1 << 32;

impl<'a> Log<'a> {
    /// Views a half, which is a [`Head`] and then the record area.
    pub fn new(half: &'a mut [u64]) -> Self {
        let (head, words) = half.split_at_mut(HEAD_WORDS);
        Self { head: bytemuck::from_bytes_mut(bytemuck::cast_slice_mut(head)), words }
    }

    /// Notes a sample of `identity`. `ids` is asked only for a new one, and the slow `clock` only if
    /// the identity or the kernel's `tick` has changed since the last sample.
    #[inline(always)]
    pub fn enter(
        &mut self,
        identity: &Identity,
        tick: u64,
        clock: impl FnOnce() -> u64,
        ids: impl FnOnce() -> TaskIds,
    ) -> Option<ContextRef> {
        let key: &[u64; IDENTITY_WORDS] = bytemuck::cast_ref(identity);
        let head = &*self.head;
        let changes = head.last_identity.iter().zip(key).map(|(last, word)| last ^ word);
        if changes.fold(head.last_tick ^ tick, |all, bits| all | bits) != 0 || head.used_words == 0
        {
            self.stamp_context(key, clock(), ids)?;
            self.head.last_tick = tick;
            self.head.last_identity.iter_mut().zip(key).for_each(|(last, word)| store(last, *word));
        }
        // SAFETY: a reference is valid for reads. Loaded anew, it looks the same to the verifier on
        // every way here, which then checks what follows only once.
        Some(ContextRef(unsafe { core::ptr::read_volatile(&self.head.last_context) } as u16))
    }

    #[inline(always)]
    fn stamp_context(
        &mut self,
        key: &[u64; IDENTITY_WORDS],
        now: u64,
        ids: impl FnOnce() -> TaskIds,
    ) -> Option<()> {
        let shape = shape(Kind::Context, ContextRef(0), IDENTITY_WORDS);
        // Most samples come from the thread that gave the one before.
        let mut at = self.head.last_context as usize;
        if !self.holds(at, shape, Kind::Context, key) {
            at = self.find_or_append(Kind::Context, ContextRef(0), key)?;
            self.head.last_context = at as u32;
        }
        let record = self.record(at)?;
        if record[0] < ONE_SAMPLE {
            let TaskIds { image, pid, tid, layout } = ids();
            record[0] += ONE_SAMPLE;
            record[1] = now;
            record[3] = image;
            record[4] = u64::from(tid) << 32 | u64::from(pid);
            record[5] = layout;
        }
        record[2] = now;
        Some(())
    }

    #[inline(always)]
    pub fn task_of(&mut self, context: ContextRef) -> Option<TaskIds> {
        let record = self.record(context.0.into())?;
        let (pid, tid) = (record[4] as u32, (record[4] >> 32) as u32);
        Some(TaskIds { image: record[3], pid, tid, layout: record[5] })
    }

    /// Counts one sample under `key`, and adds `values` to its sums. `None` means a full log.
    #[inline(always)]
    pub fn fold(
        &mut self,
        kind: Kind,
        context: ContextRef,
        key: &[u64],
        values: &[u64],
    ) -> Option<()> {
        let at = self.find_or_append(kind, context, key)?;
        let record = self.record(at)?;
        record[0] += ONE_SAMPLE;
        for (sum, value) in record[1..].iter_mut().zip(values) {
            *sum = sum.wrapping_add(*value);
        }
        Some(())
    }

    #[inline(always)]
    pub fn is_half_full(&self) -> bool {
        self.head.used_words as usize >= self.words.len() / 2
    }

    #[inline(always)]
    fn find_or_append(&mut self, kind: Kind, context: ContextRef, key: &[u64]) -> Option<usize> {
        let shape = shape(kind, context, key.len());
        let mix = |hash: u64, word: &u64| (hash.rotate_left(26) ^ word).wrapping_mul(MIX);
        let slot = (key.iter().fold(u64::from(shape), mix) >> (64 - INDEX_BITS)) as usize;
        let known = usize::from(self.head.index[slot]);
        if self.holds(known, shape, kind, key) {
            return Some(known);
        }
        let at = self.head.used_words as usize;
        let key_start = 1 + kind.value_words();
        let record = self.record(at)?;
        record[0] = u64::from(shape);
        record[1..key_start].iter_mut().for_each(|sum| store(sum, 0));
        record[key_start..].iter_mut().zip(key).for_each(|(word, key)| store(word, *key));
        self.head.used_words += (key_start + key.len()) as u32;
        self.head.index[slot] = at as u16;
        Some(at)
    }

    /// Whether the record at `at` has this key and room for another sample.
    #[inline(always)]
    fn holds(&mut self, at: usize, shape: u32, kind: Kind, key: &[u64]) -> bool {
        // An unused index slot points at position 0, which holds a stale record while the log is empty.
        if self.head.used_words == 0 {
            return false;
        }
        let Some(record) = self.record(at) else { return false };
        record[0] as u32 == shape
            && record[0] >> 32 != u64::from(u32::MAX)
            && record[1 + kind.value_words()..].iter().zip(key).all(|(stored, word)| stored == word)
    }

    #[inline(always)]
    fn record(&mut self, at: usize) -> Option<&mut [u64; MAX_RECORD_WORDS]> {
        self.window(at)
    }

    #[inline(always)]
    fn window<const WORDS: usize>(&mut self, at: usize) -> Option<&mut [u64; WORDS]> {
        let last_start = opaque(self.words.len().checked_sub(WORDS)?);
        let at = opaque(at);
        if at > last_start {
            return None;
        }
        // SAFETY: `at + WORDS` is within `words`. `get_mut` would test that sum, from
        // which the verifier of Linux 6.1 learns nothing about `at`.
        Some(unsafe { &mut *self.words.as_mut_ptr().add(at).cast() })
    }

    /// The records, in the order of their first samples; a context precedes its records.
    pub fn records(&self) -> Records<'_> {
        Records::new(self.used())
    }

    /// The words that hold records.
    pub fn used(&self) -> &[u64] {
        &self.words[..(self.head.used_words as usize).min(self.words.len())]
    }

    pub fn clear(&mut self) {
        bytemuck::write_zeroes(self.head);
    }
}

/// A plain store that LLVM cannot turn into a call to BPF's byte-by-byte `memcpy`.
#[inline(always)]
fn store(word: &mut u64, value: u64) {
    // SAFETY: a reference is valid for writes.
    unsafe { core::ptr::write_volatile(word, value) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Context { at: ContextRef, identity: &'a Identity, info: &'a ContextInfo },
    Stack { context: ContextRef, count: u32, stack: Stack<'a> },
    Samples { kind: Kind, context: ContextRef, count: u32, values: &'a [u64], key: &'a [u64] },
}

/// Reads a half. It stops at the first word that is not a record.
#[derive(Clone)]
pub struct Records<'a> {
    rest: &'a [u64],
    at: usize,
}

impl<'a> Records<'a> {
    pub fn new(words: &'a [u64]) -> Self {
        Self { rest: words, at: 0 }
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        let tag = *self.rest.first()?;
        let kind = Kind::from_bits(tag >> 13 & 7)?;
        let (record, rest) = self.rest.split_at_checked(tag as usize & 0x1fff)?;
        let (values, key) = record.get(1..)?.split_at_checked(kind.value_words())?;
        let (trailer, rest) =
            rest.split_at_checked(if kind == Kind::Stack { values[1] as usize } else { 0 })?;
        let at = ContextRef(self.at as u16);
        (self.rest, self.at) = (rest, self.at + record.len() + trailer.len());
        let (context, count) = (ContextRef((tag >> 16) as u16), (tag >> 32) as u32);
        Some(match kind {
            Kind::Context => Record::Context {
                at,
                identity: bytemuck::try_from_bytes(bytemuck::cast_slice(key)).ok()?,
                info: bytemuck::from_bytes(bytemuck::cast_slice(values)),
            },
            Kind::Stack => {
                Record::Stack { context, count, stack: Stack::new(values, key, trailer)? }
            }
            _ => Record::Samples { kind, context, count, values, key },
        })
    }
}
