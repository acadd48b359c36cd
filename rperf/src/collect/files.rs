//! Opens the very file that a live process mapped, whatever is at its path by now.

use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use foldhash::HashMap;

use super::jits::Jits;
use super::pacing::Findings;
use super::{explain, procfs};
use crate::normalise::{Code, CodeInfo, MappedFile, Mapping, OVERWRITTEN};
use crate::symbols::{Contents, Elf, FileSymbols, Root, change_time, open_regular};
use crate::sys::process;

const VDSO: &str = "[vdso]";
/// A file that no process maps stays open this long, as the next compiler run will need it again.
const IDLE_NANOSECONDS: u64 = 30_000_000_000;
const MAX_IDLE_FILES: usize = 128;

/// A thread that had a mapping, and relatives that may outlive it.
#[derive(Clone, Copy)]
pub struct Holder {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub ancestors: [u32; 3],
}

impl Holder {
    fn tasks(self) -> impl Iterator<Item = u32> {
        [self.tid].into_iter().chain(self.ancestors).filter(|&task| task != 0 && procfs::is_ours())
    }

    fn roots(self) -> impl Iterator<Item = Root> {
        let folders = self.tasks().map(|task| format!("/proc/{task}/root")).chain(["/".to_owned()]);
        folders.filter_map(|folder| Root::new(folder).ok())
    }
}

struct Opened {
    code: Rc<Code>,
    /// The file was the same from the first of these times to the second.
    valid_from: u64,
    checked_at: u64,
}

#[derive(Default)]
pub struct Files {
    /// The descriptor in each entry keeps its inode number from being reused. The path is in the
    /// key because the layers of an overlay can share inode numbers.
    opened: HashMap<(u64, u64, PathBuf), Opened>,
    vdso: Option<Rc<Code>>,
    pub findings: Findings,
    pub jits: Jits,
    /// Why a file had to go without names, for the profile's notes.
    pub trouble: Option<String>,
}

impl Files {
    #[inline]
    pub fn code<'a>(&mut self, mapping: &'a Mapping, holder: Holder) -> &'a Rc<Code> {
        mapping.file.code.get_or_init(|| self.find(mapping, holder))
    }

    #[cold]
    fn find(&mut self, mapping: &Mapping, holder: Holder) -> Rc<Code> {
        let file = &*mapping.file;
        if file.is_anonymous() {
            return self.jits.code(holder.pid, holder.time);
        }
        let path = file.path.as_os_str().as_bytes();
        let path = Path::new(std::ffi::OsStr::from_bytes(
            path.strip_suffix(b" (deleted)").unwrap_or(path),
        ));
        // A 32-bit process has a different vDSO, at a low address.
        if path == Path::new(VDSO) && mapping.start > u32::MAX.into() {
            return Rc::clone(self.vdso.get_or_insert_with(|| {
                own_vdso().unwrap_or_else(|| Code::nameless(CodeInfo::named(VDSO)))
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
                && open(mapping, path, holder).is_ok()
            {
                opened.valid_from = file.seen_at;
            }
            if (opened.valid_from..=opened.checked_at).contains(&file.seen_at) {
                return Rc::clone(&opened.code);
            }
        }
        let found = open(mapping, path, holder);
        let found = found.map_err(|why| self.trouble = why.or(self.trouble.take())).ok();
        // One that is out of reach while its process lives would be so however soon rperf came.
        self.findings.missed +=
            u64::from(found.is_none() && file.inode != 0 && !procfs::is_running(holder.tid));
        let elf = found.and_then(|file| Elf::parse(Contents::new(file).ok()?));
        let Some(elf) = elf else { return Code::nameless(CodeInfo::file(path, "")) };
        let info = CodeInfo::file(path, &elf.identity());
        let roots = || holder.roots().take(1).chain(Root::new("/")).collect();
        let code = Code::in_file(info, Rc::new(FileSymbols::new(elf, path, roots)));
        self.opened.insert(
            key,
            Opened { code: Rc::clone(&code), valid_from: file.seen_at, checked_at: now },
        );
        self.findings.opened += 1;
        code
    }

    /// Lets go of files that no process maps: at once if they are deleted, else after a while.
    pub fn evict(&mut self, now: u64) {
        let is_idle = |opened: &Opened| Rc::strong_count(&opened.code) == 1;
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
        &self.code.file().expect("only code with a file is kept").elf().contents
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
fn open(mapping: &Mapping, path: &Path, holder: Holder) -> Result<File, Option<String>> {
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
    let linked =
        holder.tasks().flat_map(links).map(|(link, way)| (open_regular(link.as_ref()), way));
    let by_path = holder.roots().map(|root| (root.open(path), Way::Path));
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

fn own_vdso() -> Option<Rc<Code>> {
    let file = crate::binaries::own_vdso()?;
    Some(Code::in_file(CodeInfo::file(VDSO.as_ref(), &file.elf().build_id), Rc::new(file)))
}
