//! From the kernel's raw numbers to counts: the one place where anything is scaled.
//!
//! A counter that follows a task is enabled wherever the task runs, and running only on its own
//! CPUs. The usual factor, enabled over running, would therefore invent counts for the time on other
//! core types. The factor here is the time on the counter's own CPUs over its running time.

use std::ops::Add;
use std::time::Duration;

use super::Plan;

/// What one PMU has counted of one event in one place.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Raw {
    /// Indices into the plan's cgroups, events and places.
    pub cgroup: usize,
    pub event: usize,
    pub place: usize,
    pub count: u64,
    /// Nanoseconds on a counter.
    pub running: u64,
    /// Nanoseconds in which there was something to count.
    pub wanted: u64,
    /// `wanted` comes from another event, which starts, stops and is read at slightly other times.
    pub is_clocked: bool,
    /// How far that event went on while the counters were being read.
    pub lag: u64,
    /// It is pinned and lost its counter somewhere, so that the count is not whole.
    pub is_evicted: bool,
}

/// Everything counted since the start of a run.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub elapsed: Duration,
    /// The same ones in every snapshot of a run. An event that the kernel refused has none.
    pub raws: Vec<Raw>,
    /// The target's nanoseconds in each place, for each cgroup. Empty if they were not measured.
    pub times: Vec<Vec<u64>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub value: f64,
    pub running: u64,
    /// More than `running` only if the counter was multiplexed.
    pub wanted: u64,
}

/// The counts of one run, or of one interval.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub elapsed: Duration,
    /// The command's user and system time, once it has ended.
    pub cpu_times: Option<[Duration; 2]>,
    /// By cgroup, event and place; `None` where the event is not supported.
    pub counts: Vec<Vec<Vec<Option<Count>>>>,
    pub times: Vec<Vec<u64>>,
}

impl Raw {
    fn is_multiplexed(&self) -> bool {
        // Counters take turns of at least a millisecond, so less than half of one is skew.
        let skew =
            if self.is_clocked && self.running > 0 { 500_000.max(self.wanted / 100) } else { 0 };
        self.wanted.saturating_sub(self.running) > skew + self.lag
    }

    fn corrected(&self, scale: bool) -> Count {
        if self.is_evicted {
            return Count { value: 0.0, running: 0, wanted: self.wanted.max(1) };
        }
        let wanted = if self.is_multiplexed() { self.wanted } else { self.running };
        let factor =
            if scale && self.running > 0 { wanted as f64 / self.running as f64 } else { 1.0 };
        Count { value: self.count as f64 * factor, running: self.running, wanted }
    }

    fn since(&self, earlier: &Raw) -> Raw {
        Raw {
            count: self.count.saturating_sub(earlier.count),
            running: self.running.saturating_sub(earlier.running),
            wanted: self.wanted.saturating_sub(earlier.wanted),
            // What a late reading took early is missing from the next interval.
            lag: earlier.lag,
            ..*self
        }
    }
}

impl Count {
    /// There was something to count, and never a free counter. With nothing to count, 0 is exact.
    pub fn is_missed(&self) -> bool {
        self.running == 0 && self.wanted > 0
    }
}

impl Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            running: self.running + other.running,
            wanted: self.wanted + other.wanted,
        }
    }
}

impl Tally {
    /// What happened between two snapshots. The default snapshot stands for the start.
    pub fn between(earlier: &Snapshot, later: &Snapshot, plan: &Plan) -> Self {
        let events = vec![vec![None; plan.places.len()]; plan.events.len()];
        let mut counts = vec![events; plan.cgroups.len().max(1)];
        for (index, raw) in later.raws.iter().enumerate() {
            let raw = earlier
                .raws
                .get(index)
                .map_or(Raw { lag: 0, ..*raw }, |earlier| raw.since(earlier));
            let count: &mut Option<Count> = &mut counts[raw.cgroup][raw.event][raw.place];
            *count = Some(count.unwrap_or_default() + raw.corrected(plan.scale));
        }
        let mut times = later.times.clone();
        for (time, before) in times.iter_mut().flatten().zip(earlier.times.iter().flatten()) {
            *time = time.saturating_sub(*before);
        }
        Self { elapsed: later.elapsed - earlier.elapsed, cpu_times: None, counts, times }
    }
}

/// The mean of several runs, and how far the true mean may be from it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mean {
    pub value: f64,
    /// The standard error.
    pub error: f64,
}

impl Mean {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let (mut runs, mut value, mut squares) = (0.0, 0.0, 0.0);
        for next in values {
            runs += 1.0;
            let step = next - value;
            value += step / runs;
            squares += step * (next - value);
        }
        let error = if runs > 1.0 { f64::sqrt(squares / (runs - 1.0) / runs) } else { 0.0 };
        (runs > 0.0).then_some(Self { value, error })
    }

    pub fn error_percent(&self) -> f64 {
        if self.value > 0.0 { 100.0 * self.error / self.value } else { 0.0 }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, error: self.error * factor }
    }
}
