//! `rperf record`: the collector's counts, into a file.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::sampling_args::SamplingArgs;
use super::signals::Interrupts;
use super::target_args::TargetArgs;
use super::warn;
use crate::output::file::Destination;
use crate::output::units;
use crate::pipeline::Collector;
use crate::pprof;
use crate::profile::{Count, Detail, Profile};

pub const DEFAULT_FILE: &str = "rperf.pb.gz";

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or - for standard output. The previous one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,
    /// With --mem-mode, keep the address that each load read
    #[arg(short, long, requires = "mem_mode")]
    data: bool,
    /// Look up neither inlined functions nor source lines for stacks
    #[arg(long)]
    no_inline: bool,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub async fn run(args: Args) -> Result<u8> {
    let say = |message: &str| {
        if !args.quiet {
            warn(message);
        }
    };
    let mut plan = args.sampling.plan(|machine| args.target.target(machine), Detail::EVERYTHING)?;
    plan.detail.extras.data_addresses = args.data;
    plan.detail.inlined = !args.no_inline;
    let file = ProfileFile::check(&args.output)?;
    if let Some(command) = plan.target.command.as_mut().filter(|_| args.output == Path::new("-")) {
        command.stdout(std::io::stderr());
    }
    let mut interrupts = Interrupts::listen()?;
    let (mut collector, mut profile) = Collector::start(plan)?;
    if !args.target.has_command() && args.target.duration.is_none() {
        say(&format!("recording {}; Ctrl-C ends it", args.target.describe()));
    }
    let ending = tokio::select! {
        ending = collector.run(&mut profile) => ending,
        () = interrupts.next() => collector.interrupt(&mut profile).await.map(|()| None),
    };
    // What was counted is saved even if the run ended in an error.
    let saved = file.save(&profile);
    let status = collector.watch.end_command().await;
    ending?.filter(|_| status.is_none()).inspect(|how| say(how));
    profile.notes.iter().for_each(|note| say(note));
    say(&saved?);
    Ok(status.unwrap_or(0))
}

/// Where `record`, `--pprof` and the TUI's `P` put a profile.
pub struct ProfileFile {
    path: PathBuf,
    destination: Destination,
}

impl ProfileFile {
    pub fn check(path: &Path) -> Result<Self> {
        if path == "-" && std::io::IsTerminal::is_terminal(&std::io::stdout()) {
            return Err(crate::usage!("a profile is not text; pipe it on, or name a file"));
        }
        Ok(Self { path: path.to_owned(), destination: Destination::check(path)?.keeping_old() })
    }

    /// Gives a line that says what was written.
    pub fn save(&self, profile: &Profile) -> Result<String> {
        self.destination.write(|out| pprof::write(out, profile))?;
        let samples = profile.samples().map(|(_, count)| count).sum::<Count>().samples;
        let lost: u64 = profile
            .layout
            .events
            .iter()
            .flat_map(|event| event.core_types())
            .fold(0, |sum, (_, part)| part.lost.saturating_add(sum));
        let size = self
            .path
            .metadata()
            .ok()
            .filter(|file| file.is_file())
            .map(|file| format!(" ({})", units::bytes(file.len())));
        Ok(format!(
            "wrote {samples} samples, {lost} lost, to {}{}",
            self.path.display(),
            size.unwrap_or_default()
        ))
    }
}

/// The TUI's `P`.
pub fn save_here(profile: &Profile) -> Result<String> {
    ProfileFile::check(DEFAULT_FILE.as_ref())?.save(profile)
}
