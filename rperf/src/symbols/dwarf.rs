//! Source lines and inlined functions from DWARF. Only the units that were sampled are parsed.

use std::cell::OnceCell;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use gimli::{AbbreviationsCache, SectionId};

use super::Elf;
use super::section_reader::SectionReader;

const MAX_INLINED_DEPTH: usize = 128;

type Context = addr2line::Context<SectionReader>;
/// A compilation unit's offset. `None` stands for all those that the address index leaves out.
type Unit = Option<usize>;

/// A file of code and the file that has its DWARF, which may be the same.
pub struct DwarfFile {
    pub(super) code: Arc<Elf>,
    pub(super) debug: Arc<Elf>,
}

impl fmt::Debug for DwarfFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "DWARF of {}", self.code.build_id)
    }
}

/// One of the functions that an instruction is in.
pub struct SourceFrame {
    /// Still mangled. Left out for the outermost, which the symbol table names.
    pub function: Option<String>,
    /// The path and number of the instruction's line, or of the call that was inlined.
    pub line: Option<(String, u32)>,
}

pub struct Dwarf {
    code: Arc<Elf>,
    sections: gimli::DwarfSections<SectionReader>,
    /// Sorted by address.
    index: Vec<(Range<u64>, usize)>,
    contexts: HashMap<Unit, Option<Rc<Context>>>,
    /// Link-time optimisation makes units refer to one another.
    all_units: OnceCell<Option<Context>>,
}

impl Dwarf {
    pub fn new(file: &DwarfFile) -> Self {
        let Ok(sections) = gimli::DwarfSections::load(|id| {
            use SectionId::*;
            let is_unused = matches!(
                id,
                DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes
            );
            let name = if is_unused { ".none" } else { id.name() };
            Ok::<_, std::convert::Infallible>(SectionReader::new(&file.debug, name))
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
        let (contexts, all_units) = Default::default();
        Self { code: Arc::clone(&file.code), sections, index, contexts, all_units }
    }

    /// For each file offset its functions, outermost first; none if the DWARF does not cover it.
    pub fn resolve(&mut self, offsets: &[u64]) -> Vec<Vec<SourceFrame>> {
        let addresses = offsets.iter().map(|&offset| self.code.address_of(offset));
        let places: Vec<_> =
            addresses.map(|address| address.map(|at| (at, self.unit_at(at)))).collect();
        let units = places.iter().flatten().map(|(_, unit)| *unit);
        let new: HashSet<Unit> = units.filter(|unit| !self.contexts.contains_key(unit)).collect();
        if !new.is_empty() {
            let indexed: HashSet<usize> = self.index.iter().map(|(_, unit)| *unit).collect();
            let context =
                self.context(|unit| new.contains(&indexed.get(&unit).copied())).map(Rc::new);
            self.contexts.extend(new.into_iter().map(|unit| (unit, context.clone())));
        }
        let resolve = |(address, unit): (u64, Unit)| {
            frames(self.contexts[&unit].as_ref()?, address).or_else(|| {
                frames(self.all_units.get_or_init(|| self.context(|_| true)).as_ref()?, address)
            })
        };
        places.into_iter().map(|place| place.and_then(resolve).unwrap_or_default()).collect()
    }

    fn unit_at(&self, address: u64) -> Unit {
        let before = &self.index[..self.index.partition_point(|(at, _)| at.start <= address)];
        before.last().filter(|(at, _)| at.contains(&address)).map(|(_, unit)| *unit)
    }

    /// addr2line keeps the headers of every unit that it can parse, tens of megabytes for libc.
    /// So the units that are not wanted get an empty table of abbreviations, and it skips them.
    fn context(&self, is_wanted: impl Fn(usize) -> bool) -> Option<Context> {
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
        Context::from_dwarf(dwarf).ok()
    }
}

/// `None` if the DWARF refers to something that `context` lacks.
fn frames(context: &Context, address: u64) -> Option<Vec<SourceFrame>> {
    let (mut found, mut frames) = (Vec::new(), context.find_frames(address).skip_all_loads().ok()?);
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
