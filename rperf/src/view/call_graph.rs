//! The call graphs of a table's rows.
//!
//! The table's stacks are merged once into a tree. A row's graph is then read from the nodes at
//! which the row occurs, a level at a time, and never further than it is shown.

use std::cmp::Reverse;

use foldhash::HashMap;
use indexmap::IndexSet;

use super::call_tree::{Builder, CallTree, Node, ROOT};
use super::group::{alike_origins, codes};
use super::keys::{SOURCE_LINE, SYMBOL};
use super::{Codes, Options, Row, Table, branch_keys};
use crate::profile::{Callers, Id, Location, Profile, Sample, Unit};

/// Which end of a stack a graph starts from, in perf's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Caller,
    Callee,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallGraph {
    /// Leave out calls below this percentage.
    pub threshold: f64,
    /// As in perf, `None` is `Caller` with children and `Callee` without.
    pub order: Option<Order>,
}

impl Default for CallGraph {
    fn default() -> Self {
        Self { threshold: 0.5, order: None }
    }
}

/// Which stacks a row's graph holds, and which way it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// From the row outwards.
    Callers,
    /// From the row inwards.
    Callees,
    /// perf's caller order: the row's own samples from their outermost frames, beside its callees.
    Paths,
}

/// A line of a graph. It is followed by those inside it, heaviest first.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// An instruction of the function.
    pub location: Id<Location>,
    pub period: u64,
    pub depth: usize,
    /// Of those that share its parent.
    pub is_first: bool,
    pub is_last: bool,
    /// How many calls are directly inside it.
    pub inner: usize,
}

impl Call {
    pub fn is_alone(&self) -> bool {
        self.is_first && self.is_last
    }
}

/// How a graph goes on from a node of the tree.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Outwards,
    /// Inwards along the marked stacks, or along the others.
    Marked,
    Unmarked,
}

/// A node's part in a call.
#[derive(Clone, Copy)]
struct Member {
    node: Node,
    step: Step,
    period: u64,
}

pub struct CallGraphs {
    /// Under the root is a node for each set of alike origins, labelled with one of them. Every
    /// other label is a location, always the same one for a function.
    tree: CallTree,
    /// The row of a branch or an access does not follow from its stack. So for those, the nodes under
    /// the root stand for rows, and are labelled with their places here.
    rows: Option<IndexSet<Codes>>,
    has_children: bool,
    /// For each node, the weight of the current row's own stacks that pass through it.
    marked: Vec<u64>,
}

impl CallGraphs {
    pub fn new(profile: &Profile, options: &Options, table: &Table) -> Self {
        let alike = alike_origins(profile, options);
        let mut builder = Builder::new(1);
        // Rows of lines are only found in a tree that tells lines apart.
        let by_line = options.keys.contains(&&SOURCE_LINE);
        let mut labels = vec![None; profile.locations.len()];
        let mut by_symbol = HashMap::default();
        let mut rows = (options.unit != Unit::Samples).then(IndexSet::new);
        let mut passes = options.filter.on(profile);
        for (sample, count) in profile.counts_of(options.unit) {
            if !table.covers(&profile.origins[sample.origin]) {
                continue;
            }
            let label = match &mut rows {
                None => alike[sample.origin.index()].index(),
                Some(_) if !passes(sample) => continue,
                Some(rows) => rows.insert_full(codes(profile, &options.keys, sample)).0,
            };
            let (base, sample) =
                (builder.child(ROOT, label as u32), branch_keys::at_source(profile, sample));
            let node = builder.stack(base, profile, sample, |location| {
                Some(*labels[location.index()].get_or_insert_with(|| {
                    let frame = Sample { location, ..sample };
                    let line = by_line.then(|| (SOURCE_LINE.code)(profile, frame));
                    let symbol = ((SYMBOL.code)(profile, frame), line);
                    *by_symbol.entry(symbol).or_insert(location.index() as u32)
                }))
            });
            builder.add(node, 0, count.period);
        }
        let tree = builder.finish();
        let marked = vec![0; tree.nodes().len()];
        Self { tree, rows, has_children: options.has_children(profile), marked }
    }

    /// For each of `rows`, where it occurs.
    pub fn find(&self, profile: &Profile, options: &Options, rows: &[&Row]) -> Vec<Vec<Node>> {
        let wanted: HashMap<_, _> = rows.iter().map(|row| &row.codes).zip(0..).collect();
        let mut found = vec![Vec::new(); rows.len()];
        let mut passes = options.filter.on(profile);
        for base in self.tree.children(ROOT) {
            if let Some(rows) = &self.rows {
                if let Some(&row) = wanted.get(&rows[self.tree.label(base) as usize]) {
                    let inside = base + 1..self.tree.end(base);
                    found[row] = inside.filter(|&node| self.tree.own(node) > 0).collect();
                }
                continue;
            }
            let origin = Id::from_index(self.tree.label(base) as usize);
            let mut row_of = HashMap::<u32, Option<usize>>::default();
            for node in base + 1..self.tree.end(base) {
                let row = row_of.entry(self.tree.label(node)).or_insert_with_key(|&label| {
                    let location = Id::from_index(label as usize);
                    let frame = Sample {
                        origin,
                        location,
                        callers: Callers::NONE,
                        extra: crate::profile::Extra::NONE,
                    };
                    let row = wanted.get(&codes(profile, &options.keys, frame));
                    row.copied().filter(|_| passes(frame))
                });
                row.inspect(|&row| found[row].push(node));
            }
        }
        found
    }

