//! The recorded kernel: its image, its modules and its BPF programs.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;

use super::binaries::{Binaries, build_id_of, mapped_file};
use super::features::Features;
use super::record::{FileIdentity, Mmap};
use super::threads::Space;
use crate::binaries::{is_same_build, parse_elf};
use crate::normalise::{Code, CodeInfo, KERNEL, MappedFile, Mapping};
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

#[derive(Default)]
pub struct Kernel {
    image: Option<Image>,
    /// All that lies outside the image.
    pub space: Space,
    /// The mappings that new ones have had to move.
    pub moves: u64,
    running: OnceCell<Option<Kallsyms>>,
    sampled_modules: Cell<usize>,
}

impl Kernel {
    pub fn map(&mut self, mmap: &Mmap, version: u64) -> Result<()> {
        let path = mmap.file.path;
        if let Some(anchor) = path.strip_prefix(KERNEL.trim_end_matches(']').as_bytes()) {
            // A kernel does not move, and its symbols are too costly to load again and again.
            if self.image.as_ref().is_some_and(|image| image.file.code.get().is_some()) {
                return Ok(());
            }
            let anchor = String::from_utf8_lossy(anchor).trim_start_matches(']').to_owned();
            // perf writes zeros when it may not see the kernel's addresses.
            let end = if mmap.end == 0 { u64::MAX } else { mmap.end };
            let file = mapped_file(FileIdentity { path: KERNEL.as_bytes(), ..mmap.file });
            let anchor = (anchor, mmap.file_offset);
            self.image = Some(Image { addresses: mmap.start..end, file, anchor });
            self.space.version = version;
        } else if path == TRAMPOLINE {
            self.add(mmap.start..mmap.end, Code::nameless(CodeInfo::kernel(KERNEL)), version)?;
        } else if matches!(path, [b'/' | b'[', ..]) {
            self.place(mmap.start..mmap.end, mapped_file(mmap.file), version)?;
        }
        Ok(())
    }

    /// A BPF program or a trampoline, which is one function in a file of its own.
    pub fn add_function(&mut self, name: &str, range: Range<u64>, version: u64) -> Result<()> {
        if self.image.as_ref().is_some_and(|image| image.addresses.contains(&range.start)) {
            return Ok(());
        }
        let function = Symbol { name: name.to_owned(), range: range.clone(), module: None };
        self.add(range, Code::in_memory(CodeInfo::kernel(name), Lone(function)), version)
    }

    fn add(&mut self, range: Range<u64>, code: Rc<Code>, version: u64) -> Result<()> {
        self.place(
            range,
            MappedFile { code: code.into(), path: KERNEL.into(), ..MappedFile::default() },
            version,
        )
    }

    fn place(&mut self, range: Range<u64>, file: MappedFile, version: u64) -> Result<()> {
        let Range { start, end } = range;
        let mapping = Mapping { start, end, file_offset: start, since: 0, file: Rc::new(file) };
        self.moves += self.space.mappings_above(start) as u64;
        self.space.map(mapping, version)
    }

    /// The code at `address`, in which offsets are addresses.
    pub fn code_at(
        &self,
        address: u64,
        binaries: &mut Binaries,
        features: &Features,
    ) -> Option<&Rc<Code>> {
        if let Some(module) = self.space.find(address) {
            return Some(module.file.code.get_or_init(|| self.module(module, binaries, features)));
        }
        let image = self.image.as_ref().filter(|image| image.addresses.contains(&address))?;
        Some(image.file.code.get_or_init(|| self.image_code(image, binaries, features)))
    }

