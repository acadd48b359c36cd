//! Bounds how often the programs may wake rperf for new processes, and how much stack they may copy.
//!
//! After a quiet spell rperf is woken within milliseconds, in time to open the files of a process
//! that is about to exit. In a storm of programs that it already knows, it is woken rarely.

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;
const SHORTEST_GAP: u64 = 2 * MILLISECOND;
const WAKE_COST: u64 = 250 * MILLISECOND;
const CREDIT: u64 = 40 * WAKE_COST;
/// Stack that may be copied for unfinished walks, in bytes a second for each CPU.
const COPY_RATE: u64 = 128 << 20;
/// When this much waits to be decoded, stacks are cut instead, which leaves room for their samples.
const MAX_WAITING_COPIES: usize = 64 << 20;

#[derive(Default)]
pub struct Pacing {
    /// What the drains since the last [`next`](Self::next) have found.
    pub was_woken: bool,
    pub has_new_program: bool,
    pub copied_bytes: u64,
    /// When all wakes so far will have been paid for, and all copies.
    wakes_paid_until: u64,
    copies_paid_until: u64,
    /// Until then, wakes are free.
    eager_until: u64,
    missed_files: u64,
}

pub struct Pace {
    pub quiet_until: u64,
    /// For a program file that may be unknown.
    pub urgent_from: u64,
    pub may_copy: bool,
}

impl Pacing {
    /// `missed_files` is the number of files so far that had gone by the time they were wanted.
    pub fn next(&mut self, now: u64, cpus: usize, waiting_bytes: usize, missed_files: u64) -> Pace {
        // A file that was missed will have successors; a new program goes on to map its libraries.
        if missed_files > std::mem::replace(&mut self.missed_files, missed_files) {
            self.eager_until = now + SECOND;
        } else if std::mem::take(&mut self.has_new_program) {
            self.eager_until = self.eager_until.max(now + 10 * MILLISECOND);
        }
        let is_eager = now < self.eager_until;
        if std::mem::take(&mut self.was_woken) && !is_eager {
            let paid_until = self.wakes_paid_until.max(now) + WAKE_COST;
            self.wakes_paid_until = paid_until.min(now + CREDIT + WAKE_COST);
        }
        let copy_time = std::mem::take(&mut self.copied_bytes) * (SECOND / cpus as u64) / COPY_RATE;
        self.copies_paid_until = self.copies_paid_until.max(now) + copy_time;

        let debt = if is_eager { 0 } else { self.wakes_paid_until.saturating_sub(CREDIT) };
        Pace {
            quiet_until: debt.max(now + SHORTEST_GAP),
            urgent_from: now + SHORTEST_GAP,
            may_copy: self.copies_paid_until < now + SECOND && waiting_bytes < MAX_WAITING_COPIES,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_wakes_rperf_rarely_until_a_file_is_missed() {
        let (mut pacing, mut now) = (Pacing::default(), 100 * CREDIT);
        let mut gap_after = |missed| {
            pacing.was_woken = true;
            let gap = pacing.next(now, 2, 0, missed).quiet_until - now;
            now += gap;
            gap / MILLISECOND
        };
        let gaps: Vec<u64> = (0..50).map(|_| gap_after(0)).collect();
        assert_eq!((gaps[0], gaps[39], gaps[49]), (2, 2, 250));
        assert_eq!(gap_after(1), 2);
    }
}
