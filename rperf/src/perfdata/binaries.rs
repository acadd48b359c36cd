//! The files that recorded processes mapped, and their symbols where this machine has them.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::Request;
use super::features::Features;
use super::record::{FileIdentity, Mmap};
use crate::binaries::{Store, is_same_build, parse_elf};
use crate::normalise::{Code, CodeInfo, MappedFile, Mapping};
use crate::profile::Precision;
use crate::symbols::{FileSymbols, hexadecimal};

pub struct Binaries<'a> {
    pub store: Store,
    /// Whether files are opened for their instructions, even if no names are wanted.
    pub wants_code: bool,
    request: &'a Request<'a>,
    /// By the bytes of their identity.
    files: HashMap<Box<[u8]>, Rc<MappedFile>>,
    key: Vec<u8>,
    /// By device and inode, so that no file is loaded twice.
    loaded: HashMap<(u64, u64), Option<Rc<FileSymbols>>>,
    missing: HashSet<PathBuf>,
}

impl<'a> Binaries<'a> {
    pub fn new(store: Store, request: &'a Request<'a>) -> Self {
        let (files, key, loaded, missing) = Default::default();
        Self { store, wants_code: false, request, files, key, loaded, missing }
    }

    pub fn len(&self) -> usize {
        self.files.len()
    }

    pub fn mapping(&mut self, mmap: &Mmap) -> Mapping {
        let mut file = self.file(mmap.file);
        if file.is_anonymous() {
            // Generated code belongs to its process.
            file = self.file(FileIdentity { inode: mmap.pid.into(), ..FileIdentity::default() });
            file.code.get_or_init(|| self.generated(mmap.pid));
        }
        Mapping { start: mmap.start, end: mmap.end, file_offset: mmap.file_offset, since: 0, file }
    }

    fn generated(&self, pid: u32) -> Rc<Code> {
        let info = CodeInfo::generated(pid);
        match self.wants_names().then(|| self.store.jit_map(pid)).flatten() {
            Some(map) => Code::in_memory(info, map),
            None => Code::nameless(info),
        }
    }

    fn file(&mut self, identity: FileIdentity) -> Rc<MappedFile> {
        let FileIdentity { path, device, inode, build_id } = identity;
        self.key.clear();
        for part in [&device.to_le_bytes(), &inode.to_le_bytes(), path, b"\0", build_id] {
            self.key.extend_from_slice(part);
        }
        if let Some(file) = self.files.get(&*self.key) {
            return Rc::clone(file);
        }
        let file = Rc::new(mapped_file(identity));
        self.files.insert(self.key.as_slice().into(), Rc::clone(&file));
        file
    }

    pub fn wants_names(&self) -> bool {
        self.request.detail.precision != Precision::File
    }

    #[cold]
    pub fn code(&mut self, file: &MappedFile, features: &Features) -> Rc<Code> {
        let build_id = build_id_of(file, features);
        // Stacks may have to be unwound by the file's tables.
        if self.wants_names() || self.request.detail.stacks || self.wants_code {
            match self.symbols(file, build_id) {
                Ok(symbols) => {
                    let info = CodeInfo::file(&file.path, &symbols.elf().identity());
                    return Code::in_file(info, symbols);
                }
                Err(why) if self.wants_names() => self.report_missing(&file.path, &why),
                Err(_) => {}
            }
        }
        Code::nameless(CodeInfo::file(&file.path, build_id))
    }

    pub fn report_missing(&mut self, path: &Path, why: &str) {
        if self.missing.insert(path.to_owned()) {
            let path = path.to_string_lossy();
            (self.request.warn)(&format!("no symbols for {}: {why}", path.escape_debug()));
        }
    }

    fn symbols(&mut self, file: &MappedFile, build_id: &str) -> Result<Rc<FileSymbols>, String> {
        let path = &*file.path;
        if build_id.is_empty() {
            let found = self.store.in_symfs(path).or_else(|| self.store.unchanged(file));
            return found.and_then(|found| self.load(found, path, "")).ok_or_else(|| {
                "the recording has no build id for it; record with --buildid-mmap".into()
            });
        }
        let named: Vec<File> =
            self.store.in_place(path).chain(self.store.copies(path, build_id)).collect();
        let why = if named.is_empty() { "it is missing" } else { "its build id has changed" };
        let found = named.into_iter().find_map(|found| self.load(found, path, build_id));
        found
            .or_else(|| {
                let renamed = self.store.renamed(build_id).next()?;
                self.load(renamed, path, build_id)
            })
            .ok_or_else(|| format!("{why}; give --symfs a folder that has build {build_id}"))
    }

    /// An empty `build_id` matches any file.
    fn load(&mut self, file: File, path: &Path, build_id: &str) -> Option<Rc<FileSymbols>> {
        let metadata = file.metadata().ok()?;
        let loaded = self
            .loaded
            .entry((metadata.dev(), metadata.ino()))
            .or_insert_with(|| Some(Rc::new(self.store.symbols(parse_elf(file)?, path))));
        loaded.clone().filter(|symbols| {
            build_id.is_empty() || is_same_build(build_id, &symbols.elf().build_id)
        })
    }
}

pub fn mapped_file(identity: FileIdentity) -> MappedFile {
    MappedFile {
        path: std::ffi::OsStr::from_bytes(identity.path).into(),
        device: identity.device,
        inode: identity.inode,
        build_id: hexadecimal(identity.build_id),
        ..MappedFile::default()
    }
}

/// From the mapping's own record, or else from the recording's table. Empty if neither has it.
pub fn build_id_of<'a>(file: &'a MappedFile, features: &'a Features) -> &'a str {
    let listed = || features.build_ids.get(file.path.as_os_str().as_bytes());
    Some(&file.build_id).filter(|id| !id.is_empty()).or_else(listed).map_or("", String::as_str)
}
