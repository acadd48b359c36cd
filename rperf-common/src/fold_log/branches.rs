//! A branch stack in the log: one record of exact counters for its thread, and one for each pair.

use super::{ContextRef, Kind, Log, MAX_RECORD_WORDS, ONE_SAMPLE};
use crate::branch::{COUNTERS, Entry, MAX_ENTRIES, classify, with_range};
use crate::verifier::{bpf_loop, opaque};

const PAIR_WORDS: usize = 4;
/// With the kernel's mitigations, a turn of the loop costs about as much as an entry.
const ENTRIES_A_TURN: usize = 4;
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
        self.record(at)?[0] += ONE_SAMPLE;
        bpf_loop(count.div_ceil(ENTRIES_A_TURN), move |turn| {
            // A copy, which the optimiser keeps in registers.
            let mut log = Log { head: &mut *self.head, words: &mut *self.words };
            let first = opaque(turn) % (MAX_ENTRIES / ENTRIES_A_TURN) * ENTRIES_A_TURN;
            let mut next_from =
                if first == 0 { 0 } else { entries[opaque(first - 1) % MAX_ENTRIES][0] };
            for step in 0..ENTRIES_A_TURN {
                if opaque(first + step) >= count {
                    break;
                }
                let entry = entries[first + step];
                log.count_branch(at, entry);
                if has_room {
                    log.fold(Kind::Branch, context, &with_range(entry, next_from, flag_mask), &[]);
                }
                next_from = entry[0];
            }
            true
        });
        has_room.then_some(())
    }

    #[inline(always)]
    fn count_branch(&mut self, at: usize, entry: Entry) {
        let Some(record) = self.record(at) else { return };
        let counters: &mut [u32] = bytemuck::cast_slice_mut(&mut record[1..=COUNTERS / 2]);
        classify(
            entry,
            #[inline(always)]
            |counter| counters.get_mut(opaque(counter)).into_iter().for_each(|sum| *sum += 1),
        );
    }
}
