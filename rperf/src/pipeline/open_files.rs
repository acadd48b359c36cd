//! Opens the very file that a live process mapped, whatever is at its path by now.

use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;

use crate::binaries::{VDSO, own_vdso};
use crate::ingest::{MappedFile, Mapping, MappingOwner, Module, Modules, Names};
use crate::profile::ModuleInfo;
use crate::symbolize::OVERWRITTEN;
use crate::symbols::{Contents, Elf, FileSymbols, Root, change_time, open_regular};
use crate::sys::{explain, process, procfs};

/// A file that no process maps stays open this long, as the next compiler run will need it again.
const IDLE_NANOSECONDS: u64 = 30_000_000_000;
const MAX_IDLE_FILES: usize = 128;

/// A file that changed within this time is likely to be rebuilt again.
const LATELY: Duration = Duration::from_secs(600);

/// The tasks through whose entries in `/proc` the file may be reached.
fn tasks(owner: MappingOwner) -> impl Iterator<Item = u32> {
    let tasks = [owner.id.tid, owner.id.pid].into_iter().skip(owner.id.is_main_thread().into());
    tasks.chain(owner.ancestors).filter(|&task| task != 0 && procfs::is_ours())
}

fn roots(owner: MappingOwner) -> impl Iterator<Item = Root> {
    let folders = tasks(owner).map(|task| format!("/proc/{task}/root")).chain(["/".to_owned()]);
    folders.filter_map(|folder| Root::new(folder).ok())
}

struct Opened {
    module: Rc<Module>,
    /// The file was the same from the first of these times to the second.
    valid_from: u64,
    checked_at: u64,
}

#[derive(Default)]
pub struct OpenFiles {
    /// The descriptor in each entry keeps its inode number from being reused. The path is in the
    /// key because the layers of an overlay can share inode numbers.
    opened: HashMap<(u64, u64, PathBuf), Opened>,
    vdso: Option<Rc<Module>>,
    /// How many files had gone by the time they were wanted.
    pub missed: u64,
    /// Why a file had to go without names, for the profile's notes.
    pub trouble: Option<String>,
}

impl OpenFiles {
    pub fn module(
        &mut self,
        mapping: &Mapping,
        owner: MappingOwner,
        modules: &Modules,
    ) -> Rc<Module> {
        let file = &*mapping.file;
        let path = file.path.as_os_str().as_bytes();
        let path = Path::new(std::ffi::OsStr::from_bytes(
            path.strip_suffix(b" (deleted)").unwrap_or(path),
        ));
        // A 32-bit process has a different vDSO, at a low address.
        if path == Path::new(VDSO) && mapping.start > u32::MAX.into() {
            return Rc::clone(self.vdso.get_or_insert_with(|| match own_vdso() {
                Some(vdso) => {
                    modules.add_file(ModuleInfo::file(path, &vdso.elf().build_id), Rc::new(vdso))
                }
                None => modules.add(ModuleInfo::named(VDSO), Names::None),
            }));
        }
        let (key, now) = ((file.device, file.inode, path.to_owned()), process::now());
        if let Some(opened) = self.opened.get_mut(&key) {
            let is_current =
                file.seen_at > opened.checked_at && !opened.contents().is_overwritten();
            let is_older = file.seen_at < opened.valid_from;
            if is_current {
                opened.checked_at = now;
            } else if is_older
                && !opened.contents().is_overwritten()
                && open(mapping, path, owner).is_ok()
            {
                opened.valid_from = file.seen_at;
            }
            if (opened.valid_from..=opened.checked_at).contains(&file.seen_at) {
                return Rc::clone(&opened.module);
            }
        }
        let found = open(mapping, path, owner);
        let found = found.map_err(|why| self.trouble = why.or(self.trouble.take())).ok();
        // One that is out of reach while its process lives would be so however soon rperf came.
        self.missed +=
            u64::from(found.is_none() && file.inode != 0 && !procfs::is_running(owner.id.tid));
        let elf = found.and_then(|file| Elf::parse(Contents::new(file).ok()?));
        let Some(elf) = elf else { return modules.add(ModuleInfo::file(path, ""), Names::Missing) };
        let info = ModuleInfo::file(path, &elf.identity());
        let roots = || roots(owner).take(1).chain(Root::new("/")).collect();
        let changed = elf.contents.metadata().map(|metadata| change_time(&metadata));
        let module = modules.add_file(info, Rc::new(FileSymbols::new(elf, path, roots)));
        if changed.is_some_and(|changed| changed.elapsed().unwrap_or_default() < LATELY) {
            module.name_promptly();
        }
        self.opened.insert(
            key,
            Opened { module: Rc::clone(&module), valid_from: file.seen_at, checked_at: now },
        );
        module
    }

