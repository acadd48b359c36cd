//! The times for which side-band records may be missing.

use crate::sources::Span;

#[derive(Default)]
pub struct Gaps(Vec<Span>);

impl Gaps {
    pub fn add(&mut self, gap: Span) {
        self.0.push(gap);
    }

    pub fn holds(&self, time: u64) -> bool {
        self.overlapping(Span::at(time)).is_some()
    }

    /// The first gap that overlaps `span`.
    #[inline]
    pub fn overlapping(&self, span: Span) -> Option<Span> {
        self.0.iter().copied().find(|gap| gap.first < span.last && span.first < gap.last)
    }

    pub fn forget_before(&mut self, time: u64) {
        self.0.retain(|gap| gap.last >= time);
    }
}
