//! The cost of `stat` itself: each tool counts `true`, many times and in turns.

use std::fmt::{self, Display, Formatter};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Pid;

use super::report::write_table;
use super::terminal::{cpu_time, wait};

pub const NAME: &str = "stat";
const RUNS: usize = 301;
const TIMES_FASTER: f64 = 2.0;

#[derive(Clone, Copy)]
struct Times {
    wall: Duration,
    cpu: Duration,
}

/// Medians.
pub struct Report {
    rperf: Times,
    perf: Option<Times>,
}

pub fn measure(mut rperf: Command, mut perf: Option<Command>) -> Result<Report> {
    for command in [Some(&mut rperf), perf.as_mut()].into_iter().flatten() {
        command.args(["stat", "true"]).env("PERF_CONFIG", "/dev/null").stderr(Stdio::null());
    }
    let (mut ours, mut perfs) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        ours.push(run(&mut rperf)?);
        perfs.extend(perf.as_mut().map(run).transpose()?);
    }
    Ok(Report { rperf: median(&ours), perf: perf.map(|_| median(&perfs)) })
}

fn run(command: &mut Command) -> Result<Times> {
    let start = Instant::now();
    let ending = wait(Pid::from_child(&command.spawn()?), 0)?;
    let wall = start.elapsed();
    ensure!(matches!(ending, Some((0, _))), "{command:?} failed");
    Ok(Times { wall, cpu: ending.map(|(_, usage)| cpu_time(&usage)).unwrap_or_default() })
}

fn median(runs: &[Times]) -> Times {
    let of = |figure: fn(&Times) -> Duration| {
        *runs.iter().map(figure).collect::<Vec<_>>().select_nth_unstable(runs.len() / 2).1
    };
    Times { wall: of(|times| times.wall), cpu: of(|times| times.cpu) }
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n### Counting `true`\n\nMedians of {RUNS} runs of each tool, in turns.\n")?;
        let row = |tool: &str, times: Option<Times>| {
            let milliseconds = |time: Duration| format!("{:.2} ms", time.as_secs_f64() * 1e3);
            match times {
                Some(Times { wall, cpu }) => {
                    vec![tool.into(), milliseconds(wall), milliseconds(cpu)]
                }
                None => vec![tool.into(), "not installed".into()],
            }
        };
        let rows = [row("rperf stat", Some(self.rperf)), row("perf stat", self.perf)];
        write_table(out, &["Tool", "Wall time", "CPU time"], &rows)?;
        writeln!(out)?;
        let (figure, is_met) = self.perf.map_or(("not measured".into(), ""), |perf| {
            let wall = perf.wall.div_duration_f64(self.rperf.wall);
            let cpu = perf.cpu.div_duration_f64(self.rperf.cpu);
            (
                format!("{wall:.1}x ({cpu:.1}x less CPU)"),
                if wall >= TIMES_FASTER { "yes" } else { "**no**" },
            )
        });
        let verdict = vec![
            "rperf stat".into(),
            format!("at least {TIMES_FASTER}x as fast"),
            figure,
            is_met.into(),
        ];
        write_table(out, &["Tool", "Target", "Measured", "Met"], &[verdict])
    }
}
