//! How long each row's memory accesses took, and where they were served.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rperf_common::load::bucket;

use super::data_source::{DataSource, LEVELS};
use super::{Codes, Options, Table, group, load_keys};
use crate::profile::{Count, Profile, Unit};

#[derive(Clone, Debug, Default)]
pub struct Latencies {
    /// For each of [`LEVELS`].
    pub by_level: [Count; LEVELS.len()],
    /// By the least latency of each bucket.
    pub buckets: BTreeMap<u64, Count>,
}

impl Latencies {
    /// The 99th percentile, as the mean of its bucket.
    pub fn tail(&self) -> u64 {
        let mut slower = self.by_level.iter().copied().sum::<Count>().samples / 100;
        let holds_it =
            |count: &&Count| slower.checked_sub(count.samples).map(|rest| slower = rest).is_none();
        self.buckets.values().rev().find(holds_it).map_or(0, |count| mean(*count))
    }
}

pub fn mean(count: Count) -> u64 {
    (count.period as f64 / count.samples.max(1) as f64).round() as u64
}

/// By each row's codes; in a hierarchy, for the rows of every level.
pub fn by_row(profile: &Profile, options: &Options, table: &Table) -> HashMap<Codes, Latencies> {
    let (mut rows, mut passes) =
        (HashMap::<Codes, Latencies>::default(), options.filter.on(profile));
    for (sample, count) in profile.counts_of(Unit::Loads) {
        if !table.covers(&profile.origins[sample.origin]) || !passes(sample) {
            continue;
        }
        let access = load_keys::access(profile, sample);
        let codes = group::codes(profile, &options.keys, sample);
        for length in if options.hierarchy { 1 } else { codes.len() }..=codes.len() {
            let row = rows.entry(codes[..length].into()).or_default();
            row.by_level[DataSource(access.source).level()] += count;
            *row.buckets.entry(bucket(access.weights[0].into())).or_default() += count;
        }
    }
    rows
}
