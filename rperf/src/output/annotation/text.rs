//! An annotated function as plain text.

use std::io::{self, Write};

use indexmap::IndexMap;

use super::{Measure, Page};
use crate::annotate::{File, Listing, Subject};
use crate::profile::Count;
use crate::view::names::printable;

const NAME_WIDTH: usize = 160;
/// perf's threshold for its summary of lines.
const HOT_LINE_PERCENT: f64 = 0.5;

pub fn write_heading(out: &mut impl Write, listing: &Listing) -> io::Result<()> {
    let subject = &listing.subject;
    writeln!(out, "# {} in {}", printable(subject.title()), printable(&subject.file.path))?;
    listing.notes().try_for_each(|note| writeln!(out, "# {}", printable(&note)))
}

/// One event's counts. Instructions whose every share is below `limit` are left out.
pub fn write(out: &mut impl Write, page: Page, limit: f64, with_lines: bool) -> io::Result<()> {
    let (listing, columns) = (page.listing, page.columns());
    writeln!(out, "#")?;
    page.summaries().try_for_each(|summary| writeln!(out, "# {summary}"))?;
    writeln!(out, "#")?;
    let headers = columns.iter().map(|it| format!(" {:>1$} ", it.header, it.width));
    let headers: String = headers.collect();
    if with_lines {
        write_hottest_lines(out, page)?;
    }
    let address = page.address_header();
    let digits = page.address_width().max(address.len() - 1);
    let title = if listing.gap.is_some() { "" } else { "   Instruction" };
    writeln!(out, "#{headers} {address:>0$}{title}", digits + 1)?;
    let margin = columns.iter().map(|column| column.width + 2).sum::<usize>() + 2;
    let bytes_width = listing.instructions.iter().map(|it| 3 * it.bytes.len()).max().unwrap_or(0);
    let (mut last_source, mut last_instance, mut is_empty) = (None, None, true);
    for (index, instruction) in listing.instructions.iter().enumerate() {
        if limit > 0.0 && page.heat(&columns, index) < limit {
            continue;
        }
        is_empty = false;
        let instance = page.instance(index);
        if let Some(instance) = instance.as_ref().filter(|_| instance != last_instance) {
            writeln!(out, "{}# {instance}", if last_instance.is_some() { "\n" } else { "" })?;
            last_source = None;
        } else if limit == 0.0 && listing.starts_part(index) {
            writeln!(out, "{:margin$}{:>digits$}", "", "...")?;
        }
        last_instance = instance;
        let source = page.source(index);
        if let Some(words) = source.as_ref().filter(|_| source != last_source) {
            let words: Vec<&str> =
                words.iter().map(String::as_str).filter(|it| !it.is_empty()).collect();
            writeln!(out, "{:margin$}{}", "", words.join("  "))?;
        }
        last_source = source;
        let cells: String =
            columns.iter().map(|it| format!(" {} ", page.cell(it, index))).collect();
        let bytes = match page.style.show_bytes {
            true => format!("{:bytes_width$}", page.bytes(index)),
            false => String::new(),
        };
        let line = format!(
            " {cells}{}{:>digits$x}: {bytes}{} {}{}",
            if instruction.is_jumped_to { '>' } else { ' ' },
            instruction.address,
            page.arrow(index),
            instruction.text,
            page.reference(index, NAME_WIDTH),
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    if is_empty && limit > 0.0 {
        let heats = page.counts.instructions.keys().map(|&index| page.heat(&columns, index));
        let most = heats.fold(0.0, f64::max);
        writeln!(
            out,
            "# no instruction reaches --percent-limit {limit}; the hottest has {most:.2}%"
        )?;
    }
    writeln!(out)
}

fn write_hottest_lines(out: &mut impl Write, page: Page) -> io::Result<()> {
    let core_types = Vec::from_iter(0..page.counts.all.len());
    let whole = page.whole(Measure::Own, &core_types);
    let mut lines = IndexMap::new();
    for &index in page.counts.instructions.keys() {
        if let Some(line) = page.listing.source.line(index) {
            let share = page.percent(page.tally(index, &core_types).own, whole);
            lines.entry((line.path, line.number)).or_insert((line, 0.0)).1 += share;
        }
    }
    lines.sort_by(|_, a, _, b| f64::total_cmp(&b.1, &a.1));
    for (line, share) in lines.into_values().take_while(|(_, share)| *share >= HOT_LINE_PERCENT) {
        let text = printable(line.text.unwrap_or_default());
        writeln!(out, "{}", format!("# {share:7.2}  {}  {text}", page.place(line)).trim_end())?;
    }
    writeln!(out, "#")
}

/// The functions that a name could mean, each with its own count and its share of all.
pub fn write_matches(
    out: &mut impl Write,
    typed: &str,
    matches: Vec<(&Subject, Count, f64)>,
) -> io::Result<()> {
    let count = matches.len();
    writeln!(
        out,
        "# {count} functions match '{}'; give more of the name, or its file with -d",
        printable(typed)
    )?;
    let mut files: Vec<&File> = Vec::new();
    for (subject, ..) in &matches {
        files.extend((!files.contains(&&subject.file)).then_some(&subject.file));
    }
    // The shortest of the forms that -d takes, and that no other file has.
    let label = |file: &File| {
        let is_shared = |part: fn(&File) -> &String| {
            files.iter().any(|it| *it != file && part(it) == part(file))
        };
        match (is_shared(|it| &it.name), is_shared(|it| &it.path)) {
            (false, _) => printable(&file.name).into_owned(),
            (true, false) => printable(&file.path).into_owned(),
            (true, true) => printable(&format!("{} {:.14}", file.name, file.build_id)).into_owned(),
        }
    };
    let width = files.iter().map(|file| label(file).chars().count()).fold(13, usize::max);
    writeln!(out, "#\n# Overhead  Samples  {:width$}  Symbol", "Shared Object")?;
    matches.iter().try_for_each(|(subject, own, share)| {
        let (file, name) = (label(&subject.file), printable(subject.title()));
        writeln!(out, "  {share:7.2}%  {:7}  {file:width$}  {name}", own.samples)
    })
}
