//! `rperf report`: the views of `top`, on files.

use std::path::PathBuf;

use anyhow::Result;

use super::input_args::{self, InputArgs};
use super::output_args::OutputArgs;
use super::record::save_here;
use super::signals::Interrupts;
use super::view_args::{self, ViewArgs, warn_if_nothing_to_merge};
use crate::tui;
use crate::view::keys;

#[derive(clap::Args)]
// In `top`, these letters mean other things.
#[command(mut_arg("comms", |flag| flag.short('c')), mut_arg("dsos", |flag| flag.short('d')), mut_arg("symbols", |flag| flag.short('S')))]
pub struct Args {
    /// rperf's or other pprof profiles, perf.data, folders of them, or - for standard input.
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
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(mut args: Args) -> Result<u8> {
    let mut options = args.view.options(&[&keys::COMM, &keys::DSO, &keys::SYMBOL])?;
    // In `report -g FILE`, the file is not the flag's value.
    let is_file = |form: &mut String| {
        view_args::call_graph(form).is_err() && std::path::Path::new(form).exists()
    };
    args.paths.extend(args.call_graph.take_if(is_file).map(PathBuf::from));
    if let Some(form) = &args.call_graph {
        options.call_graph = view_args::call_graph(form)?;
    }
    args.output.check()?;
    let paths = input_args::or_default([args.inputs, args.paths].concat())?;
    let mut profile = args.input.load(&paths, args.output.detail(&options))?;
    warn_if_nothing_to_merge(&options, &profile);
    args.output.write_files(&profile, &options)?;
    let subject = input_args::describe(&paths);
    if args.output.is_interactive() {
        super::block_on(async {
            let mut interrupts = Interrupts::listen()?;
            tui::browse(&mut profile, options, subject, &save_here, interrupts.next()).await
        })?;
    } else {
        profile.notes.insert(0, format!("read from {subject}"));
        args.output.print(&profile, &options, None)?;
    }
    Ok(0)
}
