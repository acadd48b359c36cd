//! The flags of `rperf annotate`. Its letters are those of perf annotate.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::annotate::{Finder, Syntax};
use crate::cli::input_args::{InputArgs, holds_profiles};
use crate::cli::output_args::has_screen;
use crate::cli::parse;
use crate::machine::{CoreType, CpuSet};
use crate::output::annotation::{PercentType, Style};
use crate::profile::{Detail, Extras, Precision};
use crate::symbols::open_regular;
use crate::view::{CallGraph, Condition, Filter, Options, keys};

#[derive(clap::Args)]
pub struct Args {
    /// The function: its name, or any part of it [default: the hottest]
    #[arg(value_name = "SYMBOL")]
    name: Option<String>,
    /// Files or folders that `report` reads, or - for standard input. Several are added together
    /// [default: rperf.pb.gz, else perf.data]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The same as SYMBOL
    #[arg(short, long, value_name = "SYMBOL")]
    symbol: Option<String>,
    /// The same as PATH
    #[arg(short, long = "input", value_name = "PATH")]
    inputs: Vec<PathBuf>,
    /// As in perf, read a file whoever owns it; rperf always does
    #[arg(short, long, hide = true)]
    force: bool,
    #[command(flatten)]
    pub input: InputArgs,
    /// The kernel's ELF file
    #[arg(short = 'k', long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    /// Look for source files below this folder
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Drop the first N folders from the paths of source files
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    prefix_strip: usize,

    /// Only functions in these files, by name, path or build id
    #[arg(short, long, value_name = "DSO,...", help_heading = "View")]
    pub dsos: Vec<String>,
    /// Only these commands
    #[arg(long, value_name = "COMM,...", help_heading = "View")]
    comms: Vec<String>,
    /// Only these CPUs
    #[arg(short = 'C', long, value_name = "CPULIST", help_heading = "View")]
    cpu: Option<CpuSet>,
    /// One share for each event, split by core type
    #[arg(long, help_heading = "View")]
    hybrid_merge: bool,
    /// Name a core type that the recording does not tell apart (repeatable)
    #[arg(long = "core-type", value_name = "NAME=CPULIST", help_heading = "View")]
    pub core_types: Vec<CoreType>,
    /// Leave out instructions below this share. Without SYMBOL, print every function that has it
    #[arg(long, value_name = "PERCENT", value_parser = parse::percentage, help_heading = "View")]
    pub percent_limit: Option<f64>,
    /// Whether shares are of the function or of all, and of periods or of samples
    #[arg(
        long,
        value_name = "TYPE",
        default_value = "local-period",
        ignore_case = true,
        help_heading = "View"
    )]
    percent_type: PercentType,
    /// Show each instruction's number of samples
    #[arg(short = 'n', long, help_heading = "View")]
    show_nr_samples: bool,
    /// Show each instruction's period
    #[arg(long, help_heading = "View")]
    show_total_period: bool,
    /// With call stacks, leave out what each call took
    #[arg(long, help_heading = "View")]
    no_children: bool,
    /// With call stacks, show what each call took (the default)
    #[arg(long, overrides_with = "no_children", hide = true)]
    children: bool,
    /// Taken as in `report`, to no effect: inlined code is a part of the function that holds it
    #[arg(long, alias = "no-inline", hide = true)]
    inline: bool,
    /// Show no source lines
    #[arg(long, help_heading = "View")]
    no_source: bool,
    /// Show source lines (the default)
    #[arg(long, overrides_with = "no_source", hide = true)]
    source: bool,
    /// In text, list the hottest source lines first
    #[arg(short = 'l', long, help_heading = "View")]
    pub print_line: bool,
    /// Show the whole paths of source files
    #[arg(short = 'P', long, help_heading = "View")]
    full_paths: bool,
    /// Show each instruction's bytes
    #[arg(long, help_heading = "View")]
    asm_raw: bool,
    /// How x86 is written
    #[arg(
        short = 'M',
        long,
        value_name = "STYLE",
        default_value = "att",
        ignore_case = true,
        help_heading = "View"
    )]
    disassembler_style: Syntax,

    /// The interactive screen (the default on a terminal)
    #[arg(long, group = "form", help_heading = "Output")]
    tui: bool,
    /// Plain text (the default elsewhere)
    #[arg(long, alias = "stdio2", help_heading = "Output")]
    stdio: bool,
    /// One JSON document for each function
    #[arg(long, group = "form", help_heading = "Output")]
    pub json: bool,
}

