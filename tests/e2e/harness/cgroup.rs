//! The cgroups of a run of the tests. All are below one parent, inside the cgroup that it began in.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use super::eventually;

/// Where cgroup v2 is mounted, and the parent's path below that.
static PARENT: OnceLock<(String, String)> = OnceLock::new();

/// Keeps the tests in a cgroup of their own. rperf attaches to the cgroup that its target lives in,
/// so without this a test would depend on whatever else shares that cgroup.
pub struct Isolation {
    home: String,
    parent: String,
}

impl Isolation {
    /// `None` without root, or without a cgroup v2 that can be written.
    pub fn enter() -> Option<Self> {
        rustix::process::geteuid().is_root().then_some(())?;
        let [mounts, own] = ["/proc/mounts", "/proc/self/cgroup"]
            .map(|it| fs::read_to_string(it).unwrap_or_default());
        let mut mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let root = mounts.find(|fields| fields[2] == "cgroup2")?[1];
        let own = own.lines().find_map(|line| line.strip_prefix("0::"))?.trim_end_matches('/');
        let name = format!("{own}/rperf-test-{}", std::process::id());
        let (home, parent) = (format!("{root}{own}"), format!("{root}{name}"));
        fs::create_dir_all(format!("{parent}/harness")).ok()?;
        fs::write(format!("{parent}/harness/cgroup.procs"), "0").unwrap();
        PARENT.set((root.to_owned(), name[1..].to_owned())).unwrap();
        Some(Self { home, parent })
    }
}

impl Drop for Isolation {
    fn drop(&mut self) {
        fs::write(format!("{}/cgroup.procs", self.home), "0").unwrap();
        // Only what the tests started is left, such as a server that a failed one did not end.
        fs::write(format!("{}/cgroup.kill", self.parent), "1").ok();
        eventually(|| {
            remove(self.parent.as_ref()).map_err(|error| format!("{}: {error}", self.parent))
        });
    }
}

fn remove(folder: &Path) -> std::io::Result<()> {
    let inner = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    inner.filter(|path| path.is_dir()).try_for_each(|path| remove(&path))?;
    fs::remove_dir(folder)
}

/// The path of the cgroup of the tests themselves, as rperf shows it.
pub fn own_cgroup() -> String {
    format!("/{}/harness", parent().1)
}

fn parent() -> &'static (String, String) {
    PARENT.get().expect("the test needs root, and a cgroup v2 that it can write")
}

/// A cgroup of the test's own. Declare it before its processes, so that it is dropped after them.
pub struct Cgroup {
    /// Its path below the cgroup root.
    pub name: String,
    pub folder: String,
}

impl Cgroup {
    pub fn new(name: &str) -> Self {
        let (root, parent) = parent();
        let name = format!("{parent}/{name}");
        let folder = format!("{root}/{name}");
        // An earlier test's group of this name stays for as long as its processes take to end.
        eventually(|| {
            remove(folder.as_ref()).ok();
            fs::create_dir(&folder).map_err(|error| format!("{folder}: {error}"))
        });
        Self { name, folder }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fs::remove_dir(&self.folder).ok();
    }
}
