//! Finds the period that the kernel counted and never sampled.
//!
//! The kernel throttles events, and skips a BPF program while another one runs, and tells no one.
//! The event's own count, less the periods of its samples, shows it.

use rperf_common::fold_log::Tally;

use super::events::Counted;

pub fn why(is_software: bool) -> &'static str {
    if is_software {
        "some time is unsampled: the kernel throttled the event, or its timer was held up by the \
         hypervisor, by disabled interrupts or by another BPF program"
    } else {
        "some events are unsampled: the kernel throttled them (raise -c), they took turns on too few \
         counters (sample fewer), or another BPF program was running"
    }
}

pub fn starved(event: &str) -> String {
    format!(
        "{event} found no free counter on some CPUs, and has no samples there; sample fewer events"
    )
}

/// The account of one event on one CPU.
#[derive(Clone, Copy, Default)]
pub struct Unsampled {
    /// The periods of all samples, and their number.
    pub seen: u64,
    runs: u64,
    /// The periods of the target's samples, and of all, since the last check.
    recent: (u64, u64),
    /// The count, and the shortfall that has been reported or written off, at the last check.
    counted: u64,
    settled: u64,
    /// The part of the target that has been too small to report so far.
    pending: u64,
}

impl Unsampled {
    pub fn saw(&mut self, tally: &Tally) {
        (self.seen, self.runs) = (self.seen + tally.period, self.runs + tally.runs);
        self.recent.0 += tally.period - tally.filtered_period;
        self.recent.1 += tally.period;
    }

    /// The target's unsampled period since the last check; 0 if it is only noise.
    ///
    /// `counted` must have been read before the last drain. `period` is the event's, if it is fixed.
    pub fn check(&mut self, counted: Counted, period: Option<u64>, is_filtered: bool) -> u64 {
        let fresh = counted.count.saturating_sub(self.seen).saturating_sub(self.settled);
        let interval =
            counted.count.saturating_sub(std::mem::replace(&mut self.counted, counted.count));
        let (of_target, of_all) = std::mem::take(&mut self.recent);
        let period = period.unwrap_or(2 * self.seen / self.runs.max(1)).max(1);
        if fresh <= (period - 1).saturating_mul(counted.descriptors) {
            return 0;
        }
        self.settled += fresh;
        // A timer that fires late skips a beat now and then.
        if fresh <= interval / 50 {
            return 0;
        }
        self.pending += match is_filtered {
            // The event counts other tasks too, and the samples tell how much of it was the target.
            true => (u128::from(fresh) * u128::from(of_target) / u128::from(of_all.max(1))) as u64,
            false => fresh,
        };
        if self.pending / 4 < period { 0 } else { std::mem::take(&mut self.pending) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(count: u64) -> Counted {
        Counted { count, descriptors: 1, ..Counted::default() }
    }

    #[test]
    fn reports_a_shortfall_once() {
        let (mut account, tally) =
            (Unsampled::default(), Tally { runs: 100, period: 10_000, ..Tally::default() });
        account.saw(&tally);
        assert_eq!(account.check(counted(10_070), Some(100), false), 0);
        account.saw(&tally);
        assert_eq!(account.check(counted(25_000), Some(100), false), 5000);
        assert_eq!(account.check(counted(25_000), Some(100), false), 0);
    }

    #[test]
    fn the_target_gets_only_its_share() {
        let mut account = Unsampled::default();
        account.saw(&Tally {
            runs: 100,
            period: 10_000,
            filtered_period: 7500,
            ..Tally::default()
        });
        assert_eq!(account.check(counted(14_000), Some(100), true), 1000);
    }
}
