//! The way from an offset in one module to a location of the profile.

use std::fs::File;

use super::jit::Jit;
use super::ranges::{Range, Ranges};
use crate::binaries::HeldFiles;
use crate::ingest::Names;
use crate::profile::{Dso, Epoch, Function, Id, Location, ModuleInfo, Precision, Profile, UNKNOWN};
use crate::symbols::{FileSymbols, Symbol, Symbols};

pub const OVERWRITTEN: &str =
    "a program or library changed on disk while in use, so some of its functions have no names";

/// [`Names`], opened on this thread.
enum Table {
    None,
    Missing,
    File(Box<FileSymbols>),
    Memory(Box<dyn Symbols>),
    Generated(Box<Jit>),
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
}

pub struct ModuleNames {
    info: ModuleInfo,
    table: Table,
    cache: Cache,
    /// Where its file is kept for later look-ups, and the precision for which that has been done.
    held: HeldFiles,
    held_for: Precision,
}

impl ModuleNames {
    pub fn new(info: ModuleInfo, names: Names, held: &HeldFiles) -> Self {
        let table = match names {
            Names::None => Table::None,
            Names::Missing => Table::Missing,
            Names::File(binary) => {
                Table::File(FileSymbols::of_binary(&binary, info.path.as_ref()).into())
            }
            Names::Memory(symbols) => Table::Memory(symbols),
            Names::Generated(generated) => Table::Generated(Jit::new(generated).into()),
        };
        Self {
            info,
            table,
            cache: Cache::default(),
            held: held.clone(),
            held_for: Precision::Function,
        }
    }

    #[inline]
    pub fn locate(
        &mut self,
        offset: u64,
        precision: Precision,
        profile: &mut Profile,
    ) -> Id<Location> {
        let (Known { function, whole, .. }, kept) = self.find(offset, precision, profile);
        kept.map_or(whole, |offset| profile.locations.intern(Location { function, offset }))
    }

    /// The whole function's location, and the offset of a more precise one.
    #[inline]
    pub fn locate_function(
        &mut self,
        offset: u64,
        precision: Precision,
        profile: &mut Profile,
    ) -> (Id<Location>, Option<u64>) {
        let (known, kept) = self.find(offset, precision, profile);
        (known.whole, kept)
    }

    /// The function, and the offset that its location is to keep, if any.
    #[inline]
    fn find(
        &mut self,
        offset: u64,
        precision: Precision,
        profile: &mut Profile,
    ) -> (Known, Option<u64>) {
        if self.cache.epoch != Some(profile.epoch()) {
            self.cache = Cache { epoch: Some(profile.epoch()), ..Cache::default() };
        }
        let range = self.cache.ranges.find(offset);
        let Range { start, value: known, .. } =
            range.unwrap_or_else(|| self.look_up(offset, precision, profile));
        if precision > self.held_for {
            self.hold(precision, profile);
        }
        let kept = match (&self.table, precision) {
            (Table::File(_) | Table::Missing, Precision::Instruction) => Some(offset),
            (Table::File(file), Precision::Inlined) => {
                (profile.layout.has_stacks && file.dwarf().is_some()).then_some(offset)
            }
            (Table::Generated(_), _) if known.is_transient => None,
            (Table::Memory(_) | Table::Generated(_), Precision::Instruction) => {
                Some(offset - start)
            }
            _ => None,
        };
        (known, kept)
    }

    #[cold]
    fn hold(&mut self, precision: Precision, profile: &Profile) {
        self.held_for = precision;
        if let (Table::File(file), Some(dso)) = (&self.table, self.cache.dso) {
            file.dwarf().inspect(|dwarf| self.held.hold_dwarf(profile, dso, dwarf));
            if precision == Precision::Instruction {
                self.held.hold_binary(profile, dso, file.binary());
            }
        }
    }

    fn look_up(
        &mut self,
        offset: u64,
        precision: Precision,
        profile: &mut Profile,
    ) -> Range<Known> {
        let symbols: Option<&dyn Symbols> = match &self.table {
            Table::File(file) if precision != Precision::File => Some(&**file),
            Table::Memory(symbols) => Some(&**symbols),
            Table::Generated(jit) if precision != Precision::File => Some(&jit.map),
            _ => None,
        };
        let cache = &mut self.cache;
        let dso = *cache.dso.get_or_insert_with(|| self.info.dso(profile));
        let mut unknown =
            || *cache.unknown.get_or_insert_with(|| profile.function_in(dso, UNKNOWN));
        let (range, function, is_transient) =
            match symbols.map(|symbols| symbols.function_at(offset)) {
                None => (0..u64::MAX, unknown(), false),
                Some(None) => (offset..offset.saturating_add(1), unknown(), true),
                Some(Some(Symbol { name, range, module: None })) => {
                    (range, profile.function_in(dso, &name), false)
                }
                Some(Some(Symbol { name, range, module: Some(module) })) => {
                    (range, ModuleInfo::kernel(&module).function(&name, profile), true)
                }
            };
        let offset = match &mut self.table {
            Table::File(file) => {
                if file.has_failed() {
                    profile.note(OVERWRITTEN);
                }
                range.start
            }
            Table::Generated(jit) if is_transient => jit.unnamed.number(offset),
            _ => 0,
        };
        let whole = profile.locations.intern(Location { function, offset });
        let value = Known { function, whole, is_transient };
        let range = Range { start: range.start, end: range.end, value };
        // Without a map each address is a range of its own, which is no quicker to find than its location.
        if !matches!(&self.table, Table::Generated(jit) if is_transient && jit.map.is_empty()) {
            cache.ranges.insert(range);
        }
        range
    }

    pub fn add_jitdump(&self, file: &File) {
        if let (Table::Generated(jit), Ok(file)) = (&self.table, file.try_clone()) {
            jit.map.add_dump(file);
        }
    }

    /// Reads what has been added to the map of generated code.
    pub fn follow_map(&mut self, is_final: bool) {
        if let Table::Generated(jit) = &mut self.table
            && jit.follow(is_final)
        {
            self.cache = Cache::default();
        }
    }

    pub fn has_jit_names(&self) -> bool {
        matches!(&self.table, Table::Generated(jit) if !jit.map.is_empty())
    }

    /// How to get names, if this is generated code that has been sampled and has no map.
    pub fn advice(&self) -> Option<&'static str> {
        let Table::Generated(jit) = &self.table else { return None };
        jit.advice.filter(|_| jit.map.is_empty() && !jit.unnamed.is_empty())
    }

    /// The unnamed locations of generated code that its map names by now, each with its new one.
    pub fn name_late(
        &mut self,
        precision: Precision,
        profile: &mut Profile,
    ) -> Vec<(Id<Location>, Id<Location>)> {
        let Table::Generated(jit) = &mut self.table else { return Vec::new() };
        if !std::mem::take(&mut jit.has_grown) {
            return Vec::new();
        }
        let named = jit.unnamed.take(|address| jit.map.function_at(address).is_some());
        let function = self.info.function(UNKNOWN, profile);
        let rename = |(address, offset)| {
            let old = profile.locations.find(&Location { function, offset })?;
            Some((old, self.locate(address, precision, profile)))
        };
        named.into_iter().filter_map(rename).collect()
    }

    /// Forgets the addresses of the kernel's modules and BPF programs, which may have been unloaded.
    pub fn forget_transient(&mut self) {
        if let Table::Memory(_) = self.table {
            self.cache.ranges.retain(|known| !known.is_transient);
        }
    }
}
