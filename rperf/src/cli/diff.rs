//! `rperf diff`: what takes more or less than before.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::input_args::{self, InputArgs};
use super::output_args::{TEXT_NAME_WIDTH, is_stream, printed_detail};
use super::parse;
use super::view_args::{ViewArgs, warn_if_nothing_to_merge};
use crate::history::{self, Span, Window};
use crate::output::diff::{flame_graph, json, sentence, text};
use crate::output::file::Destination;
use crate::output::text::Style;
use crate::output::units::Measure;
use crate::profile::{Precision, Unit};
use crate::view::diff::{Diff, DiffTable, Listing};
use crate::view::names::printable;
use crate::view::{Options, keys};
use crate::{pipeline, usage};

/// The exit status if a total grew by more than `--fail-above`.
const GREW: u8 = 3;

#[derive(clap::Args)]
// perf diff's letters.
#[command(
    mut_arg("comms", |flag| flag.short('C')),
    mut_arg("dsos", |flag| flag.short('d')),
    mut_arg("symbols", |flag| flag.short('S')),
    mut_arg("show_total_period", |flag| flag.short('p').visible_alias("period").help("Show exact periods")),
    mut_arg("sort", |flag| flag.help(format!("Group rows by these keys: {} [default: dso,sym]", key_names()))),
    mut_arg("percent_limit", |flag| flag.help("Leave out rows that are below this share on both sides")),
    mut_arg("children", |flag| flag.hide(false).help("With call stacks, rank rows by the change in all that they call")),
    mut_arg("no_children", |flag| flag.help("With call stacks, leave out the change in all that a row calls")),
    mut_arg("hierarchy", |flag| flag.hide(true))
)]
pub struct Args {
    /// Anything that `report` reads: a profile, perf.data, a folder, or - [default: AFTER.old]
    before: Option<PathBuf>,
    /// The same, after the change. A single path is this one [default: rperf.pb.gz, else perf.data]
    after: Option<PathBuf>,
    /// Only BEFORE's profiles in this time, such as 13:00..13:30. With --after, one folder is both sides
    #[arg(long = "before", value_name = "FROM..TO", value_parser = window, allow_hyphen_values = true, conflicts_with_all = ["since", "until"])]
    time_before: Option<Window>,
    /// Only AFTER's profiles in this time, such as 14:00..14:30 or 30m..
    #[arg(long = "after", value_name = "FROM..TO", value_parser = window, allow_hyphen_values = true, conflicts_with_all = ["since", "until"])]
    time_after: Option<Window>,
    /// How much the same code may differ from run to run, on top of sampling noise
    #[arg(long, value_name = "PERCENT", value_parser = parse::percentage, default_value = "5")]
    jitter: f64,
    /// Exit with status 3 if a total grew by more than this, beyond noise. Any unreadable input fails
    #[arg(long, value_name = "PERCENT", value_parser = growth)]
    fail_above: Option<f64>,
    /// Only the rows that BEFORE has
    #[arg(short, long)]
    baseline_only: bool,
    /// As in perf, read a file whoever owns it; rperf always does
    #[arg(short, long, hide = true)]
    force: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    view: ViewArgs,
    /// Plain text (the default, unless a flame graph is written)
    #[arg(long, help_heading = "Output")]
    stdio: bool,
    /// One JSON document
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Write a flame graph of both profiles, coloured by what changed
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    flamegraph: Option<PathBuf>,
    /// Never shorten names in text
    #[arg(long, help_heading = "Output")]
    full_names: bool,
}

fn key_names() -> String {
    keys::ALL.iter().map(|key| key.name).collect::<Vec<_>>().join(", ")
}

fn window(text: &str) -> Result<Window> {
    let (since, until) = text
        .split_once("..")
        .context("give two times with .. between them, such as 13:00..13:30")?;
    let [since, until] = [since, until]
        .map(|time| (!time.trim().is_empty()).then(|| history::parse_time(time)).transpose());
    Window::between(since?, until?)
}

/// Unlike a share, growth can be over 100%.
fn growth(text: &str) -> Result<f64> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse().ok();
    percent
        .filter(|it: &f64| it.is_finite() && *it >= 0.0)
        .context("give a percentage of 0 or more, such as 5")
}

fn is_perf_data(path: &Path) -> bool {
    input_args::first_bytes(path).is_ok_and(|start| pipeline::is_perf_data(&start))
}

/// Whether this is one of the agent's files, or a folder of them.
fn is_from_agent(path: &Path) -> bool {
    let in_folder = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    in_folder.chain([path.to_owned()]).any(|file| Span::of_file(&file).is_some())
}

impl Args {
    fn options(&self) -> Result<Options> {
        if self.view.implied_unit()?.is_some() {
            let keys = key_names();
            return Err(usage!("diff compares no branches or memory accesses; sort by {keys}"));
        }
        let options = self.view.options(Unit::Samples, &[&keys::DSO, &keys::SYMBOL])?;
        if options.hierarchy {
            return Err(usage!("diff has no --hierarchy; for coarser rows, give -s fewer keys"));
        }
        Ok(Options { call_graph: None, ..options })
    }

