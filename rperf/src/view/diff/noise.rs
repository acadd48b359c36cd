//! Whether two counts differ by more than chance explains. `docs/diff.md` states the rule.
//!
//! Samples are Poisson events. If the true amounts are equal, each sample of a row comes from a
//! side with a chance that depends only on the two periods, so the split is binomial. Chernoff's
//! bound on its tail holds for any count and any two rates; a normal approximation does not.

use super::Change;
use crate::machine::Rate;
use crate::profile::Count;

/// The chance, at most, that any unchanged row of a table is taken for a change.
const FALSE_ALARMS: f64 = 0.05;

/// How one side of a table was sampled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sampling {
    /// What the rate implies, for when there are no samples to tell.
    asked_period: Option<f64>,
    periods: f64,
    squares: f64,
    samples: f64,
    /// The period that is in no row.
    missing: f64,
}

impl Sampling {
    pub fn new(rate: Option<Rate>, is_clock: bool) -> Self {
        let asked_period = rate.and_then(|rate| match rate {
            Rate::Period(period) => Some(period as f64),
            Rate::Frequency(hertz) => is_clock.then(|| 1e9 / hertz.max(1) as f64),
        });
        Self { asked_period, ..Self::default() }
    }

    pub fn add(&mut self, count: Count) {
        let (period, samples) = (count.period as f64, count.samples.max(1) as f64);
        self.periods += period;
        self.squares += period * period / samples;
        self.samples += samples;
    }

    /// Adds period that was lost or never sampled.
    pub fn miss(&mut self, period: u64) {
        self.missing += period as f64;
    }

    /// The period of equal samples that would vary as much as these do.
    fn period(&self) -> Option<f64> {
        (self.periods > 0.0).then(|| self.squares / self.periods).or(self.asked_period)
    }

    /// How many times more there was than the rows show.
    fn shortfall(&self) -> f64 {
        1.0 + self.missing / self.periods.max(1.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Noise {
    pub sides: [Sampling; 2],
    /// The percentage by which the same code may differ from run to run.
    pub jitter: f64,
}

impl Noise {
    /// Judges one of `tests` pairs that are looked at together.
    pub fn judge(&self, counts: [Count; 2], tests: usize) -> Change {
        let [before, after] = counts;
        let (low, high) = if before.period <= after.period { (0, 1) } else { (1, 0) };
        // Of an empty side whose rate is not known, nothing better can be assumed.
        let usual = |side: usize| self.sides[side].period().or(self.sides[1 - side].period());
        let usual = [0, 1].map(|side| usual(side).unwrap_or(0.0).max(1.0));
        // Code whose samples are heavier than usual on one side may be so on the other.
        let mean = |side: usize| counts[side].period as f64 / counts[side].samples.max(1) as f64;
        let heaviness = (mean(0) / usual[0]).max(mean(1) / usual[1]).max(1.0);
        let [low_period, high_period] = [low, high].map(|side| usual[side] * heaviness);
        let few = counts[low].period as f64 / low_period;
        let many = counts[high].period as f64 / high_period;
        // The greatest odds of a sample being on the higher side, if nothing has changed.
        let allowed = (1.0 + self.jitter / 100.0) * self.sides[low].shortfall();
        let odds = allowed * low_period / high_period;
        let surprise = |seen: f64, chance: f64| match seen > 0.0 {
            true => seen * (seen / ((few + many) * chance)).ln(),
            false => 0.0,
        };
        let evidence = surprise(many, odds / (1.0 + odds)) + surprise(few, 1.0 / (1.0 + odds));
        let needed = (2.0 * tests.max(1) as f64 / FALSE_ALARMS).ln();
        Change { before, after, is_noise: many <= few * odds || evidence <= needed }
    }
}
