//! `rperf annotate`: where inside a function.

mod args;
mod core_types;
mod search;

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

pub use self::args::Args;
use self::search::Search;
use super::report::{Loaded, browse};
use super::view_args::warn_if_nothing_to_merge;
use super::{input_args, warn};
use crate::annotate::{Counts, Finder, Gap, Listing, Match};
use crate::output::annotation::{Page, json, text};
use crate::profile::Profile;
use crate::tui::Annotator;
use crate::view::{Condition, Options, keys};

/// How long text waits for a function's source lines.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(30);

pub fn run(mut args: Args) -> Result<u8> {
    args.settle_first_word();
    let (paths, detail) = (input_args::or_default(args.paths())?, args.detail());
    let (mut profile, activities) = args.input.load_window(&paths, detail, args.input.window()?)?;
    let (source, finder) = (input_args::describe(&paths), args.finder()?);
    ensure!(
        !profile.layout.lacks_instructions,
        "cannot annotate {source}: some or all of it keeps only functions, as the profiles of the \
         agent and those that other tools rewrite do; use `rperf record`, `rperf top` or `rperf agent --instructions`"
    );
    core_types::rename(&mut profile, &args.core_types)?;
    let mut options = args.options();
    warn_if_nothing_to_merge(&options, &profile);
    let search = Search { args: &args, finder: &finder, filter: &options.filter, source: &source };
    let (mut matches, remark) = search.run(&mut profile)?;
    let is_ambiguous = args.symbol().filter(|_| matches.len() > 1);
    if !args.is_interactive() {
        remark.inspect(|remark| warn(remark));
        let mut out = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
        match is_ambiguous {
            Some(typed) => list(&mut out, typed, &matches, args.json)?,
            None => print(&mut out, &args, &finder, matches, &profile, &options)?,
        }
        return Ok(out.flush().map(|()| 0)?);
    }
    let mut annotator;
    if let Some(typed) = is_ambiguous {
        let names = matches.iter().flat_map(|found| &found.subject.names);
        let values =
            names.map(|name| name.demangled().to_owned()).collect::<indexmap::IndexSet<_>>();
        options
            .filter
            .conditions
            .push(Condition { key: &keys::SYMBOL, values: Vec::from_iter(values) });
        annotator = Annotator::new(finder, args.style());
        annotator.offers_choice = true;
        let choice = format!("{} functions match '{typed}'; Enter chooses", matches.len());
        annotator.greeting = Some(remark.map_or(choice.clone(), |it| format!("{choice}; {it}")));
    } else {
        let Match { subject, inlined, .. } = matches.remove(0);
        let listing = Listing::new(subject, &profile, &finder, None);
        ensure_whole(&listing)?;
        let counts = count(&listing, &profile, &options).remove(0);
        annotator = Annotator::new(finder, args.style());
        annotator.greeting =
            remark.or(inlined.as_ref().map(|(name, _)| format!("{name} is inlined here")));
        annotator.show(listing, counts, inlined.map(|(_, offset)| offset));
    }
    // The timeline would read the files again, with the core types that they were recorded with.
    let activities = if args.core_types.is_empty() { activities } else { Vec::new() };
    browse(args.input, Loaded { profile, activities, paths, detail }, options, annotator)
        .map(|()| 0)
}

/// Shares by offset are of little use if the instructions could be had.
fn ensure_whole(listing: &Listing) -> Result<()> {
    match &listing.gap {
        Some(Gap::Missing(why)) => bail!("cannot annotate {}: {why}", listing.subject.title()),
        _ => Ok(()),
    }
}

/// For each event that has samples in the function, and for one at least.
fn count(listing: &Listing, profile: &Profile, options: &Options) -> Vec<Counts> {
    let events = 0..profile.layout.events.len();
    let mut counts: Vec<_> =
        events.map(|event| Counts::new(listing, profile, options, event)).collect();
    counts.sort_by_key(|counts| counts.instructions.is_empty());
    counts.truncate(counts.partition_point(|counts| !counts.instructions.is_empty()).max(1));
    counts
}

fn print(
    out: &mut impl Write,
    args: &Args,
    finder: &Finder,
    functions: Vec<Match>,
    profile: &Profile,
    options: &Options,
) -> Result<()> {
    let (style, is_alone) = (args.style(), functions.len() == 1);
    let limit = args.symbol().and(args.percent_limit).unwrap_or(0.0);
    let (mut earlier, mut outcome) = (None, Ok(()));
    for Match { subject, inlined, .. } in functions {
        let mut listing = Listing::new(subject, profile, finder, earlier.as_ref());
        if is_alone {
            ensure_whole(&listing)?;
        }
        // One missing file does not hide the functions of the others.
        outcome = outcome.and_then(|()| ensure_whole(&listing));
        if !style.hide_source {
            listing.read_source(finder);
            listing.await_source(SOURCE_TIMEOUT);
        }
        if listing.is_reading_source() {
            warn("source lines are missing: reading DWARF did not finish");
        }
        inlined.inspect(|(name, _)| {
            warn(&format!("{name} is inlined into {}", listing.subject.title()))
        });
        let counts = count(&listing, profile, options);
        let page = |counts| Page { profile, options, listing: &listing, counts, style };
        let pages: Vec<Page> = counts.iter().map(page).collect();
        if args.json {
            json::write(out, &listing, &pages, limit)?;
        } else {
            text::write_heading(out, &listing)?;
            pages
                .into_iter()
                .try_for_each(|page| text::write(out, page, limit, args.print_line))?;
        }
        earlier = Some(listing);
    }
    out.flush()?;
    outcome
}

fn list(out: &mut impl Write, typed: &str, matches: &[Match], as_json: bool) -> io::Result<()> {
    let all = matches.iter().map(|found| (&found.subject, found.own, found.share));
    if as_json {
        json::write_matches(out, all)
    } else {
        text::write_matches(out, typed, all.collect())
    }
}
