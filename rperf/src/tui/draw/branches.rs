//! The panels around the tables of branches: the mix of types, and the most mispredicted.

use ratatui::style::Color;
use ratatui::text::{Line, Span};

use super::shares;
use crate::output::columns::label;
use crate::output::summary::branch_facts;
use crate::profile::Profile;
use crate::tui::app::App;
use crate::tui::pane::Pane;
use crate::tui::search::row_has;
use crate::tui::theme;
use crate::view::branch_keys::{MISPREDICT, SYMBOL_FROM, SYMBOL_TO};
use crate::view::names::{fit, printable};
use crate::view::{self, Condition, Options, Table};

const MISPREDICTED_ROWS: usize = 5;

/// For each core type, or for all of them if they are merged.
pub fn mix(panes: &[Pane], width: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for Pane { table, .. } in panes {
        let Some(stats) = &table.branches else { continue };
        let (types, details) = (stats.by_type(), stats.lines());
        let mut types: Vec<_> = types.collect();
        types.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let details = details.take_while(|line| !types.contains(line));
        let facts: Vec<String> = branch_facts(stats).collect();
        lines.push(Line::from(vec![
            Span::styled(format!(" Branch types of {}  ", printable(&table.name)), theme::BOLD),
            Span::styled(facts.join(", "), theme::caution()),
        ]));
        lines.extend(shares(types.iter().copied(), stats.typed(), width));
        lines.extend(shares(details, stats.typed(), width));
    }
    lines
}

/// The mispredicted branches of the current event, in a table for each pane.
pub fn mispredicted_tables(profile: &Profile, options: &Options, event: usize) -> Vec<Table> {
    let mut options = ends(options);
    options.filter.conditions.push(Condition { key: &MISPREDICT, values: vec!["Y".to_owned()] });
    let mut tables = view::tables(profile, &options);
    tables.retain(|table| table.event == event);
    tables
}

fn ends(options: &Options) -> Options {
    Options {
        keys: vec![&SYMBOL_FROM, &SYMBOL_TO],
        hierarchy: false,
        mispredicted_first: false,
        ..options.clone()
    }
}

pub fn most_mispredicted(app: &App, profile: &Profile, width: usize) -> Vec<Line<'static>> {
    let Some(table) = app.mispredicted.get(app.focus).filter(|table| !table.rows.is_empty()) else {
        return Vec::new();
    };
    let (options, search) = (ends(&app.options), app.search.to_lowercase());
    let rows = table.rows.iter().filter(|row| row_has(row, profile, &options, &search));
    let rows = rows.take(MISPREDICTED_ROWS).map(|row| {
        let share = 100.0 * row.own.samples as f64 / table.shown.samples as f64;
        let end = |index: usize| label(options.keys[index].of_row(profile, row));
        let room = width.saturating_sub(24) / 2;
        Line::from(vec![
            Span::styled(format!(" {share:6.2}%"), theme::coloured(Color::Red)),
            format!(" {:>9}  {} → {}", row.own.samples, fit(&end(0), room), fit(&end(1), room))
                .into(),
        ])
    });
    let title = format!(" Most mispredicted in {}", printable(&table.name));
    [Line::styled(title, theme::BOLD)].into_iter().chain(rows).collect()
}
