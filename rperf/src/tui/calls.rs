//! The lines under an expanded row: its callers or its callees.

use super::pane::{Folding, Line, RowName};
use crate::profile::{Profile, Unit};
use crate::view::call_graph::{Call, CallGraphs, Shape};
use crate::view::call_tree::Node;
use crate::view::{Options, Order, Row, Table, keys};

#[derive(Clone, Copy)]
pub struct CallLine {
    pub call: Call,
    /// Grows only where the graph branches, so that deep stacks stay on the screen.
    pub indent: usize,
}

pub fn shape(options: &Options, profile: &Profile) -> Shape {
    match options.order(profile) {
        Order::Caller if options.unit == Unit::Samples => Shape::Callees,
        _ => Shape::Callers,
    }
}

/// `callers` or `callees`, if rows expand into either.
pub fn direction(options: &Options, profile: &Profile) -> Option<&'static str> {
    let word = if shape(options, profile) == Shape::Callers { "callers" } else { "callees" };
    options.shown_call_graph(profile).map(|_| word)
}

pub struct Lister<'a> {
    pub profile: &'a Profile,
    pub options: &'a Options,
    pub table: &'a Table,
    pub folding: &'a Folding,
    pub graphs: &'a mut CallGraphs,
}

impl Lister<'_> {
    /// Adds the lines inside the row at `index`, which occurs at `nodes`.
    pub fn list(&mut self, index: usize, row: &Row, nodes: &[Node], lines: &mut Vec<Line>) {
        let Self { profile, options, table, folding, .. } = *self;
        let threshold = options.call_graph.unwrap_or_default().threshold;
        // A row that was opened by hand shows its large parts, however small it is itself.
        let floor = match table.period_of(threshold) {
            floor if folding.is_open_by_default && row.weight() >= floor => floor,
            _ => (row.weight() as f64 * threshold / 100.0) as u64,
        };
        // The graph of a function starts with that function, which the row already shows.
        let implied =
            usize::from(options.keys.contains(&&keys::SYMBOL) && options.unit != Unit::Branches);
        let (mut name, mut indents) = (RowName::of(row, profile, options), vec![0]);
        self.graphs.walk(nodes, shape(options, profile), floor, |call| {
            let Some(depth) = call.depth.checked_sub(implied) else { return true };
            indents.truncate(depth + 1);
            let indent = indents[depth] + usize::from(depth > 0 && !call.is_alone());
            indents.push(indent + usize::from(!call.is_alone() && call.inner == 1));
            name.enter(depth, call.location, profile);
            let is_open = (call.inner > 0).then(|| {
                (folding.is_open_by_default || call.is_alone())
                    != folding.exceptions.contains(&name)
            });
            let call = CallLine { call: Call { depth, ..call }, indent };
            lines.push(Line::new(index, Some(call), is_open));
            is_open == Some(true)
        });
    }
}
