//! Tables of a profile. A view is a pure function of a profile and its options, so sorting,
//! filtering and merging core types lose nothing and are the same in every command.

pub mod branch_keys;
pub mod call_graph;
pub mod call_tree;
mod certainty;
pub mod clones;
mod cuts;
pub mod data_source;
pub mod diff;
pub mod events;
mod filter;
pub mod flame;
mod group;
pub mod hierarchy;
mod inclusive;
pub mod keys;
pub mod latency;
pub mod load_keys;
pub mod names;
mod numbering;
mod row;
#[cfg(test)]
mod stack_tests;
#[cfg(test)]
mod tests;

pub use self::call_graph::{CallGraph, Order};
pub use self::cuts::Cuts;
pub use self::filter::{Condition, Filter};
use self::group::Grouped;
use self::keys::Needs;
pub use self::keys::{Key, Value};
use self::row::Ties;
pub use self::row::{Codes, Part, Row};
use crate::profile::{
    BranchStats, Count, Detail, EventPart, Extras, Origin, Precision, Profile, Slice, Unit,
};

pub const NOTHING_TO_MERGE: &str = "--hybrid-merge: no events to merge across core PMUs";

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub unit: Unit,
    /// Never empty.
    pub keys: Vec<Key>,
    pub filter: Filter,
    /// One table for each event, not one for each event and core type.
    pub merge: bool,
    pub hierarchy: bool,
    /// Count callees into their callers, where there are stacks.
    pub children: bool,
    /// What is shown under each row, where there are stacks.
    pub call_graph: Option<CallGraph>,
    /// Shares are of the samples that pass the filter, not of all.
    pub relative: bool,
    /// Leave out rows below this percentage.
    pub percent_limit: f64,
    pub max_rows: Option<usize>,
    /// Far down a large table, rows of equal weight stay in the order first seen, which is quicker.
    pub loose_ties: bool,
    /// Keep only the rows that can reach a screen which has not been scrolled.
    pub only_first_rows: bool,
    /// Rank branches by their mispredictions.
    pub mispredicted_first: bool,
    pub hide_inlined: bool,
    pub show_samples: bool,
    pub show_period: bool,
}

impl Options {
    /// The least that a source must keep for these tables.
    pub fn detail(&self) -> Detail {
        let filter_keys = || self.filter.conditions.iter().map(|condition| condition.key);
        let needs =
            |what| self.keys.iter().copied().chain(filter_keys()).any(|key| key.needs == what);
        let (lines, is_plain) =
            (needs(Needs::Lines) || needs(Needs::BranchLines), self.unit == Unit::Samples);
        Detail {
            names: true,
            precision: if lines {
                Precision::Instruction
            } else if needs(Needs::Functions) || needs(Needs::BranchFunctions) {
                Precision::Function
            } else {
                Precision::File
            },
            threads: needs(Needs::Threads),
            inlined: !self.hide_inlined,
            lines,
            cpus: needs(Needs::Cpus),
            cgroups: needs(Needs::Cgroups),
            stacks: is_plain && (self.children || self.call_graph.is_some()),
            extras: Extras {
                branches: self.unit == Unit::Branches,
                cycles: needs(Needs::BranchCycles),
                ranges: false,
                branch_lines: false,
                callers: !is_plain,
                loads: self.unit == Unit::Loads,
                weights: self.keys.iter().any(|key| matches!(key.needs, Needs::Weight { .. })),
                data_addresses: needs(Needs::DataAddresses),
            },
        }
    }

    fn has_stacks(&self, profile: &Profile) -> bool {
        profile.layout.has_stacks && (self.unit == Unit::Samples || profile.layout.has_extra_stacks)
    }

    /// A hierarchy adds rows up, and inclusive counts do not add up. A caller has no branch or access
    /// of its own for the keys to tell of.
    pub fn has_children(&self, profile: &Profile) -> bool {
        self.children && self.has_stacks(profile) && !self.hierarchy && self.unit == Unit::Samples
    }

    pub fn shown_call_graph(&self, profile: &Profile) -> Option<CallGraph> {
        self.call_graph.filter(|_| self.has_stacks(profile))
    }

