//! The recorded kernel: its image, its modules and its BPF programs.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rperf_common::branch::BranchType;

use super::recorded_host::FileFinder;
use crate::binaries::{is_same_build, parse_elf};
use crate::ingest::{AddressSpace, MappedFile, Mapping, Module, Modules, Names, branch_type};
use crate::perf::{FileIdentity, Mmap};
use crate::profile::{KERNEL, ModuleInfo};
use crate::sources::perfdata::module_name;
use crate::symbols::{Kallsyms, KernelImage, Symbol, Symbols, running_build_id};

/// perf's name for the kernel when it was recorded with its ELF file at hand.
const VMLINUX: &str = "[kernel.vmlinux]";
/// x86's copies of its system call entry, which count as the kernel's own code.
const TRAMPOLINE: &[u8] = b"__entry_SYSCALL_64_trampoline";
/// Far more than any kernel has loaded. Further ones get no symbols.
const MAX_NAMED_MODULES: usize = 1024;

struct Image {
    addresses: Range<u64>,
    file: MappedFile,
    /// A symbol and its recorded address, which tell how far this boot moved the kernel.
    anchor: (String, u64),
}

impl Image {
    fn path_and_build_id(&self, finder: &FileFinder) -> (PathBuf, String) {
        let listed =
            finder.features.borrow().kernel_path.clone().unwrap_or(KERNEL.as_bytes().into());
        let path = Path::new(std::ffi::OsStr::from_bytes(&listed));
        let mut build_id = finder.build_id_of(&self.file);
        if build_id.is_empty() {
            build_id =
                finder.build_id_of(&MappedFile { path: path.into(), ..MappedFile::default() });
        }
        (path.to_owned(), build_id)
    }

    fn vmlinux(&self, finder: &FileFinder) -> Option<KernelImage> {
        let (path, build_id) = self.path_and_build_id(finder);
        let elf = finder.store.vmlinux(&path, &build_id, &finder.features.borrow().release)?;
        KernelImage::vmlinux(elf, &self.anchor.0, self.anchor.1)
    }
}

#[derive(Default)]
pub struct Kernel {
    image: Option<Image>,
    /// All that lies outside the image.
    pub space: AddressSpace,
    /// The mappings that new ones have had to move.
    pub moves: u64,
    running: OnceCell<Option<Kallsyms>>,
    /// The image's file, if it is at hand, for its instructions.
    vmlinux: OnceCell<Option<KernelImage>>,
    sampled_modules: Cell<usize>,
}

impl Kernel {
    pub fn map(&mut self, mmap: &Mmap, modules: &Modules) {
        let path = mmap.file.path;
        if let Some(anchor) = path.strip_prefix(KERNEL.trim_end_matches(']').as_bytes()) {
            // A kernel does not move, and its symbols are too costly to load again and again.
            if self.image.as_ref().is_some_and(|image| image.file.module.get().is_some()) {
                return;
            }
            let anchor = String::from_utf8_lossy(anchor).trim_start_matches(']').to_owned();
            // perf writes zeros when it may not see the kernel's addresses.
            let end = if mmap.end == 0 { u64::MAX } else { mmap.end };
            let file = MappedFile::new(FileIdentity { path: KERNEL.as_bytes(), ..mmap.file }, 0);
            let anchor = (anchor, mmap.file_offset);
            self.image = Some(Image { addresses: mmap.start..end, file, anchor });
        } else if path == TRAMPOLINE {
            self.add(mmap.start..mmap.end, modules.add(ModuleInfo::kernel(KERNEL), Names::None));
        } else if matches!(path, [b'/' | b'[', ..]) {
            self.place(mmap.start..mmap.end, MappedFile::new(mmap.file, 0));
        }
    }

    /// A BPF program or a trampoline, which is one function in a module of its own.
    pub fn add_function(&mut self, name: &str, range: Range<u64>, modules: &Modules) {
        if !self.image.as_ref().is_some_and(|image| image.addresses.contains(&range.start)) {
            let function = Symbol { name: name.to_owned(), range: range.clone(), module: None };
            let names = Names::Memory(Box::new(Lone(function)));
            self.add(range, modules.add(ModuleInfo::kernel(name), names));
        }
    }

    fn add(&mut self, range: Range<u64>, module: Rc<Module>) {
        self.place(range, MappedFile { module: module.into(), ..MappedFile::default() });
    }

    fn place(&mut self, Range { start, end }: Range<u64>, file: MappedFile) {
        let mmap = Mmap { start, end, file_offset: start, file: FileIdentity::default() };
        self.moves += self.space.mappings_above(start) as u64;
        self.space.map(Mapping::new(&mmap, Rc::new(file), 0));
        // Records come in order, so nothing is asked about the past.
        self.space.forget_before(u64::MAX);
    }

    #[inline]
    pub fn module_at(
        &self,
        address: u64,
        finder: &mut FileFinder,
        modules: &Modules,
    ) -> Option<&Rc<Module>> {
        let add = |(info, names)| modules.add(info, names);
        if let Some(module) = self.space.find(address) {
            return Some(module.file.module.get_or_init(|| add(self.open_module(module, finder))));
        }
        let image = self.image.as_ref().filter(|image| image.addresses.contains(&address))?;
        Some(image.file.module.get_or_init(|| add(self.open_image(image, finder))))
    }

