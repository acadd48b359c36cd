//! Cgroups: the folder that `-G` means, and the path that a sample's cgroup id stands for.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

use crate::sys::procfs;

/// Where a cgroup file system is mounted that satisfies `accept(type, options)`.
fn mount_point(accept: impl Fn(&str, &str) -> bool) -> Option<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").ok()?;
    String::from_utf8_lossy(&mounts).lines().find_map(|line| {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [_, folder, kind, options, ..] if accept(kind, options) => {
                Some(folder.replace("\\040", " ").into())
            }
            _ => None,
        }
    })
}

fn unified_root() -> Option<PathBuf> {
    mount_point(|kind, _| kind == "cgroup2")
}

/// The hierarchy that perf events follow: version 1 if it has claimed them, else version 2.
pub fn event_root() -> Option<PathBuf> {
    mount_point(|kind, options| {
        kind == "cgroup" && options.split(',').any(|option| option == "perf_event")
    })
    .or_else(unified_root)
}

/// [`event_root`], if the paths in `/proc` lead from there. In a cgroup namespace they may not.
pub fn usable_root() -> Option<PathBuf> {
    let (root, pid) = (event_root()?, std::process::id());
    let members = fs::read_to_string(of_task(&root, pid)??.join("cgroup.procs")).ok()?;
    (procfs::is_ours() && members.lines().any(|line| line.parse() == Ok(pid))).then_some(root)
}

/// The folder of a task's cgroup below the [`event_root`]: `Some(None)` if that is outside rperf's
/// namespace, and `None` if the task has gone.
pub fn of_task(root: &Path, tid: u32) -> Option<Option<PathBuf>> {
    let memberships = fs::read(format!("/proc/{tid}/cgroup")).ok()?;
    let paths = || {
        let lines = memberships.split(|&byte| byte == b'\n');
        lines.filter_map(
            |line| match line.splitn(3, |&byte| byte == b':').collect::<Vec<_>>()[..] {
                [_, controllers, [b'/', path @ ..]] => {
                    Some((String::from_utf8_lossy(controllers), path))
                }
                _ => None,
            },
        )
    };
    let claimed = paths().find(|(controllers, _)| controllers.contains("perf_event"));
    let found = claimed.or_else(|| paths().find(|(controllers, _)| controllers.is_empty()));
    let path = found.map(|(_, path)| Path::new(std::ffi::OsStr::from_bytes(path)));
    Some(path.filter(|path| !path.starts_with("..")).map(|path| root.join(path)))
}

/// The folders of these cgroups, without those that lie inside another.
pub fn folders(names: &[String]) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for name in names {
        let root = event_root().context("-G needs a cgroup file system, and none is mounted")?;
        let name = Path::new(name);
        let below = name.strip_prefix(&root).or_else(|_| name.strip_prefix("/")).unwrap_or(name);
        let folder = root
            .join(below)
            .canonicalize()
            .ok()
            .filter(|folder| folder.starts_with(&root) && folder.is_dir());
        ensure!(
            folder.is_some(),
            "there is no cgroup {}: give a path below {}",
            name.display(),
            root.display()
        );
        folders.extend(folder);
    }
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(folders)
}

/// A cgroup's id is the inode number of its folder.
#[derive(Default)]
pub struct CgroupPaths {
    by_id: HashMap<u64, Arc<str>>,
    root: std::cell::OnceCell<Option<PathBuf>>,
    walked_at: u64,
}

impl CgroupPaths {
    pub fn path(&mut self, id: u64, tid: u32, now: u64) -> Option<Arc<str>> {
        const MAX_REMEMBERED: usize = 65_536;
        const WALK_INTERVAL: u64 = 1_000_000_000;
        if !self.by_id.contains_key(&id)
            && let Some(root) = self.root.get_or_init(unified_root)
        {
            if self.by_id.len() > MAX_REMEMBERED {
                self.by_id.clear();
            }
            let memberships = fs::read_to_string(format!("/proc/{tid}/cgroup")).unwrap_or_default();
            let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"));
            if let Some(path) =
                own.filter(|path| root.join(path).metadata().is_ok_and(|folder| folder.ino() == id))
            {
                self.by_id.insert(id, format!("/{path}").into());
            } else if now > self.walked_at + WALK_INTERVAL {
                self.walked_at = now;
                self.by_id.extend(root.metadata().map(|folder| (folder.ino(), "/".into())));
                walk(root, &mut self.by_id);
            }
        }
        self.by_id.get(&id).cloned()
    }
}

fn walk(root: &Path, by_id: &mut HashMap<u64, Arc<str>>) {
    let mut unread = vec![PathBuf::new()];
    while let Some(path) = unread.pop() {
        let entries = fs::read_dir(root.join(&path)).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let inner = path.join(entry.file_name());
            by_id.insert(entry.ino(), format!("/{}", inner.display()).into());
            unread.push(inner);
        }
    }
}
