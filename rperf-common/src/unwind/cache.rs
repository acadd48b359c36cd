//! The rules that the kernel can see: a cache of fixed size that user space fills on demand.
//!
//! It holds a table of each process's mappings, and rows by (file, page of code), which every
//! process that maps the file shares. An entry never changes and is published by a single word, so
//! no reader sees half of one.

use super::PAGE_BYTES;
use super::rule::{RULE_BITS, RULE_MASK, Row, Rule};
use crate::fold_log::MIX;
use crate::shared_word::SharedWord;
use crate::verifier::opaque;

const WAYS: usize = 4;
const POSITION_BITS: u32 = 24;

/// A set-associative cache: entries of several words under 40-bit tags.
/// Both sizes are powers of two.
#[repr(C)]
pub struct SetAssocCache<const SLOTS: usize, const WORDS: usize> {
    /// A tag and the position of its entry; 0 is empty.
    slots: [SharedWord; SLOTS],
    words: [SharedWord; WORDS],
}

impl<const SLOTS: usize, const WORDS: usize> SetAssocCache<SLOTS, WORDS> {
    #[inline(always)]
    fn slot(&self, tag: u64, way: usize) -> &SharedWord {
        let bucket = (tag.wrapping_mul(MIX) >> 40) as usize * WAYS;
        &self.slots[opaque(bucket + way) % SLOTS]
    }

    #[inline(always)]
    fn word(&self, position: u64) -> u64 {
        self.words[opaque(position as usize) % WORDS].get()
    }

    /// The position of the entry under `tag`, which is not 0.
    #[inline(always)]
    pub fn find(&self, tag: u64) -> Option<u64> {
        (0..WAYS)
            .map(|way| self.slot(tag, way).get())
            .find(|slot| slot >> POSITION_BITS == tag)
            .map(|slot| slot % (1 << POSITION_BITS))
    }

    /// Among `count` sorted words from `first`, the index of the last that is at most `limit` once
    /// shifted, or 0. It has no branches, so that the verifier has one path to follow.
    #[inline(always)]
    fn search<const STEPS: u32>(&self, first: u64, count: u64, shift: u32, limit: u64) -> u64 {
        let below = |a: u64, b: u64| opaque((a.wrapping_sub(b) as i64 >> 63) as usize) as u64;
        (0..STEPS).rev().fold(0, |index, step| {
            let candidate = (index | 1 << step) & below(index | 1 << step, count);
            index | candidate & !below(limit, self.word(first + candidate) >> shift)
        })
    }
}

#[cfg(not(target_arch = "bpf"))]
impl<const SLOTS: usize, const WORDS: usize> SetAssocCache<SLOTS, WORDS> {
    /// Publishes `entry` at `*used`, and moves that on. `None` if the cache is full.
    pub fn insert(&self, used: &mut usize, tag: u64, entry: &[u64]) -> Option<()> {
        self.words
            .get(*used..*used + entry.len())?
            .iter()
            .zip(entry)
            .for_each(|(word, value)| word.set(*value));
        let ways = || (0..WAYS).map(|way| self.slot(tag, way));
        let free = ways()
            .find(|slot| slot.get() >> POSITION_BITS == tag)
            .or_else(|| ways().find(|slot| slot.get() == 0));
        let oldest = || ways().min_by_key(|slot| slot.get() % (1 << POSITION_BITS));
        free.or_else(oldest)?.set(tag << POSITION_BITS | *used as u64);
        *used += entry.len();
        Some(())
    }

    pub fn remove(&self, tag: u64) {
        (0..WAYS)
            .map(|way| self.slot(tag, way))
            .filter(|slot| slot.get() >> POSITION_BITS == tag)
            .for_each(|slot| slot.set(0));
    }

    /// The words may be used again once every program that was running has finished.
    pub fn clear(&self) {
        self.slots.iter().for_each(|slot| slot.set(0));
    }
}

const MAPPING_STEPS: u32 = 10;
pub const MAX_MAPPINGS: usize = 1 << MAPPING_STEPS;
/// File ids are below this. 0 stands for code without a file.
pub const MAX_FILES: u64 = 1 << 20;
const OFFSET_BITS: u32 = 32;

#[repr(C)]
pub struct RuleCache {
    /// By pid: the image, the time, the serial number, the number of mappings, and then all their
    /// starts, all their ends and all their file ids with offsets.
    pub processes: SetAssocCache<4096, { 1 << 16 }>,
    /// By file id and page: the number of rows, then the rows.
    pub pages: SetAssocCache<{ 1 << 15 }, { 1 << 19 }>,
}