    pub fn order(&self, profile: &Profile) -> Order {
        let usual = if self.has_children(profile) { Order::Caller } else { Order::Callee };
        self.call_graph.and_then(|graph| graph.order).unwrap_or(usual)
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    /// An index into the profile's events.
    pub event: usize,
    pub name: String,
    /// The one core type of an unmerged table on a hybrid machine.
    pub core_type: Option<usize>,
    /// The core types that the table covers, with the total on each.
    pub by_core_type: Vec<(usize, Count)>,
    pub total: Count,
    /// The part of `total` that passes the filter.
    pub shown: Count,
    pub lost: u64,
    /// With `total.period` and `unsampled`, it adds up to all that the kernel counted.
    pub lost_period: u64,
    pub unsampled: u64,
    /// The samples whose stacks were not cut, if there are stacks.
    pub whole_stacks: Option<u64>,
    /// The other samples, by their reasons.
    pub cut_stacks: Cuts,
    /// For an event that has negative values, by each row's codes: its period less the negative one.
    pub net: foldhash::HashMap<Codes, i128>,
    /// In a table of branches. No filter changes them.
    pub branches: Option<BranchStats>,
    /// In a table of branches, by the codes of each row that has any.
    pub mispredicted: foldhash::HashMap<Codes, u64>,
    /// In a table of memory accesses, by each row's codes.
    pub latencies: foldhash::HashMap<Codes, latency::Latencies>,
    /// The period that is 100%.
    whole: u64,
    /// The rows that [`Options::only_first_rows`] has left out.
    pub dropped_rows: usize,
    /// Heaviest first. Flat, also for a hierarchy.
    pub rows: Vec<Row>,
}

impl Table {
    /// Percent of the table.
    pub fn share(&self, period: u64) -> f64 {
        100.0 * period as f64 / self.whole.max(1) as f64
    }

    /// The least period that has this share.
    pub fn period_of(&self, percent: f64) -> u64 {
        (self.whole as f64 * percent / 100.0).ceil() as u64
    }

    pub fn covers(&self, origin: &Origin) -> bool {
        usize::from(origin.event) == self.event
            && self.core_type.is_none_or(|core_type| core_type == usize::from(origin.core_type))
    }

    pub fn is_merged(&self) -> bool {
        self.by_core_type.len() > 1
    }

    pub fn ranks_mispredictions(&self, options: &Options) -> bool {
        options.mispredicted_first && !self.mispredicted.is_empty()
    }

    /// Those of `rows` that the limits let through.
    pub fn limited<'a>(
        &'a self,
        rows: &'a [Row],
        options: &'a Options,
    ) -> impl Iterator<Item = &'a Row> + Clone {
        let all_missed = self.ranks_mispredictions(options).then(|| {
            self.rows
                .iter()
                .flat_map(|row| self.mispredicted.get(&row.codes))
                .map(|&it| it as f64)
                .sum::<f64>()
        });
        let is_large = move |row: &&Row| {
            let missed =
                all_missed.and_then(|all| Some(*self.mispredicted.get(&row.codes)? as f64 / all));
            self.share(row.weight()).max(100.0 * missed.unwrap_or(0.0)) >= options.percent_limit
        };
        rows.iter().filter(is_large).take(options.max_rows.unwrap_or(usize::MAX))
    }
}

/// In the order of the events, and within one of the core types.
pub fn tables(profile: &Profile, options: &Options) -> Vec<Table> {
    let mut tables = Vec::new();
    for (index, (event, mut grouped)) in
        profile.layout.events.iter().zip(group::by_event(profile, options)).enumerate()
    {
        let mut rows = std::mem::take(&mut grouped.rows);
        for slice in profile.layout.slices(event, options.merge) {
            let rows = match slice.core_type {
                Some(core_type) => {
                    rows.iter().filter_map(|row| on_core_type(row, core_type)).collect()
                }
                None => std::mem::take(&mut rows),
            };
            tables.push(table(profile, index, &grouped, slice, options, rows));
        }
    }
    fill_net(profile, &mut tables);
    for table in &mut tables {
        if options.unit == Unit::Loads {
            table.latencies = latency::by_row(profile, options, table);
        }
        if options.unit == Unit::Branches {
            table.mispredicted = mispredicted_by_row(profile, options, table);
        }
        let is_reordered = table.ranks_mispredictions(options);
        let ties = match options.max_rows.filter(|_| !options.hierarchy) {
            _ if is_reordered => Ties::Among(usize::MAX),
            _ if options.only_first_rows => Ties::OnlyFirst,
            _ if options.loose_ties => Ties::Loose,
            limit => Ties::Among(limit.unwrap_or(usize::MAX)),
        };
        let all = table.rows.len();
        row::rank(&mut table.rows, |row| row, ties, profile, &options.keys);
        if is_reordered {
            table.rows.sort_by_cached_key(|row| {
                std::cmp::Reverse(table.mispredicted.get(&row.codes).copied())
            });
        }
        table.dropped_rows = all - table.rows.len();
    }
    tables
}

