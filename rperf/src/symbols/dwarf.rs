//! Source lines and inlined functions from DWARF. Only the units that were sampled are parsed.

#![expect(clippy::arc_with_non_send_sync, reason = "gimli and addr2line ask for an `Arc`")]

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult};
use foldhash::{HashMap, HashSet};
use gimli::{AbbreviationsCache, AbbreviationsCacheStrategy};

use super::Elf;
use super::allowance::Allowance;
use super::debug_file::DebugFiles;
use super::section_reader::SectionReader;
use super::split_dwarf::SplitUnits;

pub(super) const MAX_INLINED_DEPTH: usize = 128;
/// A parsed unit takes some hundred kilobytes, so they are parsed in groups. Each group costs a
/// pass over all the units' headers.
const MIN_GROUP_UNITS: usize = 16;
const MAX_GROUPS: usize = 16;

pub(super) type Context = addr2line::Context<SectionReader>;
/// A compilation unit's offset. `None` stands for all those that the address index leaves out.
type Unit = Option<usize>;

/// A file of code and the file that has its DWARF, which may be the same.
pub struct DwarfFile {
    pub(super) code: Arc<Elf>,
    pub(super) debug: Arc<Elf>,
    pub(super) others: DebugFiles,
}

impl fmt::Debug for DwarfFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "DWARF of {}", self.code.build_id)
    }
}

/// One of the functions that an instruction is in.
pub struct SourceFrame {
    /// Still mangled. Left out for the outermost, which the symbol table names, and where
    /// the name is in a file that is missing.
    pub function: Option<String>,
    /// The path and number of the instruction's line, or of the call that was inlined.
    pub line: Option<(String, u32)>,
}

impl DwarfFile {
    /// Tells `found` the index of each file offset and its functions, outermost first.
    /// Nothing is kept between calls: parsed DWARF is larger than all the rest of a profile.
    pub fn resolve(&self, offsets: &[u64], found: impl FnMut(usize, Vec<SourceFrame>)) {
        let addresses = offsets.iter().map(|&offset| self.code.address_of(offset));
        self.look_up(addresses, frames, found);
    }

    /// Tells `found` the index of each address, and what `find` makes of it. That gives `None` if the
    /// DWARF refers to something that its context lacks.
    pub(super) fn look_up<T: Default>(
        &self,
        addresses: impl Iterator<Item = Option<u64>>,
        mut find: impl FnMut(&Context, Option<&mut SplitUnits>, u64) -> Option<T>,
        mut found: impl FnMut(usize, T),
    ) {
        let dwarf = Dwarf::new(self);
        let mut by_unit = BTreeMap::<Unit, Vec<(usize, u64)>>::new();
        for (index, address) in addresses.enumerate().filter_map(|(index, it)| Some((index, it?))) {
            by_unit.entry(dwarf.unit_at(address)).or_default().push((index, address));
        }
        let indexed: HashSet<usize> = dwarf.index.iter().map(|(_, unit)| *unit).collect();
        let search = self.others.split.as_deref();
        let mut split =
            search.map(|it| SplitUnits::new(it, &self.code, Rc::clone(&dwarf.allowance)));
        // In order of address, the lookups of one unit follow each other.
        by_unit.values_mut().for_each(|lookups| lookups.sort_unstable_by_key(|lookup| lookup.1));
        let (by_unit, mut all_units) = (Vec::from_iter(by_unit), None);
        for group in by_unit.chunks(MIN_GROUP_UNITS.max(by_unit.len().div_ceil(MAX_GROUPS))) {
            let units: HashSet<Unit> = group.iter().map(|(unit, _)| *unit).collect();
            let is_wanted = |unit| units.contains(&indexed.get(&unit).copied());
            let mut context = dwarf.context(is_wanted);
            for &(index, address) in group.iter().flat_map(|(_, addresses)| addresses) {
                if split.as_mut().is_some_and(SplitUnits::release_if_full) {
                    (context, all_units) = (dwarf.context(is_wanted), None);
                }
                dwarf.allowance.add_lookup();
                let mut look_in =
                    |context: &Option<Context>| find(context.as_ref()?, split.as_mut(), address);
                // Link-time optimisation and dwz make units refer to one another.
                let frames = look_in(&context)
                    .or_else(|| look_in(all_units.get_or_insert_with(|| dwarf.context(|_| true))));
                found(index, frames.unwrap_or_default());
            }
        }
    }
}

