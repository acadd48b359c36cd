//! The bytes of a file that some other user may own.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags, ResolveFlags, SeekFrom};

/// The most that one read may ask for. The symbol tables of the largest programs stay below it.
const MAX_READ_BYTES: u64 = 192 << 20;
/// A longer read must not cross a hole. A sparse file costs its owner nothing, whatever it claims.
const MAX_SPARSE_BYTES: u64 = 1 << 20;
const MAX_NAME_BYTES: u64 = 16 * 1024;

/// Changes when a file is written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Version {
    size: u64,
    modified: (i64, i64),
}

impl From<&Metadata> for Version {
    fn from(metadata: &Metadata) -> Self {
        Self { size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

pub struct Contents {
    /// The file, and how it was when it was opened.
    file: Option<(File, Version)>,
    /// The offset and bytes of each part that is held in memory.
    copies: Vec<(u64, Vec<u8>)>,
    /// The offset and bytes of the note that holds the build id.
    build_id_note: Option<(u64, Vec<u8>)>,
    /// The version that was last checked after a change, and whether it was still the same build.
    last_check: Mutex<Option<(Version, bool)>>,
    has_failed: AtomicBool,
}

impl From<Vec<u8>> for Contents {
    fn from(bytes: Vec<u8>) -> Self {
        Self::of(None, vec![(0, bytes)])
    }
}

impl Contents {
    fn of(file: Option<(File, Version)>, copies: Vec<(u64, Vec<u8>)>) -> Self {
        Self {
            file,
            copies,
            build_id_note: None,
            last_check: Mutex::default(),
            has_failed: false.into(),
        }
    }

    /// A small file that was written lately is copied whole.
    pub fn new(file: File) -> io::Result<Self> {
        const SMALL: u64 = 256 * 1024;
        let metadata = file.metadata()?;
        let mut contents = Self::of(Some((file, Version::from(&metadata))), Vec::new());
        if metadata.len() <= SMALL {
            contents.keep_if_recent(0, metadata.len());
        }
        Ok(contents)
    }

    /// Copies a part of a file that was written lately: it may well be overwritten again.
    pub fn keep_if_recent(&mut self, offset: u64, length: u64) {
        const LATELY: Duration = Duration::from_secs(600);
        let is_recent =
            |metadata: Metadata| change_time(&metadata).elapsed().unwrap_or_default() < LATELY;
        if self.copied(offset, length).is_none()
            && self.file.as_ref().is_some_and(|(file, _)| file.metadata().is_ok_and(is_recent))
        {
            self.copies.extend(self.read(offset, length).map(|bytes| (offset, bytes)));
        }
    }

    fn copied(&self, offset: u64, length: u64) -> Option<&[u8]> {
        self.copies.iter().find_map(|(start, bytes)| {
            bytes.get(offset.checked_sub(*start)? as usize..)?.get(..length as usize)
        })
    }

    pub fn size(&self) -> u64 {
        let copied = || self.copies.first().map_or(0, |(_, bytes)| bytes.len() as u64);
        self.file.as_ref().map_or_else(copied, |(_, version)| version.size)
    }

    /// `None` for bytes that are only in memory.
    pub fn metadata(&self) -> Option<Metadata> {
        self.file.as_ref()?.0.metadata().ok()
    }

    /// How much of a range lies before the file's end or its next hole.
    pub fn stored(&self, offset: u64, length: u64) -> u64 {
        let length = length.min(self.size().saturating_sub(offset));
        let file = self.file.as_ref().filter(|_| length > MAX_SPARSE_BYTES);
        file.map_or(length, |(file, _)| length.min(until_hole(file, offset)))
    }

    /// While the note stays at `offset`, a file that is only touched can still be read.
    pub fn set_build_id_note(&mut self, offset: u64, bytes: Vec<u8>) {
        self.build_id_note = Some((offset, bytes));
    }

    /// Whether a read has given nothing because the file was no longer the same.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    fn is_same_build(&self, file: &File, opened: Version) -> bool {
        let Ok(now) = file.metadata().map(|now| Version::from(&now)) else { return false };
        if now == opened || now.size != opened.size || self.build_id_note.is_none() {
            return now == opened;
        }
        let is_intact = |(offset, kept): &(u64, Vec<u8>)| {
            let mut bytes = vec![0; kept.len()];
            file.read_exact_at(&mut bytes, *offset).is_ok() && bytes == *kept
        };
        let Ok(mut last_check) = self.last_check.lock() else { return false };
        last_check.take_if(|(version, _)| *version != now);
        last_check
            .get_or_insert_with(|| {
                (now, self.build_id_note.iter().chain(&self.copies).all(is_intact))
            })
            .1
    }

    /// Whether it has been written to, or only touched.
    pub fn is_overwritten(&self) -> bool {
        self.file.as_ref().is_some_and(|(file, version)| {
            !file.metadata().is_ok_and(|now| Version::from(&now) == *version)
        })
    }

    /// Whether every part can still be read as it was.
    pub fn is_readable(&self) -> bool {
        let is_same = |(file, version): &(File, Version)| self.is_same_build(file, *version);
        self.copied(0, self.size()).is_some()
            || (!self.has_failed() && self.file.iter().all(is_same))
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata().is_some_and(|now| now.nlink() == 0)
    }

    /// Gives nothing once the file has changed: no name is better than another program's.
    pub fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        offset.checked_add(length).filter(|&end| end <= self.size() && length <= MAX_READ_BYTES)?;
        if let Some(copy) = self.copied(offset, length) {
            return Some(copy.to_vec());
        }
        let (file, version) = self.file.as_ref().filter(|_| !self.has_failed())?;
        let mut bytes =
            vec![0; if self.stored(offset, length) == length { length as usize } else { 0 }];
        let is_read = file.read_exact_at(&mut bytes, offset).is_ok();
        if !self.is_same_build(file, *version) {
            self.has_failed.store(true, Ordering::Relaxed);
            return None;
        }
        (is_read && bytes.len() as u64 == length).then_some(bytes)
    }

    /// The text from `offset` to the next NUL, or to `end`.
    pub fn read_name(&self, offset: u64, end: u64) -> Option<String> {
        let available = end.checked_sub(offset)?;
        let mut bytes = self.read(offset, available.min(256))?;
        if !bytes.contains(&0) {
            bytes = self.read(offset, available.min(MAX_NAME_BYTES))?;
        }
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
    }

    /// The bytes of a range, a piece at a time.
    pub fn chunks(&self, offset: u64, length: u64, chunk: u64) -> impl Iterator<Item = Vec<u8>> {
        let end = offset.saturating_add(length);
        (offset..end)
            .step_by(chunk as usize)
            .map_while(move |start| self.read(start, chunk.min(end - start)))
    }
}

/// The bytes from `offset` to the next hole. The end of the file counts as one.
pub fn until_hole(file: &File, offset: u64) -> u64 {
    rustix::fs::seek(file, SeekFrom::Hole(offset))
        .map_or(u64::MAX, |hole| hole.saturating_sub(offset))
}

/// When the file or its attributes last changed. Unlike the time of modification, it cannot be set.
pub fn change_time(metadata: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH
        + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

/// Opens a file for reading only if it is a regular one. Opening a FIFO or a device can block or act.
pub fn open_regular(path: &Path) -> io::Result<File> {
    reopen_if_regular(&rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

fn reopen_if_regular(handle: &OwnedFd) -> io::Result<File> {
    if !rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(handle)?.st_mode).is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    // A lease on the file must not make the open wait.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(rustix::fs::open(fd_path(handle), flags, Mode::empty())?.into())
}

/// A path to the very file that is open, whatever has become of its name.
pub fn fd_path(handle: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

/// A folder that is `/` to some process. No path or symlink leads out of it.
pub struct Root(OwnedFd);

impl Root {
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(folder.as_ref(), flags, Mode::empty())?))
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        reopen_if_regular(&self.find(path, OFlags::empty(), ResolveFlags::empty())?)
    }

    /// Refuses a file that is a symlink, or that is mounted here from elsewhere.
    pub fn open_unlinked(&self, path: &Path) -> io::Result<File> {
        reopen_if_regular(&self.find(path, OFlags::NOFOLLOW, ResolveFlags::NO_XDEV)?)
    }

    pub fn folder(&self, path: &Path) -> io::Result<Self> {
        self.find(path, OFlags::DIRECTORY, ResolveFlags::empty()).map(Self)
    }

    fn find(&self, path: &Path, flags: OFlags, resolve: ResolveFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
        let resolve = resolve | ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        Ok(rustix::fs::openat2(&self.0, path, flags, Mode::empty(), resolve)?)
    }
}
