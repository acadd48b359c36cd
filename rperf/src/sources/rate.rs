//! How often to sample when the user does not say.

use std::time::Duration;

use crate::target::Scope;

/// What a program feels of sampling is the interrupts: at this rate they take 1% of a busy CPU.
/// It is a prime, as are all default rates.
pub const STEADY_HERTZ: u64 = 907;
/// A command may be short, so it starts at this rate, until it has so many samples or is so old.
const FIRST_HERTZ: u64 = 3989;
const FIRST_SAMPLES: u64 = 800;
const FIRST_TIME: Duration = Duration::from_millis(1500);
const LOWEST_HERTZ: u64 = 19;
/// The most samples a second, over all CPUs: of the target, and of all tasks that its events interrupt.
const TARGET_SAMPLES: u64 = 8000;
const ALL_SAMPLES: u64 = 64_000;
/// The time between two looks at the number of samples doubles from the first of these to the second.
const FIRST_CHECK: Duration = Duration::from_millis(250);
const LATER_CHECKS: Duration = Duration::from_secs(2);

/// The rate that keeps the total bounded even if every CPU is busy.
fn for_all(cpus: usize) -> u64 {
    prime_below((TARGET_SAMPLES / cpus.max(1) as u64).clamp(LOWEST_HERTZ, STEADY_HERTZ))
}

/// The rate to begin with.
pub fn first_hertz(scope: &Scope, cpus: usize) -> u64 {
    match scope {
        Scope::Command => FIRST_HERTZ,
        Scope::Machine => for_all(cpus),
        Scope::Tasks { .. } | Scope::Cgroups(_) => STEADY_HERTZ,
    }
}

/// Fits the default rate to the number of CPUs that the target keeps busy.
pub struct AdaptiveRate {
    hertz: u64,
    /// Whether busy CPUs can be too many for the steady rate.
    is_large_host: bool,
    /// The samples since the last check: of the target, and of all tasks.
    recent: (u64, u64),
    total: u64,
    /// Times since sampling began.
    checked_at: Duration,
    due: Duration,
}

impl AdaptiveRate {
    pub fn new(hertz: u64, cpus: usize) -> Self {
        let (is_large_host, checked_at) = (for_all(cpus) < STEADY_HERTZ, Duration::ZERO);
        Self { hertz, is_large_host, recent: (0, 0), total: 0, checked_at, due: FIRST_CHECK }
    }

    pub fn saw(&mut self, of_target: u64, of_all: u64) {
        self.recent = (self.recent.0 + of_target, self.recent.1 + of_all);
        self.total += of_target;
    }

    /// When to call [`check`](Self::check) next, unless the rate can no longer change.
    pub fn due(&self) -> Option<Duration> {
        (self.is_large_host || self.hertz != STEADY_HERTZ).then_some(self.due)
    }

    /// The new rate, if it is time for one.
    pub fn check(&mut self, now: Duration) -> Option<u64> {
        self.due().filter(|&due| now >= due)?;
        let elapsed = now - std::mem::replace(&mut self.checked_at, now);
        self.due = now + (2 * elapsed).min(LATER_CHECKS);
        let (of_target, of_all) = std::mem::take(&mut self.recent);
        if self.hertz == FIRST_HERTZ && self.total < FIRST_SAMPLES && now < FIRST_TIME {
            return None;
        }
        let busy_cpus = |samples: u64| samples as f64 / elapsed.as_secs_f64() / self.hertz as f64;
        let fitting = f64::min(
            TARGET_SAMPLES as f64 / busy_cpus(of_target),
            ALL_SAMPLES as f64 / busy_cpus(of_all),
        );
        let wanted = prime_below((fitting as u64).clamp(LOWEST_HERTZ, STEADY_HERTZ));
        // Each change opens the events anew, which a small one is not worth.
        let is_close = (0.8..1.5).contains(&(wanted as f64 / self.hertz as f64));
        (!is_close).then(|| {
            self.hertz = wanted;
            wanted
        })
    }
}

/// The largest prime up to `limit`, or 1.
pub fn prime_below(limit: u64) -> u64 {
    let is_prime = |number: &u64| (2..=number.isqrt()).all(|factor| !number.is_multiple_of(factor));
    (1..=limit).rev().find(is_prime).unwrap_or(1)
}

