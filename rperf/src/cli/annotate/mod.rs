//! `rperf annotate`: where inside a function.

mod args;
mod core_types;
mod matching;

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};

pub use self::args::Args;
use self::matching::{Candidates, Match};
use super::report::{Loaded, browse};
use super::view_args::warn_if_nothing_to_merge;
use super::{input_args, parse, warn};
use crate::annotate::{Counts, Gap, Listing};
use crate::error::nearest;
use crate::normalise::Resolver;
use crate::output::annotation::{Page, json, text};
use crate::profile::{Detail, Profile};
use crate::tui::Annotator;
use crate::usage;
use crate::view::{Condition, Options, keys};

/// How long text waits for a function's source lines.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn run(args: Args) -> Result<u8> {
    let is_file = |typed: &&str| typed.contains('.') && Path::new(typed).is_file();
    if let Some(path) = args.symbol().filter(is_file).filter(|_| args.paths().is_empty()) {
        return Err(usage!(
            "{path} is a file, not a function; write `rperf annotate SYMBOL -i {path}`"
        ));
    }
    let (paths, detail) = (input_args::or_default(args.paths())?, args.detail());
    let (mut profile, activities) = args.input.load_window(&paths, detail, args.input.window()?)?;
    core_types::rename(&mut profile, &args.core_types)?;
    let mut options = args.options();
    warn_if_nothing_to_merge(&options, &profile);
    let mut matches = find(&args, &mut profile, &options, &input_args::describe(&paths))?;
    let is_ambiguous = args.symbol().filter(|_| matches.len() > 1);
    if !args.is_interactive() {
        let mut out = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
        match is_ambiguous {
            Some(typed) => list(&mut out, typed, &matches, args.json)?,
            None => print(&mut out, &args, matches, &profile, &options)?,
        }
        return Ok(out.flush().map(|()| 0)?);
    }
    let mut annotator = Annotator::new(args.finder()?, args.style());
    if let Some(typed) = is_ambiguous {
        let names = matches.iter().flat_map(|found| &found.subject.names);
        let values =
            names.map(|name| name.demangled().to_owned()).collect::<indexmap::IndexSet<_>>();
        options
            .filter
            .conditions
            .push(Condition { key: &keys::SYMBOL, values: Vec::from_iter(values) });
        annotator.greeting =
            Some(format!("{} functions match '{typed}'; a annotates one", matches.len()));
    } else {
        let Match { subject, inlined, .. } = matches.remove(0);
        let listing = whole(Listing::new(subject, &profile, &args.finder()?, None))?;
        let counts = count(&listing, &profile, &options).remove(0);
        annotator.greeting = inlined.as_ref().map(|(name, _)| format!("{name} is inlined here"));
        annotator.show(listing, counts, inlined.map(|(_, offset)| offset));
    }
    // The timeline would read the files again, with the core types that they were recorded with.
    let activities = if args.core_types.is_empty() { activities } else { Vec::new() };
    browse(args.input, Loaded { profile, activities, paths, detail }, options, annotator)
        .map(|()| 0)
}

/// Never empty.
fn find(args: &Args, profile: &mut Profile, options: &Options, source: &str) -> Result<Vec<Match>> {
    let files: Vec<&str> = parse::items(&args.dsos).collect();
    let candidates = Candidates::new(profile, &options.filter, &files);
    if candidates.is_empty() {
        let names = || profile.dsos.iter().map(|(_, dso)| profile.names[dso.name].raw());
        let unknown = files.iter().find(|&typed| !names().any(|name| name == *typed));
        return Err(match unknown.map(|typed| (typed, nearest(typed, names()))) {
            Some((typed, Some(meant))) => {
                usage!("{source} has no file '{typed}'; did you mean {meant}?")
            }
            Some((typed, None)) => {
                usage!("{source} has no file '{typed}'; `rperf report -s dso` lists them")
            }
            None if options.filter.is_empty() => anyhow!("{source} has no samples"),
            None => anyhow!("no sample of {source} passes --comms and --cpu"),
        });
    }
    let Some(typed) = args.symbol() else {
        let hottest = candidates.hottest(args.percent_limit.unwrap_or(f64::INFINITY));
        ensure!(
            !hottest.is_empty(),
            "no function in {source} has a name; give --symfs a folder with its programs"
        );
        return Ok(hottest);
    };
    let matches = candidates.named(typed);
    if !matches.is_empty() {
        return Ok(matches);
    }
    add_inlined_frames(args, profile)?;
    let candidates = Candidates::new(profile, &options.filter, &files);
    let matches = candidates.named(typed);
    match matches.is_empty().then(|| candidates.suggestion(typed)) {
        None => Ok(matches),
        Some(Some(meant)) => {
            Err(usage!("no sampled function matches '{typed}'; did you mean {meant}?"))
        }
        Some(None) => Err(usage!(
            "no sampled function matches '{typed}'; `rperf report` lists those of {source}"
        )),
    }
}

/// This reads the DWARF of all that was sampled, so it waits until no other name has matched.
fn add_inlined_frames(args: &Args, profile: &mut Profile) -> Result<()> {
    args.input.offer_dwarf(profile)?;
    profile.sources.lines.clear();
    let had_stacks = std::mem::replace(&mut profile.layout.has_stacks, true);
    Resolver::new(Detail::EVERYTHING).finish(profile);
    profile.layout.has_stacks = had_stacks;
    Ok(())
}

/// Shares by offset are of little use if the instructions could be had.
fn whole(listing: Listing) -> Result<Listing> {
    match &listing.gap {
        Some(Gap::Missing(why)) => bail!("cannot annotate {}: {why}", listing.subject.title()),
        _ => Ok(listing),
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
    functions: Vec<Match>,
    profile: &Profile,
    options: &Options,
) -> Result<()> {
    let (finder, style, is_alone) = (args.finder()?, args.style(), functions.len() == 1);
    let limit = args.symbol().and(args.percent_limit).unwrap_or(0.0);
    let mut earlier = None;
    for Match { subject, inlined, .. } in functions {
        let mut listing = Listing::new(subject, profile, &finder, earlier.as_ref());
        if is_alone {
            listing = whole(listing)?;
        }
        if !style.hide_source {
            listing.read_source(&finder);
            listing.await_source(PATIENCE);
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
    Ok(())
}

fn list(out: &mut impl Write, typed: &str, matches: &[Match], as_json: bool) -> io::Result<()> {
    let all = matches.iter().map(|found| (&found.subject, found.own, found.share));
    if as_json {
        json::write_matches(out, all)
    } else {
        text::write_matches(out, typed, all.collect())
    }
}
