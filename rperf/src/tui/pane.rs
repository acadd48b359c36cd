//! One table on the screen: which of its rows are listed, and which is selected.

use foldhash::HashSet;

use crate::profile::Profile;
use crate::view::{Options, Row, Table, Value, hierarchy};

/// A row's values. Unlike its codes, they mean the same after the profile has been compacted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowName(Vec<(i64, String)>);

impl RowName {
    pub fn of(row: &Row, profile: &Profile, options: &Options) -> Self {
        Self(
            values(row, profile, options)
                .map(Value::order)
                .map(|(number, text)| (number, text.to_owned()))
                .collect(),
        )
    }

    /// Whether the row is this one, or holds it in a hierarchy.
    fn is_within(&self, row: &Row, profile: &Profile, options: &Options) -> bool {
        let own = self.0.iter().map(|(number, text)| (*number, text.as_str()));
        values(row, profile, options).map(Value::order).zip(own).all(|(theirs, own)| theirs == own)
    }
}

fn values<'a>(
    row: &'a Row,
    profile: &'a Profile,
    options: &'a Options,
) -> impl Iterator<Item = Value<'a>> {
    options.keys[..=row.depth()].iter().map(|key| (key.value)(profile, row.example))
}

/// Which rows are expanded.
#[derive(Default)]
pub struct Folding {
    pub is_open_by_default: bool,
    pub exceptions: HashSet<RowName>,
}

pub struct Line {
    row: usize,
    /// `None` if there is nothing inside it.
    pub is_open: Option<bool>,
}

pub struct Pane {
    pub table: Table,
    /// In a hierarchy, the rows of all levels.
    nested: Option<Vec<Row>>,
    pub lines: Vec<Line>,
    pub cursor: usize,
    /// The first line on the screen, and how many fit.
    pub top: usize,
    pub height: usize,
}

impl Pane {
    pub fn new(table: Table) -> Self {
        Self { table, nested: None, lines: Vec::new(), cursor: 0, top: 0, height: 1 }
    }

    pub fn row(&self, line: &Line) -> &Row {
        &self.nested.as_ref().unwrap_or(&self.table.rows)[line.row]
    }

    pub fn selected(&self) -> Option<&Row> {
        self.lines.get(self.cursor).map(|line| self.row(line))
    }

    pub fn list(&mut self, profile: &Profile, options: &Options, search: &str, folding: &Folding) {
        let search = search.to_lowercase();
        let is_found = |row: &Row| {
            search.is_empty()
                || values(row, profile, options).any(|value| shown_text_has(value, &search))
        };
        let is_large = |row: &Row| self.table.share(row.weight()) >= options.percent_limit;
        self.nested = options.hierarchy.then(|| {
            hierarchy::nest(
                profile,
                &options.keys,
                self.table.rows.iter().filter(|row| is_found(row)),
            )
        });
        let mut hidden_below = usize::MAX;
        let rows = self.nested.as_ref().unwrap_or(&self.table.rows).iter().enumerate();
        let lines = rows.filter_map(|(index, row)| {
            if row.depth() > hidden_below
                || !is_large(row)
                || (!options.hierarchy && !is_found(row))
            {
                return None;
            }
            let is_open = (row.depth() + 1 < options.keys.len()).then(|| {
                let is_exception = !folding.exceptions.is_empty()
                    && folding.exceptions.contains(&RowName::of(row, profile, options));
                (folding.is_open_by_default || !search.is_empty()) != is_exception
            });
            hidden_below = if is_open == Some(false) { row.depth() } else { usize::MAX };
            Some(Line { row: index, is_open })
        });
        self.lines = lines.take(options.max_rows.unwrap_or(usize::MAX)).collect();
        self.move_by(0);
    }

    /// Moves to the row, or to the innermost listed one that holds it. Tells whether there is one.
    pub fn select(&mut self, name: &RowName, profile: &Profile, options: &Options) -> bool {
        let rows = self.lines.iter().map(|line| self.row(line)).enumerate();
        let holders = rows.filter(|(_, row)| name.is_within(row, profile, options));
        let best = holders.min_by_key(|(_, row)| row.codes.len().abs_diff(name.0.len()));
        best.map(|(index, _)| index).inspect(|&index| self.cursor = index).is_some()
    }

    pub fn move_by(&mut self, lines: isize) {
        self.cursor =
            self.cursor.saturating_add_signed(lines).min(self.lines.len().saturating_sub(1));
    }

    /// Scrolls as little as it takes to show the cursor in `height` lines.
    pub fn scroll_into(&mut self, height: usize) {
        self.height = height.max(1);
        let lowest = self.lines.len().saturating_sub(self.height);
        self.top =
            self.top.min(lowest).clamp((self.cursor + 1).saturating_sub(self.height), self.cursor);
    }
}

fn shown_text_has(value: Value, lowercase: &str) -> bool {
    let comm = if let Value::Task(_, comm) = value { comm } else { "" };
    value.plain().to_lowercase().contains(lowercase) || comm.to_lowercase().contains(lowercase)
}
