//! A body of code, and the way from an offset in it to a location of the profile.

use std::cell::{OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;

use super::ranges::{Range, Ranges};
use foldhash::HashMap;
use rperf_common::branch::BranchType;

use super::instruction;
use crate::profile::{Dso, Epoch, Function, Id, Location, Precision, Profile, UNKNOWN};
use crate::symbols::{FileSymbols, JitMap, Symbols, Variables};
use crate::unwind::FileRules;

pub const KERNEL: &str = "[kernel.kallsyms]";

#[derive(Clone, Debug, Default)]
pub struct CodeInfo {
    pub name: String,
    pub path: String,
    pub build_id: String,
    pub is_kernel: bool,
}

impl CodeInfo {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), path: name.to_owned(), ..Self::default() }
    }

    pub fn kernel(name: &str) -> Self {
        Self { is_kernel: true, ..Self::named(name) }
    }

    pub fn generated(pid: u32) -> Self {
        Self::named(&format!("[JIT] tid {pid}"))
    }

    pub fn file(path: &Path, build_id: &str) -> Self {
        Self {
            name: path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned(),
            path: path.to_string_lossy().into_owned(),
            build_id: build_id.to_owned(),
            is_kernel: false,
        }
    }

    pub(super) fn function(&self, name: &str, profile: &mut Profile) -> Id<Function> {
        let dso = Dso {
            name: profile.name(&self.name),
            path: profile.name(&self.path),
            build_id: profile.name(&self.build_id),
            is_kernel: self.is_kernel,
        };
        let function =
            Function { dso: profile.dsos.intern(dso), name: profile.name(name), is_inlined: false };
        profile.functions.intern(function)
    }
}

enum Names {
    None,
    /// Offsets are the file's.
    File(Rc<FileSymbols>),
    /// Offsets are addresses, which must not reach the profile.
    Memory(Box<dyn Symbols>),
    /// As `Memory`, but the map may name an address only after its samples. Until then its
    /// location's offset is the address XOR `key`, the first such address.
    Generated {
        map: Box<JitMap>,
        key: OnceCell<u64>,
    },
}

#[derive(Clone, Copy)]
struct Known {
    function: Id<Function>,
    /// Stands for the whole function.
    whole: Id<Location>,
    /// Whether other code can come to lie here.
    is_transient: bool,
}

/// Most sampled addresses are new but lie in a function seen before, so this caches ranges.
#[derive(Default)]
struct Cache {
    epoch: Option<Epoch>,
    ranges: Ranges<Known>,
    /// Recent offsets and their locations, for the call sites that stacks repeat.
    instructions: Vec<Option<(u64, Id<Location>)>>,
}

impl Cache {
    fn slot(&self, offset: u64) -> usize {
        (offset ^ offset >> 13) as usize & self.instructions.len().wrapping_sub(1)
    }

    #[inline]
    fn instruction(&self, offset: u64) -> Option<Id<Location>> {
        let (known, location) = (*self.instructions.get(self.slot(offset))?)?;
        (known == offset).then_some(location)
    }

    fn remember(&mut self, offset: u64, location: Id<Location>) {
        if self.instructions.len() < self.ranges.slots() {
            self.instructions = vec![None; self.ranges.slots()];
        }
        let slot = self.slot(offset);
        self.instructions[slot] = Some((offset, location));
    }
}

pub struct Code {
    info: CodeInfo,
    names: Names,
    cache: RefCell<Cache>,
    rules: OnceCell<FileRules>,
    variables: OnceCell<Variables>,
    branch_types: RefCell<HashMap<u64, BranchType>>,
}

impl Code {
    pub fn nameless(info: CodeInfo) -> Rc<Self> {
        Self::new(info, Names::None)
    }

    pub fn in_file(info: CodeInfo, symbols: Rc<FileSymbols>) -> Rc<Self> {
        Self::new(info, Names::File(symbols))
    }

    pub fn in_memory(info: CodeInfo, symbols: impl Symbols + 'static) -> Rc<Self> {
        Self::new(info, Names::Memory(Box::new(symbols)))
    }

    pub fn generated(info: CodeInfo, map: JitMap) -> Rc<Self> {
        Self::new(info, Names::Generated { map: Box::new(map), key: OnceCell::new() })
    }

    fn new(info: CodeInfo, names: Names) -> Rc<Self> {
        Rc::new(Self {
            info,
            names,
            cache: RefCell::default(),
            rules: OnceCell::new(),
            variables: OnceCell::new(),
            branch_types: RefCell::default(),
        })
    }

    pub fn file(&self) -> Option<&Rc<FileSymbols>> {
        match &self.names {
            Names::File(file) => Some(file),
            _ => None,
        }
    }

    /// Unknown without the file.
    pub fn branch_type_at(&self, offset: u64) -> BranchType {
        let Some(file) = self.file() else { return BranchType::UNKNOWN };
        let decode = || instruction::branch_type(file.elf(), offset);
        *self.branch_types.borrow_mut().entry(offset).or_insert_with(decode)
    }

