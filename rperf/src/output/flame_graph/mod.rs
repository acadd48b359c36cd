//! A profile's stacks as a flame graph.

pub mod svg;

use std::hash::BuildHasher;
use std::io::{self, Write};

use foldhash::quality::FixedState;

use super::units::{self, Measure};
use crate::profile::Profile;
use crate::view::Options;
use crate::view::call_tree::{Node, ROOT};
use crate::view::flame::{Flame, Kind, Label};
use crate::view::names::printable;

/// Frames below one part in this many are left out: about a tenth of a pixel.
pub(super) const RESOLUTION: u64 = 10_000;

/// Core types stay apart unless they are merged.
pub fn of_event(profile: &Profile, options: &Options, event: usize) -> Flame {
    Flame::new(profile, options, event, profile.layout.is_hybrid() && !options.merge)
}

pub fn write(
    out: &mut dyn Write,
    profile: &Profile,
    options: &Options,
    event: usize,
) -> io::Result<()> {
    let flame = of_event(profile, options, event);
    let floor = flame.tree.weight(ROOT).div_ceil(RESOLUTION).max(1);
    let frames: Vec<svg::Frame> = flame
        .blocks(ROOT, floor)
        .map(|block| svg::Frame {
            name: &flame.label(block.node).name,
            facts: facts(&flame, block.node, profile, event),
            depth: block.depth,
            start: block.start,
            undrawn: block.undrawn,
            weight: flame.tree.weight(block.node),
            colour: colour(flame.label(block.node)),
        })
        .collect();
    let name = profile.layout.events.get(event).map_or("", |event| &event.name);
    let filtered = if options.filter.is_empty() { "" } else { ", filtered" };
    svg::write(out, &format!("Flame graph of {name}{filtered}"), &[], &frames)
}

/// A node's share and period, its own share, and its split by core type.
pub fn facts(flame: &Flame, node: Node, profile: &Profile, event: usize) -> String {
    let (tree, layout) = (&flame.tree, &profile.layout);
    let share = |weight: u64| 100.0 * weight as f64 / tree.weight(ROOT).max(1) as f64;
    let measure = layout.events.get(event).map_or(Measure::Count, Measure::of);
    let (weight, own) = (tree.weight(node), tree.own(node));
    let period = units::period(weight, measure);
    let mut facts = format!("{:.2}%, {period}, self {:.2}%", share(weight), share(own));
    for (core_type, &part) in layout.core_types.iter().zip(tree.lanes(node)) {
        if layout.is_hybrid() && part > 0 {
            facts += &format!(", {} {:.2}%", printable(&core_type.name), share(part));
        }
    }
    facts
}

/// Sets neighbours apart, and gives a function the same shade wherever it is.
pub fn shade(label: &Label) -> u8 {
    FixedState::default().hash_one(&label.name) as u8
}

fn colour(label: &Label) -> [u8; 3] {
    let shade = shade(label);
    match label.kind {
        Kind::Group => [205, 208, 214],
        Kind::User => [250, 135 + shade / 3, 80 + shade % 32],
        Kind::Kernel => [115 + shade / 5, 175 + shade / 6, 235],
    }
}
