//! Gathers the rules of one page of code from several sources.

use std::ops::Range;
use std::rc::Rc;

use rperf_common::config::Arch;
use rperf_common::unwind::{PAGE_BYTES, Row, Rule};

/// The rule at each byte of a page. Addresses are those of the file's own tables.
pub struct RuleTableBuilder {
    pub arch: Arch,
    start: u64,
    rules: Vec<Option<Rule>>,
}

impl RuleTableBuilder {
    /// `None` for a page so high that addresses near it could overflow.
    pub fn new(arch: Arch, start: u64) -> Option<Self> {
        start.checked_add(1 << 32)?;
        Some(Self { arch, start, rules: vec![None; PAGE_BYTES as usize] })
    }

    pub fn page(&self) -> Range<u64> {
        self.start..self.start + PAGE_BYTES
    }

    fn part(&mut self, range: Range<u64>) -> &mut [Option<Rule>] {
        let within = |address: u64| address.saturating_sub(self.start).min(PAGE_BYTES) as usize;
        let range = within(range.start)..within(range.end);
        self.rules.get_mut(range).unwrap_or_default()
    }

    /// Replaces whatever rules the range has.
    pub fn set(&mut self, range: Range<u64>, rule: Rule) {
        self.part(range).fill(Some(rule));
    }

    /// Sets the rule of those bytes of the range that have none.
    pub fn fill(&mut self, range: Range<u64>, rule: Rule) {
        self.part(range).iter_mut().for_each(|known| _ = known.get_or_insert(rule));
    }

    /// Takes from a table of the same page the rules that this one lacks.
    pub fn fill_from(&mut self, other: &Self) {
        self.rules.iter_mut().zip(&other.rules).for_each(|(own, other)| *own = own.or(*other));
    }

    fn runs(&self) -> impl Iterator<Item = (Range<u64>, Option<Rule>)> {
        self.rules.chunk_by(Option::eq).scan(self.start, |next, run| {
            let start = std::mem::replace(next, *next + run.len() as u64);
            Some((start..*next, run[0]))
        })
    }

    /// The ranges that have no rule yet.
    pub fn gaps(&self) -> Vec<Range<u64>> {
        self.runs().filter(|(_, rule)| rule.is_none()).map(|(range, _)| range).collect()
    }

    pub fn rows(&self) -> Rc<[Row]> {
        let row = |(range, rule): (Range<u64>, Option<Rule>)| {
            Row::new(range.start - self.start, rule.unwrap_or(Rule::UNKNOWN))
        };
        self.runs().map(row).collect()
    }
}
