//! The open sampling events, each with its program attached.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::choose::Chosen;
use super::explain;
use crate::machine::{CpuSet, Machine};
use crate::sys::perf::{Attr, PerfEvent, Subject};

/// How far an event reaches beyond the thread that it is opened on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Alone,
    Descendants,
    /// Only the command that the thread starts next, from its exec on.
    Command,
}

struct Open {
    handle: PerfEvent,
    /// An event that is open only to lead this one.
    auxiliary: Option<PerfEvent>,
    event: usize,
    is_clock: bool,
    /// `None` if it follows a thread across core types.
    core_type: Option<usize>,
    /// The thread that it was opened on.
    tid: Option<u32>,
}

/// What an event's descriptors have counted.
#[derive(Clone, Default)]
pub struct Counted {
    pub total: u64,
    pub by_core_type: HashMap<usize, u64>,
    pub descriptors: u64,
}

impl Counted {
    fn add(&mut self, open: &Open) {
        let reading = open.handle.read().unwrap_or_default();
        // A throttled clock drops the time for which it was stopped, though it stays "running".
        let count = if open.is_clock { reading.running } else { reading.count };
        self.total += count;
        self.descriptors += 1;
        if let Some(core_type) = open.core_type {
            *self.by_core_type.entry(core_type).or_default() += count;
        }
    }
}

pub struct Events {
    open: Vec<Open>,
    pub chosen: Vec<Chosen>,
    programs: Vec<OwnedFd>,
    closed: Vec<Counted>,
    /// `-C`.
    only_cpus: Option<CpuSet>,
}

impl Events {
    pub fn new(chosen: Vec<Chosen>, programs: Vec<OwnedFd>, only_cpus: Option<CpuSet>) -> Self {
        Self {
            open: Vec::new(),
            closed: vec![Counted::default(); chosen.len()],
            chosen,
            programs,
            only_cpus,
        }
    }

    /// Starts every event on `subject`. A thread that has just exited is no error.
    pub fn attach(&mut self, machine: &Machine, subject: Subject, reach: Reach) -> Result<()> {
        let first = self.open.len();
        let mut leaders = HashMap::default();
        let tid = if let Subject::Thread(tid) = subject { Some(tid) } else { None };
        for (index, chosen) in self.chosen.iter().enumerate() {
            let attrs = chosen.attrs.iter().zip(&chosen.leaders);
            for (encoding, (attr, auxiliary)) in chosen.event.encodings.iter().zip(attrs) {
                let allowed = self.only_cpus.as_ref().unwrap_or(&machine.online);
                let cpus = encoding
                    .cpus
                    .as_ref()
                    .map_or_else(|| allowed.clone(), |cpus| cpus.intersection(allowed));
                // These events need no ring, so one descriptor can follow a thread over all CPUs.
                let follows = tid.is_some() && self.only_cpus.is_none();
                let places: Vec<Option<u32>> =
                    if follows { vec![None] } else { cpus.iter().map(Some).collect() };
                for cpu in places {
                    let group = chosen.event.group.map(|group| (group, &encoding.pmu, cpu));
                    let leader = group
                        .and_then(|group| leaders.get(&group))
                        .map(|&at: &usize| &self.open[at].handle);
                    let open = |mut attr: Attr, leader: Option<&PerfEvent>| {
                        attr.set_inherit((reach != Reach::Alone).into());
                        attr.set_enable_on_exec((reach == Reach::Command).into());
                        PerfEvent::open(&attr, subject, cpu, leader)
                    };
                    let auxiliary = auxiliary.map(|attr| open(attr, None)).transpose();
                    let opened = auxiliary.and_then(|auxiliary| {
                        let handle = open(*attr, auxiliary.as_ref().or(leader))?;
                        handle.set_program(self.programs[index].as_fd())?;
                        Ok((handle, auxiliary))
                    });
                    let (handle, auxiliary) = match opened {
                        Err(error) if has_gone(&error, cpu) => continue,
                        opened => {
                            opened.map_err(|error| explain::event(&chosen.event.name, &error))?
                        }
                    };
                    leaders.extend(
                        group
                            .filter(|group| !leaders.contains_key(group))
                            .map(|group| (group, self.open.len())),
                    );
                    let core_type = cpu.map(|cpu| machine.core_type_of(cpu));
                    let is_clock = chosen.event.is_clock;
                    self.open.push(Open {
                        handle,
                        auxiliary,
                        event: index,
                        is_clock,
                        core_type,
                        tid,
                    });
                }
            }
        }
        if reach != Reach::Command {
            let mut handles = self.open[first..]
                .iter()
                .flat_map(|open| [&open.handle].into_iter().chain(&open.auxiliary));
            handles.try_for_each(PerfEvent::enable)?;
        }
        Ok(())
    }

    /// How many descriptors each attached thread takes.
    pub fn descriptors_each(&self) -> usize {
        let encodings: usize = self
            .chosen
            .iter()
            .map(|chosen| chosen.attrs.len() + chosen.leaders.iter().flatten().count())
            .sum();
        encodings * self.only_cpus.as_ref().map_or(1, CpuSet::len)
    }

    /// Closes all events of the thread on which the one with this id was opened, and gives their ids.
    pub fn detach(&mut self, id: u64) -> HashSet<u64> {
        let id_of = |open: &Open| open.handle.id().unwrap_or(0);
        let Some(tid) = self.open.iter().rfind(|open| id_of(open) == id).map(|open| open.tid)
        else {
            return HashSet::from_iter([id]);
        };
        let closing = self.open.extract_if(.., |open| open.tid == tid);
        closing.inspect(|open| self.closed[open.event].add(open)).map(|open| id_of(&open)).collect()
    }

    pub fn counted(&self) -> Vec<Counted> {
        let mut counted = self.closed.clone();
        self.open.iter().for_each(|open| counted[open.event].add(open));
        counted
    }

    pub fn stop(&self) {
        for open in &self.open {
            open.handle.disable().ok();
        }
    }
}

/// The thread exited, or the CPU went offline, since it was listed.
fn has_gone(error: &io::Error, cpu: Option<u32>) -> bool {
    error.raw_os_error() == Some(libc::ESRCH)
        || (cpu.is_some() && error.raw_os_error() == Some(libc::ENODEV))
}
