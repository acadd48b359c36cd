//! `rperf report`: the views of `top`, on files.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::input_args::{self, InputArgs};
use super::output_args::OutputArgs;
use super::record::save_here;
use super::signals::Interrupts;
use super::view_args::{self, ViewArgs, warn_if_nothing_to_merge};
use crate::history::{Activity, Window};
use crate::output::annotation::Style;
use crate::profile::{Detail, Profile, Unit};
use crate::tui::{self, Annotator};
use crate::view::{Options, branch_keys, keys, load_keys};

#[derive(clap::Args)]
// In `top`, these letters mean other things.
#[command(mut_arg("comms", |flag| flag.short('c')), mut_arg("dsos", |flag| flag.short('d')), mut_arg("symbols", |flag| flag.short('S')))]
pub struct Args {
    /// rperf's or other pprof profiles, perf.data, folded stacks, folders of them, or - for standard input.
    /// Several are added together [default: rperf.pb.gz, else perf.data]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The same as PATH
    #[arg(short, long = "input", value_name = "PATH")]
    inputs: Vec<PathBuf>,
    /// How to print call graphs, such as `none`, `callee` or `graph,1,caller`
    #[arg(short = 'g', long, value_name = "FORM", num_args = 0..=1, default_missing_value = "graph")]
    call_graph: Option<String>,
    /// As in perf, read a file whoever owns it; rperf always does
    #[arg(short, long, hide = true)]
    force: bool,
    /// Show the branches of branch stacks (the default for a file that has them)
    #[arg(short, long, group = "unit")]
    branch_stack: bool,
    /// Show the samples themselves, even if they have branch stacks
    #[arg(long, conflicts_with = "branch_stack")]
    no_branch_stack: bool,
    /// Show memory accesses, weighted by their latency
    #[arg(long, group = "unit")]
    mem_mode: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    /// `None` leaves it to the file.
    fn unit(&self) -> Result<Option<Unit>> {
        Ok(match (self.branch_stack, self.mem_mode, self.no_branch_stack) {
            (true, ..) => Some(Unit::Branches),
            (_, true, _) => Some(Unit::Loads),
            (.., true) => Some(Unit::Samples),
            _ => self.view.implied_unit()?,
        })
    }

    fn options(&self, unit: Unit) -> Result<Options> {
        let mut options = match unit {
            Unit::Samples => self.view.options(unit, &[&keys::COMM, &keys::DSO, &keys::SYMBOL])?,
            Unit::Branches => self.view.options(unit, &branch_keys::REPORT_ORDER)?,
            Unit::Loads => self.view.options(unit, &load_keys::REPORT_ORDER)?,
        };
        if let Some(form) = &self.call_graph {
            options.call_graph = view_args::call_graph(form)?;
        }
        Ok(options)
    }
}

pub fn run(mut args: Args) -> Result<u8> {
    // In `report -g FILE`, the file is not the flag's value.
    let is_file = |form: &mut String| {
        view_args::call_graph(form).is_err() && std::path::Path::new(form).exists()
    };
    args.paths.extend(args.call_graph.take_if(is_file).map(PathBuf::from));
    let unit = args.unit()?;
    let mut detail = args.output.detail(&args.options(unit.unwrap_or_default())?);
    if unit.is_none() {
        let of_branches = args.output.detail(&args.options(Unit::Branches)?);
        (detail.extras.branches, detail.extras.callers) = (true, of_branches.stacks);
        detail.extras.branch_lines = of_branches.lines;
    }
    args.output.check()?;
    let paths = input_args::or_default([&args.inputs[..], &args.paths].concat())?;
    let (mut profile, activities) = args.input.load_window(&paths, detail, args.input.window()?)?;
    let unit = unit.or(profile.layout.has_branches.then_some(Unit::Branches)).unwrap_or_default();
    ensure!(
        profile.layout.has(unit),
        match unit {
            Unit::Branches => "the profile has no branch stacks; record with -b",
            _ => "the profile has no memory accesses; record with --mem-mode, or `perf mem record`",
        }
    );
    let mut options = args.options(unit)?;
    view_args::fit_to_architecture(&mut options, &profile);
    warn_if_nothing_to_merge(&options, &profile);
    args.output.write_files(&profile, &options)?;
    if args.output.is_interactive() {
        let annotator = Annotator::new(args.input.symbols.finder()?, Style::default());
        let loaded = Loaded { profile, activities, paths, detail };
        browse(args.input, loaded, options, annotator)?;
    } else {
        profile.notes.insert(0, format!("read from {}", input_args::describe(&paths)));
        args.output.print(&profile, &options, None)?;
    }
    Ok(0)
}

/// A profile, and what it takes to read a part of it again.
pub struct Loaded {
    pub profile: Profile,
    pub activities: Vec<Activity>,
    pub paths: Vec<PathBuf>,
    pub detail: Detail,
}

pub fn browse(
    input: InputArgs,
    loaded: Loaded,
    options: Options,
    annotator: Annotator,
) -> Result<()> {
    let Loaded { mut profile, activities, paths, detail } = loaded;
    let (subject, whole) = (input_args::describe(&paths), input.window()?);
    let load = move |window: Window| {
        let window = if window == Window::default() { whole } else { window };
        Ok(input.load_window(&paths, detail, window)?.0)
    };
    let timeline = tui::Timeline::new(activities, &profile, Box::new(load));
    super::block_on(async {
        let mut interrupts = Interrupts::listen()?;
        let interrupt = interrupts.next();
        tui::browse(&mut profile, options, subject, timeline, annotator, &save_here, interrupt)
            .await
    })
}
