//! Tables as one line of JSON. Scripts depend on this shape; `docs/usage.md` describes it.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::json;

use super::columns::Sheet;
use crate::profile::{Count, Overhead, Profile};
use crate::view::names::is_active;
use crate::view::{self, Options, Row, Value};

#[derive(serde::Serialize)]
struct Document<'a> {
    version: u32,
    duration_seconds: f64,
    notes: &'a [String],
    tables: Vec<Sheet<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    collector: Option<&'a Overhead>,
}

pub fn write(
    out: &mut impl Write,
    profile: &Profile,
    options: &Options,
    overhead: Option<&Overhead>,
) -> io::Result<()> {
    let tables = view::tables(profile, options);
    let document = Document {
        version: 1,
        duration_seconds: profile.duration.as_secs_f64(),
        notes: &profile.notes,
        tables: tables.iter().map(|table| Sheet { profile, options, table }).collect(),
        collector: overhead,
    };
    write_line(out, &document)
}

pub(super) fn write_line(out: &mut impl Write, document: &impl Serialize) -> io::Result<()> {
    document.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, TerminalSafe))?;
    writeln!(out)
}

/// Also escapes DEL, the C1 controls and marks of direction, which JSON allows in a string and a terminal obeys.
struct TerminalSafe;

impl serde_json::ser::Formatter for TerminalSafe {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut written = 0;
        for (at, control) in text.char_indices().filter(|(_, letter)| is_active(*letter)) {
            write!(out, "{}\\u{:04x}", &text[written..at], u32::from(control))?;
            written = at + control.len_utf8();
        }
        out.write_all(&text.as_bytes()[written..])
    }
}

/// Serialises what an iterator yields without collecting it, in its order.
pub(super) struct Items<I>(pub I);
pub(super) struct Entries<I>(pub I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Items<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)> + Clone> Serialize for Entries<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}

impl Serialize for Sheet<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (table, name) =
            (self.table, |core_type: usize| &self.profile.layout.core_types[core_type].name);
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("event", &table.name)?;
        map.serialize_entry("core_type", &table.core_type.map(name))?;
        write_count(&mut map, table.total)?;
        map.serialize_entry("unit", self.unit())?;
        map.serialize_entry("lost", &table.lost)?;
        map.serialize_entry("lost_period", &table.lost_period)?;
        map.serialize_entry("unsampled", &table.unsampled)?;
        if let Some(whole) = table.whole_stacks {
            map.serialize_entry("whole_stacks", &whole)?;
        }
        if table.whole_stacks.is_some() || table.cut_stacks.samples() > 0 {
            let cuts = table.cut_stacks.ranked().into_iter();
            map.serialize_entry("cut_stacks", &Entries(cuts.map(|(cut, n)| (cut.name(), n))))?;
        }
        if let Some(branches) = &table.branches {
            map.serialize_entry("branch_stats", &Entries(branches.lines()))?;
            map.serialize_entry("untyped_branches", &branches.untyped())?;
            map.serialize_entry("mispredicted_branches", &branches.mispredicted())?;
        }
        map.serialize_entry(
            "by_core_type",
            &Entries(table.by_core_type.iter().map(|(core_type, count)| (name(*core_type), count))),
        )?;
        map.serialize_entry(
            "rows",
            &Items(table.limited(&table.rows, self.options).map(|row| SheetRow(*self, row))),
        )?;
        map.end()
    }
}

struct SheetRow<'a>(Sheet<'a>, &'a Row);

impl Serialize for SheetRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(Sheet { profile, options, table }, row) = *self;
        let mut map = serializer.serialize_map(None)?;
        write_keys(&mut map, profile, options, row)?;
        write_count(&mut map, row.own)?;
        if let Some(net) = table.net.get(&row.codes) {
            map.serialize_entry("net", net)?;
        }
        if table.branches.is_some() {
            map.serialize_entry("mispredicted", table.mispredicted.get(&row.codes).unwrap_or(&0))?;
        }
        if let Some(latencies) = table.latencies.get(&row.codes) {
            let latency = json!({"mean": view::latency::mean(row.own), "p99": latencies.tail()});
            map.serialize_entry("latency", &latency)?;
        }
        if options.has_children(profile) {
            map.serialize_entry("children", &row.children)?;
        }
        if profile.layout.is_hybrid() || row.parts[0].ipc().is_some() {
            let parts = profile
                .layout
                .core_types
                .iter()
                .zip(&row.parts)
                .filter(|(_, part)| part.own.samples > 0);
            let parts = parts.map(|(core_type, part)| {
                let mut fields = json!(part.own);
                if let Some(ipc) = part.ipc() {
                    fields["ipc"] = json!((ipc * 1000.0).round() / 1000.0);
                }
                (&core_type.name, fields)
            });
            map.serialize_entry("by_core_type", &Entries(parts))?;
        }
        map.end()
    }
}

fn write_count<M: SerializeMap>(map: &mut M, count: Count) -> Result<(), M::Error> {
    map.serialize_entry("samples", &count.samples)?;
    map.serialize_entry("period", &count.period)
}

pub(super) fn write_keys<M: SerializeMap>(
    map: &mut M,
    profile: &Profile,
    options: &Options,
    row: &Row,
) -> Result<(), M::Error> {
    for key in &options.keys {
        match key.of_row(profile, row) {
            Value::Number(number) => map.serialize_entry(key.name, &number)?,
            Value::Task(id, _) => map.serialize_entry(key.name, &id)?,
            value => map.serialize_entry(key.name, &value.plain())?,
        }
    }
    Ok(())
}