/// A process's entry.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ProcessTable {
    position: u64,
    /// The table has no mapping that was made after this time.
    pub time: u64,
    /// Different for each table.
    pub serial: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct CachedMapping {
    pub start: u64,
    pub end: u64,
    pub file: u64,
    pub file_offset: u64,
}

#[inline(always)]
pub fn page_tag(file: u64, offset: u64) -> u64 {
    file << 20 | ((offset / PAGE_BYTES) % (1 << 20))
}

/// A source of rules for generated code, which the cache does not hold.
pub trait GeneratedRule {
    fn at(self, address: u64) -> Rule;
}

impl GeneratedRule for Rule {
    #[inline(always)]
    fn at(self, _: u64) -> Rule {
        self
    }
}

impl RuleCache {
    #[inline(always)]
    pub fn process(&self, pid: u32, image: u64) -> Option<ProcessTable> {
        let position = self.processes.find(u64::from(pid) + 1)?;
        let word = |index| self.processes.word(position + index);
        (word(0) == image).then(|| ProcessTable { position, time: word(1), serial: word(2) })
    }

    /// `generated` gives the rule for code without a file. `None` is a miss.
    #[inline(always)]
    pub fn rule(
        &self,
        table: &ProcessTable,
        address: u64,
        generated: impl GeneratedRule,
    ) -> Option<Rule> {
        let (count, starts) = (self.processes.word(table.position + 3), table.position + 4);
        let found = starts + self.processes.search::<MAPPING_STEPS>(starts, count, 0, address);
        let [start, end, place] =
            [0, 1, 2].map(|column| self.processes.word(found + column * count));
        if address < start || address >= end {
            return None;
        }
        let (file, offset) = (place >> OFFSET_BITS, place % (1 << OFFSET_BITS) + (address - start));
        if file == 0 {
            return Some(generated.at(address));
        }
        let page = self.pages.find(page_tag(file, offset))?;
        let row = self.pages.search::<12>(
            page + 1,
            self.pages.word(page),
            RULE_BITS,
            offset % PAGE_BYTES,
        );
        Some(Row(self.pages.word(page + 1 + row)).rule())
    }
}

#[cfg(not(target_arch = "bpf"))]
impl RuleCache {
    /// The words of a process's entry. `mappings` are sorted, not empty, and each [`CachedMapping::fits`].
    pub fn process_entry(
        image: u64,
        time: u64,
        serial: u64,
        mappings: &[CachedMapping],
    ) -> impl Iterator<Item = u64> {
        let column = |field: fn(&CachedMapping) -> u64| mappings.iter().map(field);
        let places = column(|mapping| mapping.file << OFFSET_BITS | mapping.file_offset);
        [image, time, serial, mappings.len() as u64]
            .into_iter()
            .chain(column(|mapping| mapping.start))
            .chain(column(|mapping| mapping.end))
            .chain(places)
    }

    pub fn process_tag(pid: u32) -> u64 {
        u64::from(pid) + 1
    }
}

impl CachedMapping {
    pub fn fits(&self) -> bool {
        self.file == 0 || self.file_offset.saturating_add(self.end - self.start) >> OFFSET_BITS == 0
    }
}

const RECENT_BITS: u32 = 11;

/// One CPU's latest answers, by table and exact address. Return addresses repeat, so most steps
/// cost one cache line here in place of two searches.
#[repr(C, align(64))]
pub struct RecentRules([[u64; 2]; 1 << RECENT_BITS]);

impl RecentRules {
    #[inline(always)]
    pub fn get_or(
        &mut self,
        table: &ProcessTable,
        address: u64,
        look_up: impl FnOnce() -> Option<Rule>,
    ) -> Option<Rule> {
        // Both words have spare bits for the serial number. User addresses use at most 48 by default.
        let (key, stamp) = (address ^ table.serial >> 12 << 48, table.serial << RULE_BITS);
        let entry =
            &mut self.0[((address ^ stamp).wrapping_mul(MIX) >> (64 - RECENT_BITS)) as usize];
        if entry[0] != key || entry[1] & !RULE_MASK != stamp {
            *entry = [key, stamp | look_up()?.0];
        }
        Some(Rule(entry[1] & RULE_MASK))
    }
}
