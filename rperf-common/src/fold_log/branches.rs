//! A branch stack in the log: one record of exact counters for its thread, and one for each pair.

use super::{ContextRef, Kind, Log, MAX_RECORD_WORDS, ONE_SAMPLE};
use crate::branch::{COUNTERS, Entry, MAX_ENTRIES, classify};
use crate::verifier::{opaque, repeat};

const PAIR_WORDS: usize = 4;
/// The counters have 32 bits, so a record serves only for this many runs.
const RUNS_BITS: u32 = 25;

impl Log<'_> {
    /// Counts the first `count` entries. `runs` is the event's [`Tally::runs`](super::Tally::runs).
    ///
    /// `None` means that there was no room for the pairs; the counters go on all the same. Otherwise
    /// there is room for one more record.
    #[inline(always)]
    pub fn fold_branches(
        &mut self,
        context: ContextRef,
        entries: &[Entry; MAX_ENTRIES],
        count: usize,
        flag_mask: u64,
        runs: u64,
    ) -> Option<()> {
        let at = self.find_or_append(Kind::BranchCounts, context, &[runs >> RUNS_BITS])?;
        let needed = self.head.used_words as usize + PAIR_WORDS * count + MAX_RECORD_WORDS;
        let has_room = needed <= self.words.len();
        let record = self.record(at)?;
        record[0] += ONE_SAMPLE;
        let counters: &mut [u32] = bytemuck::cast_slice_mut(&mut record[1..=COUNTERS / 2]);
        repeat(count, move |index| {
            classify(
                entries[opaque(index) % MAX_ENTRIES],
                #[inline(always)]
                |counter| counters.get_mut(opaque(counter)).into_iter().for_each(|sum| *sum += 1),
            );
            true
        });
        has_room.then_some(())?;
        repeat(count, move |index| {
            let [from, to, flags] = entries[opaque(index) % MAX_ENTRIES];
            self.fold(Kind::Branch, context, &[from, to, flags & flag_mask], &[]).is_some()
        });
        Some(())
    }
}
