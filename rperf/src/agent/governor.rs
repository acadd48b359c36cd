//! Lowers the sampling rate while rperf costs more than it may, and restores it afterwards.

use std::time::Instant;

use crate::machine::Rate;

/// How far a fixed period is stretched. A frequency goes down to 1 Hz.
const MAX_PERIOD_SLOWDOWN: u64 = 1024;
/// The rate is doubled after this many checks in a row that leave room for twice the cost, and a margin.
const CALM_CHECKS: u32 = 3;
const CALM_SHARE: f64 = 0.4;

pub struct Governor {
    asked: Vec<Rate>,
    /// In CPUs.
    budget: f64,
    /// A power of two.
    slowdown: u64,
    /// `None` after a start, whose one-time cost says nothing about the rate.
    last: Option<(Instant, f64)>,
    calm_checks: u32,
}

impl Governor {
    pub fn new(asked: Vec<Rate>, budget: f64) -> Self {
        Self { asked, budget, slowdown: 1, last: None, calm_checks: 0 }
    }

    pub fn slowdown(&self) -> u64 {
        self.slowdown
    }

    pub fn rates(&self) -> Vec<Rate> {
        let slowed = |rate: &Rate| match *rate {
            Rate::Frequency(hertz) => Rate::Frequency((hertz / self.slowdown).max(1)),
            Rate::Period(period) => {
                Rate::Period(period.saturating_mul(self.slowdown).min(i64::MAX as u64))
            }
        };
        self.asked.iter().map(slowed).collect()
    }

    /// Takes the CPU seconds spent so far. If the rates are to change, gives the cost that decided it.
    pub fn check(&mut self, now: Instant, spent: f64) -> Option<f64> {
        let (then, before) = self.last.replace((now, spent))?;
        let cost = (spent - before) / (now - then).as_secs_f64();
        self.calm_checks =
            if cost < CALM_SHARE * self.budget { self.calm_checks.saturating_add(1) } else { 0 };
        let slowdown = if cost > self.budget {
            let excess = ((cost / self.budget).ceil() as u64).clamp(2, 16);
            (self.slowdown * excess.next_power_of_two()).min(self.max_slowdown())
        } else if self.calm_checks >= CALM_CHECKS {
            (self.slowdown / 2).max(1)
        } else {
            self.slowdown
        };
        (slowdown != self.slowdown).then(|| {
            (self.slowdown, self.last, self.calm_checks) = (slowdown, None, 0);
            cost
        })
    }

    fn max_slowdown(&self) -> u64 {
        let most = |rate: &Rate| match *rate {
            Rate::Frequency(hertz) => 1 << hertz.max(1).ilog2(),
            Rate::Period(_) => MAX_PERIOD_SLOWDOWN,
        };
        self.asked.iter().map(most).max().unwrap_or(1)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_rate_follows_the_cost_down_and_back_up() {
        let mut governor = Governor::new(vec![Rate::Frequency(19)], 0.01);
        let (mut now, mut spent) = (Instant::now(), 0.0);
        let mut settle = |cost_at_full_rate: f64| {
            let mut last_change = 0;
            for check in 0..40 {
                now += Duration::from_secs(1);
                spent += cost_at_full_rate / governor.slowdown() as f64;
                governor.check(now, spent).inspect(|_| last_change = check);
            }
            assert!(last_change < 20, "the rate swings");
            governor.rates()[0]
        };
        let rates = [0.009, 0.03, 5.0, 0.015, 0.001].map(&mut settle);
        assert_eq!(rates, [19, 4, 1, 9, 19].map(Rate::Frequency));
    }
}
