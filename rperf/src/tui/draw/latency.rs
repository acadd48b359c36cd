//! The panel below the tables of memory accesses: where the selected row's were served, and how fast.

use ratatui::text::{Line, Span};

use super::shares;
use crate::profile::Count;
use crate::tui::pane::Pane;
use crate::tui::theme;
use crate::view::data_source::LEVELS;
use crate::view::latency::mean;

/// Each bar spans a doubling of the latency. The first and the last take in all beyond them.
const BARS: usize = 7;
const FIRST_DOUBLING: u32 = 4;

pub fn lines(pane: &Pane, width: usize) -> Vec<Line<'static>> {
    let selected = pane.selected().and_then(|row| pane.table.latencies.get(&row.codes));
    let Some(latencies) = selected else { return Vec::new() };
    let total: Count = latencies.by_level.iter().copied().sum();
    let title = format!(
        " The selected row: {} accesses, mean {} cycles, p99 {}",
        total.samples,
        mean(total),
        latencies.tail()
    );
    let mut lines = vec![Line::styled(title, theme::BOLD)];
    let levels = LEVELS.into_iter().zip(latencies.by_level.map(|count| count.samples));
    lines.extend(shares(levels.filter(|(_, samples)| *samples > 0), total.samples, width));

    let mut bars = [0u64; BARS];
    for (latency, count) in &latencies.buckets {
        let index = (latency.max(&1).ilog2().saturating_sub(FIRST_DOUBLING) as usize).min(BARS - 1);
        bars[index] = bars[index].saturating_add(count.samples);
    }
    lines.extend(bars.iter().zip(FIRST_DOUBLING..).map(|(&samples, doubling)| {
        let range = match (doubling - FIRST_DOUBLING) as usize {
            0 => format!("< {}", 2 << doubling),
            last if last == BARS - 1 => format!("≥ {}", 1 << doubling),
            _ => format!("{}-{}", 1 << doubling, (2 << doubling) - 1),
        };
        let share = samples as f64 / total.samples.max(1) as f64;
        let bar = "█".repeat((share * width.saturating_sub(19) as f64).ceil() as usize);
        let numbers = format!(" {range:>9} {:5.1}% ", 100.0 * share);
        Line::from(vec![numbers.into(), Span::styled(bar, theme::code(false))])
    }));
    lines
}
