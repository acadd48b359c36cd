//! How far a share that was sampled may be from the true one.

use super::Table;
use crate::profile::{Count, Profile};

/// With fewer samples, a share may be off by more than two fifths of itself.
const FEW_SAMPLES: u64 = 25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// In percent, as are the ends of its 95% confidence interval.
    pub share: f64,
    pub range: [f64; 2],
    pub is_rough: bool,
}

impl Table {
    /// `None` if every event was counted, or if the profile does not say that it was sampled.
    pub fn estimate(&self, count: Count, profile: &Profile) -> Option<Estimate> {
        profile.layout.events[self.event].rate?;
        if count.samples == 0 || self.total.samples == self.total.period {
            return None;
        }
        // Wilson's interval, which holds for a few samples too.
        const Z: f64 = 1.96;
        let (hits, all) = (count.samples as f64, self.total.samples.max(count.samples) as f64);
        let spread = Z * (hits * (all - hits) / all + Z * Z / 4.0).sqrt();
        let share = self.share(count.period);
        let end = |spread: f64| share * (hits + Z * Z / 2.0 + spread) / (all + Z * Z) * all / hits;
        let range = [end(-spread), end(spread).min(100.0)];
        Some(Estimate { share, range, is_rough: count.samples < FEW_SAMPLES })
    }
}

#[cfg(test)]
mod tests {
    use crate::machine::Rate;
    use crate::profile::example::{add, empty};
    use crate::view::{Options, keys, tables};

    #[test]
    fn five_samples_are_rough_and_exact_counts_need_no_estimate() {
        let estimates = |period: u64| {
            let mut profile = empty(&["cycles"], &["cpu"]);
            profile.layout.events[0].rate = Some(Rate::Period(period));
            add(&mut profile, (0, 0), "app;app!hot", 1662, 1662 * period);
            add(&mut profile, (0, 0), "app;app!rare", 5, 5 * period);
            let options = Options { keys: vec![&keys::SYMBOL], ..Options::default() };
            let table = tables(&profile, &options).remove(0);
            [0, 1].map(|row| table.estimate(table.rows[row].own, &profile))
        };
        let [hot, rare] = estimates(1000).map(Option::unwrap);
        assert_eq!((hot.is_rough, rare.is_rough), (false, true));
        assert_eq!(rare.range.map(|end| format!("{end:.2}")), ["0.13", "0.70"]);
        assert_eq!(estimates(1), [None; 2]);
    }
}
