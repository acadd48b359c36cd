//! Tries a frame at an instruction, by following every path from there.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use rperf_common::unwind::Rule;

use super::frame::Frame;
use super::instruction::{Code, Effect, Flow, Instruction};

/// The work that all trials together may do, in instructions for each byte of code.
const STEPS_PER_BYTE: usize = 8;
/// Each call on a path is one level of recursion.
const MAX_CALLS_ON_PATH: usize = 400;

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

pub struct Search<'a> {
    code: &'a Code<'a>,
    is_function: &'a dyn Fn(u64) -> bool,
    pub called: HashSet<u64>,
    pub pointed_to: HashSet<u64>,
    /// The instructions that have a frame. Those from `kept` on belong to the current trial.
    reached: Vec<Reached>,
    kept: usize,
    /// For each byte of code, the position in `reached` of the instruction that starts there.
    position: Vec<Option<u32>>,
    /// The indirect jumps that cannot be tail calls, since the frame is still there.
    pub table_jumps: BTreeMap<u64, Frame>,
    /// The return addresses, each with a stack height, that this trial has given up, and whether
    /// that cast doubt on it. Many paths can lead to each.
    rejected: HashMap<(u64, Option<i64>), bool>,
    steps_left: usize,
}

impl<'a> Search<'a> {
    pub fn new(code: &'a Code, is_function: &'a dyn Fn(u64) -> bool) -> Self {
        Self {
            code,
            is_function,
            called: HashSet::default(),
            pointed_to: HashSet::default(),
            reached: Vec::new(),
            position: vec![None; code.bytes.len()],
            kept: 0,
            table_jumps: BTreeMap::new(),
            rejected: HashMap::default(),
            steps_left: STEPS_PER_BYTE * code.bytes.len(),
        }
    }

    pub fn position_of(&self, address: u64) -> Option<usize> {
        Some((*self.position.get(address.checked_sub(self.code.start)? as usize)?)? as usize)
    }

    pub fn is_entry(&self, address: u64) -> bool {
        self.pointed_to.contains(&address) || (self.is_function)(address)
    }

    fn forget_from(&mut self, position: usize) {
        for forgotten in self.reached.drain(position..) {
            self.position[(forgotten.range.start - self.code.start) as usize] = None;
        }
    }

    /// Gives whether the trial was kept. `is_known` tells whether it needs no evidence.
    pub fn try_start(
        &mut self,
        start: u64,
        frame: Frame,
        is_known: impl Fn(&Self) -> bool,
    ) -> bool {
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
        self.rejected.clear();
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
            let first = instructions.take(16).find(|it| it.flow != Flow::Padding);
            let next = first.as_ref().map_or(address, |it| it.address);
            let grows = first.is_some_and(|it| {
                matches!(it.effects[..], [Effect::Grow(1..), ..] | [.., Effect::Grow(1..)])
            });
            // The call never returns if a function follows it, as a prologue after padding shows.
            if self.called.contains(&next) || (next != address && grows) {
                continue;
            }
            if let Some(&was_doubtful) = self.rejected.get(&(address, frame.height)) {
                is_doubtful |= was_doubtful;
                continue;
            }
            let position = self.reached.len();
            let found = self.follow(address, frame, calls + 1);
            // Compilers pad before a function and before a loop, and at no other return address.
            let is_next_function = next != address && matches!(found, Some((Evidence::None, _)));
            let found = found.map(|(found, is_doubtful)| match found {
                // A loop that lies wholly after the call does not show that the call returns.
                Evidence::Joins(Reverse(joined)) if joined >= position => {
                    (Evidence::None, is_doubtful)
                }
                _ => (found, is_doubtful),
            });
            let adds_doubt = match found {
                Some((Evidence::None, _)) | None if is_next_function || self.is_entry(next) => {
                    false
                }
                Some((Evidence::None, true)) => true,
                // If padding or a function follows, the callee never returns and all is well.
                None => {
                    self.forget_from(position);
                    next == address && !self.returns_as_function(next, calls)
                }
                // A call from an empty frame is more likely the last of some other function.
                Some(_) if frame.is_empty() => continue,
                Some((found, _)) => {
                    evidence = evidence.max(found);
                    continue;
                }
            };
            self.forget_from(position);
            self.rejected.insert((address, frame.height), adds_doubt);
            is_doubtful |= adds_doubt;
        }
        Some((evidence, is_doubtful))
    }

    fn returns_as_function(&mut self, start: u64, calls: usize) -> bool {
        let found = self.follow(start, Frame::at_entry(self.code.arch), calls + 1);
        matches!(found, Some((Evidence::Proved, _)))
    }

    /// Follows the paths from `start` as far as their next calls, and notes where those return.
    fn follow_to_calls(
        &mut self,
        start: u64,
        frame: Frame,
        after_calls: &mut Vec<(u64, Frame)>,
    ) -> Option<Evidence> {
        let (mut evidence, mut paths) = (Evidence::None, vec![(start, frame)]);
        while let Some((address, mut frame)) = paths.pop() {
            self.steps_left = self.steps_left.checked_sub(1)?;
            if address != start && self.called.contains(&address) {
                // A tail call.
                evidence = if frame.is_empty() { Evidence::Proved } else { evidence };
                continue;
            }
            if let Some(position) = self.position_of(address) {
                self.reached[position].frame.agrees_with(&frame).then_some(())?;
                let joins = Evidence::Joins(Reverse(position));
                evidence =
                    evidence.max(if position < self.kept { Evidence::Proved } else { joins });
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
                // A function takes its frame down before it jumps to another.
                Flow::Jump(target)
                    if !frame.is_empty()
                        && frame.height.is_some()
                        && self.called.contains(&target) =>
                {
                    return None;
                }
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

    pub fn into_rules(mut self) -> Vec<(Range<u64>, Rule)> {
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
