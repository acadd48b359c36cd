//! The command line: a file for each command, and one for each group of flags that they share.

mod agent;
mod annotate;
mod diff;
mod doctor;
mod input_args;
mod list;
mod loader;
mod output_args;
mod parse;
mod pgo;
mod record;
mod report;
mod sampling_args;
mod signals;
mod stat;
mod symbol_args;
mod target_args;
mod top;
mod view_args;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Parser, Subcommand};

use crate::error::{Usage, nearest};
use crate::machine::Machine;
use crate::usage;
use crate::view::names::printable;

/// A Linux profiler that counts samples in the kernel, cheap enough to leave on
#[derive(Parser)]
#[command(name = "rperf", version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show a live profile of the machine, a process, a cgroup or a command
    #[command(args_override_self = true)]
    Top(Box<top::Args>),
    /// Write a profile to a small, portable file
    #[command(args_override_self = true)]
    Record(Box<record::Args>),
    /// Show rperf's files, other pprof profiles or perf.data
    #[command(args_override_self = true)]
    Report(Box<report::Args>),
    /// Show where the time goes inside a function: its instructions and source lines
    #[command(args_override_self = true)]
    Annotate(Box<annotate::Args>),
    /// Compare two profiles: what takes more or less time than before
    #[command(args_override_self = true)]
    Diff(Box<diff::Args>),
    /// Make a profile for BOLT, clang or GCC to build a faster program with
    #[command(args_override_self = true)]
    Pgo(Box<pgo::Args>),
    /// Count events in a command, a process, a cgroup or the machine
    #[command(args_override_self = true)]
    Stat(Box<stat::Args>),
    /// Profile all the time, into a folder or for Prometheus and pprof stores
    #[command(args_override_self = true)]
    Agent(Box<agent::Args>),
    /// List this machine's events and core types
    List(list::Args),
    /// Check what works on this machine, and say how to fix what does not
    Doctor(doctor::Args),
}

pub fn main() -> ExitCode {
    match Cli::try_parse().map_err(usage_error).and_then(run) {
        Ok(code) => ExitCode::from(code),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let complaint = format!("{error:#}");
            let arguments: std::ffi::OsString = std::env::args_os().skip(1).collect();
            match parse::look_alike(&complaint, &arguments.to_string_lossy()) {
                Some(hint) => warn(&format!("{complaint}; {hint}")),
                None => warn(&complaint),
            }
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

fn run(cli: Cli) -> Result<u8> {
    match cli.command {
        Command::Top(args) => block_on(top::run(*args)),
        Command::Record(args) => block_on(record::run(*args)),
        Command::Report(args) => report::run(*args),
        Command::Annotate(args) => annotate::run(*args),
        Command::Diff(args) => diff::run(*args),
        Command::Stat(args) => block_on(stat::run(*args)),
        Command::Agent(args) => block_on(agent::run(*args)),
        Command::List(args) => {
            list::run(args, &this_machine()?, &mut io::stdout().lock()).map(|()| 0)
        }
        Command::Doctor(args) => block_on(doctor::run(args)),
        Command::Pgo(args) => pgo::run(*args).map(|()| 0),
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    // The runtime's own descriptors count against the limit too.
    crate::sys::process::raise_limits();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| crate::sys::explain::io("start", error))?.block_on(work)
}

fn this_machine() -> Result<Machine> {
    Machine::read(Path::new("/"))
}

/// One line on standard error. Unlike `eprintln!`, it survives a closed terminal.
fn warn(message: &str) {
    writeln!(io::stderr(), "rperf: {}", printable(message)).ok();
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Shortens the parser's complaint to one line. Help and the version are printed as they are.
fn usage_error(error: clap::Error) -> anyhow::Error {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.render().to_string();
    let complaint = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    let complaint = complaint.split_whitespace().collect::<Vec<_>>().join(" ");
    let suggestions =
        [ContextKind::SuggestedArg, ContextKind::SuggestedSubcommand, ContextKind::SuggestedValue];
    let commands = <Cli as clap::CommandFactory>::command();
    let like_command = |typed: &ContextValue| {
        nearest(&typed.to_string(), commands.get_subcommands().map(clap::Command::get_name))
            .map(str::to_owned)
    };
    let suggested =
        suggestions.into_iter().find_map(|kind| error.get(kind)).map(ToString::to_string);
    match suggested.or_else(|| like_command(error.get(ContextKind::InvalidSubcommand)?)) {
        Some(meant) => usage!("{complaint}; did you mean {meant}?"),
        None if error.kind() == ErrorKind::ValueValidation => usage!("{complaint}"),
        None => usage!("{complaint}; see --help"),
    }
}
