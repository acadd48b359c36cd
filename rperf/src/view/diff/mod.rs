//! What changed between two profiles, in absolute amounts.

mod coverage;
mod equalise;
#[cfg(test)]
mod equalise_tests;
mod events;
mod functions;
mod gate;
mod join;
mod lengths;
mod noise;
mod renames;
#[cfg(test)]
mod tests;
mod unmatched_filters;

use std::cmp::Reverse;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

use self::noise::{Noise, Sampling};
use super::call_tree::{Node, ROOT};
use super::flame::Flame;
use super::{Options, Row, Table};
use crate::profile::{Count, Profile};

pub const SIDES: [&str; 2] = ["before", "after"];

pub struct Diff {
    /// Both profiles under common names: the first half of its events is before, the second after.
    pub profile: Profile,
    pub options: Options,
    pub durations: [Duration; 2],
    pub jitter: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub before: Count,
    pub after: Count,
    pub is_noise: bool,
}

impl Change {
    pub fn period(&self) -> i128 {
        i128::from(self.after.period) - i128::from(self.before.period)
    }
}

/// Which rows are shown, and in what order, beyond what [`Options`] say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Listing {
    /// Rank by the change with all that a row calls.
    pub by_children: bool,
    /// Only the rows that were there before.
    pub baseline_only: bool,
}

pub struct DiffRow {
    /// Either side's row, from which the values of the keys are read.
    pub named: Row,
    pub own: Change,
    pub children: Option<Change>,
    /// For each core type of the profile, the row's own counts on each side.
    pub parts: SmallVec<[[Count; 2]; 1]>,
}

pub struct DiffTable {
    /// Without their rows.
    pub sides: [Table; 2],
    pub total: Change,
    /// The part that passes the filter, if there is one.
    pub shown: Option<Change>,
    /// The largest change first, and only those that the limits let through.
    pub rows: Vec<DiffRow>,
}

impl Diff {
    pub fn tables(&self, listing: Listing) -> Vec<DiffTable> {
        let unranked = Options { max_rows: Some(0), ..self.options.clone() };
        let mut before = super::tables(&self.profile, &unranked);
        let after = before.split_off(before.len() / 2);
        before.into_iter().zip(after).map(|sides| self.table(sides.into(), listing)).collect()
    }

    fn table(&self, mut sides: [Table; 2], listing: Listing) -> DiffTable {
        let Self { profile, options, .. } = self;
        let [before, after] = sides.each_mut().map(|side| std::mem::take(&mut side.rows));
        let mut before: HashMap<_, _> =
            before.into_iter().map(|row| (row.codes.clone(), row)).collect();
        let mut pairs: Vec<_> =
            after.into_iter().map(|row| [before.remove(&row.codes), Some(row)]).collect();
        pairs.extend(before.into_values().map(|row| [Some(row), None]));

        let (noise, has_children) = (self.noise(&[&sides]), options.has_children(profile));
        let tests = pairs.len() * (1 + usize::from(has_children));
        let is_listed = |pair: &[Option<Row>; 2]| {
            let is_large = |(row, side): (&Option<Row>, &Table)| {
                row.as_ref().is_some_and(|row| side.share(row.weight()) >= options.percent_limit)
            };
            (pair[0].is_some() || !listing.baseline_only) && pair.iter().zip(&sides).any(is_large)
        };
        let compare = |pair: [Option<Row>; 2]| {
            let counts = |count: &dyn Fn(&Row) -> Count| {
                pair.each_ref().map(|row| row.as_ref().map(count).unwrap_or_default())
            };
            let core_types = 0..profile.layout.core_types.len();
            Some(DiffRow {
                own: noise.judge(counts(&|row| row.own), tests),
                children: has_children.then(|| noise.judge(counts(&|row| row.children), tests)),
                parts: core_types.map(|at| counts(&|row| row.parts[at].own)).collect(),
                named: pair.into_iter().flatten().last()?,
            })
        };
        let mut rows: Vec<DiffRow> =
            pairs.into_iter().filter(is_listed).filter_map(compare).collect();
        rows.sort_by_cached_key(|row| {
            let (own, all) =
                (row.own.period().abs(), row.children.map_or(0, |it| it.period().abs()));
            let changes = if listing.by_children { (all, own) } else { (own, all) };
            (Reverse((changes, row.own.after.period)), row.named.tie_break(profile, &options.keys))
        });
        rows.truncate(options.max_rows.unwrap_or(usize::MAX));
        DiffTable {
            total: noise.judge(sides.each_ref().map(|side| side.total), 1),
            shown: (!options.filter.is_empty())
                .then(|| noise.judge(sides.each_ref().map(|side| side.shown), 1)),
            sides,
            rows,
        }
    }

    /// How the samples of these tables of one event were taken.
    fn noise(&self, tables: &[&[Table; 2]]) -> Noise {
        let mut noise = self.noise_of_samples(tables);
        for (index, side) in tables.iter().flat_map(|sides| sides.iter().enumerate()) {
            noise.sides[index].miss(side.lost_period.saturating_add(side.unsampled));
        }
        noise
    }

    /// The same, with no allowance for what was lost or never sampled.
    fn noise_of_samples(&self, tables: &[&[Table; 2]]) -> Noise {
        let sides = [0, 1].map(|index| {
            let event = &self.profile.layout.events[tables[0][index].event];
            let mut sampling = Sampling::new(event.rate, event.is_clock);
            let tables = || tables.iter().map(|sides| &sides[index]);
            for (sample, count) in self.profile.samples() {
                if tables().any(|table| table.covers(&self.profile.origins[sample.origin])) {
                    sampling.add(count);
                }
            }
            sampling
        });
        Noise { sides, jitter: self.jitter }
    }

    /// The stacks of the first event that has samples. `None` if there is no table.
    pub fn flame(&self, tables: &[DiffTable]) -> Option<DiffFlame> {
        let has_samples = |table: &&DiffTable| table.sides.iter().any(|it| it.total.samples > 0);
        let first = tables.iter().find(has_samples).or(tables.first())?;
        let events = first.sides.each_ref().map(|side| side.event);
        let of_event =
            tables.iter().map(|table| &table.sides).filter(|it| it[0].event == events[0]);
        let by_core_type = self.profile.layout.is_hybrid() && !self.options.merge;
        let flame =
            Flame::in_lanes(&self.profile, &self.options, by_core_type, 4, |origin, count| {
                let side = events.iter().position(|&event| event == usize::from(origin.event))?;
                Some([(2 * side, count.samples), (2 * side + 1, count.period)])
            });
        Some(DiffFlame {
            flame,
            event: events[1],
            noise: self.noise(&of_event.collect::<Vec<_>>()),
        })
    }
}

/// Both sides' stacks in one tree.
pub struct DiffFlame {
    /// Its lanes are the samples and the period of before, and then of after.
    pub flame: Flame,
    pub event: usize,
    noise: Noise,
}

impl DiffFlame {
    fn counts(&self, node: Node) -> [Count; 2] {
        let lanes = self.flame.tree.lanes(node);
        [0, 2].map(|lane| Count { samples: lanes[lane], period: lanes[lane + 1] })
    }

    /// Both sides together, so that code that has gone is as wide as code that has come.
    pub fn width(&self, node: Node) -> u64 {
        self.counts(node).into_iter().sum::<Count>().period
    }

    /// The root is the total, which is judged alone.
    pub fn change(&self, node: Node, frames: usize) -> Change {
        self.noise.judge(self.counts(node), if node == ROOT { 1 } else { frames })
    }
}
