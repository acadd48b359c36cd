//! The executable mappings of one program, over time.

use std::cell::OnceCell;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rperf_common::unwind::{Rule, Target};
use smallvec::SmallVec;

use super::Code;

/// The times of the first and the last of some samples.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub first: u64,
    pub last: u64,
}

/// What the kernel said about a mapping's file.
#[derive(Default)]
pub struct MappedFile {
    pub path: PathBuf,
    pub device: u64,
    pub inode: u64,
    /// In hexadecimal; empty unless the kernel gave it in place of the inode.
    pub build_id: String,
    /// A time at which the file was known to be mapped.
    pub seen_at: u64,
    /// Filled by the source when the file is first needed.
    pub code: OnceCell<Rc<Code>>,
}

impl MappedFile {
    pub fn new(path: &[u8], device: u64, inode: u64, seen_at: u64) -> Rc<Self> {
        let path = Path::new(std::ffi::OsStr::from_bytes(path)).to_owned();
        Rc::new(Self { path, device, inode, seen_at, ..Self::default() })
    }

    pub fn is_inode_of(&self, metadata: &Metadata) -> bool {
        // overlayfs and btrfs show `stat` another device than a mapping, and overlayfs may set high inode bits.
        if rustix::fs::major(metadata.dev()) == 0 {
            return metadata.ino() as u32 == self.inode as u32;
        }
        (metadata.dev(), metadata.ino()) == (self.device, self.inode)
    }

    /// Memory that no file backs, in which code can only have been generated.
    pub fn is_anonymous(&self) -> bool {
        let path = self.path.as_os_str().as_bytes();
        let prefixes: [&[u8]; 8] = [
            b"//anon",
            b"/dev/zero",
            b"/anon_hugepage",
            b"/SYSV",
            b"[heap]",
            b"[stack",
            b"[anon",
            b"/memfd:doublemapper",
        ];
        path.is_empty() || prefixes.iter().any(|prefix| path.starts_with(prefix))
    }
}

#[derive(Clone)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    /// When it was made; 0 if that was before rperf looked.
    pub since: u64,
    pub file: Rc<MappedFile>,
}

impl Mapping {
    pub fn offset_of(&self, address: u64) -> u64 {
        self.file_offset.wrapping_add(address - self.start)
    }

    /// Whether a JIT wrote this code. Some map it from a file that lives only in memory.
    pub fn is_generated(&self) -> bool {
        let is_nameless = || self.file.code.get().is_some_and(|code| code.file().is_none());
        self.file.is_anonymous()
            || (self.file.path.as_os_str().as_bytes().starts_with(b"/memfd:") && is_nameless())
    }

    /// How to get from a frame at `address` to its caller. `code` is this mapping's.
    pub fn rule(&self, code: &Code, address: u64, target: Target) -> Rule {
        if self.is_generated() {
            target.chain_rule()
        } else {
            code.rules().rule(self.offset_of(address))
        }
    }

    fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    fn clipped(&self, start: u64, end: u64) -> Option<Self> {
        let (start, end) = (self.start.max(start), self.end.min(end));
        (start < end).then(|| Self {
            start,
            end,
            file_offset: self.offset_of(start),
            ..self.clone()
        })
    }
}

/// There is no record for `munmap`, so a mapping lasts until another takes its place.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// Sorted and disjoint. A child shares its parent's until either maps something.
    current: Rc<Vec<Mapping>>,
    /// Replaced mappings that unread samples may still be in, with the time of their end.
    replaced: Vec<(Mapping, u64)>,
    changed_at: u64,
}

impl AddressSpace {
    pub fn forked(&self) -> Self {
        Self {
            current: Rc::clone(&self.current),
            replaced: Vec::new(),
            changed_at: self.changed_at,
        }
    }

    pub fn mappings(&self) -> &[Mapping] {
        &self.current
    }

    /// The time of the latest mapping.
    pub fn changed_at(&self) -> u64 {
        self.changed_at
    }

