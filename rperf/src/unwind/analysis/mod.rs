//! Finds the rules of code that has no unwind data, such as musl, by following its instructions.
//!
//! Function bounds are not known, since such code is often stripped too. So each basic block that
//! no path has reached is tried as a function's entry, and as a case of a nearby jump table. A
//! trial is kept only with evidence, such as a return at the right stack height, and only if none
//! of its paths contradicts it.

mod arm64;
mod frame;
mod instruction;
#[cfg(test)]
mod tests;
mod x86;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashSet;
use rperf_common::config::Arch;
use rperf_common::unwind::{Register, Rule};

use self::frame::Frame;
pub use self::instruction::{Code, Effect, Flow, Instruction};

/// The work that all trials together may do, in instructions for each byte of code.
const STEPS_PER_BYTE: usize = 4;
/// Each call on a path is one level of recursion.
const MAX_CALLS_ON_PATH: usize = 400;

pub struct Analysis {
    /// In the order of their addresses.
    pub rules: Vec<(Range<u64>, Rule)>,
    /// Whether the code was evidently built with frame pointers, so that the rest has them too.
    pub keeps_frame_pointers: bool,
}

/// `is_function` tells whether a symbol says that a function starts at an address.
pub fn analyse(code: &Code, is_function: &dyn Fn(u64) -> bool) -> Analysis {
    let mut search = Search {
        code,
        is_function,
        called: HashSet::default(),
        pointed_to: HashSet::default(),
        reached: Vec::new(),
        position: vec![None; code.bytes.len()],
        kept: 0,
        table_jumps: BTreeMap::new(),
        steps_left: STEPS_PER_BYTE * code.bytes.len(),
    };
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

/// What the paths from an instruction have shown of the frame that was assumed there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    None,
    /// A path agrees with an earlier one of the same trial, at this position in `Search::reached`.
    Joins(Reverse<usize>),
    Proved,
}

struct Reached {
    range: Range<u64>,
    flow: Flow,
    frame: Frame,
}

struct Search<'a> {
    code: &'a Code<'a>,
    is_function: &'a dyn Fn(u64) -> bool,
    called: HashSet<u64>,
    pointed_to: HashSet<u64>,
    /// The instructions that have a frame. Those from `kept` on belong to the current trial.
    reached: Vec<Reached>,
    kept: usize,
    /// For each byte of code, the position in `reached` of the instruction that starts there.
    position: Vec<Option<u32>>,
    /// The indirect jumps that cannot be tail calls, since the frame is still there.
    table_jumps: BTreeMap<u64, Frame>,
    steps_left: usize,
}

