//! `rperf agent`: the collector as a service.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rperf_common::unwind::Method;

use super::parse;
use super::sampling_args::SamplingArgs;
use super::signals::Interrupts;
use super::target_args::TargetArgs;
use crate::agent::{self, Address, Limits, Settings};
use crate::profile::{Detail, Precision};
use crate::sources::Payload;
use crate::usage;

/// A prime, so that sampling does not fall into step with periodic work.
const DEFAULT_HERTZ: u64 = 19;
const CPUS_PER_PERCENT: f64 = 16.0;
const MAX_TOKEN_BYTES: u64 = 4096;

#[derive(clap::Args)]
#[command(
    mut_arg("events", |flag| flag.help("Events to sample, as `rperf list` shows them [default: cpu-clock]")),
    mut_arg("frequency", |flag| flag.help("Samples a second on each CPU [default: 19]")),
    mut_arg("stacks", |flag| flag.help("Count call stacks with -b and --mem-mode too"))
)]
pub struct Args {
    /// Keep a profile of each interval in this folder
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The time that one file covers
    #[arg(long, value_name = "TIME", default_value = "60", value_parser = parse::duration)]
    interval: Duration,
    /// Delete profiles that are older than this
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse::duration)]
    retain: Duration,
    /// Delete the oldest profiles to stay within this size, such as 500M or 2GiB
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = parse::bytes)]
    max_disk: u64,
    /// Lower the rate while rperf costs more than this share of one CPU [default: 1 for each 16 CPUs, at least 1]
    #[arg(long, value_name = "PERCENT", value_parser = parse::percentage)]
    max_overhead: Option<f64>,
    /// Serve profiles and metrics over HTTP, on IP:PORT or unix:PATH
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<Address>,
    /// Ask clients for the bearer token in this file. Needed for profiles over TCP, and for anything beyond loopback
    #[arg(long, value_name = "FILE", requires = "listen")]
    token_file: Option<PathBuf>,
    /// Keep each sample's instruction, for `rperf pgo` and `annotate`. Files grow several times larger
    #[arg(long)]
    instructions: bool,
    /// Also log each file that is written
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub async fn run(args: Args) -> Result<u8> {
    args.check()?;
    let token = args.token_file.as_deref().map(read_token).transpose()?;
    // Without instructions and CPUs, a day of files is small and adds up quickly.
    let mut detail = Detail {
        precision: if args.instructions { Precision::Instruction } else { Precision::Function },
        cpus: false,
        inlined: false,
        ..Detail::EVERYTHING
    };
    (detail.extras.cycles, detail.extras.callers) = (false, args.sampling.has_stacks());
    let mut plan = args.sampling.plan(|machine| args.target.target(machine), detail)?;
    let is_plain = plan.payload == Payload::Nothing;
    if plan.events.is_empty() && is_plain {
        // Stores and timelines think in CPU time, and a clock keeps its period at any load.
        plan.events = plan.machine.events(&["cpu-clock".to_owned()])?;
    }
    // Only clocks take this flag. Other events' idle samples are dropped later.
    plan.events.iter_mut().for_each(|event| event.modifiers.exclude_idle |= event.is_clock);
    plan.default_hertz = Some(DEFAULT_HERTZ);
    plan.unwinding = plan.unwinding.or(is_plain.then_some(Method::Rules));
    let cpus = plan.machine.online.iter().count() as f64;
    let settings = Settings {
        folder: args.dir,
        limits: Limits { age: args.retain, bytes: args.max_disk },
        interval: args.interval,
        max_overhead: args.max_overhead.unwrap_or((cpus / CPUS_PER_PERCENT).max(1.0)),
        listen: args.listen,
        token,
    };
    let level = if args.verbose { tracing::Level::DEBUG } else { tracing::Level::INFO };
    let log = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    // Reporting that standard error has closed would panic.
    log.with_writer(std::io::stderr).log_internal_errors(false).init();
    let mut interrupts = Interrupts::listen()?;
    agent::run(plan, settings, interrupts.next()).await
}

impl Args {
    fn check(&self) -> Result<()> {
        let is_open = self.listen.as_ref().is_some_and(|address| !address.is_local());
        let complaint = if self.dir.is_none() && self.listen.is_none() {
            "the profiles would go nowhere; give --dir, --listen or both"
        } else if is_open && self.token_file.is_none() {
            "other hosts could reach the agent; give --token-file, or listen on a Unix socket"
        } else if self.interval < Duration::from_millis(100) {
            "--interval is too short; give at least 100ms"
        } else if self.max_overhead == Some(0.0) {
            "no rate costs nothing; give --max-overhead a percentage above 0"
        } else {
            return Ok(());
        };
        Err(usage!("{complaint}"))
    }
}

fn read_token(path: &Path) -> Result<String> {
    let mut text = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_TOKEN_BYTES + 1).read_to_end(&mut text))
        .with_context(|| format!("cannot read the token in {}", path.display()))?;
    let token = String::from_utf8_lossy(&text);
    let token = crate::agent::bare_token(&token);
    ensure!(
        !token.is_empty()
            && text.len() as u64 <= MAX_TOKEN_BYTES
            && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} must hold one word of ASCII, and not as UTF-16; make one with `openssl rand -hex 32`",
        path.display()
    );
    Ok(token.to_owned())
}
