//! The places where a recorded file may be: its path, `--symfs`, perf's cache and debuginfod.

use std::cell::OnceCell;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::{Debuginfod, HeldFiles};
use crate::symbols::{
    Contents, Elf, JitMap, MapPlace, Root, build_id_path, change_time, open_regular,
};

/// Folders with an entry for each kernel, and what comes before its release in that name.
const KERNEL_FOLDERS: [(&str, &str); 4] = [
    ("boot", "vmlinux-"),
    ("usr/lib/debug/boot", "vmlinux-"),
    ("usr/lib/debug/lib/modules", ""),
    ("lib/modules", ""),
];

pub struct Store {
    pub held: HeldFiles,
    symfs: Option<PathBuf>,
    caches: Vec<PathBuf>,
    pub(super) debuginfod: Option<Arc<Debuginfod>>,
    /// The debug id and name of each ELF file that lies in `--symfs` itself.
    builds: OnceCell<Vec<(String, PathBuf)>>,
    /// A time by which the recording had been written.
    written: SystemTime,
}

impl Store {
    pub fn new(symfs: Option<&Path>, written: SystemTime) -> Result<Self> {
        if let Some(folder) = symfs {
            Root::new(folder).with_context(|| format!("--symfs {}", folder.display()))?;
        }
        let own = std::env::var_os("PERF_BUILDID_DIR")
            .map(PathBuf::from)
            .or_else(|| Some(Path::new(&std::env::var_os("HOME")?).join(".debug")));
        let caches = symfs.map(|folder| folder.join(".debug")).into_iter().chain(own).collect();
        let symfs = symfs.map(Path::to_owned);
        Ok(Self {
            held: HeldFiles::default(),
            symfs,
            caches,
            debuginfod: None,
            builds: OnceCell::new(),
            written,
        })
    }

    pub fn with_debuginfod(self, debuginfod: Option<Arc<Debuginfod>>) -> Self {
        Self { debuginfod, ..self }
    }

    pub fn symfs(&self) -> Option<&Path> {
        self.symfs.as_deref()
    }

    /// `--symfs`, if it is given, and this machine's root.
    pub fn roots(&self) -> Vec<Root> {
        let folders = self.symfs.as_deref().into_iter().chain([Path::new("/")]);
        folders.filter_map(|folder| Root::new(folder).ok()).collect()
    }

    /// The files of this name that perf keeps for a build id.
    pub fn cached(&self, build_id: &str, name: &str) -> impl Iterator<Item = File> {
        let entries = self.caches.iter().filter_map(move |cache| {
            let (folder, rest) = build_id.split_at_checked(2).filter(|_| is_build_id(build_id))?;
            Some(cache.join(".build-id").join(folder).join(rest))
        });
        // In an old cache the entry is the file itself.
        entries.filter_map(move |entry| {
            open_regular(&entry.join(name)).or_else(|_| open_regular(&entry)).ok()
        })
    }

    /// The files that may have been at `path`, likeliest first.
    pub fn candidates(&self, path: &Path, build_id: &str) -> impl Iterator<Item = File> {
        self.in_place(path).chain(self.copies(path, build_id)).chain(self.renamed(build_id))
    }

    /// The programs of this build in `--symfs` itself, whatever their names.
    pub(super) fn renamed(&self, build_id: &str) -> impl Iterator<Item = File> {
        let has_code =
            |file: &File| file.try_clone().ok().and_then(parse).is_some_and(|it| it.has_code());
        self.listed(build_id).filter(has_code)
    }

    /// The files of this debug id in `--symfs` itself. The folder is read when the first is asked for.
    fn listed(&self, id: &str) -> impl Iterator<Item = File> {
        let list = || {
            let entries = self.symfs.iter().flat_map(fs::read_dir).flatten().flatten();
            let names = entries.map(|it| PathBuf::from(it.file_name()));
            names
                .filter_map(|name| Some((parse(self.in_symfs(&name)?)?.debug_id(), name)))
                .collect()
        };
        let builds = std::iter::once_with(move || self.builds.get_or_init(list)).flatten();
        let wanted = builds.filter(move |(found, _)| is_same_build(id, found));
        wanted.filter_map(|(_, name)| self.in_symfs(name))
    }

    /// What may be a debug file with this id, in `--symfs` or perf's cache. `--symfs` may be laid out
    /// like a machine, like `/usr/lib/debug` or like debuginfod's cache.
    pub(super) fn debug_candidates(&self, path: &Path, id: &str) -> impl Iterator<Item = File> {
        let usual = build_id_path(id, "debug").unwrap_or_default();
        let beside = path.with_added_extension("debug");
        let mirrored =
            Path::new("/usr/lib/debug").join(beside.strip_prefix("/").unwrap_or(&beside));
        let in_debug_folder = usual.strip_prefix("/usr/lib/debug").unwrap_or(&usual).to_owned();
        let cached = Path::new(id).join("debuginfo");
        let paths = [usual, in_debug_folder, cached, beside, mirrored, path.to_owned()];
        let given = paths.into_iter().filter_map(|path| self.in_symfs(&path));
        given.chain(self.listed(id)).chain(self.cached(id, "debug")).chain(self.cached(id, "elf"))
    }

