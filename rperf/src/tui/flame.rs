//! The state of the flame graph: its zoom and its cursor, which outlive each refresh.

use super::bindings::Action;
use crate::view::call_tree::{Node, ROOT};
use crate::view::flame::{Block, Flame, Label};

pub struct FlameView {
    pub flame: Flame,
    /// Paths, since nodes are numbered anew at each refresh. `Esc` undoes the last zoom.
    zooms: Vec<Vec<Label>>,
    cursor: Vec<Label>,
    pub shows_core_types: bool,
    /// The first depth on the screen.
    pub top: usize,
    /// The columns and lines that it was last drawn in.
    pub size: (usize, usize),
}

impl FlameView {
    pub fn new(flame: Flame) -> Self {
        let (zooms, cursor) = (Vec::new(), Vec::new());
        Self { flame, zooms, cursor, shows_core_types: false, top: 0, size: (80, 20) }
    }

    /// Core types come and go as the outermost frames when they are merged, and the user stays put.
    pub fn replace_with_merge_toggled(&mut self, flame: Flame, is_merged: bool) {
        let core_type = (!is_merged).then(|| {
            let deepest = self.zooms.last().filter(|zoom| zoom.len() > self.cursor.len());
            let weight_in = |&outer: &Node| {
                let path =
                    [&[flame.label(outer).clone()], &deepest.unwrap_or(&self.cursor)[..]].concat();
                let end = flame.follow(&path);
                (flame.tree.ancestry(end).count(), flame.tree.weight(end))
            };
            flame.tree.children(ROOT).max_by_key(weight_in).map(|node| flame.label(node).clone())
        });
        for path in self.zooms.iter_mut().chain([&mut self.cursor]).filter(|path| !path.is_empty())
        {
            match &core_type {
                Some(label) => drop(path.splice(..0, label.clone())),
                None => drop(path.remove(0)),
            }
        }
        self.flame = flame;
    }

    pub fn zoomed(&self) -> Node {
        self.zooms.last().map_or(ROOT, |path| self.flame.follow(path))
    }

    pub fn selected(&self) -> Node {
        self.flame.follow(&self.cursor)
    }

    /// Those that are at least a column wide.
    pub fn blocks(&self) -> impl Iterator<Item = Block> + '_ {
        let zoomed = self.zoomed();
        let floor = self.flame.tree.weight(zoomed).div_ceil(self.size.0.max(1) as u64);
        self.flame.blocks(zoomed, floor.max(1))
    }

    /// Tells whether the action means anything here.
    pub fn act(&mut self, action: Action) -> bool {
        match action {
            Action::Move(lines) => self.climb(lines),
            Action::Page(pages) => self.climb(pages * self.size.1 as isize),
            Action::NextPane(by) => self.step_aside(by),
            Action::Enter if self.selected() != self.zoomed() => {
                self.zooms.push(self.flame.path(self.selected()))
            }
            Action::Enter => {}
            Action::CoreColours => self.shows_core_types ^= true,
            _ => return false,
        }
        true
    }

    /// Tells whether there was a zoom to undo.
    pub fn zoom_out(&mut self) -> bool {
        self.zooms.pop().is_some()
    }

    /// Moves to the next lighter match, or to the heaviest, and zooms out as far as that takes.
    pub fn next_match(&mut self, search: &str) {
        let (tree, mut matches) = (&self.flame.tree, self.flame.outermost_matches(search));
        matches.sort_by_key(|&node| std::cmp::Reverse(tree.weight(node)));
        let selected = self.selected();
        let next = matches.iter().position(|&node| node == selected).map_or(0, |at| at + 1);
        if let Some(&node) = matches.get(next).or(matches.first()) {
            self.cursor = self.flame.path(node);
            self.zooms.retain(|zoom| self.cursor.starts_with(zoom));
        }
    }

    /// Up is towards the root, and down into the heaviest callee.
    fn climb(&mut self, lines: isize) {
        let (tree, zoomed) = (&self.flame.tree, self.zoomed());
        let step = |&node: &Node| match lines {
            ..0 => (node != ROOT).then(|| tree.parent(node)),
            _ if (node + 1..tree.end(node)).contains(&zoomed) => {
                tree.ancestry(zoomed).find(|&outer| tree.parent(outer) == node)
            }
            _ => tree.children(node).max_by_key(|&child| tree.weight(child)),
        };
        let nodes = std::iter::successors(Some(self.selected()), step);
        self.cursor = self.flame.path(nodes.take(lines.unsigned_abs() + 1).last().unwrap_or(ROOT));
    }

    fn step_aside(&mut self, by: isize) {
        let (tree, selected) = (&self.flame.tree, self.selected());
        let depth = tree.ancestry(selected).count();
        let level: Vec<Node> =
            self.blocks().filter(|block| block.depth == depth).map(|block| block.node).collect();
        let next = match level.iter().position(|&node| node == selected) {
            Some(at) => at.checked_add_signed(by).and_then(|at| level.get(at)),
            None => level.first(),
        };
        if let Some(&node) = next {
            self.cursor = self.flame.path(node);
        }
    }
}
