//! Stacks merged into one tree, outermost frames first. Call graphs and flame graphs read it.

use std::ops::Range;

use super::numbering::Numbering;
use crate::profile::{Frame, Id, Location, Profile, Sample};

/// An index into a tree.
pub type Node = u32;
pub const ROOT: Node = 0;

/// Each node is followed by all that are inside it, so a subtree is a range of nodes.
pub struct CallTree {
    parents: Vec<Node>,
    ends: Vec<Node>,
    labels: Vec<u32>,
    /// Inclusive, `lanes` for each node.
    weights: Vec<u64>,
    lanes: usize,
}

impl CallTree {
    pub fn nodes(&self) -> Range<Node> {
        ROOT..self.end(ROOT)
    }

    /// The root is its own parent.
    pub fn parent(&self, node: Node) -> Node {
        self.parents[node as usize]
    }

    /// The first node after those inside this one.
    pub fn end(&self, node: Node) -> Node {
        self.ends[node as usize]
    }

    pub fn label(&self, node: Node) -> u32 {
        self.labels[node as usize]
    }

    pub fn lanes(&self, node: Node) -> &[u64] {
        &self.weights[node as usize * self.lanes..][..self.lanes]
    }

    pub fn weight(&self, node: Node) -> u64 {
        self.lanes(node).iter().copied().fold(0, u64::saturating_add)
    }

    /// The weight of the stacks that end at the node.
    pub fn own(&self, node: Node) -> u64 {
        let inside = self.children(node).map(|child| self.weight(child));
        inside.fold(self.weight(node), u64::saturating_sub)
    }

    pub fn children(&self, node: Node) -> impl Iterator<Item = Node> + '_ {
        let inside = move |child: Node| (child < self.end(node)).then_some(child);
        std::iter::successors(inside(node + 1), move |&child| inside(self.end(child)))
    }

    /// The node and those around it, innermost first, without the root.
    pub fn ancestry(&self, node: Node) -> impl Iterator<Item = Node> + '_ {
        std::iter::successors(Some(node), |&node| Some(self.parent(node)))
            .take_while(|&node| node != ROOT)
    }
}

pub struct Builder {
    /// Each node's parent, which comes before it, and its label.
    links: Vec<(Node, u32)>,
    by_link: Numbering,
    own: Vec<u64>,
    lanes: usize,
    /// For each frame of the profile: the node that it was last put under, and where it ended up.
    placed: Vec<(Node, Node)>,
    unplaced: Vec<Id<Frame>>,
}

impl Builder {
    /// A node has a weight in each of `lanes`, such as one for each core type.
    pub fn new(lanes: usize) -> Self {
        Self {
            links: vec![(ROOT, 0)],
            by_link: Numbering::default(),
            own: vec![0; lanes],
            lanes,
            placed: Vec::new(),
            unplaced: Vec::new(),
        }
    }

    pub fn child(&mut self, parent: Node, label: u32) -> Node {
        let link = (parent, label);
        let node = self.by_link.place(&link, &self.links, |link| link);
        if node as usize == self.links.len() {
            self.links.push(link);
            self.own.resize(self.own.len() + self.lanes, 0);
        }
        node
    }

    /// Puts a sample's stack under `base`, and gives its innermost node. Frames without a label
    /// are left out. Frames that an earlier stack shared cost nothing.
    pub fn stack(
        &mut self,
        base: Node,
        profile: &Profile,
        sample: Sample,
        mut label: impl FnMut(Id<Location>) -> Option<u32>,
    ) -> Node {
        self.placed.resize(profile.frames.len(), (Node::MAX, ROOT));
        let (mut node, mut callers) = (base, sample.callers);
        while let Some(frame) = callers.frame() {
            if self.placed[frame.index()].0 == base {
                node = self.placed[frame.index()].1;
                break;
            }
            self.unplaced.push(frame);
            callers = profile.frames[frame].callers;
        }
        while let Some(frame) = self.unplaced.pop() {
            node = label(profile.frames[frame].location).map_or(node, |at| self.child(node, at));
            self.placed[frame.index()] = (base, node);
        }
        label(sample.location).map_or(node, |label| self.child(node, label))
    }

    pub fn add(&mut self, node: Node, lane: usize, weight: u64) {
        let own = &mut self.own[node as usize * self.lanes + lane];
        *own = own.saturating_add(weight);
    }

    pub fn finish(self) -> CallTree {
        let Self { links, own, lanes, .. } = self;
        drop((self.by_link, self.placed));
        let count = links.len();
        let mut sizes = vec![1; count];
        for node in (1..count).rev() {
            sizes[links[node].0 as usize] += sizes[node];
        }
        // Renumbers the nodes in preorder: each takes the next free range inside its parent's.
        let (mut places, mut ends) = (sizes, vec![1; count]);
        places[0] = ROOT;
        for node in 1..count {
            let free = &mut ends[places[links[node].0 as usize] as usize];
            let place = std::mem::replace(free, *free + places[node]);
            (places[node], ends[place as usize]) = (place, place + 1);
        }
        let (mut parents, mut labels) = (vec![ROOT; count], vec![0; count]);
        for (&place, (parent, label)) in places.iter().zip(links) {
            (parents[place as usize], labels[place as usize]) = (places[parent as usize], label);
        }
        let mut weights = vec![0u64; own.len()];
        for (&place, own) in places.iter().zip(own.chunks(lanes)) {
            weights[place as usize * lanes..][..lanes].copy_from_slice(own);
        }
        for node in (1..count).rev() {
            for lane in 0..lanes {
                let outer = parents[node] as usize * lanes + lane;
                weights[outer] = weights[outer].saturating_add(weights[node * lanes + lane]);
            }
        }
        CallTree { parents, ends, labels, weights, lanes }
    }
}
