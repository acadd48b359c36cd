//! A body of code, and the way from an offset in it to a location of the profile.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::rc::Rc;
use std::time::SystemTime;

use foldhash::HashMap;
use rperf_common::branch::BranchType;

use super::code_info::{CodeInfo, function_in};
use super::instruction;
use super::ranges::{Range, Ranges};
use super::unnamed::Unnamed;
use crate::profile::{Dso, Epoch, Function, Id, Location, Precision, Profile, UNKNOWN};
use crate::symbols::{FileSymbols, JitMap, Symbol, Symbols, Variables};
use crate::unwind::FileRules;

pub const OVERWRITTEN: &str =
    "a program or library changed on disk while in use, so some of its functions have no names";

enum Names {
    None,
    /// Offsets are the file's.
    File(Rc<FileSymbols>),
    /// Offsets are addresses, which must not reach the profile.
    Memory(Box<dyn Symbols>),
    /// As `Memory`, but the map may name an address only after its samples.
    Generated {
        map: Box<JitMap>,
        unnamed: Unnamed,
    },
}

/// The stretch of one function that begins at some offset.
pub struct Run {
    pub place: Place,
    /// At least 1.
    pub bytes: u64,
}

pub enum Place {
    /// Stands for every byte of the run.
    Whole(Id<Location>),
    /// The run's first byte. Each further byte is a location of its own.
    Instruction(Location),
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
    dso: Option<Id<Dso>>,
    unknown: Option<Id<Function>>,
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
    /// For whoever treats new code differently: how many records have fallen in it.
    pub records: Cell<usize>,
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
        Self::new(info, Names::Generated { map: Box::new(map), unnamed: Unnamed::default() })
    }

    fn new(info: CodeInfo, names: Names) -> Rc<Self> {
        Rc::new(Self {
            info,
            names,
            cache: RefCell::default(),
            records: Cell::new(0),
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

    pub fn is_generated(&self) -> bool {
        matches!(self.names, Names::Generated { .. })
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
        let cache = &mut *self.cache_for(profile);
        if let Some(location) = cache.instruction(offset) {
            return location;
        }
        let known = cache.ranges.find_cached(offset);
        match self.run_in(known, cache, offset, precision, profile).place {
            Place::Whole(location) => location,
            Place::Instruction(instruction) => {
                let location = profile.locations.intern(instruction);
                // Other code can come to lie at an address in memory.
                if self.file().is_some() {
                    cache.remember(offset, location);
                }
                location
            }
        }
    }

    /// For those who look up many offsets in rising order.
    #[inline]
    pub fn run_at(&self, offset: u64, precision: Precision, profile: &mut Profile) -> Run {
        let cache = &mut *self.cache_for(profile);
        self.run_in(cache.ranges.find(offset), cache, offset, precision, profile)
    }

    #[inline]
    fn cache_for(&self, profile: &Profile) -> RefMut<'_, Cache> {
        let mut cache = self.cache.borrow_mut();
        if cache.epoch != Some(profile.epoch()) {
            *cache = Cache { epoch: Some(profile.epoch()), ..Cache::default() };
        }
        cache
    }

    #[inline]
    fn run_in(
        &self,
        known: Option<Range<Known>>,
        cache: &mut Cache,
        offset: u64,
        precision: Precision,
        profile: &mut Profile,
    ) -> Run {
        let Range { start, end, value: Known { function, whole, is_transient } } = known
            .unwrap_or_else(|| {
                let range = self.look_up(offset, precision, cache, profile);
                let is_mapless =
                    matches!(&self.names, Names::Generated { map, .. } if map.is_empty());
                // Such an address is a range of its own, which is no quicker to find than its location.
                if !(is_mapless && range.value.is_transient) {
                    cache.ranges.insert(range);
                }
                range
            });
        let instruction = |offset| Place::Instruction(Location { function, offset });
        let place = match (&self.names, precision) {
            (Names::File(_), Precision::Instruction) => instruction(offset),
            (Names::File(file), Precision::Inlined)
                if profile.layout.has_stacks && file.dwarf().is_some() =>
            {
                instruction(offset)
            }
            (Names::Generated { .. }, _) if is_transient => Place::Whole(whole),
            (Names::Memory(_) | Names::Generated { .. }, Precision::Instruction) => {
                instruction(offset - start)
            }
            _ => Place::Whole(whole),
        };
        Run { place, bytes: end.saturating_sub(offset).max(1) }
    }

    fn look_up(
        &self,
        offset: u64,
        precision: Precision,
        cache: &mut Cache,
        profile: &mut Profile,
    ) -> Range<Known> {
        let symbols: Option<&dyn Symbols> = match &self.names {
            Names::File(file) if precision != Precision::File => Some(&**file),
            Names::Memory(symbols) => Some(&**symbols),
            Names::Generated { map, .. } if precision != Precision::File => Some(&**map),
            _ => None,
        };
        let dso = *cache.dso.get_or_insert_with(|| self.info.dso(profile));
        let mut unknown =
            || *cache.unknown.get_or_insert_with(|| function_in(dso, UNKNOWN, profile));
        let (range, function, is_transient) =
            match symbols.map(|symbols| symbols.function_at(offset)) {
                None => (0..u64::MAX, unknown(), false),
                Some(None) => (offset..offset.saturating_add(1), unknown(), true),
                Some(Some(Symbol { name, range, module: None })) => {
                    (range, function_in(dso, &name, profile), false)
                }
                Some(Some(Symbol { name, range, module: Some(module) })) => {
                    (range, CodeInfo::kernel(&module).function(&name, profile), true)
                }
            };
        let offset = match &self.names {
            Names::File(file) => {
                if let Some(dwarf) = file.dwarf().filter(|_| precision > Precision::Function) {
                    profile.offer_dwarf(dso, dwarf);
                }
                if precision == Precision::Instruction {
                    profile.binaries.files.insert(profile.functions[function].dso, file.binary());
                }
                if file.has_failed() {
                    profile.note(OVERWRITTEN);
                }
                range.start
            }
            Names::Generated { unnamed, .. } if is_transient => unnamed.number(offset),
            _ => 0,
        };
        let whole = profile.locations.intern(Location { function, offset });
        Range { start: range.start, end: range.end, value: Known { function, whole, is_transient } }
    }

    /// Reads what has been added to the map of generated code, and tells whether anything has.
    pub fn follow_map(&self, not_after: impl FnOnce() -> Option<SystemTime>) -> bool {
        let has_grown =
            matches!(&self.names, Names::Generated { map, .. } if map.follow(not_after));
        if has_grown {
            self.cache.take();
        }
        has_grown
    }

    /// Whether this is generated code that has been sampled, and has no map.
    pub fn lacks_map(&self) -> bool {
        matches!(&self.names, Names::Generated { map, unnamed } if map.is_empty() && !unnamed.is_empty())
    }

    /// The unnamed locations of generated code that its map names by now, each with its new one.
    pub fn name_late(
        &self,
        precision: Precision,
        profile: &mut Profile,
    ) -> Vec<(Id<Location>, Id<Location>)> {
        let Names::Generated { map, unnamed } = &self.names else { return Vec::new() };
        let function = self.info.function(UNKNOWN, profile);
        let rename = |(address, offset)| {
            let old = profile.locations.find(&Location { function, offset })?;
            Some((old, self.locate(address, precision, profile)))
        };
        let named = unnamed.take(|address| map.function_at(address).is_some());
        named.into_iter().filter_map(rename).collect()
    }

    /// Forgets the places of modules and BPF programs, which may have been unloaded.
    pub fn forget_transient(&self) {
        self.cache.borrow_mut().ranges.retain(|known| !known.is_transient);
    }
}
