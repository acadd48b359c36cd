//! Bounds how often news of processes may wake rperf.
//!
//! After a quiet spell, news is heard within milliseconds, in time to open the files of a process
//! that is about to exit. In a storm of programs that rperf already knows, it is heard rarely.

const MILLISECOND: u64 = 1_000_000;
const SHORTEST_GAP: u64 = 2 * MILLISECOND;
const USEFUL_WAKE_COST: u64 = 10 * MILLISECOND;
const USELESS_WAKE_COST: u64 = 250 * MILLISECOND;
const CREDIT: u64 = 40 * USELESS_WAKE_COST;

#[derive(Default)]
pub struct Pacing {
    /// When all wakes so far will have been paid for.
    paid_until: u64,
}

impl Pacing {
    pub fn charge(&mut self, now: u64, found_a_file: bool) {
        let cost = if found_a_file { USEFUL_WAKE_COST } else { USELESS_WAKE_COST };
        self.paid_until = self.paid_until.max(now) + cost;
    }

    pub fn quiet_until(&self, now: u64) -> u64 {
        (now + SHORTEST_GAP).max(self.paid_until.saturating_sub(CREDIT))
    }
}
