//! Measures rperf and its peers from outside, each in turn on the same work in one cgroup.

mod annotate;
mod arena;
mod bpf;
mod branches;
mod felt;
mod footprint;
mod large;
mod large_inputs;
mod measure;
mod pgo;
mod recording;
mod report;
mod scenarios;
mod soak;
mod stat;
mod terminal;

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::value_parser;
use xshell::Shell;

use self::arena::Arena;
use self::measure::Outcome;
use self::scenarios::{Program, SCENARIOS};
use crate::{run, tools};

#[derive(clap::Args)]
pub struct Options {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO", value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|scenario| scenario.name).chain([annotate::NAME, stat::NAME, recording::NAME, soak::NAME, large::NAME, felt::NAME, branches::NAME, pgo::NAME])))]
    scenarios: Vec<String>,
    /// How long each tool runs
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u64).range(3..=86_400))]
    seconds: u64,
    /// Leave out the run without a profiler, and so the slowdown
    #[arg(long)]
    no_baseline: bool,
    /// Run only the tool with this label (repeatable)
    #[arg(long, value_name = "LABEL")]
    only: Vec<String>,
    /// Measure this rperf instead of building one
    #[arg(long, value_name = "FILE")]
    rperf: Option<PathBuf>,
    /// The folder of recordings, for the `branches` scenario
    #[arg(long, value_name = "DIR", env = "RPERF_CORPUS")]
    corpus: Option<PathBuf>,
    /// A perf.data with branch stacks, and its program, for the `pgo` scenario
    #[arg(long, num_args = 2, value_names = ["RECORDING", "BINARY"])]
    lbr: Vec<PathBuf>,
    /// The command that runs perf, which may be several words
    #[arg(long, value_name = "COMMAND", env = "RPERF_PEER_PERF", default_value = "perf")]
    perf: String,
    /// The command that runs bpftrace, which may be several words
    #[arg(long, value_name = "COMMAND", env = "RPERF_PEER_BPFTRACE", default_value = "bpftrace")]
    bpftrace: String,
    /// The command that runs profile-bee, which may be several words
    #[arg(long, value_name = "COMMAND", env = "RPERF_PEER_PROFILE_BEE", default_value = "probee")]
    profile_bee: String,
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    tools::install_program(shell, "node", "nodejs")?;
    tools::install_program(shell, "python3", "python3")?;
    tools::install_program(shell, "gcc", "build-essential")?;
    let rperf = match &options.rperf {
        Some(given) => given.canonicalize().with_context(|| format!("{}", given.display()))?,
        None => run::build_release(shell)?,
    };
    if !rustix::process::geteuid().is_root() {
        let Options { scenarios, seconds, perf, bpftrace, profile_bee, .. } = options;
        let again = tools::as_root(shell, "env").arg(format!("PATH={}", env::var("PATH")?));
        let again = again.arg(env::current_exe()?).arg("bench").args(scenarios);
        let again = again.args(options.only.iter().map(|label| format!("--only={label}")));
        let again = again.args(options.no_baseline.then_some("--no-baseline"));
        let again = again.args(["--perf", perf, "--bpftrace", bpftrace]);
        let again = again.args(["--profile-bee", profile_bee, "--rperf"]).arg(rperf);
        let again = again.args(
            options.corpus.iter().flat_map(|folder| ["--corpus".as_ref(), folder.as_os_str()]),
        );
        return Ok(again.arg(format!("--seconds={seconds}")).quiet().run()?);
    }

    let command = |program| {
        let mut words = match program {
            Program::Rperf => return Command::new(&rperf),
            Program::Perf => options.perf.split_whitespace(),
            Program::Bpftrace => options.bpftrace.split_whitespace(),
            Program::ProfileBee => options.profile_bee.split_whitespace(),
        };
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words);
        command
    };
    // Asking also lets a wrapper unpack its program before the clock runs.
    let versions =
        [Program::Rperf, Program::Perf, Program::Bpftrace, Program::ProfileBee].map(|program| {
            let output = command(program).arg("--version").output().ok()?;
            output
                .status
                .success()
                .then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
        });
    ensure!(versions[Program::Rperf as usize].is_some(), "{} --version failed", rperf.display());
    report::print_preamble(versions.iter().flatten(), options.seconds)?;

    let is_chosen = |name| options.scenarios.is_empty() || options.scenarios.contains(&name);
    if is_chosen(branches::NAME.to_owned()) {
        let profile = if options.rperf.is_some() { "dev" } else { "release" };
        match options.corpus.as_ref().filter(|_| versions[Program::Perf as usize].is_some()) {
            Some(corpus) => print!("{}", branches::run(shell, corpus, profile, command)?),
            None => println!(
                "\nThe `{}` scenario is skipped: it needs perf and RPERF_CORPUS.",
                branches::NAME
            ),
        }
    }
    if is_chosen(pgo::NAME.to_owned()) {
        match &options.lbr[..] {
            [recording, binary] => {
                print!("{}", pgo::run(shell, &rperf, &options.perf, [recording, binary])?)
            }
            _ => println!("\nThe `{}` scenario is skipped: it needs --lbr.", pgo::NAME),
        }
    }
    if is_chosen(annotate::NAME.to_owned()) {
        print!("{}", annotate::run(shell, &rperf)?);
    }
    if is_chosen(stat::NAME.to_owned()) {
        let perf = versions[Program::Perf as usize].as_ref().map(|_| command(Program::Perf));
        print!("{}", stat::measure(command(Program::Rperf), perf)?);
    }
    if is_chosen(recording::NAME.to_owned()) {
        match versions[Program::Perf as usize] {
            Some(_) => print!("{}", recording::run(command)?),
            None => println!("\nThe `{}` scenario is skipped: it needs perf.", recording::NAME),
        }
    }
    if is_chosen(large::NAME.to_owned()) {
        print!("{}", large::run(command, versions[Program::Perf as usize].is_some())?);
    }
    if is_chosen(felt::NAME.to_owned()) {
        match versions[Program::Perf as usize] {
            Some(_) => print!("{}", felt::run(command, Duration::from_secs(options.seconds))?),
            None => println!("\nThe `{}` scenario is skipped: it needs perf.", felt::NAME),
        }
    }
    if is_chosen(soak::NAME.to_owned()) {
        soak::run(command(Program::Rperf), Duration::from_secs(options.seconds))?;
    }
    if !SCENARIOS.iter().any(|scenario| is_chosen(scenario.name.to_owned())) {
        return Ok(());
    }

    let _statistics = bpf::enable_statistics()?;
    let arena = Arena::create()?;
    let duration = Duration::from_secs(options.seconds);
    let mut failures = 0;
    for scenario in SCENARIOS.iter().filter(|scenario| is_chosen(scenario.name.to_owned())) {
        eprintln!("{}: no profiler", scenario.name);
        let baseline = if options.no_baseline {
            Vec::new()
        } else {
            measure::baseline(&arena, &scenario.workload, duration)?
        };
        let mut rows = Vec::new();
        let is_wanted =
            |label: &str| options.only.is_empty() || options.only.iter().any(|only| only == label);
        for tool in scenario.tools.iter().filter(|tool| is_wanted(tool.label)) {
            eprintln!("{}: {}", scenario.name, tool.label);
            let outcome = if versions[tool.program as usize].is_none() {
                Outcome::Missing
            } else {
                measure::tool(&arena, &scenario.workload, tool, || command(tool.program), duration)?
            };
            if let Outcome::Failed { why, last_words } = &outcome {
                eprintln!("{} {why}. Its last words:\n{last_words}", tool.label);
                failures += usize::from(tool.program == Program::Rperf);
            }
            rows.push((tool, outcome));
        }
        print!("{}", report::Report { scenario, baseline, rows });
    }
    ensure!(failures == 0, "rperf failed in {failures} runs");
    Ok(())
}
