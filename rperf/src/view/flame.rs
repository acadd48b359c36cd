//! One event's stacks by name, under their commands: what a flame graph and folded stacks show.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::Options;
use super::call_tree::{Builder, CallTree, Node, ROOT};
use crate::profile::{Count, Function, Origin, Profile, Sample, UNKNOWN};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// The root, a core type or a command.
    Group,
    User,
    Kernel,
}

/// What a node is called. It means the same in every profile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    pub name: String,
    pub kind: Kind,
}

/// Where a node is drawn.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub node: Node,
    pub depth: usize,
    /// The weight that is to its left.
    pub start: u64,
    /// The weight of the nodes directly inside it that are too narrow to draw.
    pub undrawn: u64,
}

pub struct Flame {
    /// Has a lane for each core type, unless it was made in other lanes.
    pub tree: CallTree,
    labels: IndexSet<Label, RandomState>,
}

impl Flame {
    /// Holds the samples that the event's tables show, without the frames of a hidden side of the
    /// kernel's boundary. With `by_core_type`, commands are under their core types.
    pub fn new(profile: &Profile, options: &Options, event: usize, by_core_type: bool) -> Self {
        let lanes = profile.layout.core_types.len();
        Self::in_lanes(profile, options, by_core_type, lanes, |origin, count| {
            (usize::from(origin.event) == event)
                .then_some([(origin.core_type.into(), count.period)])
        })
    }

    /// The same of the samples for which `weigh` gives lanes, and their weights in those.
    pub fn in_lanes<const N: usize>(
        profile: &Profile,
        options: &Options,
        by_core_type: bool,
        lanes: usize,
        weigh: impl Fn(&Origin, Count) -> Option<[(usize, u64); N]>,
    ) -> Self {
        let mut labels =
            IndexSet::with_capacity_and_hasher(profile.functions.len(), RandomState::default());
        let mut intern = |name: String, kind| labels.insert_full(Label { name, kind }).0 as u32;
        intern("all".to_owned(), Kind::Group);
        let mut builder = Builder::new(lanes);
        let mut bases = vec![None; profile.origins.len()];
        let mut of_function = vec![None; profile.functions.len()];
        let (filter, has_children) = (&options.filter, options.has_children(profile));
        let mut passes = filter.on(profile);
        for (sample, count) in profile.samples() {
            let origin = &profile.origins[sample.origin];
            let mut callers = profile.call_sites(sample.callers).take_while(|_| has_children);
            let Some(weights) = weigh(origin, count) else { continue };
            if !(passes(sample) || callers.any(|location| passes(Sample { location, ..sample }))) {
                continue;
            }
            let core_type = usize::from(origin.core_type);
            let base = *bases[sample.origin.index()].get_or_insert_with(|| {
                let outer =
                    by_core_type.then(|| profile.layout.core_types[core_type].name.as_str());
                // Folded stacks that were read have no command apart from their frames.
                let comm = Some(profile.names[origin.comm].raw()).filter(|comm| !comm.is_empty());
                let groups = outer.into_iter().chain(comm);
                groups
                    .fold(ROOT, |node, name| builder.child(node, intern(name.into(), Kind::Group)))
            });
            let node = builder.stack(base, profile, sample, |location| {
                let function = profile.locations[location].function;
                *of_function[function.index()].get_or_insert_with(|| {
                    let (kind, is_hidden) = match profile.is_kernel(location) {
                        true => (Kind::Kernel, filter.hide_kernel),
                        false => (Kind::User, filter.hide_user),
                    };
                    (!is_hidden).then(|| intern(name(profile, profile.functions[function]), kind))
                })
            });
            weights.into_iter().for_each(|(lane, weight)| builder.add(node, lane, weight));
        }
        Self { tree: builder.finish(), labels }
    }

    pub fn label(&self, node: Node) -> &Label {
        &self.labels[self.tree.label(node) as usize]
    }

    /// The labels that lead from the root to the node.
    pub fn path(&self, node: Node) -> Vec<Label> {
        let mut path: Vec<_> = self.tree.ancestry(node).map(|at| self.label(at).clone()).collect();
        path.reverse();
        path
    }

    /// The node at the end of as much of `path` as there is.
    pub fn follow(&self, path: &[Label]) -> Node {
        let inside = |node, label| self.tree.children(node).find(|&at| self.label(at) == label);
        let end = path.iter().try_fold(ROOT, |node, label| inside(node, label).ok_or(node));
        end.unwrap_or_else(|last| last)
    }

    /// `top` and the nodes in it of at least `floor`, each followed by its own. Neighbours are in
    /// the order of their names, which holds a live graph still, and the narrower ones leave one gap.
    pub fn blocks(&self, top: Node, floor: u64) -> impl Iterator<Item = Block> + '_ {
        self.blocks_by(top, floor, |node| self.tree.weight(node))
    }

    /// The same, with nodes as wide as `width` says.
    pub fn blocks_by<'a>(
        &'a self,
        top: Node,
        floor: u64,
        width: impl Fn(Node) -> u64 + 'a,
    ) -> impl Iterator<Item = Block> + 'a {
        let mut ahead =
            vec![Block { node: top, depth: self.tree.ancestry(top).count(), start: 0, undrawn: 0 }];
        let mut children = Vec::new();
        std::iter::from_fn(move || {
            let mut block = ahead.pop()?;
            for child in self.tree.children(block.node) {
                match width(child) {
                    narrow if narrow < floor => {
                        block.undrawn = block.undrawn.saturating_add(narrow)
                    }
                    _ => children.push(child),
                }
            }
            children.sort_unstable_by_key(|&child| self.label(child));
            let (first, mut start) = (ahead.len(), block.start);
            for node in children.drain(..) {
                ahead.push(Block { node, depth: block.depth + 1, start, undrawn: 0 });
                start = start.saturating_add(width(node));
            }
            ahead[first..].reverse();
            Some(block)
        })
    }

    /// Tells which nodes have this text in their names, in any case.
    pub fn matcher(&self, text: &str) -> impl Fn(Node) -> bool + '_ {
        let text = text.to_lowercase();
        let has_text =
            |label: &Label| !text.is_empty() && label.name.to_lowercase().contains(&text);
        let verdicts: Vec<bool> = self.labels.iter().map(has_text).collect();
        move |node| node != ROOT && verdicts[self.tree.label(node) as usize]
    }

    /// The matches that are inside no other, whose weights so add up.
    pub fn outermost_matches(&self, text: &str) -> Vec<Node> {
        let (is_match, mut found) = (self.matcher(text), Vec::new());
        for node in self.tree.nodes().filter(|&node| is_match(node)) {
            if found.last().is_none_or(|&last| self.tree.end(last) <= node) {
                found.push(node);
            }
        }
        found
    }
}

/// Code without a name goes by its file, which says more than `[unknown]`.
pub fn name(profile: &Profile, function: Function) -> String {
    let file = profile.names[profile.dsos[function.dso].name].raw();
    match profile.names[function.name].demangled() {
        UNKNOWN if file.starts_with('[') => file.to_owned(),
        UNKNOWN if !file.is_empty() => format!("[{file}]"),
        name => name.to_owned(),
    }
}
