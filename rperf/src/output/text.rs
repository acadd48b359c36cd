//! Tables as plain text, laid out as perf's are.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::columns::{Column, Sheet};
use super::graph::Graphs;
use super::names::{fit, printable};
use super::{summary, units};
use crate::profile::{BranchStats, Overhead, Profile, Unit};
use crate::view::{self, Options, Row, hierarchy};

/// Room for a column that others follow.
const INNER_WIDTH: usize = 64;

#[derive(Clone, Copy)]
pub struct Style {
    /// The columns that a name may take. `None` never shortens one.
    pub name_width: Option<usize>,
}

pub fn write(
    out: &mut impl Write,
    profile: &Profile,
    options: &Options,
    overhead: Option<&Overhead>,
    style: Style,
) -> io::Result<()> {
    for note in &profile.notes {
        writeln!(out, "# {}", printable(note))?;
    }
    if let Some(overhead) = overhead {
        writeln!(out, "# {}", summary::cost(overhead))?;
    }
    let tables = view::tables(profile, options);
    for table in &tables {
        let sheet = Sheet { profile, options, table };
        write_heading(out, sheet)?;
        write_rows(out, sheet, style)?;
        writeln!(out)?;
    }
    write_branch_stats(out, &tables.iter().flat_map(|table| &table.branches).sum())
}

/// As in perf, there is one table for all events, and none without types.
fn write_branch_stats(out: &mut impl Write, stats: &BranchStats) -> io::Result<()> {
    if stats.typed() == 0 {
        return Ok(());
    }
    writeln!(out, "#\n# Branch Statistics:\n#")?;
    stats.lines().try_for_each(|(name, count)| {
        writeln!(out, "{name:>8}: {:5.1}%", 100.0 * count as f64 / stats.typed() as f64)
    })
}

fn write_heading(out: &mut impl Write, sheet: Sheet) -> io::Result<()> {
    let (table, event) = (sheet.table, &sheet.profile.layout.events[sheet.table.event]);
    let duration = sheet.profile.duration;
    let mut facts =
        vec![format!("Samples: {} of event '{}'", table.total.samples, printable(&table.name))];
    facts.extend(summary::rate(event));
    facts.extend(
        (!duration.is_zero())
            .then(|| format!("in {}", units::nanoseconds(duration.as_nanos() as u64))),
    );
    facts.push(format!("{} lost", table.lost));
    facts.extend(
        (table.unsampled > 0)
            .then(|| format!("{} unsampled", units::period(table.unsampled, event.is_clock))),
    );
    facts.extend(
        table.whole_stacks.and_then(|whole| summary::whole_stacks(whole, table.total.samples)),
    );
    facts.extend(table.branches.iter().flat_map(summary::branch_facts));
    facts.extend(sheet.filtered());
    let total =
        if sheet.options.unit == Unit::Loads { "Total weight " } else { "Event count (approx.)" };
    writeln!(out, "#\n# {}\n# {total}: {}", facts.join(", "), table.total.period)?;
    let coverage = sheet.coverage().map(|coverage| format!("Core type: {coverage}"));
    coverage.into_iter().chain(sheet.cautions()).try_for_each(|line| writeln!(out, "# {line}"))?;
    writeln!(out, "#")
}

fn write_rows(out: &mut impl Write, sheet: Sheet, style: Style) -> io::Result<()> {
    let Sheet { profile, options, table } = sheet;
    let nested = options.hierarchy.then(|| hierarchy::nest(profile, &options.keys, &table.rows));
    let rows = table.limited(nested.as_ref().unwrap_or(&table.rows), options);
    let columns = sheet.columns();
    let last = columns.len() - 1;
    let cell = |index: usize, row: &Row| {
        let text = sheet.cell(columns[index], row);
        let room = style
            .name_width
            .map_or(usize::MAX, |width| if index < last { width.min(INNER_WIDTH) } else { width });
        let indent = if columns[index] == Column::Hierarchy { 3 * row.depth() } else { 0 };
        if indent == 0 && text.len() <= room {
            text
        } else {
            format!("{:indent$}{}", "", fit(&text, room))
        }
    };
    let headers: Vec<String> = columns.iter().map(|&column| sheet.header(column)).collect();
    let mut widths: Vec<usize> = headers.iter().map(|header| header.width()).collect();
    for (index, width) in widths[..last].iter_mut().enumerate() {
        *width = rows.clone().map(|row| cell(index, row).width()).fold(*width, usize::max);
    }
    let line = |out: &mut dyn Write, lead: char, cell: &dyn Fn(usize) -> String| {
        write!(out, "{lead}")?;
        for (index, column) in columns.iter().enumerate() {
            let text = cell(index);
            let pad = widths[index].saturating_sub(text.width());
            match column.is_name() {
                _ if index == last => writeln!(out, " {text}")?,
                true => write!(out, " {text}{:pad$} ", "")?,
                false => write!(out, " {:pad$}{text} ", "")?,
            }
        }
        io::Result::Ok(())
    };
    line(out, '#', &|index| headers[index].clone())?;
    line(out, '#', &|index| ".".repeat(widths[index]))?;
    let mut graphs = Graphs::new(sheet, rows.clone());
    for row in rows.clone() {
        line(out, ' ', &|index| cell(index, row))?;
        if let Some(graphs) = &mut graphs {
            graphs.write(out, row, style.name_width.unwrap_or(usize::MAX))?;
        }
    }
    Ok(())
}
