//! The changes as plain text.

use std::io::{self, Write};

use super::{percent, sentence, verdict};
use crate::output::columns::{Column, Sheet};
use crate::output::grid::Grid;
use crate::output::text::Style;
use crate::output::units;
use crate::view::diff::{Change, Diff, DiffRow, DiffTable};
use crate::view::names::printable;

const SIDES: [&str; 2] = ["Before", "After"];

pub fn write(
    out: &mut impl Write,
    diff: &Diff,
    tables: &[DiffTable],
    sources: &[String; 2],
    style: Style,
) -> io::Result<()> {
    writeln!(out, "# from {} to {}", printable(&sources[0]), printable(&sources[1]))?;
    for note in &diff.profile.notes {
        writeln!(out, "# {}", printable(note))?;
    }
    for table in tables {
        let sheet =
            Sheet { profile: &diff.profile, options: &diff.options, table: &table.sides[1] };
        write_heading(out, diff, table, sheet)?;
        write_rows(out, table, sheet, style)?;
        writeln!(out)?;
    }
    Ok(())
}

fn write_heading(
    out: &mut impl Write,
    diff: &Diff,
    table: &DiffTable,
    sheet: Sheet,
) -> io::Result<()> {
    writeln!(out, "#")?;
    for ((name, side), duration) in SIDES.into_iter().zip(&table.sides).zip(diff.durations) {
        let facts = Sheet { table: side, ..sheet }.sampling(duration).join(", ");
        writeln!(out, "# {:7} {facts}", format!("{name}:"))?;
    }
    writeln!(out, "# Total:  {}", sentence(&table.total, sheet.measure()))?;
    if let Some(shown) = &table.shown {
        writeln!(out, "# Passing the filter: {}", sentence(shown, sheet.measure()))?;
    }
    let coverage = sheet.coverage().filter(|_| !sheet.table.is_merged());
    let coverage = coverage.map(|coverage| format!("Core type: {coverage}"));
    coverage.into_iter().chain(sheet.cautions()).try_for_each(|line| writeln!(out, "# {line}"))?;
    writeln!(out, "#")
}

type Cell<'a> = Box<dyn Fn(&DiffRow) -> String + 'a>;

/// Each column's header, whether it holds words, and its cells.
fn columns<'a>(sheet: Sheet<'a>) -> Vec<((String, bool), Cell<'a>)> {
    let Sheet { profile, options, table } = sheet;
    let measure = sheet.measure();
    let period = move |period: u64| match options.show_period {
        true => period.to_string(),
        false => units::period(period, measure),
    };
    let signed = move |change: &Change| match options.show_period {
        true => format!("{:+}", change.period()),
        false => units::signed(change.period(), measure),
    };
    let mut columns = Vec::new();
    let mut add = |header: &str, is_name, cell: Cell<'a>| {
        columns.push(((header.to_owned(), is_name), cell));
    };
    add(SIDES[0], false, Box::new(move |row| period(row.own.before.period)));
    add(SIDES[1], false, Box::new(move |row| period(row.own.after.period)));
    add("Change", false, Box::new(move |row| signed(&row.own)));
    add("Percent", false, Box::new(|row| percent(&row.own)));
    add("Verdict", true, Box::new(|row| verdict(&row.own).to_owned()));
    if options.has_children(profile) {
        add("Children", false, Box::new(move |row| row.children.iter().map(signed).collect()));
        add("Verdict", true, Box::new(|row| row.children.iter().map(verdict).collect()));
    }
    if options.show_samples {
        add("Samples before", false, Box::new(|row| row.own.before.samples.to_string()));
        add("Samples after", false, Box::new(|row| row.own.after.samples.to_string()));
    }
    for &(core_type, _) in table.by_core_type.iter().filter(|_| table.is_merged()) {
        let cell = move |row: &DiffRow| {
            let [before, after] = row.parts[core_type];
            signed(&Change { before, after, ..row.own })
        };
        add(&sheet.header(Column::Split(core_type)), false, Box::new(cell));
    }
    for column in options.keys.iter().copied().map(Column::Key) {
        add(&sheet.header(column), true, Box::new(move |row| sheet.cell(column, &row.named)));
    }
    columns
}

fn write_rows(
    out: &mut impl Write,
    table: &DiffTable,
    sheet: Sheet,
    style: Style,
) -> io::Result<()> {
    let (headers, cells): (Vec<_>, Vec<_>) = columns(sheet).into_iter().unzip();
    let cell = |index: usize, row: &DiffRow| (0, cells[index](row));
    let grid = Grid::start(out, headers, table.rows.iter(), cell, style.name_width)?;
    table.rows.iter().try_for_each(|row| grid.row(out, row))
}
