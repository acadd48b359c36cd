//! Bodies of code: files, the kernel and its modules, and what a process generates.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use rperf_common::branch::BranchType;

use super::{Batch, instruction};
use crate::profile::{ModuleInfo, UNKNOWN};
use crate::symbols::{Binary, FileSymbols, JitMap, Symbols, Variables};
use crate::unwind::FileRules;

/// A file may be overwritten as soon as its process has gone. If it is new, this many of its
/// samples are named without delay, which covers its hot functions.
const URGENT_SAMPLES: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u32);

/// Where a module's names come from.
pub enum Names {
    None,
    /// The file could not be read. Its offsets are kept, so that it can be named later.
    Missing,
    File(Binary),
    /// Offsets are addresses, which must not reach the profile.
    Memory(Box<dyn Symbols + Send>),
    /// As `Memory`, but a map may name an address only after its samples.
    Generated(Generated),
}

pub struct Generated {
    /// Is called by the thread that looks names up.
    pub open: Box<dyn FnOnce() -> JitMap + Send>,
    /// A running process: its pid, and its start in ticks since the boot.
    pub process: Option<(u32, u64)>,
    /// When another process got the pid.
    pub replaced_at: Arc<OnceLock<u64>>,
    /// How to make this runtime write a map.
    pub advice: Option<&'static str>,
}

pub struct Module {
    /// Until a batch first refers to the module, and it gets its id.
    unreported: Cell<Option<(ModuleInfo, Names)>>,
    id: Cell<Option<ModuleId>>,
    closed: Rc<RefCell<Vec<ModuleId>>>,
    urgent_samples: Cell<u32>,
    pub file: Option<Rc<FileSymbols>>,
    /// See [`Generated::replaced_at`].
    pub(super) replaced_at: Option<Arc<OnceLock<u64>>>,
    rules: OnceCell<FileRules>,
    variables: OnceCell<Variables>,
    branch_types: RefCell<HashMap<u64, BranchType>>,
}

impl Module {
    /// For a file that was written lately.
    pub fn name_promptly(&self) {
        self.urgent_samples.set(URGENT_SAMPLES);
    }

    pub(super) fn rules(&self) -> &FileRules {
        self.rules.get_or_init(|| FileRules::new(self.file.clone()))
    }

    pub(super) fn variables(&self) -> &Variables {
        let read = || self.file.as_ref().and_then(|file| Variables::read(file.elf()));
        self.variables.get_or_init(|| read().unwrap_or_default())
    }

    /// Unknown without the file.
    pub(super) fn branch_type_at(&self, offset: u64) -> BranchType {
        let Some(file) = &self.file else { return BranchType::UNKNOWN };
        let decode = || instruction::branch_type(file.elf(), offset);
        *self.branch_types.borrow_mut().entry(offset).or_insert_with(decode)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.closed.borrow_mut().extend(self.id.get());
    }
}

/// Makes modules, and tells the next stage of those that come into use and go out of it.
pub struct Modules {
    closed: Rc<RefCell<Vec<ModuleId>>>,
    free_ids: RefCell<Vec<ModuleId>>,
    next_id: Cell<u32>,
    /// For an address in no mapping.
    pub(super) unknown: Rc<Module>,
    /// For an address whose mapping may have had a record that was lost.
    pub(super) unplaced: Rc<Module>,
}

fn module(
    info: ModuleInfo,
    names: Names,
    file: Option<Rc<FileSymbols>>,
    closed: &Rc<RefCell<Vec<ModuleId>>>,
) -> Rc<Module> {
    let replaced_at =
        if let Names::Generated(jit) = &names { Some(Arc::clone(&jit.replaced_at)) } else { None };
    Rc::new(Module {
        unreported: Cell::new(Some((info, names))),
        id: Cell::new(None),
        closed: Rc::clone(closed),
        urgent_samples: Cell::new(0),
        file,
        replaced_at,
        rules: OnceCell::new(),
        variables: OnceCell::new(),
        branch_types: RefCell::default(),
    })
}

impl Modules {
    pub(super) fn new() -> Self {
        let closed = Rc::default();
        let [unknown, unplaced] = [UNKNOWN, "[lost mappings]"]
            .map(|name| module(ModuleInfo::named(name), Names::None, None, &closed));
        Self { closed, free_ids: RefCell::default(), next_id: Cell::new(0), unknown, unplaced }
    }

    pub fn add(&self, info: ModuleInfo, names: Names) -> Rc<Module> {
        module(info, names, None, &self.closed)
    }

    pub fn add_file(&self, info: ModuleInfo, file: Rc<FileSymbols>) -> Rc<Module> {
        module(info, Names::File(file.binary()), Some(file), &self.closed)
    }

    /// The id by which `batch` refers to a module.
    #[inline]
    pub(super) fn id_in(&self, module: &Module, batch: &mut Batch) -> ModuleId {
        if let Some(rest) = module.urgent_samples.get().checked_sub(1) {
            module.urgent_samples.set(rest);
            batch.is_urgent = true;
        }
        batch.has_generated_code |= module.replaced_at.is_some();
        module.id.get().unwrap_or_else(|| self.report(module, batch))
    }

    #[cold]
    fn report(&self, module: &Module, batch: &mut Batch) -> ModuleId {
        let fresh = || ModuleId(self.next_id.replace(self.next_id.get() + 1));
        let id = self.free_ids.borrow_mut().pop().unwrap_or_else(fresh);
        module.id.set(Some(id));
        batch.opened.extend(module.unreported.take().map(|(info, names)| (id, info, names)));
        id
    }

    pub(super) fn add_jitdump(&self, generated: &Module, file: File, batch: &mut Batch) {
        let id = self.id_in(generated, batch);
        batch.jitdumps.push((id, file));
    }

    /// Ends a batch. Only later ones can use the ids of the modules that it closes.
    pub(super) fn report_changes(&mut self, batch: &mut Batch) {
        batch.closed = self.closed.take();
        self.free_ids.get_mut().extend(&batch.closed);
    }
}