    /// Lets go of files that no process maps: at once if they are deleted, else after a while.
    pub fn evict(&mut self, now: u64) {
        let is_idle = |opened: &Opened| Rc::strong_count(&opened.module) == 1;
        let mut idle_since: Vec<u64> = self
            .opened
            .values()
            .filter(|opened| is_idle(opened))
            .map(|opened| opened.checked_at)
            .collect();
        idle_since.sort_unstable_by(|a, b| b.cmp(a));
        let room = MAX_IDLE_FILES.min(process::file_limit() as usize / 4);
        let oldest_kept = idle_since
            .get(room)
            .map_or(0, |time| time + 1)
            .max(now.saturating_sub(IDLE_NANOSECONDS));
        self.opened.retain(|_, opened| {
            !is_idle(opened)
                || (opened.checked_at >= oldest_kept && !opened.contents().is_deleted())
        });
    }
}

impl Opened {
    fn contents(&self) -> &Contents {
        &self.module.file.as_ref().expect("only a module with a file is kept").elf().contents
    }
}

/// How a file was found.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// It is the program that a process runs, which the kernel lets nobody write to.
    Running,
    Mapped,
    Path,
}

/// The error is a note for the user, if there is anything to say.
fn open(mapping: &Mapping, path: &Path, owner: MappingOwner) -> Result<File, Option<String>> {
    if mapping.file.inode == 0 {
        return Err(None);
    }
    // These links lead to a file that is still mapped, even if it is deleted or in another namespace.
    let links = |task| {
        [
            (format!("/proc/{task}/map_files/{:x}-{:x}", mapping.start, mapping.end), Way::Mapped),
            (format!("/proc/{task}/exe"), Way::Running),
        ]
    };
    let linked = tasks(owner).flat_map(links).map(|(link, way)| (open_regular(link.as_ref()), way));
    let by_path = roots(owner).map(|root| (root.open(path), Way::Path));
    let mut note = None;
    for (found, way) in linked.chain(by_path) {
        match found.and_then(|file| Ok((file.metadata()?, file))) {
            Ok((metadata, file)) if mapping.file.is_inode_of(&metadata) => {
                if is_unchanged(&metadata, way, &mapping.file) {
                    return Ok(file);
                }
                note = Some(OVERWRITTEN.to_owned());
            }
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                note = Some(explain::no_room_for_programs());
            }
            _ => {}
        }
    }
    Err(note)
}

/// A rebuilt file often gets the old one's inode number. Deleting a mapped file changes it too, but not its bytes.
fn is_unchanged(metadata: &Metadata, way: Way, mapped: &MappedFile) -> bool {
    let since_mapping = process::date_of(mapped.seen_at)..SystemTime::now();
    let is_written = metadata.modified().is_ok_and(|modified| since_mapping.contains(&modified));
    !since_mapping.contains(&change_time(metadata))
        || way == Way::Running
        || (way == Way::Mapped && !is_written)
}

/// A file that its process goes on writing to.
pub fn open_growing(mapping: &Mapping, owner: MappingOwner) -> Option<File> {
    let link = |task| format!("/proc/{task}/map_files/{:x}-{:x}", mapping.start, mapping.end);
    let linked = tasks(owner).take(1).map(|task| open_regular(link(task).as_ref()));
    let mut found = linked.chain(roots(owner).map(|root| root.open(&mapping.file.path))).flatten();
    found.find(|file| file.metadata().is_ok_and(|it| mapping.file.is_inode_of(&it)))
}
