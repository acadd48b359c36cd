//! The executable mappings of one program, over time.

use std::cell::OnceCell;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use super::Module;
use crate::perf::{FileIdentity, Mmap};
use crate::sources::Span;

/// What the kernel said about a mapping's file.
#[derive(Default)]
pub struct MappedFile {
    pub path: PathBuf,
    pub device: u64,
    pub inode: u64,
    /// Empty unless the kernel gave it in place of the inode.
    pub build_id: Box<[u8]>,
    /// Memory that no file backs, in which code can only have been generated.
    pub is_anonymous: bool,
    /// A time at which the file was known to be mapped.
    pub seen_at: u64,
    /// Filled when the file is first needed.
    pub module: OnceCell<Rc<Module>>,
}

impl MappedFile {
    pub fn new(FileIdentity { path, device, inode, build_id }: FileIdentity, seen_at: u64) -> Self {
        const ANONYMOUS: [&[u8]; 8] = [
            b"//anon",
            b"/dev/zero",
            b"/anon_hugepage",
            b"/SYSV",
            b"[heap]",
            b"[stack",
            b"[anon",
            b"/memfd:doublemapper",
        ];
        Self {
            is_anonymous: path.is_empty() || ANONYMOUS.iter().any(|start| path.starts_with(start)),
            path: std::ffi::OsStr::from_bytes(path).into(),
            device,
            inode,
            build_id: build_id.into(),
            seen_at,
            module: OnceCell::new(),
        }
    }

    pub fn is_inode_of(&self, metadata: &Metadata) -> bool {
        // overlayfs and btrfs show `stat` another device than a mapping, and overlayfs may set high inode bits.
        if rustix::fs::major(metadata.dev()) == 0 {
            return metadata.ino() as u32 == self.inode as u32;
        }
        (metadata.dev(), metadata.ino()) == (self.device, self.inode)
    }

    fn is_memfd(&self) -> bool {
        self.path.as_os_str().as_bytes().starts_with(b"/memfd:")
    }

    /// Whether it is anonymous, or a file that only stands for some memory.
    pub fn is_memory(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default().as_bytes();
        self.is_anonymous || self.is_memfd() || name.starts_with(b"libhugetlbfs.tmp")
    }

    fn is_same_file(&self, other: &Self) -> bool {
        (self.device, self.inode, &self.build_id) == (other.device, other.inode, &other.build_id)
            && self.path == other.path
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
    /// Whether it took the place of another file's code.
    pub is_replacement: bool,
}

impl Mapping {
    pub fn new(mmap: &Mmap, file: Rc<MappedFile>, since: u64) -> Self {
        // Generated code is named by its address.
        let file_offset = if file.is_anonymous { mmap.start } else { mmap.file_offset };
        Self { start: mmap.start, end: mmap.end, file_offset, since, file, is_replacement: false }
    }

    pub fn offset_of(&self, address: u64) -> u64 {
        self.file_offset.wrapping_add(address - self.start)
    }

    /// Whether a JIT wrote this code. Some map it from a file that lives only in memory.
    pub fn is_generated(&self) -> bool {
        let is_nameless = || self.file.module.get().is_some_and(|module| module.file.is_none());
        self.file.is_anonymous || (self.file.is_memfd() && is_nameless())
    }

    #[inline]
    fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// Whether both give each address that they share the same code.
    fn is_like(&self, other: &Self) -> bool {
        let bias = |mapping: &Self| mapping.start.wrapping_sub(mapping.file_offset);
        (self.file.is_anonymous && other.file.is_anonymous)
            || (bias(self) == bias(other) && self.file.is_same_file(&other.file))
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
    /// Sorted and disjoint.
    current: Vec<Mapping>,
    /// Replaced mappings that unread samples may still be in, with the time of their end.
    replaced: Vec<(Mapping, u64)>,
    changed_at: u64,
    version: u64,
    /// The paths of the files that cannot be unloaded, once somebody has asked.
    pub(super) resident: OnceCell<Vec<PathBuf>>,
}

fn next_version() -> u64 {
    static VERSIONS: AtomicU64 = AtomicU64::new(1);
    VERSIONS.fetch_add(1, Ordering::Relaxed)
}

impl AddressSpace {
    /// Spaces with the same version have the same mappings.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// A copy of the present mappings that `keep` accepts.
    pub fn only(&self, keep: impl Fn(&Mapping) -> bool) -> Self {
        let current = self.current.iter().filter(|mapping| keep(mapping)).cloned().collect();
        Self { current, changed_at: self.changed_at, version: next_version(), ..Self::default() }
    }

