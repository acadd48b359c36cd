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

/// Counts how code treats the frame pointer.
#[derive(Default)]
struct FramePointerUse {
    saves: usize,
    sets: usize,
}

impl FramePointerUse {
    fn add(&mut self, effects: &[Effect], arch: Arch) {
        for &effect in effects {
            self.saves += usize::from(matches!(effect, Effect::Store(Register::FP, _)));
            self.sets += usize::from(
                matches!(effect, Effect::CopySp(Register::FP, offset) if offset == 0 || arch == Arch::Arm64),
            );
        }
    }

    /// Code that keeps frame pointers saves the register only to set it again.
    fn is_kept(&self) -> bool {
        self.sets >= 3 && self.sets * 10 >= self.saves * 9
    }
}

/// [`Analysis::keeps_frame_pointers`], from only as much of the code as it takes to be sure.
pub fn keeps_frame_pointers(code: &Code) -> bool {
    const ENOUGH_SAVES: usize = 8;
    let mut counts = FramePointerUse::default();
    for instruction in code.sweep() {
        counts.add(&instruction.effects, code.arch);
        if counts.saves > ENOUGH_SAVES && counts.is_kept() {
            break;
        }
    }
    counts.is_kept()
}

/// `is_function` tells whether a symbol says that a function starts at an address.
pub fn analyse(code: &Code, is_function: &dyn Fn(u64) -> bool) -> Analysis {
    let mut search = Search::new(code, is_function);
    let (mut starts, mut frame_pointer) = (Vec::new(), FramePointerUse::default());
    let mut falls_through = false;
    for instruction in code.sweep() {
        let goes_on = matches!(instruction.flow, Flow::Next | Flow::Branch(_));
        let starts_block = !std::mem::replace(&mut falls_through, goes_on);
        search.pointed_to.extend(instruction.pointer);
        frame_pointer.add(&instruction.effects, code.arch);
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
    Analysis { rules: search.into_rules(), keeps_frame_pointers: frame_pointer.is_kept() }
}