impl Args {
    /// Takes the first word for a PATH where it is one, as SYMBOL may be left out.
    pub fn settle_first_word(&mut self) {
        let is_path = |word: &mut String| {
            let path = Path::new(word);
            self.symbol.is_some()
                || word == "-"
                || ["/", "./", "../"].iter().any(|start| word.starts_with(start))
                || self.inputs.is_empty()
                    && (holds_profiles(path) || word.contains('.') && path.is_file())
        };
        self.paths.splice(..0, self.name.take_if(is_path).map(PathBuf::from));
    }

    /// Those that were given, of the flags that leave samples out.
    pub fn filter_flags(&self) -> Vec<&'static str> {
        let given = [!self.dsos.is_empty(), !self.comms.is_empty(), self.cpu.is_some()];
        let flags = ["--dsos", "--comms", "--cpu"].into_iter().zip(given);
        flags.filter_map(|(flag, is_given)| is_given.then_some(flag)).collect()
    }

    pub fn symbol(&self) -> Option<&str> {
        self.name.as_deref().or(self.symbol.as_deref()).map(str::trim).filter(|it| !it.is_empty())
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        [&self.inputs[..], &self.paths].concat()
    }

    pub fn is_interactive(&self) -> bool {
        has_screen() && !self.stdio && !self.json && (self.tui || io::stdin().is_terminal())
    }

    pub fn options(&self) -> Options {
        let comms = parse::items(&self.comms).map(str::to_owned).collect();
        let cpus = self.cpu.iter().flat_map(CpuSet::iter).map(|cpu| cpu.to_string()).collect();
        let mut conditions = vec![
            Condition { key: &keys::COMM, values: comms },
            Condition { key: &keys::CPU, values: cpus },
        ];
        conditions.retain(|condition| !condition.values.is_empty());
        Options {
            keys: vec![&keys::DSO, &keys::SYMBOL],
            filter: Filter { conditions, ..Filter::default() },
            merge: self.hybrid_merge,
            children: !self.no_children,
            call_graph: Some(CallGraph::default()),
            // Only the DWARF of the one function is read, and not that of every stack.
            hide_inlined: true,
            show_samples: self.show_nr_samples,
            show_period: self.show_total_period,
            ..Options::default()
        }
    }

    pub fn detail(&self) -> Detail {
        if self.is_interactive() {
            return Detail { inlined: false, ..Detail::EVERYTHING };
        }
        let least = self.options().detail();
        Detail {
            precision: Precision::Instruction,
            cpus: least.cpus || !self.core_types.is_empty(),
            extras: Extras { branches: true, ..Extras::default() },
            ..least
        }
    }

    pub fn style(&self) -> Style {
        Style {
            percent_type: self.percent_type,
            hide_source: self.no_source,
            show_bytes: self.asm_raw,
            full_paths: self.full_paths,
        }
    }

    pub fn finder(&self) -> Result<Finder> {
        if let Some(path) = &self.vmlinux {
            open_regular(path).with_context(|| format!("cannot read -k {}", path.display()))?;
        }
        if let Some(prefix) = &self.prefix {
            ensure!(prefix.is_dir(), "--prefix {} is not a folder", prefix.display());
        }
        let mut finder = self.input.symbols.finder()?;
        (finder.vmlinux, finder.syntax) = (self.vmlinux.clone(), self.disassembler_style);
        (finder.sources.prefix, finder.sources.strip) = (self.prefix.clone(), self.prefix_strip);
        Ok(finder)
    }
}
