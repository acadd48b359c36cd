//! Call graphs under the rows of a text table, drawn as perf's are.

use std::io::{self, Write};

use super::columns::Sheet;
use crate::profile::{Function, Id};
use crate::view::call_graph::{CallGraphs, Shape};
use crate::view::call_tree::Node;
use crate::view::names::{fit, inlined_mark, printable};
use crate::view::{Codes, Order, Row, keys};

const MARGIN: &str = "            ";
const OPEN_BRANCH: &str = "|          ";
const LAST_BRANCH: &str = "           ";

pub struct Graphs<'a> {
    sheet: Sheet<'a>,
    graphs: CallGraphs,
    occurrences: foldhash::HashMap<&'a Codes, Vec<Node>>,
    /// Graphs repeat a few functions thousands of times, and shortening a name is slow.
    labels: foldhash::HashMap<Id<Function>, String>,
    shape: Shape,
    floor: u64,
}

impl<'a> Graphs<'a> {
    /// `None` if none of the rows has a graph to print.
    pub fn new(sheet: Sheet<'a>, rows: impl Iterator<Item = &'a Row>) -> Option<Self> {
        let Sheet { profile, options, table } = sheet;
        let floor = table.period_of(options.shown_call_graph(profile)?.threshold);
        let rows: Vec<&Row> = rows
            .filter(|row| row.weight() >= floor && row.codes.len() == options.keys.len())
            .collect();
        let graphs = (!rows.is_empty()).then(|| CallGraphs::new(profile, options, table))?;
        let nodes = graphs.find(profile, options, &rows);
        let occurrences = rows.iter().map(|row| &row.codes).zip(nodes).collect();
        let shape = match options.order(profile) {
            Order::Caller => Shape::Paths,
            Order::Callee => Shape::Callers,
        };
        Some(Self { sheet, graphs, occurrences, labels: Default::default(), shape, floor })
    }

    pub fn write(&mut self, out: &mut impl Write, row: &Row, width: usize) -> io::Result<()> {
        let Some(nodes) = self.occurrences.remove(&row.codes) else { return Ok(()) };
        let Sheet { profile, options, table } = self.sheet;
        let mut calls = Vec::new();
        self.graphs.walk(&nodes, self.shape, self.floor, |call| {
            calls.push(call);
            true
        });
        let mut margin = MARGIN.to_owned();
        // For each depth so far: the margin and the period of the call that holds it.
        let mut levels = vec![(margin.len(), row.weight())];
        // A row that starts with its function does not repeat it.
        let function = |location| profile.function_at(location).name;
        let is_implied = options.keys[0] == &keys::SYMBOL
            && options.unit != crate::profile::Unit::Branches
            && calls.first().is_some_and(|first| {
                first.period == row.weight()
                    && function(first.location) == function(row.example.location)
            });
        for call in &calls {
            levels.truncate(call.depth + 1);
            let (indent, whole) = levels[call.depth];
            margin.truncate(indent);
            let name =
                self.labels.entry(profile.locations[call.location].function).or_insert_with(|| {
                    let name = printable(profile.names[function(call.location)].demangled());
                    fit(&name, width).into_owned()
                        + inlined_mark(profile.function_at(call.location).is_inlined)
                });
            if call.period < whole {
                let (stem, branch) =
                    if call.is_last { (' ', LAST_BRANCH) } else { ('|', OPEN_BRANCH) };
                let share = table.share(call.period);
                writeln!(out, "{margin}|\n{margin}{stem}--{share:.2}%--{name}")?;
                margin.push_str(branch);
            } else if call.depth > usize::from(is_implied) {
                writeln!(out, "{margin}{name}")?;
            } else if call.depth == usize::from(is_implied) {
                writeln!(out, "{margin}|\n{margin}---{name}")?;
                margin.push_str("   ");
            }
            levels.push((margin.len(), call.period));
        }
        if calls.len() > usize::from(is_implied) { writeln!(out) } else { Ok(()) }
    }
}
