//! Tells apart the files that have no build id. Go's, and some of rustc's own, have none.

use std::os::unix::fs::MetadataExt;

use super::Elf;

const PREFIX: &str = "stamp:";
/// The headers are at the two ends of a file, and hardly any rebuild leaves them alone.
const END_BYTES: u64 = 4096;

/// Whether an [identity](Elf::identity) is not a build id.
pub fn is_stamp(identity: &str) -> bool {
    identity.starts_with(PREFIX)
}

/// The part of a stamp that a copy of the file has too.
pub fn stamp_of_contents(stamp: &str) -> &str {
    stamp.rsplit_once('-').map_or(stamp, |(contents, _)| contents)
}

impl Elf {
    /// Its build id, or else a stamp: a checksum of its ends, its size and its time of modification.
    pub fn identity(&self) -> String {
        if !self.build_id.is_empty() {
            return self.build_id.clone();
        }
        let (size, mut checksum) = (self.contents.size(), crc32fast::Hasher::new());
        let length = END_BYTES.min(size);
        for start in [0, size - length] {
            checksum.update(&self.contents.read(start, length).unwrap_or_default());
        }
        let modified = self.contents.metadata().map(|file| (file.mtime(), file.mtime_nsec()));
        let (seconds, nanoseconds) = modified.unwrap_or_default();
        format!("{PREFIX}{:08x}-{size:x}-{seconds:x}.{nanoseconds:x}", checksum.finalize())
    }
}
