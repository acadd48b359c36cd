//! One table on the screen: which of its rows are listed, and which is selected.

use foldhash::HashSet;
use smallvec::SmallVec;

use super::calls::{CallLine, Lister};
use super::search::Search;
use crate::profile::{Id, Location, Profile};
use crate::view::call_graph::CallGraphs;
use crate::view::{Options, Row, Table, Value, hierarchy};

/// A row's values. Unlike its codes, they mean the same after the profile has been compacted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowName {
    values: Vec<(i64, String)>,
    /// For a line inside the row: the file and function of each call that leads to it.
    calls: Vec<[String; 2]>,
}

impl RowName {
    pub fn of(row: &Row, profile: &Profile, options: &Options) -> Self {
        let values = values(row, profile, options).map(Value::order);
        Self {
            values: values.map(|(number, text)| (number, text.to_owned())).collect(),
            calls: Vec::new(),
        }
    }

    /// Becomes the name of the next line, which is a call at `depth`.
    pub fn enter(&mut self, depth: usize, location: Id<Location>, profile: &Profile) {
        let function = profile.function_at(location);
        let names = [profile.dsos[function.dso].name, function.name];
        self.calls.truncate(depth);
        self.calls.push(names.map(|name| profile.names[name].raw().to_owned()));
    }

    /// Whether the row is this one, or holds it in a hierarchy.
    fn is_within(&self, row: &Row, profile: &Profile, options: &Options) -> bool {
        let theirs = values(row, profile, options).map(Value::order);
        theirs.zip(self.values()).all(|(theirs, own)| theirs == own)
    }

    fn values(&self) -> impl Iterator<Item = (i64, &str)> {
        self.values.iter().map(|(number, text)| (*number, text.as_str()))
    }
}

pub fn values<'a>(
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

impl Folding {
    /// Exceptions are few, and rows may be very many, so none is given a name of its own here.
    fn excepts(&self, row: &Row, profile: &Profile, options: &Options) -> bool {
        let mut rows = self.exceptions.iter().filter(|name| name.calls.is_empty()).peekable();
        rows.peek().is_some() && {
            let own: SmallVec<[_; 4]> = values(row, profile, options).map(Value::order).collect();
            rows.any(|name| name.values().eq(own.iter().copied()))
        }
    }
}

pub struct Line {
    pub row: usize,
    /// `None` for the row itself. Boxed, as rows can be very many.
    call: Option<Box<CallLine>>,
    /// `None` if there is nothing inside it.
    pub is_open: Option<bool>,
}

impl Line {
    pub fn new(row: usize, call: Option<CallLine>, is_open: Option<bool>) -> Self {
        Self { row, call: call.map(Box::new), is_open }
    }

    pub fn call(&self) -> Option<CallLine> {
        self.call.as_deref().copied()
    }
}

pub struct Pane {
    pub table: Table,
    /// In a hierarchy, the rows of all levels.
    nested: Option<Vec<Row>>,
    /// Made when the first row is expanded.
    graphs: Option<CallGraphs>,
    search: Search,
    pub lines: Vec<Line>,
    pub cursor: usize,
    /// The first line on the screen, and how many fit.
    pub top: usize,
    pub height: usize,
}

impl Pane {
    pub fn new(table: Table) -> Self {
        Self {
            table,
            nested: None,
            graphs: None,
            search: Search::default(),
            lines: Vec::new(),
            cursor: 0,
            top: 0,
            height: 1,
        }
    }

    pub fn row(&self, line: &Line) -> &Row {
        &self.nested.as_ref().unwrap_or(&self.table.rows)[line.row]
    }

    pub fn selected(&self) -> Option<&Row> {
        self.lines.get(self.cursor).map(|line| self.row(line))
    }

    pub fn selected_name(&self, profile: &Profile, options: &Options) -> Option<RowName> {
        let first = self.lines.get(..=self.cursor)?.iter().rposition(|line| line.call.is_none())?;
        let mut name = RowName::of(self.selected()?, profile, options);
        for CallLine { call, .. } in self.lines[first..=self.cursor].iter().filter_map(Line::call) {
            name.enter(call.depth, call.location, profile);
        }
        Some(name)
    }