    /// Visits the calls of at least `floor` in the graph of the row that occurs at `nodes`.
    /// `visit` tells whether to go inside a call.
    pub fn walk(
        &mut self,
        nodes: &[Node],
        shape: Shape,
        floor: u64,
        mut visit: impl FnMut(Call) -> bool,
    ) {
        let mut marks = Vec::new();
        let first = match shape {
            Shape::Callers => self.innermost(nodes),
            Shape::Callees => self.outermost(nodes).collect(),
            Shape::Paths => {
                marks = self.mark(nodes);
                let bases = marks.iter().filter(|&&node| self.tree.parent(node) == ROOT);
                let own = bases.flat_map(|&base| self.inside(base, Step::Marked));
                own.chain(self.outermost(nodes).filter(|_| self.has_children)).collect()
            }
        };
        let mut ahead = self.calls(first, 0, floor);
        while let Some((call, members)) = ahead.pop() {
            let inner = self.calls(self.next(members), call.depth + 1, floor);
            if visit(Call { inner: inner.len(), ..call }) {
                ahead.extend(inner);
            }
        }
        marks.into_iter().for_each(|node| self.marked[node as usize] = 0);
    }

    /// Marks the stacks that end at `nodes`, and gives the nodes that they pass through.
    fn mark(&mut self, nodes: &[Node]) -> Vec<Node> {
        let mut marks = Vec::new();
        for (end, own) in nodes.iter().map(|&end| (end, self.tree.own(end))) {
            for node in self.tree.ancestry(end).take_while(|_| own > 0) {
                let marked = &mut self.marked[node as usize];
                marks.extend((*marked == 0).then_some(node));
                *marked = marked.saturating_add(own);
            }
        }
        marks
    }

    /// Starts each stack at the row's outermost frame in it, so that recursion counts once.
    fn outermost<'a>(&'a self, nodes: &'a [Node]) -> impl Iterator<Item = Member> + 'a {
        let mut end = ROOT;
        nodes.iter().filter_map(move |&node| {
            let is_outermost = node >= end;
            end = end.max(self.tree.end(node));
            is_outermost.then(|| self.member(node, Step::Unmarked))
        })
    }

    /// Starts each stack at the row's innermost frame in it.
    fn innermost(&self, nodes: &[Node]) -> Vec<Member> {
        let (mut members, mut around) = (Vec::<Member>::new(), Vec::<usize>::new());
        for &node in nodes {
            let mut period = self.tree.own(node);
            if self.has_children {
                period = self.tree.weight(node);
                while around.pop_if(|outer| self.tree.end(members[*outer].node) <= node).is_some() {
                }
                if let Some(&outer) = around.last() {
                    members[outer].period = members[outer].period.saturating_sub(period);
                }
                around.push(members.len());
            }
            members.push(Member { node, step: Step::Outwards, period });
        }
        members
    }

    fn member(&self, node: Node, step: Step) -> Member {
        let marked = self.marked[node as usize];
        let unmarked = || self.tree.weight(node).saturating_sub(marked);
        Member { node, step, period: if step == Step::Marked { marked } else { unmarked() } }
    }

    fn inside(&self, node: Node, step: Step) -> impl Iterator<Item = Member> + '_ {
        self.tree.children(node).map(move |child| self.member(child, step))
    }

    fn next(&self, members: Vec<Member>) -> Vec<Member> {
        let mut next = Vec::<Member>::new();
        for member in members {
            if member.step != Step::Outwards {
                next.extend(self.inside(member.node, member.step));
                continue;
            }
            let node = self.tree.parent(member.node);
            match next.last_mut() {
                _ if self.tree.parent(node) == ROOT => {}
                Some(same) if same.node == node => {
                    same.period = same.period.saturating_add(member.period)
                }
                _ => next.push(Member { node, ..member }),
            }
        }
        next
    }

    /// Groups members by function, lightest first.
    fn calls(
        &self,
        mut members: Vec<Member>,
        depth: usize,
        floor: u64,
    ) -> Vec<(Call, Vec<Member>)> {
        let label = |member: &Member| self.tree.label(member.node);
        members.retain(|member| member.period > 0);
        members.sort_by_cached_key(label);
        let mut groups: Vec<(u64, &[Member])> = members
            .chunk_by(|a, b| label(a) == label(b))
            .map(|same| (same.iter().fold(0, |sum, it| it.period.saturating_add(sum)), same))
            .filter(|(period, _)| *period >= floor)
            .collect();
        groups.sort_by_key(|(period, _)| Reverse(*period));
        let call = |(rank, &(period, same)): (usize, &(u64, &[Member]))| {
            let location = Id::from_index(label(&same[0]) as usize);
            let (is_first, is_last) = (rank == 0, rank + 1 == groups.len());
            (Call { location, period, depth, is_first, is_last, inner: 0 }, same.to_vec())
        };
        groups.iter().enumerate().rev().map(call).collect()
    }
}
