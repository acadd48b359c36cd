//! What rperf reads from `/proc`: only what no record has told it.

use std::fs;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use rustix::process::Pid;
use rustix::time::{ClockId, clock_gettime};

use super::process;

/// Whether `/proc` shows rperf's own pid namespace. If not, its pids mean other processes.
pub fn is_ours() -> bool {
    static IS_OURS: OnceLock<bool> = OnceLock::new();
    *IS_OURS.get_or_init(|| {
        status_field("self", "NSpid").is_some_and(|pids| pids.split_whitespace().count() == 1)
    })
}

pub fn status_field(task: impl std::fmt::Display, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{task}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

/// Whether one of a task's sets of signals, such as `SigIgn`, holds this one.
pub fn has_signal(task: impl std::fmt::Display, set: &str, signal: i32) -> bool {
    let mask = status_field(task, set).and_then(|mask| u128::from_str_radix(&mask, 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

pub fn exists(pid: u32) -> bool {
    Pid::from_raw(pid as i32)
        .is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

pub fn is_running(tid: u32) -> bool {
    status_field(tid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// Refuses a target that does not exist.
pub fn check_running(pids: &[u32], tids: &[u32]) -> Result<()> {
    ensure!(
        is_ours(),
        "/proc belongs to another pid namespace; mount this one's, as `unshare --mount-proc` does"
    );
    for (task, kind) in
        pids.iter().map(|pid| (pid, "process")).chain(tids.iter().map(|tid| (tid, "thread")))
    {
        ensure!(
            threads(*task).into_iter().any(is_running),
            "there is no {kind} {task}; check the id with `ps`"
        );
    }
    Ok(())
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn all() -> Vec<u32> {
    numbered_entries("/proc")
}

pub fn comm(tid: u32) -> Option<Vec<u8>> {
    let mut name = fs::read(format!("/proc/{tid}/comm")).ok()?;
    name.pop();
    Some(name)
}

pub fn parent(pid: u32) -> Option<u32> {
    Some(Stat::of(pid)?.0[1] as u32)
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// A thread of the process that has not exited. The main one's entries are empty once it has.
pub fn running_thread(pid: u32) -> Option<u32> {
    if is_running(pid) { Some(pid) } else { threads(pid).into_iter().find(|&tid| is_running(tid)) }
}

/// The numbers in `/proc/PID/stat`.
pub struct Stat(Vec<u64>);

impl Stat {
    pub fn of(pid: impl std::fmt::Display) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok().filter(|_| is_ours())?;
        // The name, in brackets, can hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let fields = stat.rsplit_once(") ")?.1.split(' ').take(20);
        let numbers: Vec<u64> = fields.map(|field| field.parse().unwrap_or(0)).collect();
        (numbers.len() == 20).then_some(Self(numbers))
    }

    /// User and system time, with those of the children that have been waited for.
    pub fn cpu_times(&self) -> [Duration; 2] {
        [11, 12].map(|own| of_ticks(self.0[own] + self.0[own + 2]))
    }
}

fn of_ticks(ticks: u64) -> Duration {
    Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32
}

/// When a process started.
#[derive(Clone, Copy)]
pub struct Start {
    /// Since the boot.
    pub ticks: u64,
    /// On the clock of samples, and up to a tick early.
    pub time: u64,
}

impl Start {
    pub fn of(pid: u32) -> Option<Self> {
        let ticks = Stat::of(pid)?.0[19];
        let age = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
        let age = age.saturating_sub(of_ticks(ticks)).as_nanos() as u64;
        Some(Self { ticks, time: process::now().saturating_sub(age) })
    }
}

/// Who is whose child, among all processes but rperf.
#[derive(Default)]
pub struct Tree {
    known: HashSet<u32>,
    children: HashMap<u32, Vec<u32>>,
}

impl Tree {
    /// Adds the processes that have appeared since the last call.
    pub fn update(&mut self) -> &Self {
        for pid in all() {
            if pid != std::process::id() && self.known.insert(pid) {
                self.children.entry(parent(pid).unwrap_or(0)).or_default().push(pid);
            }
        }
        self
    }

    /// These processes and all their descendants, each once, parents first.
    pub fn family(&self, pids: &[u32]) -> Vec<u32> {
        let mut family: indexmap::IndexSet<u32> = pids.iter().copied().collect();
        let mut next = 0;
        while let Some(pid) = family.get_index(next) {
            family.extend(self.children.get(pid).into_iter().flatten());
            next += 1;
        }
        family.into_iter().collect()
    }
}

pub fn with_descendants(pids: &[u32]) -> Vec<u32> {
    Tree::default().update().family(pids)
}

/// The process of a thread.
pub fn process_of(tid: u32) -> Option<u32> {
    status_field(tid, "Tgid")?.parse().ok()
}
