//! The tree of all stacks, in which each frame is stored once.

use std::ops::Index;

use foldhash::HashMap;

use super::{Frame, Id};

/// A new stack adds its unknown frames in a row, each directly after its caller. Such a frame is
/// found by looking there, so only the first of the row takes room in the hash table.
#[derive(Clone, Debug, Default)]
pub struct Frames {
    frames: Vec<Frame>,
    apart_from_caller: HashMap<Frame, Id<Frame>>,
}

impl Frames {
    #[inline]
    pub fn intern(&mut self, frame: Frame) -> Id<Frame> {
        let after_caller = frame.callers.frame().map_or(0, |caller| caller.index() + 1);
        let new = Id::from_index(self.frames.len());
        let id = match self.frames.get(after_caller) {
            None => new,
            Some(&known) if known == frame => Id::from_index(after_caller),
            Some(_) => *self.apart_from_caller.entry(frame).or_insert(new),
        };
        if id == new {
            self.frames.push(frame);
        }
        id
    }

    pub fn clear(&mut self) {
        self.frames.clear();
        self.apart_from_caller.clear();
    }

    pub fn len(&self) -> usize {
        self.frames.len()
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// A frame's callers come before it.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Id<Frame>, &Frame)> {
        self.frames.iter().enumerate().map(|(index, frame)| (Id::from_index(index), frame))
    }
}

impl Index<Id<Frame>> for Frames {
    type Output = Frame;

    #[inline]
    fn index(&self, id: Id<Frame>) -> &Frame {
        &self.frames[id.index()]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::{Callers, Table};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn gives_the_ids_that_a_plain_table_gives(
            stacks in prop::collection::vec(prop::collection::vec(0..3usize, 0..8), 0..40)
        ) {
            let (mut frames, mut plain) = (Frames::default(), Table::default());
            for stack in stacks {
                let mut callers = Callers::NONE;
                for location in stack.into_iter().map(Id::from_index) {
                    let id = frames.intern(Frame { location, callers });
                    prop_assert_eq!(id, plain.intern(Frame { location, callers }));
                    callers = id.into();
                }
            }
        }
    }
}