    /// An exec maps the program first, and below its libraries.
    pub fn program(&self) -> Option<&Mapping> {
        let files = self.current.iter().filter(|mapping| !mapping.file.is_anonymous);
        files.min_by_key(|mapping| (mapping.since, mapping.start))
    }

    /// Whether `other` has this space's program at the same address.
    pub fn has_same_program(&self, other: &Self) -> bool {
        self.program().is_some_and(|own| other.find(own.start).is_some_and(|it| it.is_like(own)))
    }

    /// How many mappings would have to make room for one at `address`.
    pub fn mappings_above(&self, address: u64) -> usize {
        self.current.len() - self.current.partition_point(|old| old.start <= address)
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

    /// A JIT changes its protections all the time, which replaces nothing.
    pub fn is_unchanged_by(&self, new: &Mapping) -> bool {
        let holds_it = |old: &Mapping| old.file.is_anonymous && new.end <= old.end;
        new.start >= new.end
            || (new.file.is_anonymous && self.find(new.start).is_some_and(holds_it))
    }

    /// Tells whether the mapping took the place of other code.
    pub fn map(&mut self, mut new: Mapping) -> bool {
        if self.is_unchanged_by(&new) {
            return false;
        }
        let overlapping = self.overlapping(new.start, new.end);
        let old = &self.current[overlapping.clone()];
        // A file that is loaded again may have been rebuilt, with the same inode.
        let has_replaced = old.iter().any(|old| !(old.file.is_anonymous && new.file.is_anonymous));
        new.is_replacement = old.iter().any(|old| old.is_replacement || !old.is_like(&new));
        self.version = next_version();
        if !new.file.is_memory() {
            self.resident.take();
        }
        if !has_replaced {
            // Generated code that was there before stays as old as it is.
            new.since = old.iter().map(|old| old.since).fold(new.since, u64::min);
        }
        self.changed_at = self.changed_at.max(new.since);
        self.replaced.extend(
            old.iter()
                .filter(|_| has_replaced)
                .filter_map(|old| Some((old.clipped(new.start, new.end)?, new.since))),
        );
        let before = old.first().and_then(|old| old.clipped(0, new.start));
        let after = old.last().and_then(|old| old.clipped(new.end, u64::MAX));
        self.current.splice(overlapping, before.into_iter().chain([new]).chain(after));
        has_replaced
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
        self.index_near(address, 0).map(|index| &self.current[index])
    }

    /// The index of that mapping. It is quick if that is `guess`.
    #[inline]
    pub fn index_near(&self, address: u64, guess: usize) -> Option<usize> {
        if self.current.get(guess).is_some_and(|mapping| mapping.contains(address)) {
            return Some(guess);
        }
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

    pub fn has_history(&self) -> bool {
        !self.replaced.is_empty()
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
                file: Rc::new(MappedFile { path: "/lib".into(), inode: index as u64, ..MappedFile::default() }),
                is_replacement: false,
            };
            let history: Vec<Mapping> = ranges.iter().enumerate().map(mapping).collect();
            let mut space = AddressSpace::default();
            history.iter().for_each(|mapping| _ = space.map(mapping.clone()));
            let place = |mapping: &Mapping| (mapping.file.inode, mapping.offset_of(address));
            let expected = history.iter().rfind(|mapping| mapping.since <= time && mapping.contains(address));
            let found = space.find_during(address, Span { first: time, last: time });
            prop_assert_eq!(Vec::from_iter(found.iter().map(|found| place(found.0))), Vec::from_iter(expected.map(place)));
        }
    }
}
