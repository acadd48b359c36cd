//! Nests rows by their sort keys, one level for each.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::keys::Key;
use super::row::{Row, Ties, rank};
use crate::profile::Profile;

/// Rows for every level, each followed by those inside it. A row's depth is its number of codes less one.
pub fn nest<'a>(
    profile: &Profile,
    keys: &[Key],
    rows: impl IntoIterator<Item = &'a Row>,
) -> Vec<Row> {
    let rows: Vec<&Row> = rows.into_iter().collect();
    let mut lines = Vec::with_capacity(2 * rows.len());
    nest_level(profile, keys, rows, 0, &mut lines);
    lines
}

fn nest_level(
    profile: &Profile,
    keys: &[Key],
    rows: Vec<&Row>,
    depth: usize,
    lines: &mut Vec<Row>,
) {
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
    for (sum, members) in groups {
        lines.push(sum);
        nest_level(profile, keys, members, depth + 1, lines);
    }
}
