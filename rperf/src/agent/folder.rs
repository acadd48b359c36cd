//! The folder of profiles: held by one agent, written atomically, and kept within its limits.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};

use crate::history::Span;

const DRAFT: &str = ".rperf-agent-draft-";
/// Files that someone else deleted go on counting against the limit for at most this long.
const LISTING_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub struct Limits {
    pub age: Duration,
    pub bytes: u64,
}

pub struct Folder {
    path: PathBuf,
    pub limits: Limits,
    /// The folder itself. The kernel drops its lock however the agent ends.
    lock: File,
    /// The space that each of the agent's files takes.
    files: BTreeMap<Span, u64>,
    listed_at: Instant,
}

fn space(file: &fs::Metadata) -> u64 {
    file.len().max(512 * file.blocks())
}

fn lock(path: &Path) -> Result<File> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    let folder = made.and_then(|()| File::open(path));
    let folder = folder.with_context(|| format!("cannot use {} as a folder", path.display()))?;
    match folder.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another agent is writing to {}; stop it, or give another --dir", path.display())
        }
        locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
    }
    Ok(folder)
}

impl Folder {
    pub fn claim(path: PathBuf, limits: Limits) -> Result<Self> {
        let lock = lock(&path)?;
        let mut folder =
            Self { path, limits, lock, files: BTreeMap::new(), listed_at: Instant::now() };
        let usable = rustix::fs::access(&folder.path, rustix::fs::Access::WRITE_OK);
        let listed = usable.map_err(io::Error::from).and_then(|()| folder.list());
        listed.with_context(|| format!("cannot write to {}", folder.path.display()))?;
        Ok(folder)
    }

    pub fn is_in_place(&self) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        self.path.metadata().ok().map(identity) == self.lock.metadata().ok().map(identity)
    }

    /// Makes the folder anew, after it was removed or replaced.
    pub fn reclaim(&mut self) -> Result<()> {
        *self = Self::claim(self.path.clone(), self.limits)?;
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().sum()
    }

    /// Also removes what a killed agent left half written.
    fn list(&mut self) -> io::Result<()> {
        self.files.clear();
        for entry in fs::read_dir(&self.path)?.flatten() {
            let Some(file) = entry.metadata().ok().filter(fs::Metadata::is_file) else { continue };
            if let Some(span) = Span::of_file(&entry.path()) {
                self.files.insert(span, space(&file));
            } else if entry.file_name().as_encoded_bytes().starts_with(DRAFT.as_bytes()) {
                fs::remove_file(entry.path())?;
            }
        }
        self.listed_at = Instant::now();
        Ok(())
    }

    /// Deletes files that ended before `expiry`, and then the oldest until `room` more bytes fit.
    pub fn prune(
        &mut self,
        now: SystemTime,
        expiry: Option<SystemTime>,
        room: u64,
    ) -> io::Result<()> {
        if self.listed_at.elapsed() > LISTING_LIFETIME {
            self.list()?;
        }
        let mut bytes =
            self.bytes() + room.next_multiple_of(self.lock.metadata()?.blksize().max(1));
        let mut doomed = Vec::new();
        // Files from the future were written before the clock was set back, so they are the oldest.
        let present = Span { start: now, end: now };
        for (&span, size) in self.files.range(present..).chain(self.files.range(..present)) {
            if bytes > self.limits.bytes || expiry.is_some_and(|expiry| span.end < expiry) {
                bytes -= size;
                doomed.push(span);
            }
        }
        let mut outcome = Ok(());
        for span in doomed {
            match fs::remove_file(self.path.join(span.file_name())) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => outcome = Err(error),
                _ => _ = self.files.remove(&span),
            }
        }
        outcome
    }

    pub fn write(&mut self, span: Span, bytes: &[u8]) -> io::Result<()> {
        let path = self.path.join(span.file_name());
        let mut draft = tempfile::Builder::new().prefix(DRAFT).tempfile_in(&self.path)?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        let file = draft.persist_noclobber(&path)?;
        self.files.insert(span, space(&file.metadata()?));
        // The name must survive a power cut too.
        self.lock.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(number: u64) -> Span {
        let start = SystemTime::UNIX_EPOCH + Duration::from_secs(60 * number);
        Span { start, end: start + Duration::from_secs(60) }
    }

    #[test]
    fn prunes_its_own_files_by_age_and_size_and_no_others() {
        const SIZE: u64 = 256 * 1024;
        let scratch = tempfile::tempdir().unwrap();
        let path = |name: &str| scratch.path().join(name);
        for name in ["mine.pb.gz", ".rperf-agent-draft-1"] {
            fs::write(path(name), "x").unwrap();
        }
        std::os::unix::fs::symlink("mine.pb.gz", path(&minute(0).file_name())).unwrap();
        let limits = Limits { age: Duration::MAX, bytes: 5 * SIZE + SIZE / 2 };
        let mut folder = Folder::claim(scratch.path().to_owned(), limits).unwrap();
        assert!(Folder::claim(scratch.path().to_owned(), limits).is_err());
        for number in [1, 2, 3, 4, 99] {
            folder.write(minute(number), &[1; SIZE as usize]).unwrap();
        }
        let left = || [0, 1, 2, 3, 4, 99].map(|number| path(&minute(number).file_name()).exists());
        folder.prune(minute(5).end, Some(minute(2).end), 0).unwrap();
        assert_eq!(left(), [true, false, true, true, true, true]);
        folder.prune(minute(5).end, None, 3 * SIZE).unwrap();
        assert_eq!(left(), [true, false, false, true, true, false]);
        assert!(path("mine.pb.gz").exists() && !path(".rperf-agent-draft-1").exists());
    }
}
