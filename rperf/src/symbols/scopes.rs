//! Where an instruction is in its functions, in the terms of a compiler's profile: lines count from
//! each function's first, and discriminators tell apart the blocks of one line.

use foldhash::HashMap;
use gimli::{AttributeValue, UnitOffset, UnitRef, constants};

use super::DwarfFile;
use super::dwarf::{Context, Dwarf, MAX_INLINED_DEPTH, complete};
use super::section_reader::SectionReader;
use super::split_dwarf::SplitUnits;

/// LLVM's attribute for the discriminator of an inlined call.
const CALL_DISCRIMINATOR: constants::DwAt = constants::DwAt(0x2136);
/// A function refers to its abstract form, and that to its declaration.
const MAX_REFERENCES: usize = 8;

/// One of the functions that an instruction is in.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Still mangled.
    pub function: String,
    pub first_line: u32,
    /// Of the instruction, or of the call that was inlined.
    pub line: u32,
    pub discriminator: u32,
}

type Unit<'a> = UnitRef<'a, SectionReader>;

impl DwarfFile {
    /// For each of some rising addresses, its functions, outermost first.
    pub fn scopes(&self, addresses: &[u64]) -> Vec<Vec<Scope>> {
        let (mut all, mut known) = (vec![Vec::new(); addresses.len()], HashMap::default());
        let find = |context: &Context, split: Option<&mut SplitUnits>, address| {
            scopes(context, split, address, &mut known)
        };
        self.look_up(addresses.iter().copied().map(Some), find, |index, found| all[index] = found);
        let dwarf = Dwarf::new(self).sections.borrow(Clone::clone);
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            if let Ok(unit) = dwarf.unit(header) {
                add_discriminators(unit.unit_ref(&dwarf), addresses, &mut all).ok();
            }
        }
        all
    }
}

/// `known` has the first line and the call's discriminator of each entry, by its unit and offset.
fn scopes(
    context: &Context,
    mut split: Option<&mut SplitUnits>,
    address: u64,
    known: &mut HashMap<(Option<u64>, usize, UnitOffset), (u32, u32)>,
) -> Option<Vec<Scope>> {
    let mut frames = complete(context.find_frames(address), split.as_deref_mut()).ok()?;
    let Some(unit) = complete(context.find_dwarf_and_unit(address), split) else {
        return Some(Vec::new());
    };
    let (mut found, mut discriminator) = (Vec::new(), 0);
    while let Some(frame) = frames.next().ok()?.filter(|_| found.len() < MAX_INLINED_DEPTH) {
        let Some((function, entry)) = frame.function.zip(frame.dw_die_offset) else {
            return Some(Vec::new());
        };
        let key = (unit.dwo_id.map(|id| id.0), unit.header.offset().0, entry);
        let (first_line, of_call) = match known.get(&key) {
            Some(&facts) => facts,
            None => {
                let of_call = number(unit, entry, CALL_DISCRIMINATOR).unwrap_or(0);
                *known.entry(key).or_insert((first_line(unit, entry, MAX_REFERENCES)?, of_call))
            }
        };
        let (function, line) =
            (function.raw_name().ok()?.into_owned(), frame.location.and_then(|it| it.line));
        found.push(Scope { function, first_line, line: line.unwrap_or(0), discriminator });
        discriminator = of_call;
    }
    found.reverse();
    Some(found)
}

fn number(unit: Unit, entry: UnitOffset, name: constants::DwAt) -> Option<u32> {
    Some(unit.entry(entry).ok()?.attr_value(name)?.udata_value()? as u32)
}

/// 0 if the DWARF does not say. `None` if it refers to a unit that cannot be read.
fn first_line(unit: Unit, entry: UnitOffset, references: usize) -> Option<u32> {
    if let Some(line) = number(unit, entry, constants::DW_AT_decl_line) {
        return Some(line);
    }
    let entry = unit.entry(entry).ok()?;
    let origins = [constants::DW_AT_abstract_origin, constants::DW_AT_specification];
    match (origins.into_iter().find_map(|name| entry.attr_value(name)), references.checked_sub(1)) {
        (Some(AttributeValue::UnitRef(origin)), Some(rest)) => first_line(unit, origin, rest),
        (Some(AttributeValue::DebugInfoRef(origin)), Some(rest)) => {
            let mut headers = unit.dwarf.units();
            let headers = std::iter::from_fn(|| headers.next().ok()?);
            let (origin, header) =
                headers.filter_map(|it| Some((origin.to_unit_offset(&it)?, it))).next()?;
            first_line(unit.dwarf.unit(header).ok()?.unit_ref(unit.dwarf), origin, rest)
        }
        _ => Some(0),
    }
}

/// Gives the innermost scope of each of the unit's addresses the discriminator of its row.
fn add_discriminators(
    unit: Unit,
    addresses: &[u64],
    scopes: &mut [Vec<Scope>],
) -> gimli::Result<()> {
    let within = |start: u64, end: u64| {
        addresses.partition_point(|&it| it < start)
            ..addresses.partition_point(|&it| it < end.max(start))
    };
    let (mut ranges, mut is_sampled) = (unit.unit_ranges()?, false);
    while let Some(range) = ranges.next()? {
        is_sampled |= range.begin != 0 && !within(range.begin, range.end).is_empty();
    }
    let Some(program) = unit.line_program.clone().filter(|_| is_sampled) else { return Ok(()) };
    // The linker leaves the rows of discarded functions at 0, from where they reach into real code.
    let (mut rows, mut last, mut is_discarded) = (program.rows(), None::<(u64, u32)>, false);
    while let Some((_, row)) = rows.next_row()? {
        match last {
            None => is_discarded = row.address() == 0,
            Some((start, discriminator)) if discriminator != 0 && !is_discarded => {
                let innermost =
                    scopes[within(start, row.address())].iter_mut().flat_map(|it| it.last_mut());
                innermost.for_each(|scope| scope.discriminator = discriminator);
            }
            Some(_) => {}
        }
        last = (!row.end_sequence()).then(|| (row.address(), row.discriminator() as u32));
    }
    Ok(())
}
