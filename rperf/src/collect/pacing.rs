//! Bounds how often news of processes may wake rperf.
//!
//! After a quiet spell, news is heard within milliseconds, in time to open the files of a process
//! that is about to exit. In a storm of programs that rperf already knows, it is heard rarely.

const MILLISECOND: u64 = 1_000_000;
const SHORTEST_GAP: u64 = 2 * MILLISECOND;
const WAKE_COST: u64 = 250 * MILLISECOND;
const CREDIT: u64 = 40 * WAKE_COST;

/// What a drain learnt about files.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Findings {
    pub opened: u64,
    /// Files that had gone by the time that they were wanted.
    pub missed: u64,
}

#[derive(Default)]
pub struct Pacing {
    /// When all wakes so far will have been paid for.
    paid_until: u64,
    /// Until then, wakes are free.
    eager_until: u64,
    findings: Findings,
}

impl Pacing {
    /// `findings` are the totals so far.
    pub fn learn(&mut self, now: u64, was_woken_by_news: bool, findings: Findings) {
        let before = std::mem::replace(&mut self.findings, findings);
        // A new program goes on to map its libraries; a file that was missed will have successors.
        if findings.missed > before.missed {
            self.eager_until = now + 1000 * MILLISECOND;
        } else if findings.opened > before.opened {
            self.eager_until = self.eager_until.max(now + 10 * MILLISECOND);
        }
        if was_woken_by_news && now >= self.eager_until {
            self.paid_until = (self.paid_until.max(now) + WAKE_COST).min(now + CREDIT + WAKE_COST);
        }
    }

    /// For news of a program file that may be unknown.
    pub fn urgent_from(&self, now: u64) -> u64 {
        now + SHORTEST_GAP
    }

    pub fn quiet_until(&self, now: u64) -> u64 {
        let debt = if now < self.eager_until { 0 } else { self.paid_until.saturating_sub(CREDIT) };
        self.urgent_from(now).max(debt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_is_heard_rarely_until_a_file_is_missed() {
        let (mut pacing, mut now) = (Pacing::default(), 100 * CREDIT);
        let mut gap_after = |missed| {
            pacing.learn(now, true, Findings { opened: 0, missed });
            let gap = pacing.quiet_until(now) - now;
            now += gap;
            gap / MILLISECOND
        };
        let gaps: Vec<u64> = (0..50).map(|_| gap_after(0)).collect();
        assert_eq!((gaps[0], gaps[39], gaps[49]), (2, 2, 250));
        assert_eq!(gap_after(1), 2);
    }
}