    /// Whether one mapping has taken the place of another after `time`.
    #[inline]
    pub fn has_replaced_since(&self, time: u64) -> bool {
        self.changed_at > time && self.replaced.iter().any(|&(_, until)| until > time)
    }

    pub fn map(&mut self, mut new: Mapping) {
        if new.start >= new.end {
            return;
        }
        if new.file.is_anonymous() {
            // Generated code is named by its address.
            new.file_offset = new.start;
        }
        let overlapping = self.overlapping(new.start, new.end);
        let old = &self.current[overlapping.clone()];
        // A JIT changes its protections all the time, which replaces nothing.
        if new.file.is_anonymous()
            && matches!(old, [old] if old.file.is_anonymous() && old.start <= new.start && new.end <= old.end)
        {
            return;
        }
        self.changed_at = self.changed_at.max(new.since);
        self.replaced.extend(
            old.iter().filter_map(|old| Some((old.clipped(new.start, new.end)?, new.since))),
        );
        let before = old.first().and_then(|old| old.clipped(0, new.start));
        let after = old.last().and_then(|old| old.clipped(new.end, u64::MAX));
        Rc::make_mut(&mut self.current)
            .splice(overlapping, before.into_iter().chain([new]).chain(after));
    }

    /// Adds a mapping that was found by looking, unless a record has told of its place.
    pub fn fill(&mut self, found: Mapping) {
        if self.overlapping(found.start, found.end).is_empty() {
            self.map(found);
        }
    }

    fn overlapping(&self, start: u64, end: u64) -> std::ops::Range<usize> {
        self.current.partition_point(|old| old.end <= start)
            ..self.current.partition_point(|old| old.start < end)
    }

    /// The latest mapping at `address`.
    #[inline]
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.index_of(address).map(|index| &self.current[index])
    }

    #[inline]
    pub fn index_of(&self, address: u64) -> Option<usize> {
        let index = self.current.partition_point(|mapping| mapping.end <= address);
        self.current.get(index).is_some_and(|mapping| mapping.start <= address).then_some(index)
    }

    /// The mappings at `address` during `span`, each with the nanoseconds that it had of it.
    pub fn find_during(&self, address: u64, span: Span) -> SmallVec<[(&Mapping, u64); 2]> {
        let replaced = self.replaced.iter().filter(|(mapping, _)| mapping.contains(address));
        let all = replaced
            .map(|(mapping, until)| (mapping, *until))
            .chain(self.find(address).map(|now| (now, u64::MAX)));
        let overlaps = all.map(|(mapping, until)| {
            (mapping, until.min(span.last + 1).saturating_sub(mapping.since.max(span.first)))
        });
        overlaps.filter(|&(_, overlap)| overlap > 0).collect()
    }

    /// Call when no unread sample is older than `time`.
    pub fn forget_before(&mut self, time: u64) {
        self.replaced.retain(|&(_, until)| until >= time);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// At any time, an address belongs to the last mapping made over it.
        #[test]
        fn agrees_with_replaying_the_history(
            ranges in prop::collection::vec((0u64..64, 1u64..24), 1..12), address in 0u64..90, time in 0u64..14,
        ) {
            let mapping = |(index, &(start, length)): (usize, &(u64, u64))| Mapping {
                start, end: start + length, file_offset: 1000, since: index as u64 + 1,
                file: MappedFile::new(b"/lib", 0, index as u64, 0),
            };
            let history: Vec<Mapping> = ranges.iter().enumerate().map(mapping).collect();
            let mut space = AddressSpace::default();
            history.iter().for_each(|mapping| space.map(mapping.clone()));
            let place = |mapping: &Mapping| (mapping.file.inode, mapping.offset_of(address));
            let expected = history.iter().rfind(|mapping| mapping.since <= time && mapping.contains(address));
            let found = space.find_during(address, Span { first: time, last: time });
            prop_assert_eq!(Vec::from_iter(found.iter().map(|found| place(found.0))), Vec::from_iter(expected.map(place)));
        }
    }
}
