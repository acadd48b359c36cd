//! Adds each sample to the rows of all its callers, once to each however often it recurses.
//!
//! Walking every stack would take samples times depth. Here the samples are taken in the order of
//! the tree of stacks, so each frame is entered and left once. A row gets all that was counted
//! between entering its outermost frame and leaving that.

use crate::profile::{Callers, Count, Frame, Frames, Id, Location};

/// For each frame, its number in a walk that takes callers first, and the next number outside it.
pub struct Preorder(Vec<[u32; 2]>);

impl Preorder {
    pub fn of(frames: &Frames) -> Self {
        let mut spans = vec![[0, 1]; frames.len()];
        for (id, frame) in frames.iter().rev() {
            if let Some(caller) = frame.callers.frame() {
                spans[caller.index()][1] += spans[id.index()][1];
            }
        }
        // Each frame takes the next free numbers of its caller's, which end up all taken.
        let mut free_at_root = 0;
        for (id, frame) in frames.iter() {
            let size = spans[id.index()][1];
            let caller = frame.callers.frame();
            let free = caller.map_or(&mut free_at_root, |caller| &mut spans[caller.index()][1]);
            let first = std::mem::replace(free, *free + size);
            spans[id.index()] = [first, first + 1];
        }
        Self(spans)
    }

    /// Samples are to come in the order of this.
    pub fn rank(&self, callers: Callers) -> u32 {
        callers.frame().map_or(u32::MAX, |frame| self.0[frame.index()][0])
    }
}

/// The frames of the stack at hand. Rows are known by their numbers.
#[derive(Default)]
pub struct Path {
    /// Outermost first: each frame, the numbers of those inside it, and its row if that is shown.
    frames: Vec<(Id<Frame>, std::ops::Range<u32>, Option<u32>)>,
    /// By row, how many of the frames are its own.
    occurrences: Vec<u32>,
    /// For each row that occurs, outermost first: what has been counted since it was entered, but
    /// not since the next was.
    sums: Vec<Count>,
    unentered: Vec<Id<Frame>>,
}

impl Path {
    /// Leaves the frames that are no callers of a stack of this rank. `add` is given what each row has gained.
    #[inline]
    pub fn leave(&mut self, rank: u32, mut add: impl FnMut(u32, Count)) {
        while let Some((.., row)) = self.frames.pop_if(|(_, inside, _)| !inside.contains(&rank)) {
            let Some(row) = row else { continue };
            self.occurrences[row as usize] -= 1;
            if self.occurrences[row as usize] == 0 {
                let sum = self.sums.pop().unwrap_or_default();
                self.count(sum);
                add(row, sum);
            }
        }
    }

    /// Enters the rest of `callers`, after [`leave`](Self::leave).
    #[inline]
    pub fn enter(
        &mut self,
        mut callers: Callers,
        (frames, preorder): (&Frames, &Preorder),
        mut row_of: impl FnMut(Id<Location>) -> Option<u32>,
    ) {
        let innermost = self.frames.last().map(|(frame, ..)| *frame);
        while let Some(frame) = callers.frame().filter(|&frame| Some(frame) != innermost) {
            self.unentered.push(frame);
            callers = frames[frame].callers;
        }
        while let Some(frame) = self.unentered.pop() {
            let ([first, end], row) = (preorder.0[frame.index()], row_of(frames[frame].location));
            self.frames.push((frame, first..end, row));
            let Some(row) = row.map(|row| row as usize) else { continue };
            self.occurrences.resize(self.occurrences.len().max(row + 1), 0);
            self.occurrences[row] += 1;
            if self.occurrences[row] == 1 {
                self.sums.push(Count::default());
            }
        }
    }

    /// Counts a sample for all rows on the path.
    #[inline]
    pub fn count(&mut self, count: Count) {
        if let Some(sum) = self.sums.last_mut() {
            *sum += count;
        }
    }

    pub fn has(&self, row: u32) -> bool {
        self.occurrences.get(row as usize).is_some_and(|&count| count > 0)
    }

    pub fn is_shown(&self) -> bool {
        !self.sums.is_empty()
    }
}
