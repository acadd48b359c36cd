//! One timed run of one tool on one workload.

use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::arena::Arena;
use super::footprint::Footprint;
use super::recording::cost_of;
use super::scenarios::{Tool, Workload};
use super::terminal::Session;

pub enum Outcome {
    Measured(Cost),
    Missing,
    Failed { why: &'static str, last_words: String },
}

#[derive(Default)]
pub struct Cost {
    pub duration: Duration,
    /// User and system time, start-up and exit included.
    pub cpu: Duration,
    pub peak_rss: u64,
    pub footprint: Footprint,
    pub first_rows: Option<Duration>,
    /// Each worker's units of work per second.
    pub pace: Vec<f64>,
    /// The size of what it wrote.
    pub file_bytes: u64,
    pub percent_lost: Option<f64>,
}

impl Cost {
    pub fn cpu_with_bpf(&self) -> Duration {
        self.cpu + self.footprint.bpf_time
    }

    /// Peak RSS plus kernel memory, with pages that are in both counted once.
    pub fn memory(&self) -> u64 {
        self.peak_rss
            + self.footprint.kernel_bytes.saturating_sub(self.footprint.resident_kernel_bytes)
    }
}

/// Each worker's units of work per second with no profiler. Empty if the workload does no work.
pub fn baseline(arena: &Arena, workload: &Workload, duration: Duration) -> Result<Vec<f64>> {
    if workload.names.is_empty() {
        return Ok(Vec::new());
    }
    let wait = || {
        thread::sleep(duration);
        Ok(())
    };
    Ok(arena.start(workload)?.pace_during(wait)?.0)
}

pub fn tool(
    arena: &Arena,
    workload: &Workload,
    tool: &Tool,
    program: impl Fn() -> Command,
    duration: Duration,
) -> Result<Outcome> {
    // A folder of its own takes any recording, and no settings of the user's sway the figures.
    let folder = tempfile::tempdir_in(&arena.scratch)?;
    let [mut command, mut second] = [program(), program()];
    for command in [&mut command, &mut second] {
        command.current_dir(&folder).env("PERF_CONFIG", "/dev/null").env("DEBUGINFOD_URLS", "");
    }
    let mut running = arena.start(workload)?;
    for argument in tool.arguments.concat() {
        command.arg(arena.expand(argument)?.replace("{pid}", &running.first_pid().to_string()));
    }
    let (pace, session) = running.pace_during(|| {
        let session = Session::start(command, workload.names)?;
        thread::sleep(duration);
        Ok(session)
    })?;
    let footprint = Footprint::read(session.pid);
    let ending = session.finish()?;

    drop(running);
    let first_rows = ending.screen.first_rows;
    let why = if !ending.is_clean {
        "ended early or with an error"
    } else if tool.shows_rows && !workload.names.is_empty() && first_rows.is_none() {
        "showed no rows of the workload"
    } else {
        let (mut cpu, mut peak_rss, footprint) = (ending.cpu, ending.peak_rss, footprint?);
        let file_bytes = folder
            .path()
            .read_dir()?
            .map(|file| Ok(file?.metadata()?.len()))
            .sum::<Result<u64>>()?;
        if !tool.afterwards.is_empty() {
            let (more_cpu, rss) =
                cost_of(second.args(tool.afterwards).stdout(Stdio::null()).stderr(Stdio::null()))?;
            (cpu, peak_rss) = (cpu + more_cpu, peak_rss.max(rss));
        }
        let (shown, lost) = (ending.screen.samples, ending.screen.lost);
        let percent_lost = (shown > 0).then(|| 100.0 * lost as f64 / (shown + lost) as f64);
        return Ok(Outcome::Measured(Cost {
            duration,
            cpu,
            peak_rss,
            footprint,
            first_rows,
            pace,
            file_bytes,
            percent_lost,
        }));
    };
    let last_words = String::from_utf8_lossy(&ending.screen.tail).replace('\x1b', "^[");
    Ok(Outcome::Failed { why, last_words })
}
