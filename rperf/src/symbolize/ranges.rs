//! The ranges of one body of code that have been looked up so far.

use std::collections::BTreeMap;

/// Neighbouring offsets share a slot of the front cache.
const BYTES_PER_SLOT: u64 = 64;
const MAX_SLOTS: usize = 16 * 1024;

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
    /// rperf wakes with cold caches, where each level of the tree is a miss. This is one.
    front: Vec<Option<Range<T>>>,
    last_found: Option<Range<T>>,
}

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new(), front: vec_of_none(1), last_found: None }
    }
}

fn vec_of_none<T>(length: usize) -> Vec<Option<T>> {
    std::iter::repeat_with(|| None).take(length).collect()
}

impl<T: Copy> Ranges<T> {
    /// Quick for offsets that come in rising order.
    #[inline]
    pub fn find_next(&mut self, offset: u64) -> Option<Range<T>> {
        if !self.last_found.is_some_and(|range| range.holds(offset)) {
            self.last_found = self.find(offset);
        }
        self.last_found
    }

    #[inline]
    fn find(&self, offset: u64) -> Option<Range<T>> {
        let before = self.by_start.range(..=offset).next_back();
        before.map(|(_, range)| *range).filter(|range| range.holds(offset))
    }

    /// Quick for offsets that come in any order.
    #[inline]
    pub fn find_cached(&mut self, offset: u64) -> Option<Range<T>> {
        self.front[self.slot(offset)].filter(|range| range.holds(offset)).or_else(|| {
            let range = self.find(offset)?;
            if self.front.len() < MAX_SLOTS.min(4 * self.by_start.len()) {
                self.front = vec_of_none(4 * self.front.len());
            }
            let slot = self.slot(offset);
            Some(*self.front[slot].insert(range))
        })
    }

    pub fn insert(&mut self, range: Range<T>) {
        self.by_start.insert(range.start, range);
    }

    #[inline]
    fn slot(&self, offset: u64) -> usize {
        (offset / BYTES_PER_SLOT) as usize & (self.front.len() - 1)
    }

    /// A power of two that grows with the number of ranges, up to a limit.
    pub fn slots(&self) -> usize {
        self.front.len()
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.last_found = None;
        let before = self.by_start.len();
        self.by_start.retain(|_, range| keep(&range.value));
        if self.by_start.len() < before {
            self.front.iter_mut().for_each(|slot| _ = slot.take_if(|range| !keep(&range.value)));
        }
    }
}