/// In a hierarchy, for the rows of every level.
fn mispredicted_by_row(
    profile: &Profile,
    options: &Options,
    table: &Table,
) -> foldhash::HashMap<Codes, u64> {
    let (mut rows, mut passes) =
        (foldhash::HashMap::<Codes, u64>::default(), options.filter.on(profile));
    for (sample, count) in profile.counts_of(Unit::Branches) {
        if branch_keys::is_mispredicted(profile, sample)
            && table.covers(&profile.origins[sample.origin])
            && passes(sample)
        {
            let codes = group::codes(profile, &options.keys, sample);
            for length in if options.hierarchy { 1 } else { codes.len() }..=codes.len() {
                let sum = rows.entry(codes[..length].into()).or_default();
                *sum = sum.saturating_add(count.samples);
            }
        }
    }
    rows
}

fn table(
    profile: &Profile,
    index: usize,
    grouped: &Grouped,
    Slice { name, core_type, core_types }: Slice,
    options: &Options,
    rows: Vec<Row>,
) -> Table {
    let event = &profile.layout.events[index];
    let parts = || core_types.iter().filter_map(|&core_type| event.parts[core_type].as_ref());
    let mut missed = EventPart::default();
    parts().for_each(|part| missed.add(part));
    let sum =
        |counts: &[Count]| core_types.iter().map(|&core_type| counts[core_type]).sum::<Count>();
    let (total, shown) = (sum(&grouped.totals), sum(&grouped.shown));
    // Where a source knows only how many samples it lost, they are taken to be like the others.
    if missed.lost_period == 0 && options.unit == Unit::Samples {
        missed.lost_period = total.part(missed.lost).period;
    }
    let cut_stacks: Cuts = core_types.iter().map(|&core_type| &grouped.cuts[core_type]).sum();
    let are_cuts_marked = options.has_stacks(profile) && !profile.layout.has_unchecked_stacks;
    Table {
        event: index,
        name,
        core_type,
        by_core_type: core_types
            .iter()
            .map(|&core_type| (core_type, grouped.totals[core_type]))
            .collect(),
        total,
        shown,
        lost: missed.lost,
        lost_period: missed.lost_period,
        unsampled: missed.unsampled,
        whole_stacks: are_cuts_marked.then(|| total.samples.saturating_sub(cut_stacks.samples())),
        cut_stacks,
        net: Default::default(),
        branches: (options.unit == Unit::Branches).then_some(missed.branches),
        mispredicted: Default::default(),
        latencies: Default::default(),
        whole: if options.relative { shown.period } else { total.period },
        dropped_rows: 0,
        rows,
    }
}

/// Subtracts the table of each event's negative values from that of its positive ones.
fn fill_net(profile: &Profile, tables: &mut [Table]) {
    let event = |table: &Table| &profile.layout.events[table.event];
    for negative in 0..tables.len() {
        let Some(name) = &event(&tables[negative]).negative_of else { continue };
        let is_twin =
            |it: &Table| event(it).name == *name && it.core_type == tables[negative].core_type;
        let Some(positive) = tables.iter().position(is_twin) else { continue };
        let mut net = foldhash::HashMap::<Codes, i128>::default();
        for (table, sign) in [(positive, 1), (negative, -1)] {
            for row in &tables[table].rows {
                *net.entry(row.codes.clone()).or_default() += sign * i128::from(row.own.period);
            }
        }
        tables[positive].net.clone_from(&net);
        tables[negative].net = net;
    }
}

fn on_core_type(row: &Row, core_type: usize) -> Option<Row> {
    let part = Some(&row.parts[core_type])
        .filter(|part| part.own.samples > 0 || part.children.samples > 0)?;
    let mut alone = Row::new(row.codes.clone(), row.example, row.parts.len());
    alone.add(core_type, part);
    Some(alone)
}
