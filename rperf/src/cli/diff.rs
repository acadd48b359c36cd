//! `rperf diff`: what takes more or less than before.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::input_args::{self, InputArgs};
use super::output_args::{TEXT_NAME_WIDTH, printed_detail};
use super::parse;
use super::view_args::{ViewArgs, warn_if_nothing_to_merge};
use crate::output::diff::{flame_graph, json, text};
use crate::output::file::Destination;
use crate::output::text::Style;
use crate::profile::{Precision, Unit};
use crate::usage;
use crate::view::diff::{Diff, Listing};
use crate::view::{Options, keys};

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
    /// How much the same code may differ from run to run, on top of sampling noise
    #[arg(long, value_name = "PERCENT", value_parser = parse::percentage, default_value = "5")]
    jitter: f64,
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
    /// Plain text (the default)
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
        let after = input_args::or_default(self.before.iter().cloned().collect())?.remove(0);
        // As in perf, a single file can also be compared with the old default one.
        let olds = [&*after, Path::new("perf.data")].map(|path| path.with_added_extension("old"));
        let before =
            olds.iter().take(1 + usize::from(self.before.is_some())).find(|it| it.exists());
        let before = before.with_context(|| {
            format!("there is no {} to compare with; give BEFORE and AFTER", olds[0].display())
        })?;
        Ok([before.clone(), after])
    }
}

pub fn run(args: Args) -> Result<u8> {
    let options = args.options()?;
    let paths = args.paths()?.map(|path| [path]);
    let svg = args.flamegraph.as_deref().map(Destination::check).transpose()?;
    let (mut detail, window) = (printed_detail(&options, svg.is_some()), args.input.window()?);
    // A renamed file is recognised by its functions, whatever the rows are.
    detail.precision = detail.precision.max(Precision::Function);
    let load = |side: usize| anyhow::Ok(args.input.load_window(&paths[side], detail, window)?.0);
    let diff = Diff::new([load(0)?, load(1)?], options, args.jitter)?;
    warn_if_nothing_to_merge(&diff.options, &diff.profile);
    let tables =
        diff.tables(Listing { by_children: args.view.children, baseline_only: args.baseline_only });
    if let Some(svg) = svg {
        let stacks = diff.flame(&tables).context("the profiles have nothing to draw")?;
        if let [_, _, _, ..] = diff.profile.layout.events[..] {
            let name = &diff.profile.layout.events[stacks.event].name;
            super::warn(&format!("--flamegraph shows one event: {name}"));
        }
        svg.write(|out| flame_graph::write(out, &diff, &stacks))?;
    }
    if args.flamegraph.is_some_and(|path| path == Path::new("-")) {
        return Ok(0);
    }
    let sources = paths.map(|path| input_args::describe(&path));
    let mut out = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
    if args.json {
        json::write(&mut out, &diff, &tables, &sources)?;
    } else {
        let style = Style { name_width: (!args.full_names).then_some(TEXT_NAME_WIDTH) };
        text::write(&mut out, &diff, &tables, &sources, style)?;
    }
    out.flush()?;
    Ok(0)
}