pub(super) struct Dwarf {
    pub sections: gimli::DwarfSections<SectionReader>,
    supplement: Option<Arc<gimli::Dwarf<SectionReader>>>,
    allowance: Rc<Allowance>,
    /// Sorted by address.
    index: Vec<(Range<u64>, usize)>,
}

impl Dwarf {
    pub fn new(file: &DwarfFile) -> Self {
        let allowance = Rc::new(Allowance::new());
        let load = |elf| SectionReader::load_all(elf, |id| Some(id.name()), &allowance);
        let sections = load(&file.debug);
        let supplement = file.others.supplement.as_ref().map(|elf| {
            let mut shared = load(elf).borrow(Clone::clone);
            shared.populate_abbreviations_cache(AbbreviationsCacheStrategy::All);
            Arc::new(shared)
        });
        let (mut index, mut headers) = (Vec::new(), sections.debug_aranges.headers());
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                // The linker leaves discarded functions at 0.
                if entry.address() != 0 && entry.length() != 0 {
                    index.push((
                        entry.range().begin..entry.range().end,
                        header.debug_info_offset().0,
                    ));
                }
            }
        }
        index.sort_unstable_by_key(|(addresses, _)| addresses.start);
        Self { sections, supplement, allowance, index }
    }

    fn unit_at(&self, address: u64) -> Unit {
        let before = &self.index[..self.index.partition_point(|(at, _)| at.start <= address)];
        before.last().filter(|(at, _)| at.contains(&address)).map(|(_, unit)| *unit)
    }

    /// addr2line keeps the headers of every unit that it can parse, tens of megabytes for libc.
    /// So the units that are not wanted get an empty table of abbreviations, and it skips them.
    fn context(&self, is_wanted: impl Fn(usize) -> bool) -> Option<Context> {
        self.allowance.renew();
        let mut dwarf = self.sections.borrow(Clone::clone);
        let (mut tables, mut headers) = (HashMap::<_, bool>::default(), dwarf.units());
        while let Ok(Some(header)) = headers.next() {
            let is_wanted = header.debug_info_offset().is_some_and(|unit| is_wanted(unit.0));
            *tables.entry(header.debug_abbrev_offset()).or_default() |= is_wanted;
        }
        let (mut cache, empty) = (AbbreviationsCache::new(), Arc::default());
        for (offset, is_wanted) in tables {
            let table = is_wanted.then(|| dwarf.debug_abbrev.abbreviations(offset).ok()).flatten();
            cache.set::<SectionReader>(offset, table.map_or_else(|| Arc::clone(&empty), Arc::new));
        }
        dwarf.abbreviations_cache = cache;
        dwarf.sup.clone_from(&self.supplement);
        Context::from_dwarf(dwarf).ok()
    }
}

/// Runs a lookup to its end, with the split units that it asks for.
pub(super) fn complete<L: LookupContinuation<Buf = SectionReader>>(
    mut lookup: LookupResult<L>,
    mut split: Option<&mut SplitUnits>,
) -> L::Output {
    loop {
        match lookup {
            LookupResult::Output(output) => return output,
            LookupResult::Load { load, continuation } => {
                let unit = split.as_mut().and_then(|split| split.load(&load));
                lookup = continuation.resume(unit.map(Arc::new));
            }
        }
    }
}

fn frames(
    context: &Context,
    split: Option<&mut SplitUnits>,
    address: u64,
) -> Option<Vec<SourceFrame>> {
    let (mut found, mut frames) = (Vec::new(), complete(context.find_frames(address), split).ok()?);
    while let Some(frame) = frames.next().ok()? {
        let line = frame.location.and_then(|at| Some((at.file?.to_owned(), at.line?)));
        let function = frame.function.and_then(|name| Some(name.raw_name().ok()?.into_owned()));
        found.push(SourceFrame { function, line });
    }
    found.reverse();
    found.truncate(MAX_INLINED_DEPTH);
    found.first_mut().into_iter().for_each(|outermost| outermost.function = None);
    Some(found)
}