    /// Whether listing again may find more rows.
    pub fn is_searching(&self) -> bool {
        !self.search.is_done(&self.table.rows)
    }

    pub fn list(&mut self, profile: &Profile, options: &Options, search: &str, folding: &Folding) {
        self.search.advance(search, &self.table.rows, profile, options);
        let is_large = |row: &Row| self.table.share(row.weight()) >= options.percent_limit;
        self.nested = options.hierarchy.then(|| {
            let rows = self.table.rows.iter().enumerate();
            let found = rows.filter(|&(index, _)| self.search.has_found(index));
            hierarchy::nest(profile, options, &self.table, found.map(|(_, row)| row))
        });
        let mut hidden_below = usize::MAX;
        let rows = self.nested.as_ref().unwrap_or(&self.table.rows).iter().enumerate();
        let lines = rows.filter_map(|(index, row)| {
            if row.depth() > hidden_below
                || !is_large(row)
                || (!options.hierarchy && !self.search.has_found(index))
            {
                return None;
            }
            let is_open_by_default = match row.depth() + 1 < options.keys.len() {
                true => Some(folding.is_open_by_default || !search.is_empty()),
                false => options.shown_call_graph(profile).map(|graph| {
                    folding.is_open_by_default && self.table.share(row.weight()) >= graph.threshold
                }),
            };
            let is_open = is_open_by_default.map(|is_open_by_default| {
                is_open_by_default != folding.excepts(row, profile, options)
            });
            hidden_below = if is_open == Some(false) { row.depth() } else { usize::MAX };
            Some(Line::new(index, None, is_open))
        });
        self.lines = lines.take(options.max_rows.unwrap_or(usize::MAX)).collect();
        self.list_calls(profile, options, folding);
        self.move_by(0);
    }

    fn list_calls(&mut self, profile: &Profile, options: &Options, folding: &Folding) {
        let (table, rows) = (&self.table, self.nested.as_ref().unwrap_or(&self.table.rows));
        let has_calls = |line: &Line| {
            line.is_open == Some(true) && rows[line.row].codes.len() == options.keys.len()
        };
        let open: Vec<&Row> =
            self.lines.iter().filter(|line| has_calls(line)).map(|line| &rows[line.row]).collect();
        if open.is_empty() {
            return;
        }
        let graphs = self.graphs.get_or_insert_with(|| CallGraphs::new(profile, options, table));
        let mut occurrences = graphs.find(profile, options, &open).into_iter();
        let mut lister = Lister { profile, options, table, folding, graphs };
        let room = Vec::with_capacity(2 * self.lines.len());
        for line in std::mem::replace(&mut self.lines, room) {
            let (row, nodes) = (line.row, has_calls(&line).then(|| occurrences.next()).flatten());
            self.lines.push(line);
            if let Some(nodes) = nodes {
                lister.list(row, &rows[row], &nodes, &mut self.lines);
            }
        }
    }

    /// Moves to the row, or to the innermost listed one that holds it. Tells whether there is one.
    pub fn select(&mut self, name: &RowName, profile: &Profile, options: &Options) -> bool {
        let rows = self.lines.iter().map(|line| self.row(line)).enumerate();
        let holders = rows.filter(|(_, row)| name.is_within(row, profile, options));
        let best = holders.min_by_key(|(_, row)| row.codes.len().abs_diff(name.values.len()));
        let Some((index, row)) = best else { return false };
        let mut inner = RowName::of(row, profile, options);
        self.cursor = index;
        let calls = self.lines[index + 1..].iter().map_while(Line::call);
        for (index, CallLine { call, .. }) in (index + 1..).zip(calls) {
            inner.enter(call.depth, call.location, profile);
            if name.calls.starts_with(&inner.calls) {
                self.cursor = index;
            }
        }
        true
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
