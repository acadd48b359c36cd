//! The flags that say in which form a profile is shown.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::record::ProfileFile;
use crate::output::file::Destination;
use crate::output::{flame_graph, folded, json, text};
use crate::profile::{Count, Detail, Overhead, Precision, Profile};
use crate::view::flame::Flame;
use crate::view::{Options, events, keys};

pub const TEXT_NAME_WIDTH: usize = 160;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// The interactive screen (the default on a terminal)
    #[arg(long, group = "form")]
    tui: bool,
    /// Plain text (the default elsewhere, unless a flame graph is written)
    #[arg(long)]
    stdio: bool,
    /// One JSON document a line
    #[arg(long, group = "form")]
    json: bool,
    /// One line for each stack: comm;root;...;leaf PERIOD
    #[arg(long, group = "form")]
    folded: bool,
    /// Write a flame graph, an SVG file with zoom and search
    #[arg(long, value_name = "FILE")]
    flamegraph: Option<PathBuf>,
    /// Write the profile as `rperf record` does
    #[arg(long, value_name = "FILE")]
    pprof: Option<PathBuf>,
    /// Never shorten names in text
    #[arg(long)]
    full_names: bool,
}

pub fn has_screen() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Whether a path may be standard output or error, where a message would get into the file.
pub fn is_stream(path: &Path) -> bool {
    path == "-"
        || ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|it| path.starts_with(it))
}

impl OutputArgs {
    pub fn is_interactive(&self) -> bool {
        let wants_text = self.stdio || self.is_for_scripts();
        has_screen()
            && !wants_text
            && (self.tui || (io::stdin().is_terminal() && !self.writes_files()))
    }

    /// Whether a program will parse standard output, so that nothing else may be written there.
    pub fn is_for_scripts(&self) -> bool {
        self.json || self.folded || self.writes_file_to_stdout()
    }

    /// What a source must keep for the chosen outputs.
    pub fn detail(&self, options: &Options) -> Detail {
        if self.is_interactive() || self.pprof.is_some() {
            let Detail { inlined, lines, .. } = options.detail();
            let mut detail = Detail { inlined, lines, ..Detail::EVERYTHING };
            detail.extras.data_addresses = options.detail().extras.data_addresses;
            return detail;
        }
        let shows_graphs = options.call_graph.is_some() && !self.json;
        printed_detail(options, self.folded || self.flamegraph.is_some() || shows_graphs)
    }

    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.flamegraph.iter().chain(&self.pprof)
    }

    pub fn writes_files(&self) -> bool {
        self.files().next().is_some()
    }

    fn writes_file_to_stdout(&self) -> bool {
        self.files().any(|path| path == "-")
    }

    fn prints(&self) -> bool {
        let is_asked = self.stdio || self.json || self.folded;
        !self.writes_file_to_stdout() && (is_asked || self.flamegraph.is_none())
    }

    /// Fails if a file cannot be written, so that no run is wasted.
    pub fn check(&self) -> Result<()> {
        self.flamegraph.iter().try_for_each(|path| Destination::check(path).map(drop))?;
        self.pprof.iter().try_for_each(|path| ProfileFile::check(path).map(drop))
    }

    /// Call once, at the end of a run.
    pub fn write_files(&self, profile: &Profile, options: &Options) -> Result<()> {
        if let Some(path) = &self.pprof {
            super::warn(&ProfileFile::check(path)?.save(profile)?);
        }
        if let Some(path) = &self.flamegraph {
            let event = sole_event(profile, "--flamegraph");
            Destination::check(path)?
                .write(|out| flame_graph::write(out, profile, options, event))?;
            if !is_stream(path) {
                // Without a table, nothing else would show what a reader should know.
                profile.notes.iter().filter(|_| !self.prints()).for_each(|note| super::warn(note));
                let (what, path) = (samples_of(profile, event), path.display());
                super::warn(&format!("wrote a flame graph of {what}, to {path}"));
            }
        }
        Ok(())
    }

    pub fn print(
        &self,
        profile: &Profile,
        options: &Options,
        overhead: Option<&Overhead>,
    ) -> Result<()> {
        if !self.prints() {
            return Ok(());
        }
        let mut out = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
        if self.json {
            json::write(&mut out, profile, options, overhead)?;
        } else if self.folded {
            folded::write(&mut out, &folded_stacks(profile, options))?;
        } else {
            let style = text::Style { name_width: (!self.full_names).then_some(TEXT_NAME_WIDTH) };
            text::write(&mut out, profile, options, overhead, style)?;
        }
        Ok(out.flush()?)
    }
}

/// What a source must keep for output that cannot be looked at in other ways later.
pub fn printed_detail(options: &Options, shows_stacks: bool) -> Detail {
    let mut detail = options.detail();
    if shows_stacks {
        detail.precision = detail.precision.max(Precision::Function);
        detail.stacks = true;
    }
    if detail.inlined && detail.precision == Precision::Function {
        detail.precision = Precision::Inlined;
    }
    detail.inlined &= detail.precision > Precision::Function;
    detail
}

/// Periods of different events do not add up, so stacks are of the first that has samples.
fn sole_event(profile: &Profile, flag: &str) -> usize {
    let events = profile.samples().map(|(sample, _)| profile.origins[sample.origin].event);
    let first = usize::from(events.min().unwrap_or(0));
    if profile.layout.events.len() > 1 {
        let (name, names) = (&profile.layout.events[first].name, events::names(profile));
        super::warn(&format!(
            "{flag} shows one event: {name}; `report --event` chooses among {names}, and `top` shows the first of its -e"
        ));
    }
    first
}

/// Such as `2000 samples of cycles, 0 lost`.
fn samples_of(profile: &Profile, event: usize) -> String {
    let Some(info) = profile.layout.events.get(event) else { return "0 samples".to_owned() };
    let own =
        profile.samples().filter(|(it, _)| usize::from(profile.origins[it.origin].event) == event);
    let samples = own.map(|(_, count)| count).sum::<Count>().samples;
    let lost = info.core_types().fold(0, |sum, (_, part)| part.lost.saturating_add(sum));
    format!("{samples} samples of {}, {lost} lost", info.name)
}

fn folded_stacks(profile: &Profile, options: &Options) -> Flame {
    let event = sole_event(profile, "--folded");
    let by_core_type = options.keys.contains(&&keys::CORE_TYPE);
    if profile.layout.can_merge() && !options.merge && !by_core_type {
        super::warn(
            "--folded adds core types up; with -s core_type, each line starts with its own",
        );
    }
    Flame::new(profile, options, event, by_core_type)
}
