//! Opens a source file only if those who named it could have read it themselves.
//!
//! rperf is often root, and anyone can put any path into a binary's DWARF.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, Stat};

use crate::symbols::{fd_path, open_regular};
use crate::sys::users;

const READ: u32 = 0o4;
const SEARCH: u32 = 0o1;

pub struct Credentials {
    /// `None` stands for anyone at all.
    uid: Option<u32>,
    groups: Vec<u32>,
}

impl Credentials {
    pub fn new(uid: Option<u32>) -> Self {
        let groups = uid.filter(|&uid| uid != 0).and_then(|uid| users::groups_of(uid).ok());
        Self { uid, groups: groups.unwrap_or_default() }
    }

    /// An access list may deny what the mode grants, to all but the owner.
    fn may(&self, access: u32, status: &Stat, has_access_list: bool) -> bool {
        let grants = |shift: u32| status.st_mode >> shift & access != 0;
        match self.uid {
            // Root in a container owns its files too, and must not see the host's secrets.
            Some(0) => access == SEARCH || grants(0),
            Some(uid) if uid == status.st_uid => grants(6),
            _ if has_access_list => false,
            _ if self.groups.contains(&status.st_gid) => grants(3),
            _ => grants(0),
        }
    }

    fn refusal(&self) -> io::Error {
        let why = match self.uid {
            Some(uid @ 1..) => format!("the binary's owner, uid {uid}, may not read it"),
            _ => "not everyone may read it".to_owned(),
        };
        io::Error::new(ErrorKind::PermissionDenied, why)
    }
}

/// Walks down by descriptors and follows no link, so that nothing can be swapped after its check.
pub fn open(path: &Path, users: &[Credentials]) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut handle = rustix::fs::open("/", flags, Mode::empty())?;
    for name in path.canonicalize()?.iter().skip(1) {
        check(&handle, SEARCH, users)?;
        handle = rustix::fs::openat(&handle, name, flags, Mode::empty())?;
    }
    let status = check(&handle, READ, users)?;
    // The kernel's own files claim to be empty, and even opening one can have effects.
    if status.st_size == 0 && FileType::from_raw_mode(status.st_mode).is_file() {
        return Err(io::Error::other("it is empty"));
    }
    open_regular(&fd_path(&handle))
}

fn check(handle: &OwnedFd, access: u32, users: &[Credentials]) -> io::Result<Stat> {
    let status = rustix::fs::fstat(handle)?;
    let list = rustix::fs::getxattr(fd_path(handle), "system.posix_acl_access", &mut [0u8; 0]);
    match users.iter().find(|user| !user.may(access, &status, list.is_ok())) {
        Some(user) => Err(user.refusal()),
        None => Ok(status),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_file_opens_only_for_those_who_could_read_it() {
        let top = tempfile::tempdir_in("/tmp").unwrap();
        let path = |name: &str| top.path().join(name);
        fs::create_dir(path("closed")).unwrap();
        for name in ["public", "group", "private", "closed/public"] {
            fs::write(path(name), "text").unwrap();
        }
        let modes = [("", 0o755), ("closed", 0o700), ("public", 0o644), ("closed/public", 0o644)];
        for (name, mode) in modes.into_iter().chain([("group", 0o640), ("private", 0o600)]) {
            fs::set_permissions(path(name), Permissions::from_mode(mode)).unwrap();
        }
        symlink("closed/public", path("link")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, path("fifo"), Mode::from(0o644)).unwrap();
        let own = path("public").metadata().unwrap();
        let readable = |uid, groups| {
            let users = [Credentials { uid, groups }];
            let names = ["public", "group", "private", "closed/public", "link", "fifo", "closed"];
            Vec::from_iter(names.into_iter().filter(|name| open(&path(name), &users).is_ok()))
        };
        assert_eq!(readable(None, vec![]), ["public"]);
        assert_eq!(readable(Some(own.uid() + 1), vec![]), ["public"]);
        assert_eq!(readable(Some(own.uid() + 1), vec![own.gid()]), ["public", "group"]);
        assert_eq!(readable(Some(0), vec![]), ["public", "closed/public", "link"]);
        for special in ["/dev/zero", "/proc/self/maps"] {
            assert!(open(special.as_ref(), &[Credentials::new(Some(0))]).is_err());
        }
    }
}
