//! Finds the rules of code that has no unwind data, such as musl, by following its instructions.
//!
//! Function bounds are not known, since such code is often stripped too. So each basic block that
//! no path has reached is tried as a function's entry, and as a case of a nearby jump table. A
//! trial is kept only with evidence, such as a return at the right stack height, and only if none
//! of its paths contradicts it.

mod arm64;
mod frame;
mod instruction;
mod search;
#[cfg(test)]
mod tests;
mod x86;

use std::ops::Range;

use rperf_common::config::Arch;
use rperf_common::unwind::{Register, Rule};

use self::frame::Frame;
pub use self::instruction::{Code, Effect, Flow};
use self::search::Search;

pub struct Analysis {
    /// In the order of their addresses.
    pub rules: Vec<(Range<u64>, Rule)>,
    /// Whether the code was evidently built with frame pointers, so that the rest has them too.
    pub keeps_frame_pointers: bool,
}

/// `is_function` tells whether a symbol says that a function starts at an address.
pub fn analyse(code: &Code, is_function: &dyn Fn(u64) -> bool) -> Analysis {
    let mut search = Search::new(code, is_function);
    let (mut starts, mut saves, mut frame_pointers) = (Vec::new(), 0, 0);
    let mut falls_through = false;
    for instruction in code.sweep() {
        let goes_on = matches!(instruction.flow, Flow::Next | Flow::Branch(_));
        let starts_block = !std::mem::replace(&mut falls_through, goes_on);
        search.pointed_to.extend(instruction.pointer);
        for effect in instruction.effects {
            saves += usize::from(matches!(effect, Effect::Store(Register::FP, _)));
            frame_pointers += usize::from(
                matches!(effect, Effect::CopySp(Register::FP, offset) if offset == 0 || code.arch == Arch::Arm64),
            );
        }
        match instruction.flow {
            Flow::Padding | Flow::Trap | Flow::Invalid => continue,
            // A call of the next instruction only reads the program counter.
            Flow::Call(Some(target)) if target != instruction.end => {
                _ = search.called.insert(target)
            }
            _ => {}
        }
        starts.push((instruction.address, starts_block));
    }
    let entry = Frame::at_entry(code.arch);
    for &(start, _) in &starts {
        if search.called.contains(&start) {
            search.try_start(start, entry, |_| true);
        }
    }
    for (start, starts_block) in starts {
        if starts_block && search.position_of(start).is_none() {
            let (before, after) =
                (search.table_jumps.range(..start), search.table_jumps.range(start..));
            let jumps: Vec<Frame> =
                before.rev().take(2).chain(after.take(1)).map(|it| *it.1).collect();
            if !jumps.into_iter().any(|frame| search.try_start(start, frame, |_| false)) {
                search.try_start(start, entry, |search| search.is_entry(start));
            }
        }
    }
    // Such code saves the frame pointer only to set it again.
    let keeps_frame_pointers = frame_pointers >= 3 && frame_pointers * 10 >= saves * 9;
    Analysis { rules: search.into_rules(), keeps_frame_pointers }
}
