//! Cgroups: the folder that `-G` means, and the path that a sample's cgroup id stands for.

use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

use crate::profile::UNKNOWN;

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
    by_id: HashMap<u64, String>,
    root: std::cell::OnceCell<Option<PathBuf>>,
    walked_at: u64,
}

impl CgroupPaths {
    pub fn path(&mut self, id: u64, tid: u32, now: u64) -> &str {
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
                self.by_id.insert(id, format!("/{path}"));
            } else if now > self.walked_at + WALK_INTERVAL {
                self.walked_at = now;
                self.by_id.extend(root.metadata().map(|folder| (folder.ino(), "/".to_owned())));
                walk(root, &mut self.by_id);
            }
        }
        self.by_id.get(&id).map_or(UNKNOWN, String::as_str)
    }
}

fn walk(root: &Path, by_id: &mut HashMap<u64, String>) {
    let mut unread = vec![PathBuf::new()];
    while let Some(path) = unread.pop() {
        let entries = fs::read_dir(root.join(&path)).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let inner = path.join(entry.file_name());
            by_id.insert(entry.ino(), format!("/{}", inner.display()));
            unread.push(inner);
        }
    }
}
