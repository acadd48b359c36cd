//! The ranges of one body of code that have been looked up so far.

use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct Range<T> {
    pub start: u64,
    pub end: u64,
    pub value: T,
}

impl<T> Range<T> {
    #[inline]
    fn holds(&self, offset: u64) -> bool {
        (self.start..self.end).contains(&offset)
    }
}

pub struct Ranges<T> {
    by_start: BTreeMap<u64, Range<T>>,
    last_found: Option<Range<T>>,
}

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new(), last_found: None }
    }
}

impl<T: Copy> Ranges<T> {
    /// Quick for offsets that come in rising order.
    #[inline]
    pub fn find(&mut self, offset: u64) -> Option<Range<T>> {
        if !self.last_found.is_some_and(|range| range.holds(offset)) {
            let before = self.by_start.range(..=offset).next_back();
            self.last_found = before.map(|(_, range)| *range).filter(|range| range.holds(offset));
        }
        self.last_found
    }

    pub fn insert(&mut self, range: Range<T>) {
        self.by_start.insert(range.start, range);
        self.last_found = Some(range);
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.last_found = None;
        self.by_start.retain(|_, range| keep(&range.value));
    }
}
