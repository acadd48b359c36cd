//! Nests rows by their sort keys, one level for each.

use std::cmp::Reverse;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::row::{Row, Ties, rank};
use super::{Options, Table};
use crate::profile::Profile;

/// Rows for every level, each followed by those inside it. A row's depth is its number of codes less one.
pub fn nest<'a>(
    profile: &Profile,
    options: &Options,
    table: &Table,
    rows: impl IntoIterator<Item = &'a Row>,
) -> Vec<Row> {
    let rows: Vec<&Row> = rows.into_iter().collect();
    let mut lines = Vec::with_capacity(2 * rows.len());
    nest_level(profile, (options, table), rows, 0, &mut lines);
    lines
}

fn nest_level(
    profile: &Profile,
    (options, table): (&Options, &Table),
    rows: Vec<&Row>,
    depth: usize,
    lines: &mut Vec<Row>,
) {
    let keys = &options.keys;
    if depth + 1 >= keys.len() {
        return lines.extend(rows.into_iter().cloned());
    }
    let mut groups = IndexMap::<u64, (Row, Vec<&Row>), RandomState>::default();
    for row in rows {
        let empty =
            || (Row::new(row.codes[..=depth].into(), row.example, row.parts.len()), Vec::new());
        let (sum, members) = groups.entry(row.codes[depth]).or_insert_with(empty);
        row.parts.iter().enumerate().for_each(|(core_type, part)| sum.add(core_type, part));
        members.push(row);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    rank(&mut groups, |group| &group.0, Ties::Among(usize::MAX), profile, &keys[..=depth]);
    if table.ranks_mispredictions(options) {
        groups.sort_by_key(|(sum, _)| Reverse(table.mispredicted.get(&sum.codes)));
    }
    for (sum, members) in groups {
        lines.push(sum);
        nest_level(profile, (options, table), members, depth + 1, lines);
    }
}
