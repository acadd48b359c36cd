//! Tables as plain text, laid out as perf's are.

use std::io::{self, Write};

use super::columns::{Column, Sheet};
use super::graph::Graphs;
use super::grid::Grid;
use super::summary;
use super::units::{self, Measure};
use crate::profile::{BranchStats, Overhead, Profile, Unit};
use crate::view::names::printable;
use crate::view::{self, Options, Row, hierarchy};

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
    let (table, mut facts) = (sheet.table, sheet.sampling(sheet.profile.duration));
    facts.extend(
        table.whole_stacks.and_then(|whole| summary::whole_stacks(whole, table.total.samples)),
    );
    facts.extend(table.branches.iter().flat_map(summary::branch_facts));
    facts.extend(sheet.filtered());
    let total =
        if sheet.options.unit == Unit::Loads { "Total weight " } else { "Event count (approx.)" };
    write!(out, "#\n# {}\n# {total}: {}", facts.join(", "), table.total.period)?;
    match sheet.measure() {
        Measure::Count | Measure::CpuTime => writeln!(out)?,
        measure => writeln!(out, " ({})", units::period(table.total.period, measure))?,
    }
    let cuts = summary::cut_stacks(&table.cut_stacks, table.total.samples);
    let coverage = sheet.coverage().map(|coverage| format!("Core type: {coverage}"));
    cuts.into_iter()
        .chain(coverage)
        .chain(sheet.cautions())
        .try_for_each(|line| writeln!(out, "# {line}"))?;
    writeln!(out, "#")
}

fn write_rows(out: &mut impl Write, sheet: Sheet, style: Style) -> io::Result<()> {
    let Sheet { profile, options, table } = sheet;
    let nested = options.hierarchy.then(|| hierarchy::nest(profile, options, table, &table.rows));
    let rows = table.limited(nested.as_ref().unwrap_or(&table.rows), options);
    let columns = sheet.columns();
    let headers = columns.iter().map(|&column| (sheet.header(column), column.is_name())).collect();
    let cell = |index: usize, row: &Row| {
        let indent = if columns[index] == Column::Hierarchy { 3 * row.depth() } else { 0 };
        (indent, sheet.cell(columns[index], row))
    };
    let grid = Grid::start(out, headers, rows.clone(), cell, style.name_width)?;
    let mut graphs = Graphs::new(sheet, rows.clone());
    for row in rows.clone() {
        grid.row(out, row)?;
        if let Some(graphs) = &mut graphs {
            graphs.write(out, row, style.name_width.unwrap_or(usize::MAX))?;
        }
    }
    Ok(())
}
