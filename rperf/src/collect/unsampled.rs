//! Finds the period that the kernel counted and never sampled.
//!
//! The kernel throttles events, and skips the program while another one runs, and tells no one.
//! The event's own count, less the periods that the program saw, shows it.

use super::events::Counted;

#[derive(Clone)]
pub struct Unsampled {
    /// For each core type, the period of all runs of the program.
    seen: Vec<u64>,
    runs: u64,
    /// The count, and the shortfall that has been reported or written off, at the last check.
    counted: u64,
    settled: u64,
}

impl Unsampled {
    pub fn new(core_types: usize) -> Self {
        Self { seen: vec![0; core_types], runs: 0, counted: 0, settled: 0 }
    }

    pub fn saw(&mut self, core_type: usize, runs: u64, period: u64) {
        self.seen[core_type] += period;
        self.runs += runs;
    }

    /// Each core type's unsampled period since the last check; none if it is only noise.
    ///
    /// `counted` must have been read before the last drain. `period` is the event's, if it is fixed.
    pub fn check(&mut self, counted: &Counted, period: Option<u64>) -> Vec<u64> {
        let seen: u64 = self.seen.iter().sum();
        let fresh = counted.total.saturating_sub(seen).saturating_sub(self.settled);
        let interval =
            counted.total.saturating_sub(std::mem::replace(&mut self.counted, counted.total));
        // Each descriptor is part of the way to its next sample.
        let in_progress = (period.unwrap_or(2 * seen / self.runs.max(1)).max(1) - 1)
            .saturating_mul(counted.descriptors);
        if fresh <= in_progress {
            return Vec::new();
        }
        self.settled += fresh;
        // A timer that fires late skips a beat now and then.
        if fresh <= interval / 50 {
            return Vec::new();
        }
        let share = |(core_type, &seen): (usize, &u64)| match counted.by_core_type.is_empty() {
            true => seen,
            false => counted.by_core_type.get(&core_type).unwrap_or(&0).saturating_sub(seen),
        };
        let mut shares: Vec<u128> =
            self.seen.iter().enumerate().map(share).map(u128::from).collect();
        shares[0] += u128::from(shares.iter().all(|&share| share == 0));
        let total: u128 = shares.iter().sum();
        shares.iter().map(|share| (u128::from(fresh) * share / total) as u64).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(big: u64, little: u64) -> Counted {
        Counted {
            total: big + little,
            by_core_type: [(0, big), (1, little)].into_iter().collect(),
            descriptors: 2,
        }
    }

    #[test]
    fn reports_a_shortfall_once_and_where_it_arose() {
        let mut unsampled = Unsampled::new(2);
        unsampled.saw(0, 100, 10_000);
        unsampled.saw(1, 100, 10_000);
        assert_eq!(unsampled.check(&counted(10_050, 10_070), Some(100)), [0u64; 0]);
        unsampled.saw(0, 100, 10_000);
        assert_eq!(unsampled.check(&counted(20_000, 15_000), Some(100)), [0, 5000]);
        assert_eq!(unsampled.check(&counted(20_000, 15_000), Some(100)), [0u64; 0]);
    }
}
