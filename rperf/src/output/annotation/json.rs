//! An annotated function as one line of JSON. Scripts depend on this shape; `docs/annotate.md`
//! describes it.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::{Measure, Page, on};
use crate::annotate::{Listing, SourceLine, Subject, Tally};
use crate::output::json::write_line;
use crate::profile::{Count, Slice};

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Function<'a> {
    sym: &'a str,
    dso: &'a str,
    path: &'a str,
    build_id: &'a str,
}

impl<'a> From<&'a Subject> for Function<'a> {
    fn from(subject: &'a Subject) -> Self {
        let file = &subject.file;
        Self {
            sym: subject.title(),
            dso: &file.name,
            path: &file.path,
            build_id: file.gnu_build_id(),
        }
    }
}

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    #[serde(flatten)]
    function: Function<'a>,
    notes: Vec<String>,
    tables: Vec<Table<'a>>,
}

#[derive(Serialize)]
struct Table<'a> {
    event: String,
    core_type: Option<&'a str>,
    #[serde(flatten)]
    counted: Counted<'a>,
    rows: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Counted<'a> {
    #[serde(flatten)]
    own: Count,
    #[serde(skip_serializing_if = "Option::is_none")]
    children: Option<Count>,
    by_core_type: BTreeMap<&'a str, Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    taken: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mispredicted: Option<u64>,
}

#[derive(Serialize)]
struct Row<'a> {
    /// The kernel's addresses are too large for the numbers of most JSON parsers.
    address: String,
    offset: u64,
    instruction: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<&'a str>,
    percent: f64,
    #[serde(flatten)]
    counted: Counted<'a>,
    #[serde(flatten)]
    line: Option<Line<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    inlined_at: Vec<Line<'a>>,
}

#[derive(Serialize)]
struct Line<'a> {
    file: &'a str,
    line: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inlined: Option<&'a str>,
}

impl<'a> From<SourceLine<'a>> for Line<'a> {
    fn from(line: SourceLine<'a>) -> Self {
        let inlined = line.inlined.map(|name| name.demangled());
        Self { file: line.path, line: line.number, source: line.text, inlined }
    }
}

/// `pages` has one for each event. Rows whose every share is below `limit` are left out.
pub fn write(
    out: &mut impl Write,
    listing: &Listing,
    pages: &[Page],
    limit: f64,
) -> io::Result<()> {
    let tables = pages
        .iter()
        .flat_map(|&page| page.slices().into_iter().map(move |slice| table(page, slice, limit)));
    let (function, notes) = ((&listing.subject).into(), listing.notes().collect());
    write_line(out, &Document { version: VERSION, function, notes, tables: tables.collect() })
}

fn table(page: Page, Slice { name, core_type, core_types }: Slice, limit: f64) -> Table {
    let layout = &page.profile.layout;
    let name_of = |core_type: usize| layout.core_types[core_type].name.as_str();
    let counted = |tallies: &[Tally]| {
        let sum = on(tallies, &core_types);
        let parts = core_types.iter().map(|&it| (name_of(it), on(tallies, &[it]).own));
        Counted {
            own: sum.own,
            children: (layout.has_stacks && page.options.children).then_some(sum.children),
            by_core_type: parts.filter(|(_, count)| count.samples > 0).collect(),
            taken: layout.has_branches.then_some(sum.taken),
            mispredicted: page.counts.has_predictions.then_some(sum.mispredicted),
        }
    };
    let [own, all] = [Measure::Own, Measure::Children].map(|it| page.whole(it, &core_types));
    let rows = page.listing.instructions.iter().enumerate().filter_map(|(index, instruction)| {
        let counted = counted(page.counts.instructions.get(&index).map_or(&[], Vec::as_slice));
        let percent = page.percent(counted.own, own);
        let heat = percent.max(page.percent(counted.children.unwrap_or_default(), all));
        let lines = page.listing.source.lines(index).filter(|_| !page.style.hide_source);
        let mut lines = lines.rev().map(Line::from);
        let target = instruction.reference.as_ref().and_then(|it| it.name.as_ref());
        (heat >= limit).then(|| Row {
            address: format!("{:#x}", instruction.address),
            offset: instruction.offset,
            instruction: Some(instruction.text.as_str()).filter(|text| !text.is_empty()),
            bytes: page.style.show_bytes.then(|| page.bytes(index)),
            target: target.map(|(name, _)| name.demangled()),
            percent,
            counted,
            line: lines.next(),
            inlined_at: lines.collect(),
        })
    });
    let (rows, counted) = (rows.collect(), counted(&page.counts.function));
    Table { event: name, core_type: core_type.map(name_of), counted, rows }
}

/// The functions that a name could mean, each with its own count.
pub fn write_matches<'a>(
    out: &mut impl Write,
    matches: impl Iterator<Item = (&'a Subject, Count, f64)>,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Match<'a> {
        #[serde(flatten)]
        function: Function<'a>,
        #[serde(flatten)]
        own: Count,
        percent: f64,
    }
    #[derive(Serialize)]
    struct Matches<'a> {
        version: u32,
        matches: Vec<Match<'a>>,
    }
    let matches = matches
        .map(|(subject, own, percent)| Match { function: subject.into(), own, percent })
        .collect();
    write_line(out, &Matches { version: VERSION, matches })
}
