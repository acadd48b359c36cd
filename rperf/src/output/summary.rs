//! The words that head a table, in plain text and the TUI alike.

use std::time::Duration;

use super::columns::Sheet;
use super::units::{self, Measure};
use crate::machine::{Rate, adds_up_across_core_types};
use crate::profile::{BranchStats, EventInfo, Overhead};
use crate::view::Cuts;
use crate::view::names::printable;

pub fn rate(event: &EventInfo) -> Option<String> {
    event.rate.map(|rate| match rate {
        Rate::Frequency(hertz) => format!("{hertz} Hz"),
        Rate::Period(period) => format!("every {}", units::period(period, Measure::of(event))),
    })
}

/// Rounded down, so that 100% means all.
pub fn whole_stacks(whole: u64, samples: u64) -> Option<String> {
    let percent = (100 * u128::from(whole)).checked_div(samples.into())?;
    Some(format!("{percent}% whole stacks"))
}

/// Why stacks were cut, with each reason's share of all samples.
pub fn cut_stacks(cuts: &Cuts, samples: u64) -> Option<String> {
    let reasons = cuts.ranked().into_iter().map(|(reason, cut)| {
        match 100.0 * cut as f64 / samples.max(1) as f64 {
            ..0.05 => format!("<0.1% {}", reason.explanation()),
            share => format!("{share:.1}% {}", reason.explanation()),
        }
    });
    (cuts.samples() > 0).then(|| format!("Cut stacks: {}", reasons.collect::<Vec<_>>().join(", ")))
}

/// What follows the number of lost samples.
pub fn lost_period(period: u64, event: &EventInfo) -> String {
    match period {
        0 => String::new(),
        _ => format!(" ({})", units::period(period, Measure::of(event))),
    }
}

/// The shares of branches that were mispredicted, and whose type is not known.
pub fn branch_facts(stats: &BranchStats) -> impl Iterator<Item = String> {
    let facts = [(stats.mispredicted(), "mispredicted"), (stats.untyped(), "untyped")];
    let total = stats.total().max(1) as f64;
    let facts = facts.into_iter().filter(|(count, _)| *count > 0);
    facts.map(move |(count, what)| format!("{:.1}% {what}", 100.0 * count as f64 / total))
}

pub fn cost(overhead: &Overhead) -> String {
    let time = |seconds: f64| units::nanoseconds((seconds * 1e9) as u64);
    let (own, bpf, memory) = (
        time(overhead.cpu_seconds),
        time(overhead.bpf_seconds),
        units::bytes(overhead.kernel_bytes),
    );
    format!("rperf has used {own} of CPU, {bpf} in BPF, and {memory} of kernel memory")
}

impl Sheet<'_> {
    /// How many samples of what the table has, how they were taken, and what was missed.
    pub fn sampling(&self, duration: Duration) -> Vec<String> {
        let (table, event) = (self.table, &self.profile.layout.events[self.table.event]);
        let mut facts =
            vec![format!("Samples: {} of event '{}'", table.total.samples, printable(&table.name))];
        facts.extend(rate(event));
        facts.extend(
            (!duration.is_zero())
                .then(|| format!("in {}", units::nanoseconds(duration.as_nanos() as u64))),
        );
        facts.push(format!("{} lost{}", table.lost, lost_period(table.lost_period, event)));
        facts.extend(
            (table.unsampled > 0).then(|| {
                format!("{} unsampled", units::period(table.unsampled, Measure::of(event)))
            }),
        );
        facts
    }

    /// Which core types the table covers, on a machine with several.
    pub fn coverage(&self) -> Option<String> {
        let layout = Some(&self.profile.layout).filter(|layout| layout.is_hybrid())?;
        let name = |core_type: usize| printable(&layout.core_types[core_type].name);
        Some(
            match self
                .table
                .core_type
                .map(|core_type| (name(core_type), &layout.core_types[core_type].cpus))
            {
                Some((name, cpus)) if cpus.is_empty() => name.into_owned(),
                Some((name, cpus)) => format!("{name} (CPU {})", printable(cpus)),
                None => {
                    let share =
                        |period| 100.0 * period as f64 / self.table.total.period.max(1) as f64;
                    let parts = self.table.by_core_type.iter().map(|&(core_type, count)| {
                        format!("{} {:.1}%", name(core_type), share(count.period))
                    });
                    format!("merged: {}", parts.collect::<Vec<_>>().join(" + "))
                }
            },
        )
    }

    /// The share that passes the filter, if there is one.
    pub fn filtered(&self) -> Option<String> {
        let share = 100.0 * self.table.shown.period as f64 / self.table.total.period.max(1) as f64;
        (!self.options.filter.is_empty()).then(|| format!("{share:.1}% pass the filter"))
    }

    /// What could mislead a reader of this event's tables.
    pub fn cautions(&self) -> Vec<String> {
        let layout = &self.profile.layout;
        let event = &layout.events[self.table.event];
        let (name, mut cautions) = (printable(&event.name), Vec::new());
        let runs_on: Vec<_> = event
            .core_types()
            .map(|(core_type, _)| printable(&layout.core_types[core_type].name))
            .collect();
        if runs_on.len() < layout.core_types.len() {
            cautions.push(format!("{name} is counted only on {}", runs_on.join(", ")));
        }
        if self.table.is_merged() && !adds_up_across_core_types(&event.name) {
            cautions.push(format!(
                "{name} means different things on each core type: added, not scaled"
            ));
        }
        cautions
    }
}