/// The periods of timers and frame loops, in microseconds.
const ROUND_PERIODS: [f64; 19] = [
    1e2,
    2e2,
    2.5e2,
    5e2,
    1e3,
    2e3,
    4e3,
    5e3,
    1e4,
    1e6 / 60.0,
    2e4,
    2.5e4,
    4e4,
    5e4,
    1e5,
    2e5,
    2.5e5,
    5e5,
    1e6,
];

/// A clock's period in nanoseconds, within half a percent of `hertz`, that is in step with no round
/// period. Any whole number of hertz would hit a loop of one second at the same few points.
pub fn period_out_of_step(hertz: u64) -> u64 {
    let nominal = 1e9 / hertz as f64;
    let candidates = (-100..=100).map(|step| (nominal * (1.0 + f64::from(step) * 4.99e-5)) as u64);
    let worst = |&period: &u64| {
        let spreads = ROUND_PERIODS.iter().map(|round| spread(period as f64 / (1e3 * round)));
        spreads.fold(f64::MAX, f64::min)
    };
    candidates
        .map(|period| (worst(&period), period))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(1, |it| it.1)
}

/// How evenly the first thousands of samples spread over a loop, if each comes `step` turns after
/// the last. They bunch up where the continued fraction of `step` has a large term.
fn spread(step: f64) -> f64 {
    let (mut rest, mut samples, mut largest) = (step.fract(), 1.0, 1.0_f64);
    // While samples are still on their first way round the loop, they are evenly spaced anyway.
    let mut is_first_turn = step < 1.0;
    while samples < 2000.0 {
        let term = (1.0 / rest.max(1e-9)).floor();
        (rest, samples) = ((1.0 / rest.max(1e-9)).fract(), samples * (term + 0.5));
        if !std::mem::take(&mut is_first_turn) {
            largest = largest.max(term);
        }
    }
    1.0 / largest
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share that so many samples give to the first tenth of a loop, at the worst phase.
    fn worst_error(period: u64, loop_nanoseconds: u64, samples: u64) -> f64 {
        let error = |phase: u64| {
            let at = |sample| (phase * loop_nanoseconds / 37 + sample * period) % loop_nanoseconds;
            let hits = (0..samples).filter(|&sample| at(sample) < loop_nanoseconds / 10).count();
            (100.0 * hits as f64 / samples as f64 - 10.0).abs()
        };
        (0..37).map(error).fold(0.0, f64::max)
    }

    /// The rate after each check, for a target that keeps so many CPUs busy until that check.
    fn rates(scope: Scope, cpus: usize, busy: &[f64]) -> Vec<u64> {
        let mut rate = AdaptiveRate::new(first_hertz(&scope, cpus), cpus);
        let next = |&busy: &f64| {
            if let Some(due) = rate.due() {
                let samples = busy * rate.hertz as f64 * (due - rate.checked_at).as_secs_f64();
                rate.saw(samples as u64, samples as u64);
                rate.check(due);
            }
            rate.hertz
        };
        busy.iter().map(next).collect()
    }

    #[test]
    fn a_command_starts_fast_until_it_has_enough_samples() {
        assert_eq!(rates(Scope::Command, 2, &[1.0, 2.0]), [907, 907]);
        assert_eq!(rates(Scope::Command, 2, &[0.1, 1.0]), [3989, 907]);
        assert_eq!(rates(Scope::Command, 2, &[0.0; 3]), [3989, 3989, 907]);
    }

    #[test]
    fn the_rate_follows_the_busy_cpus_of_a_large_host() {
        let busy = [1.0, 64.0, 60.0, 16.0, 0.0];
        assert_eq!(rates(Scope::Cgroups(Vec::new()), 64, &busy), [907, 113, 113, 499, 907]);
        assert_eq!([2, 64, 1024].map(|cpus| first_hertz(&Scope::Machine, cpus)), [907, 113, 19]);
    }

    #[test]
    fn no_default_rate_is_in_step_with_a_round_period() {
        assert!(worst_error(250_000, 1_000_000, 12_000) > 5.0);
        assert!(worst_error(1_000_000_000 / 19, 1_000_000_000, 1140) > 4.0);
        for (hertz, seconds) in [(FIRST_HERTZ, 3), (STEADY_HERTZ, 5), (127, 20), (19, 60), (9, 120)]
        {
            let period = period_out_of_step(hertz);
            assert!(period.abs_diff(1_000_000_000 / hertz) * 200 <= period + 200);
            for round in ROUND_PERIODS {
                let error = worst_error(period, (1e3 * round) as u64, hertz * seconds);
                assert!(error < 1.0, "{hertz} Hz is off by {error} points on a loop of {round} µs");
            }
        }
    }
}
