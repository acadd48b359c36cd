//! Whether a total grew by more than a script allows.

use anyhow::{Result, ensure};

use super::{Change, Diff, DiffTable, SIDES};
use crate::profile::Count;
use crate::view::Table;

impl Diff {
    /// Each event whose total grew by more than `percent` and by more than noise, with that change.
    ///
    /// Core types are added up, as work that moves between them has not grown. With a filter, the
    /// total is that of the samples that pass it. Without, it includes what was lost or never sampled.
    pub fn grown(&self, tables: &[DiffTable], percent: f64) -> Result<Vec<(usize, Change)>> {
        for (index, side) in SIDES.into_iter().enumerate() {
            let has_samples =
                tables.iter().any(|table| table.sides[index].total != Count::default());
            ensure!(
                has_samples,
                "{side} has no samples, so --fail-above cannot judge; record it again"
            );
        }
        let is_filtered = !self.options.filter.is_empty();
        let amount = |table: &Table| {
            let period = table.lost_period.saturating_add(table.unsampled);
            let missed = Count { samples: table.lost, period };
            if is_filtered { table.shown } else { [table.total, missed].into_iter().sum() }
        };
        let judge = |of_event: &[DiffTable]| {
            let sides: Vec<_> = of_event.iter().map(|table| &table.sides).collect();
            let noise =
                if is_filtered { self.noise(&sides) } else { self.noise_of_samples(&sides) };
            let totals = [0, 1].map(|side| sides.iter().map(|it| amount(&it[side])).sum());
            (sides[0][1].event, noise.judge(totals, 1))
        };
        let has_grown = |(_, change): &(usize, Change)| {
            !change.is_noise
                && 100.0 * change.period() as f64 > percent * change.before.period as f64
        };
        let events = tables.chunk_by(|a, b| a.sides[1].event == b.sides[1].event);
        Ok(events.map(judge).filter(has_grown).collect())
    }
}
