//! Both profiles' stacks in one flame graph, coloured by what changed.

use std::io::{self, Write};

use super::sentence;
use crate::output::flame_graph::{RESOLUTION, svg};
use crate::output::units::Measure;
use crate::view::call_tree::ROOT;
use crate::view::diff::{Change, Diff, DiffFlame};

const NOISE: [u8; 3] = [218, 218, 218];
/// From the least change to all of it. Red and blue stay apart for colour-blind readers.
const LESS: [[u8; 3]; 2] = [[200, 222, 250], [85, 150, 240]];
const MORE: [[u8; 3]; 2] = [[252, 210, 200], [245, 105, 85]];

const LEGEND: [([u8; 3], &str); 5] = [
    (LESS[1], "gone"),
    (LESS[0], "less"),
    (NOISE, "within noise"),
    (MORE[0], "more"),
    (MORE[1], "new. Widths are before plus after."),
];

pub fn write(out: &mut dyn Write, diff: &Diff, stacks: &DiffFlame) -> io::Result<()> {
    let (flame, event) = (&stacks.flame, &diff.profile.layout.events[stacks.event]);
    let floor = stacks.width(ROOT).div_ceil(RESOLUTION).max(1);
    let blocks: Vec<_> = flame.blocks_by(ROOT, floor, |node| stacks.width(node)).collect();
    let mut frames = Vec::new();
    for block in &blocks {
        let change = stacks.change(block.node, blocks.len());
        frames.push(svg::Frame {
            name: &flame.label(block.node).name,
            facts: sentence(&change, Measure::of(event)),
            depth: block.depth,
            start: block.start,
            undrawn: block.undrawn,
            weight: stacks.width(block.node),
            colour: colour(&change),
        });
    }
    let filtered = if diff.options.filter.is_empty() { "" } else { ", filtered" };
    let title = format!("Change in {}{filtered}: {}", event.name, frames[0].facts);
    svg::write(out, &title, &LEGEND, &frames)
}

fn colour(change: &Change) -> [u8; 3] {
    if change.is_noise {
        return NOISE;
    }
    let [faint, full] = if change.period() < 0 { LESS } else { MORE };
    let depth = change.period().abs() as f64 / change.before.period.max(change.after.period) as f64;
    // The deepest colour is kept for code that only one side has.
    let depth = if depth < 1.0 { 0.6 * depth } else { depth };
    [0, 1, 2].map(|at| (f64::from(faint[at]) * (1.0 - depth) + f64::from(full[at]) * depth) as u8)
}
