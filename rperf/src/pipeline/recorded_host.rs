//! What ingest may ask of a recorded machine: its files, where this machine has them.

use std::cell::RefCell;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use rperf_common::branch::BranchType;

use super::Request;
use super::recorded_kernel::Kernel;
use crate::binaries::{Need, Store, parse_elf};
use crate::ingest::{
    AddressSpace, Generated, Host, MappedFile, Mapping, MappingOwner, Module, Modules, Names,
};
use crate::perf::{Event, FileIdentity};
use crate::profile::{ModuleInfo, Precision};
use crate::sources::Task;
use crate::sources::perfdata::Features;
use crate::symbols::{FileSymbols, JitMap, hexadecimal, is_jitdump};

pub struct RecordedHost<'a> {
    finder: FileFinder<'a>,
    pub kernel: Kernel,
    /// By the bytes of their identity.
    pub files: HashMap<Box<[u8]>, Rc<MappedFile>>,
    key: Vec<u8>,
    /// By pid. Each map is read once, however often its process execs.
    generated: HashMap<u32, Rc<Module>>,
    pub cgroups: HashMap<u64, Arc<str>>,
}

pub struct FileFinder<'a> {
    pub store: Store,
    pub features: Rc<RefCell<Features>>,
    request: &'a Request<'a>,
    /// By path and build id, so that no file is loaded twice.
    found: HashMap<(PathBuf, String), Result<Rc<FileSymbols>, String>>,
    missing: HashSet<PathBuf>,
}

impl<'a> RecordedHost<'a> {
    /// `written` is a time by which the recording had been written.
    pub fn new(
        request: &'a Request,
        features: Rc<RefCell<Features>>,
        written: SystemTime,
    ) -> Result<Self> {
        let store = Store::new(request.symfs, written)?.with_debuginfod(request.debuginfod.clone());
        let (found, missing) = Default::default();
        let finder = FileFinder { store, features, request, found, missing };
        let (kernel, files, key, generated, cgroups) = Default::default();
        Ok(Self { finder, kernel, files, key, generated, cgroups })
    }
}

