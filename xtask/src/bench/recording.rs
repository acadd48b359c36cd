//! The `report` scenario: rperf and perf each read the same large recording with call chains.

use std::env;
use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use serde_json::Value;

use super::report::write_table;
use super::scenarios::Program;
use super::terminal::{cpu_time, wait};
use crate::{target_dir, workspace};

pub const NAME: &str = "report";

const LEAST_SAMPLES: u64 = 600_000;
/// Far above the usual rate, so that recording takes seconds.
const FREQUENCY: &str = "90000";
const SHORT_SECONDS: u64 = 3;
pub const LONG_SECONDS: u64 = 30;
const RUNS: usize = 3;

struct Form {
    label: &'static str,
    arguments: &'static [&'static str],
    times_less_cpu: f64,
}

const FORMS: [Form; 2] = [
    Form {
        label: "flat",
        arguments: &["--stdio", "--no-children", "-g", "none"],
        times_less_cpu: 10.0,
    },
    Form { label: "default", arguments: &["--stdio"], times_less_cpu: 10.0 },
];

pub struct Recording {
    pub path: PathBuf,
    samples: u64,
    bytes: u64,
}

/// CPU time and peak RSS.
type Cost = (Duration, u64);

pub struct Report {
    recordings: [Recording; 2],
    /// For each form: perf and rperf on the first recording, and rperf on the longer one.
    costs: Vec<[Cost; 3]>,
}

/// No settings or cached files of the user's sway the figures.
pub fn without_settings(command: impl Fn(Program) -> Command) -> impl Fn(Program) -> Command {
    move |program| {
        let mut command = command(program);
        command.env("PERF_CONFIG", "/dev/null").env("DEBUGINFOD_URLS", "");
        let cache = target_dir().join("bench/build-ids");
        command.env("PERF_BUILDID_DIR", &cache).stdin(Stdio::null());
        if program == Program::Perf {
            command.arg("--buildid-dir").arg(cache);
        }
        command
    }
}

pub fn run(command: impl Fn(Program) -> Command) -> Result<Report> {
    let command = &without_settings(command);
    let short = record(command, SHORT_SECONDS)?;
    ensure!(
        short.samples >= LEAST_SAMPLES,
        "{} has only {} samples; remove it, and check kernel.perf_event_max_sample_rate",
        short.path.display(),
        short.samples
    );
    let long = record(command, LONG_SECONDS)?;
    let measure = |program, form: &Form, recording: &Recording| {
        let run = |_| {
            let mut report = command(program);
            report.arg("report").args(form.arguments).arg("-i").arg(&recording.path);
            cost_of(report.stdout(Stdio::null()).stderr(Stdio::null()))
        };
        let costs = (0..RUNS).map(run).collect::<Result<Vec<_>>>()?;
        costs.into_iter().min().context("no runs")
    };
    let costs = FORMS.iter().map(|form| {
        eprintln!("{NAME}: {}", form.label);
        Ok([
            measure(Program::Perf, form, &short)?,
            measure(Program::Rperf, form, &short)?,
            measure(Program::Rperf, form, &long)?,
        ])
    });
    Ok(Report { costs: costs.collect::<Result<_>>()?, recordings: [short, long] })
}

/// Records only if an earlier run has not.
pub fn record(command: impl Fn(Program) -> Command, seconds: u64) -> Result<Recording> {
    let path = super::large_inputs::kept(&format!("mixed-{seconds}.data"), |unfinished| {
        eprintln!("{NAME}: recording for {seconds} s");
        let mut perf = command(Program::Perf);
        perf.args(["record", "-q", "-g", "-e", "cpu-clock", "-F", FREQUENCY, "-m", "4M", "-o"]);
        // perf puts its own folder first in the PATH of what it starts.
        let search_path = format!("PATH={}", env::var("PATH")?);
        perf.arg(unfinished).args(["--", "/usr/bin/env", &search_path, "sh"]);
        perf.arg(workspace().join("bench/mixed.sh"));
        ensure!(perf.arg(seconds.to_string()).status()?.success(), "perf record failed");
        Ok(())
    })?;
    let mut rperf = command(Program::Rperf);
    let output =
        rperf.args(["report", "--json", "--sort=comm", "--no-children"]).arg(&path).output()?;
    let report: Value = serde_json::from_slice(&output.stdout).context("rperf report failed")?;
    let samples = report["tables"][0]["samples"].as_u64().context("the recording is empty")?;
    Ok(Recording { samples, bytes: path.metadata()?.len(), path })
}

pub fn cost_of(command: &mut Command) -> Result<Cost> {
    let ending = wait(Pid::from_child(&command.spawn()?), 0)?;
    let (_, usage) =
        ending.filter(|(status, _)| *status == 0).with_context(|| format!("{command:?} failed"))?;
    Ok((cpu_time(&usage), usage.ru_maxrss as u64 * 1024))
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let [short, long] = &self.recordings;
        let growth = long.samples as f64 / short.samples as f64;
        let (mut rows, mut verdicts) = (Vec::new(), Vec::new());
        for (form, &[perf, rperf, longer]) in FORMS.iter().zip(&self.costs) {
            for (tool, recording, (cpu, rss)) in
                [("perf", short, perf), ("rperf", short, rperf), ("rperf", long, longer)]
            {
                rows.push(vec![
                    format!("{tool} report {}", form.arguments.join(" ")),
                    recording.samples.to_string(),
                    mebibytes(recording.bytes),
                    format!("{:.3} s", cpu.as_secs_f64()),
                    mebibytes(rss),
                ]);
            }
            let mut judge = |target: String, ratio: f64, is_met: bool| {
                let verdict = if is_met { "yes" } else { "**no**" };
                verdicts.push(vec![
                    form.label.into(),
                    target,
                    format!("{ratio:.2}x"),
                    verdict.into(),
                ]);
            };
            let (least, times_less) = (form.times_less_cpu, perf.0.div_duration_f64(rperf.0));
            judge(format!("at least {least}x less CPU"), times_less, times_less >= least);
            let share = rperf.1 as f64 / perf.1 as f64;
            judge("at most 0.5x perf's memory".into(), share, share <= 0.5);
            let slower = longer.0.div_duration_f64(rperf.0);
            judge(
                format!("CPU grows no more than the samples, {growth:.1}x"),
                slower,
                slower <= growth,
            );
        }
        writeln!(out, "\n### Reading perf.data\n\nThe best of {RUNS} runs.\n")?;
        write_table(out, &["Tool", "Samples", "File", "CPU", "Peak RSS"], &rows)?;
        writeln!(out)?;
        write_table(out, &["Report", "Target", "Measured", "Met"], &verdicts)
    }
}
