//! Fills the kernel's cache of unwind rules with what its walks have missed.

use rperf_common::unwind::cache::{
    CachedMapping, MAX_FILES, MAX_MAPPINGS, RuleCache, Shelf, page_tag,
};
use rperf_common::unwind::{Base, Rule};

use super::side_band::Change;
use super::tracker::Sighting;
use crate::normalise::{AddressSpace, Mapping};
use crate::sys::regions::SharedRules;
use crate::unwind::FileRules;

/// Stack that the kernel may copy for unfinished walks, in bytes a second for each CPU.
const COPY_RATE: u64 = 32 << 20;

pub struct RuleFeed {
    cache: SharedRules,
    /// The words in use on each shelf; `None` from its clearing until no program can be reading it.
    process_words: Option<usize>,
    page_words: Option<usize>,
    /// Ids only rise. The kernel sees them modulo its limit, so those before `first_file` are void.
    next_file: u64,
    first_file: u64,
    serial: u64,
    /// The time up to which the processes are known.
    cutoff: u64,
    /// When the stacks copied so far will have been paid for.
    paid_until: u64,
}

fn insert<const S: usize, const W: usize>(
    shelf: &Shelf<S, W>,
    used: &mut Option<usize>,
    tag: u64,
    entry: &[u64],
) {
    if used.as_mut().is_some_and(|used| shelf.insert(used, tag, entry).is_none()) {
        shelf.clear();
        *used = None;
    }
}

impl RuleFeed {
    pub fn new(cache: SharedRules) -> Self {
        Self {
            cache,
            process_words: None,
            page_words: None,
            next_file: 1,
            first_file: 1,
            serial: 0,
            cutoff: 0,
            paid_until: 0,
        }
    }

    /// Call when the halves have been switched, which outwaits every running program.
    pub fn begin_drain(&mut self, cutoff: u64) {
        self.cutoff = cutoff;
        if self.next_file - self.first_file > MAX_FILES / 2 {
            self.first_file = self.next_file.next_multiple_of(MAX_FILES) + 1;
            self.next_file = self.first_file;
            self.retire_all();
            self.cache.pages.clear();
            (self.process_words, self.page_words) = (None, None);
        } else {
            self.process_words.get_or_insert(0);
            self.page_words.get_or_insert(0);
        }
    }

    pub fn retire(&self, change: &Change) {
        if let Some(pid) = change.changed_process() {
            self.cache.processes.remove(RuleCache::process_tag(pid));
        }
    }

    pub fn retire_all(&self) {
        self.cache.processes.clear();
    }

    /// Charges for copied stacks, and tells whether more may be copied.
    pub fn charge(&mut self, bytes: u64, cpus: usize) -> bool {
        const SECOND: u64 = 1_000_000_000;
        self.paid_until =
            self.paid_until.max(self.cutoff) + bytes * (SECOND / cpus as u64) / COPY_RATE;
        self.paid_until < self.cutoff + SECOND
    }

    fn file_id(&mut self, rules: &FileRules) -> u64 {
        if rules.id.get() < self.first_file {
            rules.id.set(self.next_file);
            self.next_file += 1;
        }
        rules.id.get() % MAX_FILES
    }

    pub fn share_page(&mut self, rules: &FileRules, offset: u64) {
        let tag = page_tag(self.file_id(rules), offset);
        if offset >> 32 == 0 && self.cache.pages.find(tag).is_none() {
            let rows = rules.page(offset);
            let entry = [&[rows.len() as u64], bytemuck::cast_slice(&rows)].concat();
            insert(&self.cache.pages, &mut self.page_words, tag, &entry);
        }
    }

    /// Whether the kernel has a rule for each of these addresses of the process.
    pub fn covers(&self, seen: Sighting, mut addresses: impl Iterator<Item = u64>) -> bool {
        let table = self.cache.process(seen.pid, seen.image);
        table.is_some_and(|table| {
            addresses
                .all(|address| self.cache.rule(&table, address, Rule::of(Base::Unknown)).is_some())
        })
    }

    /// `space` must be the process's as of this drain. Files that were never opened are left out.
    pub fn share_process(&mut self, seen: Sighting, space: &AddressSpace) {
        let cached = |mapping: &Mapping| {
            let file = if mapping.is_generated() {
                0
            } else {
                self.file_id(mapping.file.code.get()?.rules())
            };
            let file_offset = if file == 0 { 0 } else { mapping.file_offset };
            Some(CachedMapping { start: mapping.start, end: mapping.end, file, file_offset })
                .filter(CachedMapping::fits)
        };
        let mut mappings: Vec<CachedMapping> = space.mappings().iter().filter_map(cached).collect();
        // A JIT maps its code in many adjacent pieces.
        mappings.dedup_by(|next, last| {
            (next.file == 0 && last.file == 0 && last.end == next.start)
                .then(|| last.end = next.end)
                .is_some()
        });
        mappings.truncate(MAX_MAPPINGS);
        if !mappings.is_empty() {
            self.serial += 1;
            let entry: Vec<u64> =
                RuleCache::process_entry(seen.image, self.cutoff, self.serial, &mappings).collect();
            insert(
                &self.cache.processes,
                &mut self.process_words,
                RuleCache::process_tag(seen.pid),
                &entry,
            );
        }
    }
}