    /// Whether a recording without build ids, as `perf record -z` makes them, is of this very boot:
    /// the host and the release are the same, and the kernel lies where it lay.
    fn is_this_boot(&self, finder: &FileFinder) -> bool {
        let (features, system) = (finder.features.borrow(), rustix::system::uname());
        let is_in_place = |Image { anchor: (anchor, address), .. }: &Image| {
            self.running().and_then(|all| all.address_of(anchor)) == Some(*address)
        };
        features.release.as_bytes() == system.release().to_bytes()
            && features.hostname.as_bytes() == system.nodename().to_bytes()
            && self.image.as_ref().is_some_and(is_in_place)
    }

    /// `None` without the kernel's vmlinux.
    pub fn branch_type_at(&self, address: u64, finder: &FileFinder) -> Option<BranchType> {
        let image = self.image.as_ref().filter(|image| image.addresses.contains(&address))?;
        let open = || finder.may_open_files().then(|| image.vmlinux(finder))?;
        let (file, offset) = self.vmlinux.get_or_init(open).as_ref()?.code_at(address)?;
        Some(branch_type(file, offset))
    }

    #[cold]
    fn open_image(&self, image: &Image, finder: &mut FileFinder) -> (ModuleInfo, Names) {
        let (path, build_id) = image.path_and_build_id(finder);
        let name = if path.to_string_lossy().contains("vmlinux") { VMLINUX } else { KERNEL };
        let info = ModuleInfo { build_id: build_id.clone(), ..ModuleInfo::kernel(name) };
        if !finder.wants_names() {
            return (info, Names::None);
        }
        let (store, (anchor, address)) = (&finder.store, &image.anchor);
        let is_running = match &*build_id {
            _ if *address == 0 => false,
            "" => self.is_this_boot(finder),
            build_id => has_build_id("/sys/kernel/notes", build_id),
        };
        let running = is_running.then(|| self.running()?.image(anchor, *address)).flatten();
        if let Some(symbols) = running {
            return (info, Names::Memory(Box::new(symbols)));
        }
        let why = if build_id.is_empty() {
            "the recording has no build id for it; record with --buildid-mmap".to_owned()
        } else if *address == 0 {
            "perf record could not see the kernel's addresses; record as root".to_owned()
        } else {
            let mut cached = store.cached(&build_id, "kallsyms");
            if let Some(symbols) =
                cached.find_map(|file| Kallsyms::read(file)?.image(anchor, *address))
            {
                return (info, Names::Memory(Box::new(symbols)));
            }
            if let Some(symbols) = image.vmlinux(finder) {
                return (info, Names::Memory(Box::new(symbols)));
            }
            format!("give --symfs a folder that has the vmlinux of build {build_id}")
        };
        finder.report_missing(name.as_ref(), &why);
        (info, Names::None)
    }

    #[cold]
    fn open_module(&self, module: &Mapping, finder: &mut FileFinder) -> (ModuleInfo, Names) {
        let (path, build_id) = (&module.file.path, &finder.build_id_of(&module.file));
        let mut info = ModuleInfo { is_kernel: true, ..ModuleInfo::file(path, build_id) };
        info.name = module_name(path.as_os_str().as_bytes()).unwrap_or(info.name);
        self.sampled_modules.update(|count| count + 1);
        if !finder.wants_names() || self.sampled_modules.get() > MAX_NAMED_MODULES {
            return (info, Names::None);
        }
        let notes =
            format!("/sys/module/{}/notes/.note.gnu.build-id", info.name.trim_matches(['[', ']']));
        let is_running = if build_id.is_empty() {
            self.is_this_boot(finder)
        } else {
            has_build_id(&notes, build_id)
        };
        let running = is_running.then(|| self.running()?.module(&info.name, module.start));
        if let Some(symbols) = running.flatten() {
            return (info, Names::Memory(Box::new(symbols)));
        }
        let mut files = finder.store.candidates(path, build_id).filter_map(parse_elf);
        let found = files.find(|elf| is_same_build(build_id, &elf.build_id));
        drop(files);
        if let Some(symbols) = found.and_then(|elf| KernelImage::module(elf, module.start)) {
            return (info, Names::Memory(Box::new(symbols)));
        }
        finder.report_missing(path, "this build of the module is neither loaded nor under --symfs");
        (info, Names::None)
    }

    fn running(&self) -> Option<&Kallsyms> {
        let read = || Kallsyms::read(std::fs::File::open("/proc/kallsyms").ok()?);
        self.running.get_or_init(read).as_ref()
    }
}

/// Whether the notes of this machine's kernel, or of one of its modules, have this build id.
fn has_build_id(notes: &str, build_id: &str) -> bool {
    running_build_id(notes).is_some_and(|own| is_same_build(build_id, &own))
}

struct Lone(Symbol);

impl Symbols for Lone {
    fn function_at(&self, address: u64) -> Option<Symbol> {
        self.0.range.contains(&address).then(|| self.0.clone())
    }
}
