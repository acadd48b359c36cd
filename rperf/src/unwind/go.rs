//! Rules for Go code, which has no `.eh_frame`, from the frame sizes that its runtime keeps.
//!
//! Frame pointers alone would skip the caller of every leaf function that has no frame.

use std::ops::Range;

use rperf_common::config::Arch;
use rperf_common::unwind::{Base, Rule};

use crate::symbols::GoFunction;

pub fn rules(arch: Arch, function: &GoFunction, mut found: impl FnMut(Range<u64>, Rule)) {
    for (range, frame_bytes) in function.frame_sizes() {
        let rule = match arch {
            _ if function.is_root => Rule::of(Base::Root),
            // Such a function moves between a goroutine's stack and the system's.
            _ if function.switches_stacks || arch == Arch::Ppc64 => {
                super::target(arch).chain_rule()
            }
            Arch::X86_64 => Rule::new(
                Base::StackPointer,
                frame_bytes + 8,
                if frame_bytes > 0 { 16 } else { 0 },
                0,
            ),
            _ => Rule::new(Base::StackPointer, frame_bytes, 0, frame_bytes),
        };
        found(range, rule);
    }
}
