//! The changes as one line of JSON. Scripts depend on this shape; `docs/diff.md` describes it.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::json;

use crate::output::json::{Entries, Items, write_keys, write_line};
use crate::profile::Count;
use crate::view::diff::{Change, Diff, DiffRow, DiffTable, SIDES};

#[derive(serde::Serialize)]
struct Document<'a> {
    version: u32,
    before: serde_json::Value,
    after: serde_json::Value,
    jitter_percent: f64,
    notes: &'a [String],
    tables: Vec<Of<'a, DiffTable>>,
}

#[derive(serde::Serialize)]
struct Pair {
    before: Count,
    after: Count,
}

/// A part of a diff, with what is needed to name it.
struct Of<'a, T>(&'a Diff, &'a T);

pub fn write(
    out: &mut impl Write,
    diff: &Diff,
    tables: &[DiffTable],
    sources: &[String; 2],
) -> io::Result<()> {
    let [before, after] = [0, 1].map(|side| {
        json!({"source": sources[side], "duration_seconds": diff.durations[side].as_secs_f64()})
    });
    let (jitter_percent, notes) = (diff.jitter, &diff.profile.notes);
    let tables = tables.iter().map(|table| Of(diff, table)).collect();
    write_line(out, &Document { version: 1, before, after, jitter_percent, notes, tables })
}

impl Serialize for Of<'_, DiffTable> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(diff, table) = *self;
        let name = |core_type: usize| &diff.profile.layout.core_types[core_type].name;
        let [old, new] = &table.sides;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("event", &new.name)?;
        map.serialize_entry("core_type", &new.core_type.map(name))?;
        map.serialize_entry("unit", diff.profile.layout.events[new.event].unit())?;
        for (key, side) in SIDES.into_iter().zip(&table.sides) {
            let Count { samples, period } = side.total;
            let fields = json!({"event": side.name, "samples": samples, "period": period,
                                "lost": side.lost, "lost_period": side.lost_period,
                                "unsampled": side.unsampled});
            map.serialize_entry(key, &fields)?;
        }
        write_verdict(&mut map, &table.total)?;
        if let Some(shown) = &table.shown {
            map.serialize_entry("filtered", &Of(diff, shown))?;
        }
        let parts = old.by_core_type.iter().zip(&new.by_core_type);
        let parts = parts.map(|(&(at, before), &(_, after))| (name(at), Pair { before, after }));
        map.serialize_entry("by_core_type", &Entries(parts))?;
        map.serialize_entry("rows", &Items(table.rows.iter().map(|row| Of(diff, row))))?;
        map.end()
    }
}

impl Serialize for Of<'_, DiffRow> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(diff @ Diff { profile, options, .. }, row) = *self;
        let mut map = serializer.serialize_map(None)?;
        write_keys(&mut map, profile, options, &row.named)?;
        write_change(&mut map, &row.own)?;
        if let Some(children) = &row.children {
            map.serialize_entry("children", &Of(diff, children))?;
        }
        if profile.layout.is_hybrid() {
            let parts = profile.layout.core_types.iter().zip(&row.parts);
            let parts = parts.filter(|(_, counts)| counts.iter().any(|count| count.samples > 0));
            let parts = parts.map(|(it, &[before, after])| (&it.name, Pair { before, after }));
            map.serialize_entry("by_core_type", &Entries(parts))?;
        }
        map.end()
    }
}

impl Serialize for Of<'_, Change> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        write_change(&mut map, self.1)?;
        map.end()
    }
}

fn write_change<M: SerializeMap>(map: &mut M, change: &Change) -> Result<(), M::Error> {
    map.serialize_entry("before", &change.before)?;
    map.serialize_entry("after", &change.after)?;
    write_verdict(map, change)
}

fn write_verdict<M: SerializeMap>(map: &mut M, change: &Change) -> Result<(), M::Error> {
    map.serialize_entry("change", &change.period())?;
    map.serialize_entry("within_noise", &change.is_noise)
}
