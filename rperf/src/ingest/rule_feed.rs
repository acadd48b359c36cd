//! Fills the kernel's cache of unwind rules with what its walks have missed.

use rperf_common::unwind::cache::{
    CachedMapping, MAX_FILES, MAX_MAPPINGS, RuleCache, SetAssocCache, page_tag,
};
use rperf_common::unwind::{Rule, RuleKind};

use super::{AddressSpace, Mapping};
use crate::sys::process;
use crate::sys::regions::SharedRules;
use crate::unwind::FileRules;

/// Code that has taken the place of other code may be replaced again before rperf hears of it.
/// For this long it stays out of the cache, so that its frames are walked with the right rules.
const UNSETTLED_NANOSECONDS: u64 = 2_000_000_000;

/// How much of one part of the cache is in use.
#[derive(Clone, Copy)]
enum Usage {
    Words(usize),
    /// A program that was running then may still be reading the old entries.
    ClearedAt(u64),
}

impl Usage {
    fn insert<const S: usize, const W: usize>(
        &mut self,
        part: &SetAssocCache<S, W>,
        tag: u64,
        entry: &[u64],
    ) {
        if let Self::Words(used) = self
            && part.insert(used, tag, entry).is_none()
        {
            self.clear(part);
        }
    }

    fn clear<const S: usize, const W: usize>(&mut self, part: &SetAssocCache<S, W>) {
        part.clear();
        *self = Self::ClearedAt(process::now());
    }
}

pub struct RuleFeed {
    cache: SharedRules,
    processes: Usage,
    pages: Usage,
    /// Ids only rise. The kernel sees them modulo its limit, so those before `first_file` are void.
    next_file: u64,
    first_file: u64,
    serial: u64,
    /// The time up to which the processes are known.
    cutoff: u64,
}

impl RuleFeed {
    pub fn new(cache: SharedRules) -> Self {
        let (processes, pages) = (Usage::Words(0), Usage::Words(0));
        Self { cache, processes, pages, next_file: 1, first_file: 1, serial: 0, cutoff: 0 }
    }

    /// A drain outwaits every program that was running when it `began`.
    pub fn begin_drain(&mut self, began: u64, cutoff: u64) {
        self.cutoff = cutoff;
        if self.next_file - self.first_file > MAX_FILES / 2 {
            self.first_file = self.next_file.next_multiple_of(MAX_FILES) + 1;
            self.next_file = self.first_file;
            self.processes.clear(&self.cache.processes);
            self.pages.clear(&self.cache.pages);
        }
        for usage in [&mut self.processes, &mut self.pages] {
            if matches!(*usage, Usage::ClearedAt(time) if time < began) {
                *usage = Usage::Words(0);
            }
        }
    }

    pub fn retire(&self, pid: u32) {
        self.cache.processes.remove(RuleCache::process_tag(pid));
    }

    pub fn retire_all(&self) {
        self.cache.processes.clear();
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
            self.pages.insert(&self.cache.pages, tag, &entry);
        }
    }

    /// Gives the kernel the process's mappings, if it lacks one that it `missed` an address in.
    /// `space` must be the process's as of this drain. Files that were never opened are left out.
    pub fn share_process(&mut self, pid: u32, image: u64, space: &AddressSpace, missed: &[u64]) {
        let cutoff = self.cutoff;
        let is_settled = |mapping: &&Mapping| {
            !mapping.is_replacement || mapping.since + UNSETTLED_NANOSECONDS < cutoff
        };
        let table = self.cache.process(pid, image);
        let is_covered = |&address: &u64| {
            let rule = |table| self.cache.rule(table, address, Rule::of(RuleKind::Unknown));
            table.as_ref().and_then(rule).is_some()
                || space.find(address).filter(is_settled).is_none()
        };
        if table.is_some() && missed.iter().all(is_covered) {
            return;
        }
        let cached = |mapping: &Mapping| {
            let (file, file_offset) = match mapping.is_generated() {
                true => (0, 0),
                false => (self.file_id(mapping.file.module.get()?.rules()), mapping.file_offset),
            };
            Some(CachedMapping { start: mapping.start, end: mapping.end, file, file_offset })
                .filter(CachedMapping::fits)
        };
        let settled = space.mappings().iter().filter(is_settled);
        let mut mappings: Vec<CachedMapping> = settled.filter_map(cached).collect();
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
                RuleCache::process_entry(image, cutoff, self.serial, &mappings).collect();
            self.processes.insert(&self.cache.processes, RuleCache::process_tag(pid), &entry);
        }
    }
}
