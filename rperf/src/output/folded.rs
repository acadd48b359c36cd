//! Stacks as lines of `comm;root;…;leaf PERIOD`, which flame graph tools read.

use std::io::{self, Write};

use crate::view::call_tree::ROOT;
use crate::view::flame::Flame;
use crate::view::names::printable;

pub fn write(out: &mut impl Write, flame: &Flame) -> io::Result<()> {
    // The length of the line up to each depth.
    let (mut line, mut lengths) = (String::new(), vec![0]);
    for block in flame.blocks(ROOT, 1).skip(1) {
        lengths.truncate(block.depth);
        line.truncate(lengths[block.depth - 1]);
        line.extend((block.depth > 1).then_some(';'));
        // The format has no escape for its separator, which Rust's `[u8; 4]` has in it.
        line.push_str(&printable(&flame.label(block.node).name).replace(';', ":"));
        lengths.push(line.len());
        match flame.tree.own(block.node) {
            0 => {}
            own => writeln!(out, "{line} {own}")?,
        }
    }
    Ok(())
}
