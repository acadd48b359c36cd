//! One annotated function on the screen: its cursor and its search, which outlive each refresh.

use crate::annotate::{Counts, Instruction, Listing};
use crate::output::annotation::Page;

pub struct CodeView {
    pub listing: Listing,
    pub counts: Counts,
    /// Indices of instructions.
    pub cursor: usize,
    /// `None` puts the cursor in the middle of the screen.
    pub top: Option<usize>,
    /// How many instructions were last drawn.
    pub height: usize,
    pub search: String,
    /// In order.
    pub matches: Vec<usize>,
    /// The offsets of the jumps that were followed.
    trail: Vec<u64>,
}

impl CodeView {
    /// Starts at the instruction that holds `offset`, or else at the hottest.
    pub fn new(listing: Listing, counts: Counts, offset: Option<u64>) -> Self {
        let cursor = offset.and_then(|offset| listing.index_of(offset));
        let cursor = cursor.or_else(|| counts.ranked().first().copied()).unwrap_or(0);
        let (search, matches, trail) = Default::default();
        Self { listing, counts, cursor, top: None, height: 1, search, matches, trail }
    }

    pub fn selected(&self) -> Option<&Instruction> {
        self.listing.instructions.get(self.cursor)
    }

    /// The cursor stays at its instruction.
    pub fn replace_listing(&mut self, listing: Listing) {
        let moved = |index: usize| listing.index_of(self.listing.instructions.get(index)?.offset);
        self.top = self.top.and_then(moved);
        self.matches = self.matches.iter().copied().filter_map(moved).collect();
        self.cursor = moved(self.cursor).unwrap_or(0);
        self.listing = listing;
    }

    pub fn move_by(&mut self, lines: isize) {
        let last = self.listing.instructions.len().saturating_sub(1);
        self.cursor = self.cursor.saturating_add_signed(lines).min(last);
    }

    pub fn go_to(&mut self, index: usize) {
        self.cursor = index;
        self.top = self.top.filter(|&top| (top..top + self.height).contains(&index));
    }

    /// Steps through the instructions that have counts, from hot to cool and round again.
    /// With 0, goes to the hottest.
    pub fn next_hot(&mut self, by: isize) {
        let ranked = self.counts.ranked();
        let rank = ranked.iter().position(|&index| index == self.cursor).filter(|_| by != 0);
        let next = rank.map_or(0, |rank| (rank as isize + by).rem_euclid(ranked.len() as isize));
        ranked.get(next as usize).into_iter().for_each(|&index| self.go_to(index));
    }

    /// With 0, stays where it is if that matches.
    pub fn next_match(&mut self, by: isize) {
        let after =
            self.matches.partition_point(|&index| index < self.cursor + usize::from(by > 0));
        let next = (after as isize + by.min(0)).checked_rem_euclid(self.matches.len() as isize);
        next.into_iter().for_each(|next| self.go_to(self.matches[next as usize]));
    }

    /// Tells whether there is a jump within the function to follow.
    pub fn follow_jump(&mut self) -> bool {
        let Some(&Instruction { jump: Some(to), offset, .. }) = self.selected() else {
            return false;
        };
        self.trail.push(offset);
        self.go_to(to);
        true
    }

    /// Tells whether there was a jump to go back to.
    pub fn undo_jump(&mut self) -> bool {
        let from = self.trail.pop().and_then(|offset| self.listing.index_of(offset));
        from.map(|from| self.go_to(from)).is_some()
    }

    /// The selected jump and its target, or else those of the innermost loop around the cursor.
    pub fn arrow(&self) -> Option<(usize, usize)> {
        let jumps = self.listing.instructions.iter().enumerate().skip(self.cursor);
        let mut jumps = jumps.filter_map(|(from, it)| Some((from, it.jump?))).peekable();
        jumps.next_if(|&(from, _)| from == self.cursor).or_else(|| {
            jumps.filter(|&(_, to)| to <= self.cursor).min_by_key(|&(from, to)| from - to)
        })
    }
}

/// The instructions that have this text in what is shown of them, in any case.
pub fn find(page: Page, text: &str) -> Vec<usize> {
    let (text, listing) = (text.to_lowercase(), page.listing);
    let words: Vec<&str> = text.split_whitespace().collect();
    let has_text = |shown: &str| {
        shown
            .to_lowercase()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .contains(&words.join(" "))
    };
    let is_match = |&index: &usize| {
        let Instruction { address, text, .. } = &listing.instructions[index];
        has_text(&format!("{address:x}: {text}{}", page.reference(index, usize::MAX)))
            || listing.source.starts_line(index)
                && page.source(index).is_some_and(|line| has_text(&line.join(" ")))
    };
    (0..listing.instructions.len()).filter(|_| !words.is_empty()).filter(is_match).collect()
}