    fn paths(&self) -> Result<[PathBuf; 2]> {
        if let Some((before, after)) = self.before.clone().zip(self.after.clone()) {
            if before == Path::new("-") && before == after {
                return Err(usage!(
                    "only one side can be standard input; save the other to a file"
                ));
            }
            return Ok([before, after]);
        }
        if self.time_before.is_some() || self.time_after.is_some() {
            let has_both = self.time_before.is_some() && self.time_after.is_some();
            let folder = self.before.clone().filter(|path| has_both && path.is_dir());
            let folder = folder.ok_or_else(|| {
                usage!("to compare two times, give a folder and both --before and --after")
            })?;
            return Ok([folder.clone(), folder]);
        }
        let after = input_args::or_default(self.before.iter().cloned().collect())?.remove(0);
        if is_from_agent(&after) && after.is_dir() {
            bail!(
                "{} is one side; give the other, or two times with --before and --after",
                after.display()
            );
        }
        // As in perf, a single recording of perf's can also be compared with its old default one.
        let olds = [&*after, Path::new("perf.data")].map(|path| path.with_added_extension("old"));
        let before = olds.iter().take(1 + usize::from(is_perf_data(&after))).find(|it| it.exists());
        let before = before.with_context(|| {
            format!("there is no {} to compare with; give BEFORE and AFTER", olds[0].display())
        })?;
        Ok([before.clone(), after])
    }
}

/// Zero against zero would read as "nothing changed".
fn check_filter(diff: &Diff, tables: &[DiffTable]) -> Result<()> {
    let unmatched = diff.unmatched_filters();
    let passes_any = tables.iter().flat_map(|table| &table.sides).any(|it| it.shown.samples > 0);
    if !passes_any && !diff.options.filter.is_empty() {
        let otherwise = "no sample on either side passes the filter; loosen -C, -d or -S";
        bail!("{}", printable(unmatched.first().map_or(otherwise, String::as_str)));
    }
    unmatched.iter().for_each(|sentence| super::warn(sentence));
    Ok(())
}

pub fn run(mut args: Args) -> Result<u8> {
    args.input.needs_every_sample = args.fail_above.is_some();
    let options = args.options()?;
    let paths = args.paths()?.map(|path| [path]);
    let svg = args.flamegraph.as_deref().map(Destination::check).transpose()?;
    let (mut detail, window) = (printed_detail(&options, svg.is_some()), args.input.window()?);
    // A renamed file is recognised by its functions, whatever the rows are.
    detail.precision = detail.precision.max(Precision::Function);
    // Only its callers tell where an inlined function belongs.
    detail.stacks |= detail.inlined;
    let windows = [args.time_before, args.time_after].map(|own| own.unwrap_or(window));
    let load =
        |side: usize| anyhow::Ok(args.input.load_window(&paths[side], detail, windows[side])?.0);
    let mut diff = Diff::new([load(0)?, load(1)?], options, args.jitter)?;
    diff.note_lengths(paths.iter().any(|[path]| is_from_agent(path)));
    if args.view.children && !diff.profile.layout.has_stacks {
        super::warn("--children is ignored: it needs call stacks on both sides; record with -g");
    }
    warn_if_nothing_to_merge(&diff.options, &diff.profile);
    let tables =
        diff.tables(Listing { by_children: args.view.children, baseline_only: args.baseline_only });
    check_filter(&diff, &tables)?;
    let grown = args.fail_above.map(|percent| diff.grown(&tables, percent)).transpose()?;
    let shown = show(&args, &diff, &tables, svg, paths.map(|path| input_args::describe(&path)));
    // A reader that has seen enough, such as `head`, must not change the verdict.
    shown.or_else(|error| if super::is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
    for (event, change) in grown.iter().flatten() {
        let event = &diff.profile.layout.events[*event];
        let (name, change) = (&event.name, sentence(change, Measure::of(event)));
        super::warn(&format!("{name} grew by more than --fail-above allows: {change}"));
    }
    Ok(if grown.is_some_and(|grown| !grown.is_empty()) { GREW } else { 0 })
}

fn show(
    args: &Args,
    diff: &Diff,
    tables: &[DiffTable],
    svg: Option<Destination>,
    sources: [String; 2],
) -> Result<()> {
    if let Some((svg, path)) = svg.zip(args.flamegraph.as_ref()) {
        let stacks = diff.flame(tables).context("the profiles have nothing to draw")?;
        let events = &diff.profile.layout.events;
        let (name, after) = (&events[stacks.event].name, &events[events.len() / 2..]);
        if after.len() > 1 {
            let names = after.iter().map(|event| &*event.name).collect::<Vec<_>>().join(", ");
            super::warn(&format!(
                "--flamegraph shows one event: {name}; --event chooses among {names}"
            ));
        }
        svg.write(|out| flame_graph::write(out, diff, &stacks))?;
        let prints = (args.stdio || args.json) && path != "-";
        if !is_stream(path) {
            diff.profile.notes.iter().filter(|_| !prints).for_each(|note| super::warn(note));
            super::warn(&format!(
                "wrote a flame graph of the change in {name} to {}",
                path.display()
            ));
        }
        if !prints {
            return Ok(());
        }
    }
    let mut out = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
    if args.json {
        json::write(&mut out, diff, tables, &sources)?;
    } else {
        let style = Style { name_width: (!args.full_names).then_some(TEXT_NAME_WIDTH) };
        text::write(&mut out, diff, tables, &sources, style)?;
    }
    Ok(out.flush()?)
}
