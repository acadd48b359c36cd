//! Whether the agent's memory and descriptors level off while processes and programs come and go.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::arena::Arena;
use super::scenarios::Workload;
use super::terminal::Session;

pub const NAME: &str = "soak";
const CHURN: Workload = Workload { workers: &[&["sh", "churn.sh"]], names: &[] };
const PROCESSES_PER_PROGRAM: f64 = 100.0;
const READINGS: usize = 20;
/// An idle agent drains every ten seconds, and takes a few drains to let go of a file.
const SETTLING_SECONDS: u32 = 60;

struct Reading {
    megabytes: f64,
    descriptors: usize,
    deleted: usize,
}

impl Reading {
    fn of(session: &Session) -> Result<Self> {
        let folder = format!("/proc/{}", session.pid);
        let status = fs::read_to_string(format!("{folder}/status"))?;
        let resident =
            status.split_once("VmRSS:").and_then(|(_, rest)| rest.split_whitespace().next());
        let kibibytes: f64 = resident.context("the agent has ended")?.parse()?;
        let links = fs::read_dir(format!("{folder}/fd"))?.flatten();
        let open: Vec<_> = links.filter_map(|link| fs::read_link(link.path()).ok()).collect();
        let maps = fs::read_to_string(format!("{folder}/maps"))?;
        let mapped = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        let held = open.iter().filter_map(|path| path.to_str()).chain(mapped);
        let deleted: std::collections::HashSet<_> =
            held.filter(|path| path.ends_with(" (deleted)")).collect();
        Ok(Self { megabytes: kibibytes * 1024e-6, descriptors: open.len(), deleted: deleted.len() })
    }

    fn print(&self, when: &str) {
        println!("| {when} | {:.1} MB | {} | {} |", self.megabytes, self.descriptors, self.deleted);
    }
}

pub fn run(mut rperf: Command, duration: Duration) -> Result<()> {
    let arena = Arena::create()?;
    rperf
        .args(["agent", "-G", &arena.expand("{cgroup}")?, "--dir"])
        .arg(arena.scratch.join("history"));
    let session = Session::start(rperf, CHURN.names)?;
    let mut running = arena.start(&CHURN)?;
    println!("\n## The agent, while processes and programs come and go\n");
    println!("| After | RSS | Descriptors | Deleted files held |\n|---|---|---|---|");
    let step = duration / READINGS as u32;
    let read = |number| {
        sleep(step);
        let when = format!("{:.0} s", step.as_secs_f64() * number as f64);
        Reading::of(&session).inspect(|reading| reading.print(&when))
    };
    let (pace, readings) =
        running.pace_during(|| (1..=READINGS).map(read).collect::<Result<Vec<_>>>())?;
    drop(running);
    let (mut settled, mut waited) = (Reading::of(&session)?, 0);
    while settled.deleted > 0 && waited < SETTLING_SECONDS {
        sleep(Duration::from_secs(1));
        (settled, waited) = (Reading::of(&session)?, waited + 1);
    }
    settled.print(&format!("{waited} s without work"));
    ensure!(session.finish()?.is_clean, "the agent ended with an error");

    let programs = pace.iter().sum::<f64>() * duration.as_secs_f64();
    let processes = programs * PROCESSES_PER_PROGRAM;
    // The peaks of the second and of the last quarter.
    let peaks = |figure: fn(&Reading) -> f64| {
        let peak = |quarter: &[Reading]| quarter.iter().map(figure).fold(0.0, f64::max);
        (peak(&readings[READINGS / 4..READINGS / 2]), peak(&readings[3 * READINGS / 4..]))
    };
    let (memory, open) = (peaks(|one| one.megabytes), peaks(|one| one.descriptors as f64));
    println!("\n| Target | Measured | Met |\n|---|---|---|");
    for (target, figure, is_met) in [
        (
            "100,000 processes and 1,000 programs",
            format!("{processes:.0} and {programs:.0}"),
            programs >= 1000.0,
        ),
        (
            "RSS grows at most 10%",
            format!("{:.1} to {:.1} MB", memory.0, memory.1),
            memory.1 <= 1.1 * memory.0,
        ),
        (
            "descriptors grow by at most 16",
            format!("{} to {}", open.0, open.1),
            open.1 <= open.0 + 16.0,
        ),
        ("no deleted file is held at the end", settled.deleted.to_string(), settled.deleted == 0),
    ] {
        println!("| {target} | {figure} | {} |", if is_met { "yes" } else { "**no**" });
    }
    Ok(())
}