    pub fn variables(&self) -> &Variables {
        let read = || self.file().and_then(|file| Variables::read(file.elf())).unwrap_or_default();
        self.variables.get_or_init(read)
    }

    pub fn rules(&self) -> &FileRules {
        self.rules.get_or_init(|| FileRules::new(self.file().cloned()))
    }

    #[inline]
    pub fn locate(&self, offset: u64, precision: Precision, profile: &mut Profile) -> Id<Location> {
        let mut cache = self.cache.borrow_mut();
        if cache.epoch != Some(profile.epoch()) {
            *cache = Cache { epoch: Some(profile.epoch()), ..Cache::default() };
        }
        let keeps_instructions = self.file().is_some_and(|file| match precision {
            Precision::Inlined => profile.layout.has_stacks && file.dwarf().is_some(),
            _ => precision == Precision::Instruction,
        });
        if let Some(location) = cache.instruction(offset).filter(|_| keeps_instructions) {
            return location;
        }
        let Range { start, value: known, .. } =
            cache.ranges.get_or_insert_with(offset, || self.look_up(offset, precision, profile));
        match (&self.names, precision) {
            _ if keeps_instructions => {
                let location =
                    profile.locations.intern(Location { function: known.function, offset });
                cache.remember(offset, location);
                location
            }
            (Names::Generated { .. }, _) if known.is_transient => known.whole,
            (Names::Memory(_) | Names::Generated { .. }, Precision::Instruction) => profile
                .locations
                .intern(Location { function: known.function, offset: offset - start }),
            _ => known.whole,
        }
    }

    #[cold]
    fn look_up(&self, offset: u64, precision: Precision, profile: &mut Profile) -> Range<Known> {
        let symbols: Option<&dyn Symbols> = match &self.names {
            Names::File(file) if precision != Precision::File => Some(&**file),
            Names::Memory(symbols) => Some(&**symbols),
            Names::Generated { map, .. } if precision != Precision::File => Some(&**map),
            _ => None,
        };
        let (range, function, is_transient) =
            match symbols.map(|symbols| symbols.function_at(offset)) {
                None => (0..u64::MAX, self.info.function(UNKNOWN, profile), false),
                Some(None) => {
                    (offset..offset.saturating_add(1), self.info.function(UNKNOWN, profile), true)
                }
                Some(Some(symbol)) => {
                    let module = symbol.module.as_deref().map(CodeInfo::kernel);
                    let function =
                        module.as_ref().unwrap_or(&self.info).function(&symbol.name, profile);
                    (symbol.range, function, module.is_some())
                }
            };
        let offset = match &self.names {
            Names::File(file) => {
                if let Some(dwarf) = file.dwarf().filter(|_| precision > Precision::Function) {
                    profile.offer_dwarf(profile.functions[function].dso, dwarf);
                }
                if precision == Precision::Instruction {
                    profile.offer_binary(profile.functions[function].dso, file.binary());
                }
                range.start
            }
            Names::Generated { key, .. } if is_transient => offset ^ key.get_or_init(|| offset),
            _ => 0,
        };
        let whole = profile.locations.intern(Location { function, offset });
        Range { start: range.start, end: range.end, value: Known { function, whole, is_transient } }
    }

    /// Reads what has been added to the map of generated code, and tells whether anything has.
    pub fn follow_map(&self) -> bool {
        let has_grown = matches!(&self.names, Names::Generated { map, .. } if map.follow());
        if has_grown {
            self.cache.take();
        }
        has_grown
    }

    /// Whether this is generated code that has been sampled, and has no map.
    pub fn lacks_map(&self) -> bool {
        matches!(&self.names, Names::Generated { map, key } if map.is_empty() && key.get().is_some())
    }

    /// The unnamed locations of generated code that its map names by now, each with its new one.
    pub fn name_late(
        &self,
        precision: Precision,
        profile: &mut Profile,
    ) -> Vec<(Id<Location>, Id<Location>)> {
        let Names::Generated { map, key } = &self.names else { return Vec::new() };
        let Some(key) = key.get() else { return Vec::new() };
        let unknown = self.info.function(UNKNOWN, profile);
        let unnamed = profile.locations.iter().filter(|(_, at)| at.function == unknown);
        let named: Vec<_> = unnamed
            .map(|(id, at)| (id, at.offset ^ key))
            .filter(|&(_, address)| map.function_at(address).is_some())
            .collect();
        named.into_iter().map(|(id, at)| (id, self.locate(at, precision, profile))).collect()
    }

    /// Forgets the places of modules and BPF programs, which may have been unloaded.
    pub fn forget_transient(&self) {
        self.cache.borrow_mut().ranges.retain(|known| !known.is_transient);
    }
}
