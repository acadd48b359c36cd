//! The `felt` scenario: the time that a busy program loses to sampling, with the profiler's own.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};

use super::arena::Arena;
use super::measure::{self, Outcome};
use super::report::write_table;
use super::scenarios::{PERF_TUI, Program, TUI, Tool, Workload, top};

pub const NAME: &str = "felt";

const WATCHERS: Workload = Workload {
    workers: &[&["sh", "build_and_run.sh", "clock_watcher.c"]],
    names: &["clock_watcher", "vdso"],
};
/// What a byte from a watcher stands for.
const UNIT_SECONDS: f64 = 100e-6;

const DEFAULTS: &[&[&str]] = &[&["top", "-e", "cpu-clock", "-G", "{cgroup}"]];
/// perf and rperf, and how many times less the second is to cost.
const PAIRS: [(&str, [Tool; 2], Option<f64>); 2] = [
    ("both at 4 kHz", [PERF_TUI, TUI], None),
    (
        "defaults",
        [top("perf top", Program::Perf, DEFAULTS), top("rperf top", Program::Rperf, DEFAULTS)],
        Some(4.0),
    ),
];

pub fn run(command: impl Fn(Program) -> Command, duration: Duration) -> Result<String> {
    let arena = Arena::create()?;
    let percent_taken =
        |pace: &[f64]| 100.0 * UNIT_SECONDS * pace.iter().sum::<f64>() / pace.len() as f64;
    let anyway = percent_taken(&measure::baseline(&arena, &WATCHERS, duration)?);
    let mut rows = Vec::new();
    for (rate, tools, target) in &PAIRS {
        let mut of_perf = None;
        for tool in tools {
            eprintln!("{NAME}: {}, {rate}", tool.label);
            let outcome =
                measure::tool(&arena, &WATCHERS, tool, || command(tool.program), duration)?;
            let Outcome::Measured(cost) = outcome else { bail!("{} failed", tool.label) };
            let interrupts = percent_taken(&cost.pace) - anyway;
            let own = 100.0 * cost.cpu.div_duration_f64(duration) / cost.pace.len() as f64;
            let times = *of_perf.get_or_insert(interrupts + own) / (interrupts + own);
            let verdict =
                |least: f64| format!("{least}x: {}", if times >= least { "yes" } else { "**no**" });
            let mut row = vec![tool.label.to_owned(), (*rate).to_owned()];
            row.extend([interrupts, own, interrupts + own].map(|percent| format!("{percent:.2}%")));
            row.push(format!("{times:.1}x"));
            row.extend(target.filter(|_| tool.program == Program::Rperf).map(verdict));
            rows.push(row);
        }
    }
    let mut text = format!(
        "\n### What a busy program feels\n\nShares of each busy CPU, beyond the {anyway:.2}% that interrupts take anyway.\n\n"
    );
    write_table(
        &mut text,
        &["Tool", "Rate", "Interrupts", "Own CPU", "Both", "Times less", "Target"],
        &rows,
    )?;
    Ok(text)
}
