//! The benchmark's own cgroup and scratch folder, and the workload that runs in them.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::scenarios::Workload;
use crate::workspace;

/// Long enough for interpreters to load and for node to compile its hot code.
const WARM_UP: Duration = Duration::from_secs(2);

/// Cleans up when its standard input closes, which happens however the benchmark ends.
const JANITOR: &str = r#"
    trap '' HUP INT TERM
    read -r _
    echo 1 > "$1/cgroup.kill"
    while grep -q 'populated 1' "$1/cgroup.events"; do sleep 0.1; done
    rmdir "$1"
    rm -rf "$2""#;

pub struct Arena {
    /// The cgroup's path below the cgroup root.
    name: String,
    cgroup: PathBuf,
    pub scratch: PathBuf,
    janitor: Child,
}

/// A workload that runs until it is dropped.
pub struct Running<'a> {
    arena: &'a Arena,
    /// Each with the file that grows as it works.
    workers: Vec<(Child, File)>,
}

impl Arena {
    pub fn create() -> Result<Self> {
        let mounts = fs::read_to_string("/proc/mounts")?;
        let mount = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, folder, "cgroup2", ..] => Some(folder),
            _ => None,
        });
        let name = format!("rperf-bench-{}", process::id());
        let cgroup = Path::new(mount.context("cgroup v2 is not mounted")?).join(&name);
        fs::create_dir(&cgroup).with_context(|| format!("cannot make {}", cgroup.display()))?;
        let scratch = tempfile::Builder::new().prefix(&name).rand_bytes(0).tempdir()?.keep();
        let mut janitor = Command::new("sh");
        janitor.args(["-c", JANITOR, "janitor"]).args([&cgroup, &scratch]);
        let janitor = janitor.stdin(Stdio::piped()).process_group(0).spawn()?;
        Ok(Self { name, cgroup, scratch, janitor })
    }

    /// Fills in the placeholders of a tool's argument.
    pub fn expand(&self, argument: &str) -> Result<String> {
        let id = self.cgroup.metadata()?.ino().to_string();
        Ok(argument.replace("{cgroup}", &self.name).replace("{cgroup_id}", &id))
    }

    /// Starts a workload afresh, so that every tool meets it at the same age.
    pub fn start(&self, workload: &Workload) -> Result<Running<'_>> {
        let mut running = Running { arena: self, workers: Vec::new() };
        let count = thread::available_parallelism()?.get().max(workload.workers.len());
        for words in workload.workers.iter().cycle().take(count) {
            let progress = tempfile::tempfile_in(&self.scratch)?;
            let mut members = File::options().write(true).open(self.cgroup.join("cgroup.procs"))?;
            let mut worker = Command::new(words[0]);
            worker.args(&words[1..]).current_dir(workspace().join("bench"));
            worker.env("TMPDIR", &self.scratch).stdin(Stdio::null()).stdout(progress.try_clone()?);
            // SAFETY: the closure makes one write system call, and neither allocates nor locks.
            unsafe { worker.pre_exec(move || members.write_all(b"0")) };
            let worker = worker.process_group(0).spawn();
            let worker = worker.with_context(|| format!("cannot run {}", words[0]))?;
            running.workers.push((worker, progress));
        }
        thread::sleep(WARM_UP);
        Ok(running)
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        _ = self.janitor.wait();
    }
}

impl Running<'_> {
    pub fn first_pid(&self) -> u32 {
        self.workers[0].0.id()
    }

    /// Each worker's units of work per second, while `action` runs.
    pub fn pace_during<T>(&mut self, action: impl FnOnce() -> Result<T>) -> Result<(Vec<f64>, T)> {
        let (before, start) = (self.units()?, Instant::now());
        let result = action()?;
        let (after, seconds) = (self.units()?, start.elapsed().as_secs_f64());
        let pace = |(before, after): (u64, u64)| (after - before) as f64 / seconds;
        Ok((before.into_iter().zip(after).map(pace).collect(), result))
    }

    fn units(&mut self) -> Result<Vec<u64>> {
        let units = self.workers.iter_mut().map(|(worker, progress)| {
            ensure!(worker.try_wait()?.is_none(), "a worker of the workload died");
            Ok(progress.metadata()?.len())
        });
        units.collect()
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if fs::write(self.arena.cgroup.join("cgroup.kill"), "1").is_ok() {
            self.workers.iter_mut().for_each(|(worker, _)| _ = worker.wait());
        }
    }
}