    #[cold]
    fn image_code(&self, image: &Image, binaries: &mut Binaries, features: &Features) -> Rc<Code> {
        let listed = features.kernel_path.as_deref().unwrap_or(KERNEL.as_bytes());
        let path = Path::new(std::ffi::OsStr::from_bytes(listed));
        let build_id = match build_id_of(&image.file, features) {
            "" => features.build_ids.get(listed).map_or("", String::as_str),
            known => known,
        };
        let name = if path.to_string_lossy().contains("vmlinux") { VMLINUX } else { KERNEL };
        let info = CodeInfo { build_id: build_id.to_owned(), ..CodeInfo::kernel(name) };
        if !binaries.wants_names() {
            return Code::nameless(info);
        }
        let (store, (anchor, address)) = (&binaries.store, &image.anchor);
        let why = if build_id.is_empty() {
            "the recording has no build id for it; record with --buildid-mmap".to_owned()
        } else if *address == 0 {
            "perf record could not see the kernel's addresses; record as root".to_owned()
        } else {
            let running = is_running("/sys/kernel/notes", build_id).then(|| self.running());
            let listed =
                running.flatten().and_then(|all| all.image(anchor, *address)).or_else(|| {
                    let mut cached = store.cached(build_id, "kallsyms");
                    cached.find_map(|file| Kallsyms::read(file)?.image(anchor, *address))
                });
            if let Some(symbols) = listed {
                return Code::in_memory(info, symbols);
            }
            let vmlinux = store.vmlinux(path, build_id, &features.release);
            if let Some(symbols) =
                vmlinux.and_then(|elf| KernelImage::vmlinux(elf, anchor, *address))
            {
                return Code::in_memory(info, symbols);
            }
            format!("give --symfs a folder that has the vmlinux of build {build_id}")
        };
        binaries.report_missing(name.as_ref(), &why);
        Code::nameless(info)
    }

    #[cold]
    fn module(&self, module: &Mapping, binaries: &mut Binaries, features: &Features) -> Rc<Code> {
        let (path, build_id) = (&module.file.path, build_id_of(&module.file, features));
        let mut info = CodeInfo { is_kernel: true, ..CodeInfo::file(path, build_id) };
        info.name = module_name(path.as_os_str().as_bytes()).unwrap_or(info.name);
        self.sampled_modules.update(|count| count + 1);
        if !binaries.wants_names() || self.sampled_modules.get() > MAX_NAMED_MODULES {
            return Code::nameless(info);
        }
        let notes =
            format!("/sys/module/{}/notes/.note.gnu.build-id", info.name.trim_matches(['[', ']']));
        let running = is_running(&notes, build_id).then(|| self.running()).flatten();
        if let Some(symbols) = running.and_then(|all| all.module(&info.name, module.start)) {
            return Code::in_memory(info, symbols);
        }
        let mut files = binaries.store.candidates(path, build_id).filter_map(parse_elf);
        let found = files.find(|elf| is_same_build(build_id, &elf.build_id));
        drop(files);
        if let Some(symbols) = found.and_then(|elf| KernelImage::module(elf, module.start)) {
            return Code::in_memory(info, symbols);
        }
        binaries
            .report_missing(path, "this build of the module is neither loaded nor under --symfs");
        Code::nameless(info)
    }

    fn running(&self) -> Option<&Kallsyms> {
        let read = || Kallsyms::read(std::fs::File::open("/proc/kallsyms").ok()?);
        self.running.get_or_init(read).as_ref()
    }
}

/// Whether the notes of this machine's kernel, or of one of its modules, have this build id.
fn is_running(notes: &str, build_id: &str) -> bool {
    running_build_id(notes).is_some_and(|own| is_same_build(build_id, &own))
}

/// `[snd_hda]` for `/lib/modules/6.1/snd-hda.ko.xz`. Nothing if the path is not a module's.
pub fn module_name(path: &[u8]) -> Option<String> {
    let path = String::from_utf8_lossy(path);
    let file = path.rsplit('/').next()?;
    if file.starts_with('[') {
        let others = ["[kernel.", "[guest.kernel", "[vdso", "[vsyscall]"];
        return (!others.iter().any(|other| file.starts_with(other))).then(|| file.to_owned());
    }
    let unpacked = [".gz", ".xz", ".zst"].iter().find_map(|packing| file.strip_suffix(packing));
    Some(format!("[{}]", unpacked.unwrap_or(file).strip_suffix(".ko")?.replace('-', "_")))
}

struct Lone(Symbol);

impl Symbols for Lone {
    fn function_at(&self, address: u64) -> Option<Symbol> {
        self.0.range.contains(&address).then(|| self.0.clone())
    }
}