impl Search<'_> {
    fn position_of(&self, address: u64) -> Option<usize> {
        Some((*self.position.get(address.checked_sub(self.code.start)? as usize)?)? as usize)
    }

    fn is_entry(&self, address: u64) -> bool {
        self.pointed_to.contains(&address) || (self.is_function)(address)
    }

    fn forget_from(&mut self, position: usize) {
        for forgotten in self.reached.drain(position..) {
            self.position[(forgotten.range.start - self.code.start) as usize] = None;
        }
    }

    /// Gives whether the trial was kept. `is_known` tells whether it needs no evidence.
    fn try_start(&mut self, start: u64, frame: Frame, is_known: impl Fn(&Self) -> bool) -> bool {
        let is_kept = self
            .follow(start, frame, 0)
            .is_some_and(|(evidence, _)| evidence == Evidence::Proved || is_known(self));
        if !is_kept {
            self.forget_from(self.kept);
        }
        let jumps = self.reached[self.kept..].iter().filter(|it| it.flow == Flow::IndirectJump);
        let with_frame = jumps.filter(|it| !it.frame.is_empty());
        self.table_jumps.extend(with_frame.map(|it| (it.range.start, it.frame)));
        self.kept = self.reached.len();
        is_kept
    }

    /// Follows every path from `start`; `None` if one contradicts `frame`. It also gives whether
    /// there was a contradiction after a call, which may only mean that the callee never returns.
    fn follow(&mut self, start: u64, frame: Frame, calls: usize) -> Option<(Evidence, bool)> {
        let mut after_calls = Vec::new();
        let mut evidence = self.follow_to_calls(start, frame, &mut after_calls)?;
        let mut is_doubtful = false;
        for (address, frame) in after_calls.into_iter().filter(|_| calls < MAX_CALLS_ON_PATH) {
            let instructions =
                std::iter::successors(self.code.decode(address), |it| self.code.decode(it.end));
            let next = instructions
                .take(16)
                .find(|it| it.flow != Flow::Padding)
                .map_or(address, |it| it.address);
            if self.called.contains(&next) {
                continue;
            }
            let position = self.reached.len();
            let found =
                self.follow(address, frame, calls + 1).map(|(found, is_doubtful)| match found {
                    // A loop that lies wholly after the call does not show that the call returns.
                    Evidence::Joins(Reverse(joined)) if joined >= position => {
                        (Evidence::None, is_doubtful)
                    }
                    _ => (found, is_doubtful),
                });
            match found {
                Some((Evidence::None, _)) | None if self.is_entry(next) => {
                    self.forget_from(position)
                }
                Some((Evidence::None, true)) => {
                    self.forget_from(position);
                    is_doubtful = true;
                }
                None => {
                    // If padding or a function follows, the callee never returns and all is well.
                    self.forget_from(position);
                    let as_entry = self.follow(next, Frame::at_entry(self.code.arch), calls + 1);
                    let is_function = matches!(as_entry, Some((Evidence::Proved, _)));
                    is_doubtful |= next == address && !is_function;
                    self.forget_from(position);
                }
                Some((found, _)) => evidence = evidence.max(found),
            }
        }
        Some((evidence, is_doubtful))
    }

    /// Follows the paths from `start` as far as their next calls, and notes where those return.
    fn follow_to_calls(
        &mut self,
        start: u64,
        frame: Frame,
        after_calls: &mut Vec<(u64, Frame)>,
    ) -> Option<Evidence> {
        let (first, mut evidence, mut paths) =
            (self.reached.len(), Evidence::None, vec![(start, frame)]);
        while let Some((address, mut frame)) = paths.pop() {
            self.steps_left = self.steps_left.checked_sub(1)?;
            if address != start && self.called.contains(&address) {
                // A tail call.
                evidence = if frame.is_empty() { Evidence::Proved } else { evidence };
                continue;
            }
            if let Some(position) = self.position_of(address) {
                self.reached[position].frame.agrees_with(&frame).then_some(())?;
                if position < first {
                    let is_kept = position < self.kept;
                    evidence = evidence.max(if is_kept {
                        Evidence::Proved
                    } else {
                        Evidence::Joins(Reverse(position))
                    });
                }
                continue;
            }
            let Some(Instruction { end, flow, effects, .. }) = self.code.decode(address) else {
                evidence = if frame.is_empty() && frame.has_restored {
                    Evidence::Proved
                } else {
                    evidence
                };
                continue;
            };
            self.position[(address - self.code.start) as usize] = Some(self.reached.len() as u32);
            self.reached.push(Reached { range: address..end, flow, frame });
            effects.into_iter().for_each(|effect| frame.apply(effect));
            match flow {
                // The child of `clone` pops from its new stack, and `vfork` its return address.
                _ if frame.is_impossible() && self.called.contains(&start) => {}
                _ if frame.is_impossible() => return None,
                Flow::Next | Flow::Padding => paths.push((end, frame)),
                Flow::Jump(target) => paths.push((target, frame)),
                Flow::Branch(target) => paths.extend([(target, frame), (end, frame)]),
                Flow::Call(_) => after_calls.push((end, frame.after_call())),
                Flow::Return if frame.is_empty() => evidence = Evidence::Proved,
                Flow::IndirectJump if frame.is_empty() && frame.has_restored => {
                    evidence = Evidence::Proved;
                }
                Flow::Return if frame.height.is_some() => return None,
                Flow::Invalid => return None,
                Flow::Return | Flow::IndirectJump | Flow::Trap => {}
            }
        }
        Some(evidence)
    }

    fn into_rules(mut self) -> Vec<(Range<u64>, Rule)> {
        self.reached.sort_unstable_by_key(|it| it.range.start);
        let mut rules: Vec<_> =
            self.reached.into_iter().map(|it| (it.range, it.frame.rule())).collect();
        rules.dedup_by(|next, last| {
            let is_same = last.0.end == next.0.start && last.1 == next.1;
            last.0.end = if is_same { next.0.end } else { last.0.end };
            is_same
        });
        rules.retain(|(_, rule)| *rule != Rule::UNKNOWN);
        rules.shrink_to_fit();
        rules
    }
}
