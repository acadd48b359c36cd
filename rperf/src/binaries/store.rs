//! Finds a recorded file on this machine: at its path, under `--symfs`, or in perf's cache.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::normalise::MappedFile;
use crate::profile::Profile;
use crate::symbols::{
    Contents, Elf, FileSymbols, JitMap, MapPlace, Root, change_time, is_stamp, open_regular,
};

pub struct Store {
    symfs: Option<PathBuf>,
    caches: Vec<PathBuf>,
    /// The build id and name of each program that lies in `--symfs` itself.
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
        Ok(Self { symfs: symfs.map(Path::to_owned), caches, builds: OnceCell::new(), written })
    }

    /// `--symfs`, if it is given, and this machine's root.
    pub fn roots(&self) -> Vec<Root> {
        let folders = self.symfs.as_deref().into_iter().chain([Path::new("/")]);
        folders.filter_map(|folder| Root::new(folder).ok()).collect()
    }

    /// The files of this name that perf keeps for a build id.
    pub fn cached(&self, build_id: &str, name: &str) -> impl Iterator<Item = File> {
        let entries = self.caches.iter().filter_map(move |cache| {
            let (folder, rest) = build_id.split_at_checked(2)?;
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

    /// The files of this build in `--symfs` itself, whatever their names. The folder is read only
    /// when the first is asked for.
    pub fn renamed(&self, build_id: &str) -> impl Iterator<Item = File> {
        let list = || {
            let entries = self.symfs.iter().flat_map(fs::read_dir).flatten().flatten();
            let builds = entries.map(|it| PathBuf::from(it.file_name())).filter_map(|name| {
                Some((parse(self.in_symfs(&name)?).filter(has_code)?.build_id.clone(), name))
            });
            builds.collect()
        };
        let builds = std::iter::once_with(move || self.builds.get_or_init(list)).flatten();
        let wanted = builds.filter(move |(found, _)| is_same_build(build_id, found));
        wanted.filter_map(|(_, name)| self.in_symfs(name))
    }

    /// The candidates that have the recorded name and are not in perf's cache.
    pub fn in_place(&self, path: &Path) -> impl Iterator<Item = File> {
        let in_roots = self.roots().into_iter().filter(|_| path.is_absolute());
        in_roots
            .filter_map(|root| root.open(path).ok())
            .chain(self.in_symfs(path.file_name().unwrap_or_default().as_ref()))
    }

    /// The candidates in perf's cache.
    pub fn copies(&self, path: &Path, build_id: &str) -> impl Iterator<Item = File> {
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

    /// The names in a file that was at `path`, with those of its debug file.
    pub fn symbols(&self, elf: Elf, path: &Path) -> FileSymbols {
        let mut cached = self.cached(&elf.build_id, "debug").filter_map(parse);
        let debug_file = cached.find(|debug| debug.build_id == elf.build_id);
        drop(cached);
        FileSymbols::new(elf, path, || self.roots()).or_debug_file(debug_file)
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

    /// Offers a profile the DWARF of those of its files that are here, in the same build.
    pub fn offer_dwarf(&self, profile: &mut Profile) {
        if profile.layout.lacks_instructions {
            return;
        }
        let files = profile.dsos.iter().filter(|(_, dso)| !dso.is_kernel);
        let found = files.filter_map(|(id, dso)| {
            let [path, build_id] = [dso.path, dso.build_id].map(|name| profile.names[name].raw());
            let path = Path::new(path);
            let is_build_id =
                !build_id.is_empty() && build_id.bytes().all(|b| b.is_ascii_hexdigit());
            let elf = if is_build_id {
                let mut candidates = self.candidates(path, build_id).filter_map(parse);
                candidates.find(|elf| is_same_build(build_id, &elf.build_id))?
            } else {
                self.stamped(path, build_id)?
            };
            Some((id, FileSymbols::new(elf, path, || self.roots()).dwarf()?.clone()))
        });
        for (dso, file) in found.collect::<Vec<_>>() {
            profile.offer_dwarf(dso, &file);
        }
    }

    /// The file without a build id that is still as it was when it got this stamp.
    pub fn stamped(&self, path: &Path, stamp: &str) -> Option<Elf> {
        let files = is_stamp(stamp).then(|| self.in_place(path))?;
        files.filter_map(parse).find(|elf| elf.identity() == stamp)
    }

    pub fn in_symfs(&self, path: &Path) -> Option<File> {
        Root::new(self.symfs.as_ref()?).ok()?.open(path).ok()
    }

    /// For a recording without build ids: the very file that was mapped, if it has not changed.
    pub fn unchanged(&self, mapped: &MappedFile) -> Option<File> {
        let file = open_regular(&mapped.path).ok().filter(|_| mapped.path.is_absolute())?;
        let metadata = file.metadata().ok()?;
        let is_same = metadata.ino() != 0 && mapped.is_inode_of(&metadata);
        (is_same && change_time(&metadata) <= self.written).then_some(file)
    }
}

pub fn parse(file: File) -> Option<Elf> {
    Elf::parse(Contents::new(file).ok()?)
}

/// A debug file has the same build id as the file that it was split from.
pub fn has_code(elf: &Elf) -> bool {
    let mut code = elf.sections.iter().filter(|section| section.is_code).peekable();
    code.peek().is_none() || code.any(|section| section.kind != object::elf::SHT_NOBITS)
}

/// Old recordings pad a short build id with zeros, and all cut a long one to 20 bytes.
pub fn is_same_build(recorded: &str, found: &str) -> bool {
    const MOST_DIGITS: usize = 40;
    let found = found.get(..MOST_DIGITS).unwrap_or(found);
    let padding = recorded.strip_prefix(found).filter(|_| !found.is_empty());
    padding.is_some_and(|padding| padding.bytes().all(|digit| digit == b'0'))
}