impl Host for RecordedHost<'_> {
    const IS_LIVE: bool = false;

    fn file(&mut self, identity: FileIdentity, _: u64) -> Rc<MappedFile> {
        let FileIdentity { path, device, inode, build_id } = identity;
        self.key.clear();
        for part in [&device.to_le_bytes(), &inode.to_le_bytes(), path, b"\0", build_id] {
            self.key.extend_from_slice(part);
        }
        if let Some(file) = self.files.get(&*self.key) {
            return Rc::clone(file);
        }
        let file = Rc::new(MappedFile::new(identity, 0));
        self.files.insert(self.key.as_slice().into(), Rc::clone(&file));
        file
    }

    #[cold]
    fn open(&mut self, mapping: &Mapping, _: MappingOwner, modules: &Modules) -> Rc<Module> {
        let (finder, file) = (&mut self.finder, &*mapping.file);
        let (build_id, detail) = (finder.build_id_of(file), finder.request.detail);
        // Stacks are unwound by the file's tables, and branches get their types from its code.
        if finder.wants_names() || (detail.names && (detail.stacks || detail.extras.branches)) {
            match finder.symbols(file, &build_id) {
                Ok(symbols) => {
                    let info = ModuleInfo::file(&file.path, &symbols.elf().identity());
                    return modules.add_file(info, symbols);
                }
                Err(why) if finder.wants_names() => finder.report_missing(&file.path, &why),
                Err(_) => {}
            }
        }
        modules.add(ModuleInfo::file(&file.path, &build_id), Names::Missing)
    }

    fn open_generated(
        &mut self,
        space: &AddressSpace,
        owner: MappingOwner,
        modules: &Modules,
    ) -> Rc<Module> {
        let (pid, finder) = (owner.id.pid, &self.finder);
        let module = self.generated.entry(pid).or_insert_with(|| {
            if !finder.wants_names() {
                return modules.add(ModuleInfo::generated(pid), Names::None);
            }
            let paths = space.mappings().iter().map(|mapping| &mapping.file.path);
            let dumps: Vec<PathBuf> = paths.filter(|path| is_jitdump(path)).cloned().collect();
            let symfs = finder.request.symfs.map(Path::to_owned);
            let open = Box::new(move || {
                let Ok(store) = Store::new(symfs.as_deref(), SystemTime::now()) else {
                    return JitMap::default();
                };
                let map = store.jit_map(pid).unwrap_or_default();
                dumps.iter().for_each(|dump| store.add_jitdump(&map, dump));
                map
            });
            let generated =
                Generated { open, process: None, replaced_at: Arc::default(), advice: None };
            modules.add(ModuleInfo::generated(pid), Names::Generated(generated))
        });
        Rc::clone(module)
    }

    #[inline]
    fn kernel_module(&mut self, address: u64, modules: &Modules) -> Option<&Module> {
        self.kernel.module_at(address, &mut self.finder, modules).map(|module| &**module)
    }

    fn kernel_branch_type(&mut self, address: u64) -> Option<BranchType> {
        self.kernel.branch_type_at(address, &self.finder)
    }

    fn cgroup_path(&mut self, task: &Task) -> Option<Arc<str>> {
        self.cgroups.get(&task.cgroup).cloned()
    }

    fn learn(&mut self, event: Event, modules: &Modules) {
        match event {
            Event::KernelMmap(mmap) => self.kernel.map(&mmap, modules),
            Event::KernelFunction { start, end, name } => {
                self.kernel.add_function(&String::from_utf8_lossy(name), start..end, modules)
            }
            Event::Cgroup { id, path } => {
                _ = self.cgroups.insert(id, String::from_utf8_lossy(path).into())
            }
            _ => {}
        }
    }
}

impl FileFinder<'_> {
    pub fn wants_names(&self) -> bool {
        self.request.detail.names && self.request.detail.precision != Precision::File
    }

    pub fn may_open_files(&self) -> bool {
        self.request.detail.names
    }

    /// From the mapping's own record, or else from the recording's table. Empty if neither has it.
    pub fn build_id_of(&self, file: &MappedFile) -> String {
        let features = self.features.borrow();
        let listed = || features.build_ids.get(file.path.as_os_str().as_bytes());
        let id = Some(&file.build_id).filter(|id| !id.is_empty()).or_else(listed);
        id.map_or(String::new(), |id| hexadecimal(id))
    }

    pub fn report_missing(&mut self, path: &Path, why: &str) {
        if self.missing.insert(path.to_owned()) {
            let path = path.to_string_lossy();
            (self.request.warn)(&format!("no symbols for {}: {why}", path.escape_debug()));
        }
    }

    fn symbols(&mut self, file: &MappedFile, build_id: &str) -> Result<Rc<FileSymbols>, String> {
        let (store, path) = (&self.store, &file.path);
        if build_id.is_empty() {
            let unchanged = || {
                Some(
                    store
                        .symbols(
                            parse_elf(store.unchanged(path, |it| file.is_inode_of(it))?)?,
                            path,
                        )
                        .into(),
                )
            };
            let found = store.find(path, "", Need::Code).ok().map(|found| found.symbols);
            return found.or_else(unchanged).ok_or_else(|| {
                "the recording has no build id for it; record with --buildid-mmap".into()
            });
        }
        let find = || {
            let found = store.find(path, build_id, Need::Code);
            let found = found.or_else(|why| store.find(path, build_id, Need::Names).or(Err(why)));
            found.map(|found| found.symbols).map_err(|why| why.explain("it".as_ref(), build_id))
        };
        self.found.entry((path.clone(), build_id.to_owned())).or_insert_with(find).clone()
    }
}