    /// The candidates that have the recorded name and are not in perf's cache.
    pub(super) fn in_place(&self, path: &Path) -> impl Iterator<Item = File> {
        let in_roots = self.roots().into_iter().filter(|_| path.is_absolute());
        in_roots
            .filter_map(|root| root.open(path).ok())
            .chain(self.in_symfs(path.file_name().unwrap_or_default().as_ref()))
    }

    /// The candidates in perf's cache.
    pub(super) fn copies(&self, path: &Path, build_id: &str) -> impl Iterator<Item = File> {
        self.cached(build_id, if path.is_absolute() { "elf" } else { "vdso" })
    }

    /// The ELF file of a kernel, from where it was recorded or where distributions put it.
    pub fn vmlinux(&self, recorded: &Path, build_id: &str, release: &str) -> Option<Elf> {
        let (folder, rest) = build_id.split_at_checked(2)?;
        let usual = [
            "/vmlinux".to_owned(),
            "/boot/vmlinux".to_owned(),
            format!("/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
            format!("/usr/lib/debug/.build-id/{folder}/{rest}.debug"),
            format!("/lib/modules/{release}/build/vmlinux"),
        ];
        let paths = usual.iter().map(Path::new).chain([recorded]);
        let mut files = paths.flat_map(|path| self.candidates(path, build_id)).filter_map(parse);
        files.find(|elf| is_same_build(build_id, &elf.build_id))
    }

    /// The same for a profile that does not tell its kernel's release.
    pub fn any_vmlinux(&self, recorded: &Path, build_id: &str) -> Option<Elf> {
        let roots = self.symfs().into_iter().chain([Path::new("/")]);
        let folders = roots.flat_map(|root| KERNEL_FOLDERS.map(|(it, lead)| (root.join(it), lead)));
        let releases = folders.flat_map(|(folder, lead)| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries.filter_map(move |it| Some(it.file_name().to_str()?.strip_prefix(lead)?.into()))
        });
        let mut releases = releases.chain([String::new()]);
        let here = releases.find_map(|release| self.vmlinux(recorded, build_id, &release));
        here.or_else(|| self.debuginfod.as_ref()?.debug_file(build_id, "vmlinux"))
    }

    /// The names of a process's generated code. Here, another user's file could be about anything.
    pub fn jit_map(&self, pid: u32) -> Option<JitMap> {
        let own = (Path::new("/"), Some(rustix::process::geteuid().as_raw()));
        let mut places = self.symfs.as_deref().map(|symfs| (symfs, None)).into_iter().chain([own]);
        places.find_map(|(root, owner)| {
            let tmp = Root::new(root).ok()?.folder("tmp".as_ref()).ok()?;
            let map = JitMap::new(MapPlace { tmp, pid, owner, not_before: SystemTime::UNIX_EPOCH });
            map.finish();
            (!map.is_empty()).then_some(map)
        })
    }

    /// Reads a jitdump file that a recorded process mapped, by the same rule as its perf map.
    /// A process without a perf map starts from `JitMap::default()`.
    pub fn add_jitdump(&self, map: &JitMap, path: &Path) {
        let owners = [0, rustix::process::geteuid().as_raw()];
        let is_own = |file: &File| file.metadata().is_ok_and(|it| owners.contains(&it.uid()));
        let given = self.in_symfs(path).or_else(|| self.in_symfs(path.file_name()?.as_ref()));
        let here = || Root::new("/").ok()?.open(path).ok().filter(is_own);
        if let Some(file) = given.or_else(here) {
            map.add_dump(file);
            map.follow(|| None);
        }
    }

    pub fn in_symfs(&self, path: &Path) -> Option<File> {
        Root::new(self.symfs.as_ref()?).ok()?.open(path).ok()
    }

    /// For a recording without build ids: the very file that was mapped, if it has not changed.
    pub fn unchanged(&self, path: &Path, is_mapped: impl Fn(&Metadata) -> bool) -> Option<File> {
        let file = open_regular(path).ok().filter(|_| path.is_absolute())?;
        let metadata = file.metadata().ok()?;
        let is_same = metadata.ino() != 0 && is_mapped(&metadata);
        (is_same && change_time(&metadata) <= self.written).then_some(file)
    }
}

pub fn parse(file: File) -> Option<Elf> {
    Elf::parse(Contents::new(file).ok()?)
}

/// Profiles can hold any text in its place, which must not become a part of a path or a URL.
pub fn is_build_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Old recordings pad a short build id with zeros, and all cut a long one to 20 bytes.
pub fn is_same_build(recorded: &str, found: &str) -> bool {
    const MOST_DIGITS: usize = 40;
    let cut = found.get(..MOST_DIGITS).unwrap_or(found);
    let padding = recorded.strip_prefix(found).or(recorded.strip_prefix(cut));
    let padding = padding.filter(|_| !found.is_empty());
    padding.is_some_and(|padding| padding.bytes().all(|digit| digit == b'0'))
}
