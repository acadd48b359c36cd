//! Files that rperf writes: whole or not at all, private, and the user's own even under sudo.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{self, Access, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::view::names::printable;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct Destination {
    path: PathBuf,
    /// `None` is standard output.
    place: Option<OutputPath>,
    keeps_old: bool,
}

/// A name in a folder that is held open, so that nobody can redirect the path during a run.
struct OutputPath {
    folder: OwnedFd,
    name: OsString,
    kind: Kind,
}

enum Kind {
    /// A regular file, or none yet.
    Replaced,
    /// A device or a FIFO, held so that no other can be put in its place.
    Special(OwnedFd),
    /// One of the kernel's links to an open file, such as `/dev/stdout` leads to.
    Descriptor,
}

impl Destination {
    /// Fails if the path cannot be written. `-` is standard output.
    pub fn check(path: &Path) -> Result<Self> {
        let writable = || OutputPath::find(path).and_then(OutputPath::checked);
        let place = (path != "-").then(writable).transpose().with_context(|| failure(path))?;
        Ok(Self { path: path.to_owned(), place, keeps_old: false })
    }

    /// Keeps the previous file as `PATH.old`.
    pub fn keeping_old(self) -> Self {
        Self { keeps_old: true, ..self }
    }

    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        match &self.place {
            None => buffered(io::stdout().lock(), fill),
            Some(place @ OutputPath { kind: Kind::Replaced, .. }) => {
                place.replace(self.keeps_old, fill)
            }
            Some(place) => place.open().and_then(|file| buffered(file, fill)),
        }
        .with_context(|| failure(&self.path))
    }
}

fn failure(path: &Path) -> String {
    format!("cannot write '{}'", printable(&path.to_string_lossy()))
}

fn buffered(out: impl Write, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 * 1024, out);
    fill(&mut out)?;
    Ok(out.flush()?)
}

/// `SUDO_UID` or `SUDO_GID`, when rperf is root.
fn sudo_id(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok().filter(|_| geteuid().is_root())
}

/// Whether a link or a FIFO may have been planted, to redirect or to read what rperf writes.
fn is_planted(entry: &fs::Stat, folder: &OwnedFd) -> Result<bool> {
    let trusted = [Some(0), Some(geteuid().as_raw()), sudo_id("SUDO_UID")];
    let is_shared = Mode::from_raw_mode(fs::fstat(folder)?.st_mode).contains(Mode::WOTH);
    Ok(!trusted.contains(&Some(entry.st_uid)) && (geteuid().is_root() || is_shared))
}

impl OutputPath {
    /// Walks the path a name at a time, to see who made each link in it.
    fn find(path: &Path) -> Result<Self> {
        let names = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<_>>();
        ensure!(!path.as_os_str().as_bytes().ends_with(b"/"), "it names a folder; name a file");
        let mut folder = fs::openat(CWD, ".", HANDLE, Mode::empty())?;
        let (mut ahead, mut links) = (names(path), 0);
        while let Some(name) = ahead.pop() {
            let is_last = ahead.is_empty();
            let entry = match fs::openat(&folder, &name, HANDLE | OFlags::NOFOLLOW, Mode::empty()) {
                Err(Errno::NOENT) if is_last => {
                    return Ok(Self { folder, name, kind: Kind::Replaced });
                }
                Err(Errno::NOENT) => bail!("its folder does not exist; make it first"),
                entry => entry?,
            };
            let status = fs::fstat(&entry)?;
            match FileType::from_raw_mode(status.st_mode) {
                FileType::Symlink => {
                    ensure!(
                        !is_planted(&status, &folder)?,
                        "it leads through another user's symbolic link; give the real path"
                    );
                    links += 1;
                    ensure!(links <= MAX_LINKS, Errno::LOOP);
                    if fs::fstatfs(&entry)?.f_type != fs::PROC_SUPER_MAGIC {
                        let target = fs::readlinkat(&entry, "", Vec::new())?;
                        ahead.extend(names(OsStr::from_bytes(target.as_bytes()).as_ref()));
                    } else if is_last {
                        return Ok(Self { folder, name, kind: Kind::Descriptor });
                    } else {
                        folder = fs::openat(&folder, &name, HANDLE, Mode::empty())?;
                    }
                }
                _ if !is_last => folder = entry,
                FileType::Directory => bail!("it is a folder; name a file"),
                FileType::RegularFile => return Ok(Self { folder, name, kind: Kind::Replaced }),
                _ if is_planted(&status, &folder)? => {
                    bail!("it is another user's FIFO or device; name a file")
                }
                _ => return Ok(Self { folder, name, kind: Kind::Special(entry) }),
            }
        }
        bail!("the path is empty; name a file")
    }

    fn checked(self) -> Result<Self> {
        match self.kind {
            Kind::Replaced => fs::unlinkat(&self.folder, self.draft()?.0, AtFlags::empty())?,
            // Opening a FIFO would wait for its reader, and closing it would end that reader.
            _ => fs::accessat(&self.folder, &self.name, Access::WRITE_OK, AtFlags::empty())?,
        }
        Ok(self)
    }

    fn open(&self) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(File::from(match &self.kind {
            Kind::Special(held) => fs::open(crate::symbols::fd_path(held), flags, Mode::empty())?,
            _ => fs::openat(&self.folder, &self.name, flags | OFlags::APPEND, Mode::empty())?,
        }))
    }

    /// A new, hidden file beside the real one.
    fn draft(&self) -> Result<(String, File)> {
        let name = format!(".rperf-{:016x}", RandomState::new().hash_one(()));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.folder, &name, flags, Mode::RUSR | Mode::WUSR)?);
        // Some file systems have no owners, which is no reason to lose the profile.
        _ = std::os::unix::fs::fchown(&file, sudo_id("SUDO_UID"), sudo_id("SUDO_GID"));
        Ok((name, file))
    }

    fn replace(
        &self,
        keeps_old: bool,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let (draft, file) = self.draft()?;
        let rename = |from: &OsStr, to: &OsStr| fs::renameat(&self.folder, from, &self.folder, to);
        let written = buffered(&file, fill).and_then(|()| Ok(file.sync_all()?));
        written.inspect_err(|_| _ = fs::unlinkat(&self.folder, &draft, AtFlags::empty()))?;
        let mut old = self.name.clone();
        old.push(".old");
        let placed = match keeps_old.then(|| rename(&self.name, &old)) {
            None | Some(Ok(()) | Err(Errno::NOENT)) => {
                rename(draft.as_ref(), &self.name).context("cannot replace the previous file")
            }
            Some(Err(error)) => Err(error).context("cannot keep the previous file as .old"),
        };
        // Whoever can write to the folder can block a name, but must not cost the user a run.
        placed.with_context(|| format!("the new one is beside it as {draft}"))
    }
}
