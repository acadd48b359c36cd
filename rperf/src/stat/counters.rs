//! Opens the counting events, and reads them.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use foldhash::{HashMap, HashSet};

use super::Plan;
use super::tally::{Raw, Snapshot};
use crate::machine::{CpuSet, Encoding, Modifiers};
use crate::sys::perf::{self, Attr, PerfEvent, Subject, abi};
use crate::sys::{explain, procfs};
use crate::target::Scope;

/// One PMU's part of one event in one place. All the target's threads add to it.
struct Cell {
    blank: Raw,
    encoding: usize,
    cpus: CpuSet,
    is_supported: bool,
}

#[derive(Clone, Copy)]
enum Role {
    /// Counts nothing. Software events never wait for a counter, so its running time is the target's
    /// time on its CPU.
    Clock {
        cgroup: usize,
        cpu: u32,
    },
    Cell(usize),
}

struct Open {
    handle: PerfEvent,
    role: Role,
    starts_at_exec: bool,
}

/// Something to open every event on.
#[derive(Clone, Copy)]
struct Source<'a> {
    subject: Subject<'a>,
    cgroup: usize,
    inherit: bool,
    starts_at_exec: bool,
}

pub struct Counters {
    cells: Vec<Cell>,
    /// For each source its clocks, then its events with each leader ahead of its group.
    open: Vec<Open>,
    has_clocks: bool,
}

impl Source<'_> {
    fn open(
        &self,
        (encoding, modifiers): (&Encoding, &Modifiers),
        cpu: Option<u32>,
        leader: Option<&Open>,
    ) -> io::Result<PerfEvent> {
        let mut attr = perf::attr(encoding, modifiers);
        attr.set_inherit(self.inherit.into());
        attr.set_enable_on_exec(self.starts_at_exec.into());
        // Precision concerns samples, and x86 refuses it without them.
        attr.set_precise_ip(0);
        let open =
            |attr: &Attr| PerfEvent::open(attr, self.subject, cpu, leader.map(|it| &it.handle));
        perf::open_best(attr, modifiers, open).map(|(_, event)| event)
    }

    fn is_thread(&self) -> bool {
        matches!(self.subject, Subject::Thread(_))
    }
}

impl Counters {
    /// Opens the plan's events, stopped. Those that may not count kernel code gain `:u` in the plan.
    pub fn open(plan: &mut Plan, scope: &Scope) -> Result<Self> {
        let follows_tasks = matches!(scope, Scope::Command | Scope::Tasks { .. });
        let has_clocks = plan.is_uneven() && *scope != Scope::Machine;
        let cells = cells(plan, has_clocks && follows_tasks);
        let mut counters = Self { cells, open: Vec::new(), has_clocks };
        let machine =
            Source { subject: Subject::Everyone, cgroup: 0, inherit: false, starts_at_exec: false };
        counters.check_room(plan, plan.cgroups.len().max(1), follows_tasks)?;
        match scope {
            Scope::Machine => counters.attach(plan, machine)?,
            // The command inherits these from rperf, in which they never start.
            Scope::Command => {
                let subject = Subject::Thread(0);
                counters.attach(
                    plan,
                    Source { subject, inherit: true, starts_at_exec: true, ..machine },
                )?;
            }
            Scope::Tasks { pids, tids } => {
                let threads = threads(pids, tids, plan.inherit)?;
                counters.check_room(plan, threads.len(), true)?;
                for (tid, inherit) in threads {
                    counters.attach(
                        plan,
                        Source { subject: Subject::Thread(tid), inherit, ..machine },
                    )?;
                }
            }
            Scope::Cgroups(folders) => {
                for (cgroup, path) in folders.iter().enumerate() {
                    let folder = File::open(path)
                        .with_context(|| format!("cannot open {}", path.display()))?;
                    let subject = Subject::Cgroup(folder.as_fd());
                    counters.attach(plan, Source { subject, cgroup, ..machine })?;
                }
            }
        }
        Ok(counters)
    }

    /// Refuses at once if so many threads or cgroups would take more descriptors than rperf may have.
    fn check_room(&self, plan: &Plan, sources: usize, are_threads: bool) -> Result<()> {
        let cells = self.cells.iter().filter(|cell| cell.blank.cgroup == 0);
        let each = cells.map(|cell| cell.descriptors(plan, are_threads, self.has_clocks).len());
        let clocks = plan.places.iter().filter(|_| self.has_clocks).map(|place| place.cpus.len());
        explain::check_room(sources * each.chain(clocks).sum::<usize>())
    }

    fn attach(&mut self, plan: &mut Plan, source: Source) -> Result<()> {
        if self.has_clocks {
            self.open_clocks(plan, source)?;
        }
        let mut leaders: HashMap<_, usize> = HashMap::default();
        for (index, cell) in self.cells.iter_mut().enumerate() {
            let event = &plan.events[cell.blank.event];
            let is_uncore = plan.is_uncore(event);
            if cell.blank.cgroup != source.cgroup || is_uncore && cell.is_supported {
                continue;
            }
            let source = match is_uncore {
                true => Source {
                    subject: Subject::Everyone,
                    inherit: false,
                    starts_at_exec: false,
                    ..source
                },
                false => source,
            };
            let encoding = &event.encodings[cell.encoding];
            let cpus = cell.descriptors(plan, source.is_thread(), self.has_clocks);
            let group = event.group.map(|group| (group, is_uncore.then_some(encoding.kind)));
            for cpu in cpus {
                let leader = leaders.get(&(group, cpu)).map(|&at| &self.open[at]);
                let Some(handle) = open_cell(plan, cell, source, cpu, leader)? else { continue };
                if group.is_some() {
                    leaders.entry((group, cpu)).or_insert(self.open.len());
                }
                cell.is_supported = true;
                let starts_at_exec = source.starts_at_exec;
                self.open.push(Open { handle, role: Role::Cell(index), starts_at_exec });
            }
        }
        Ok(())
    }

    fn open_clocks(&mut self, plan: &Plan, source: Source) -> Result<()> {
        let config = [abi::PERF_COUNT_SW_DUMMY.into(), 0, 0, 0];
        let dummy =
            Encoding { pmu: String::new(), kind: abi::PERF_TYPE_SOFTWARE, config, cpus: None };
        let unprivileged =
            Modifiers { exclude_kernel: true, exclude_hv: true, ..Modifiers::default() };
        for cpu in plan.places.iter().flat_map(|place| place.cpus.iter()) {
            match source.open((&dummy, &unprivileged), Some(cpu), None) {
                Ok(handle) => {
                    let role = Role::Clock { cgroup: source.cgroup, cpu };
                    self.open.push(Open { handle, role, starts_at_exec: source.starts_at_exec });
                }
                Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENODEV)) => {}
                Err(error) => return Err(explain::event("that times each core type", &error)),
            }
        }
        Ok(())
    }

    /// Backwards, so that a group starts as one and no clock runs ahead of its counters.
    pub fn start(&self) -> io::Result<()> {
        let waiting = self.open.iter().rev().filter(|open| !open.starts_at_exec);
        waiting.map(|open| &open.handle).try_for_each(PerfEvent::enable)
    }

    pub fn read(&self, plan: &Plan, elapsed: Duration) -> io::Result<Snapshot> {
        let mut raws: Vec<Raw> = self.cells.iter().map(|cell| cell.blank).collect();
        let mut clocks = HashMap::<(usize, u32), u64>::default();
        for open in &self.open {
            let reading = open.handle.read()?;
            match open.role {
                Role::Clock { cgroup, cpu } => {
                    *clocks.entry((cgroup, cpu)).or_default() += reading.running
                }
                Role::Cell(index) => {
                    raws[index].is_evicted |= reading.is_evicted;
                    raws[index].count += reading.count;
                    raws[index].running += reading.running;
                    raws[index].wanted += reading.enabled;
                }
            }
        }
        let mut later_clocks = HashMap::<(usize, u32), u64>::default();
        for open in &self.open {
            if let Role::Clock { cgroup, cpu } = open.role {
                *later_clocks.entry((cgroup, cpu)).or_default() += open.handle.read()?.running;
            }
        }
        let time_on = |clocks: &HashMap<_, u64>, cgroup: usize, cpus: &CpuSet| -> u64 {
            cpus.iter().filter_map(|cpu| clocks.get(&(cgroup, cpu))).sum()
        };
        let supported = raws.into_iter().zip(&self.cells).filter(|(_, cell)| cell.is_supported);
        let raws = supported.map(|(raw, cell)| {
            let event = &plan.events[raw.event];
            if event.is_software && event.group.is_none() {
                // It needs no counter, so it never waits for one.
                return Raw { wanted: raw.running, ..raw };
            }
            let [wanted, later] =
                [&clocks, &later_clocks].map(|clocks| time_on(clocks, raw.cgroup, &cell.cpus));
            if raw.is_clocked {
                Raw { wanted, lag: later.saturating_sub(wanted), ..raw }
            } else {
                raw
            }
        });
        let clocked = if self.has_clocks { plan.cgroups.len().max(1) } else { 0 };
        let times = |cgroup| {
            plan.places.iter().map(|place| time_on(&clocks, cgroup, &place.cpus)).collect()
        };
        Ok(Snapshot { elapsed, raws: raws.collect(), times: (0..clocked).map(times).collect() })
    }
}

fn cpus_of(encoding: &Encoding, among: &CpuSet) -> CpuSet {
    encoding.cpus.as_ref().map_or_else(|| among.clone(), |cpus| cpus.intersection(among))
}

impl Cell {
    /// The CPU of each descriptor that one source takes; `None` follows a thread over all.
    fn descriptors(&self, plan: &Plan, is_thread: bool, has_clocks: bool) -> Vec<Option<u32>> {
        let event = &plan.events[self.blank.event];
        // Each descriptor is copied at each fork, so one follows the thread wherever that gives
        // the same count. The members of a group must agree on their CPU.
        let follows = is_thread
            && self.cpus == cpus_of(&event.encodings[self.encoding], &plan.online)
            && !(event.group.is_some() && has_clocks);
        if follows { vec![None] } else { self.cpus.iter().map(Some).collect() }
    }
}

fn cells(plan: &Plan, tasks_are_clocked: bool) -> Vec<Cell> {
    let mut cells = Vec::new();
    for cgroup in 0..plan.cgroups.len().max(1) {
        for (index, event) in plan.events.iter().enumerate() {
            let is_clocked = tasks_are_clocked && !plan.is_uncore(event);
            for (encoding, details) in event.encodings.iter().enumerate() {
                cells.extend((0..plan.places.len()).map(|place| Cell {
                    blank: Raw { cgroup, event: index, place, is_clocked, ..Raw::default() },
                    encoding,
                    cpus: plan.cpus_of(event, details, place),
                    is_supported: false,
                }));
            }
        }
    }
    cells.retain(|cell| !cell.cpus.is_empty());
    cells
}

/// `None` if the PMU lacks the event, or the thread has gone.
fn open_cell(
    plan: &mut Plan,
    cell: &Cell,
    source: Source,
    cpu: Option<u32>,
    leader: Option<&Open>,
) -> Result<Option<PerfEvent>> {
    let event = &mut plan.events[cell.blank.event];
    let form = (&event.encodings[cell.encoding], &event.modifiers);
    let error = match source.open(form, cpu, leader) {
        Ok(handle) => return Ok(Some(handle)),
        Err(error) => error,
    };
    if explain::is_unsupported(&error) || error.raw_os_error() == Some(libc::ESRCH) {
        if leader.is_some() && source.open(form, cpu, None).is_ok() {
            bail!(
                "{} does not fit in its group; make the group smaller, or drop its braces",
                event.name
            );
        }
        return Ok(None);
    }
    let name = event.name.clone();
    let is_refused = error.kind() == io::ErrorKind::PermissionDenied;
    if is_refused && source.is_thread() && !cell.is_supported && event.restrict_to_user_code() {
        plan.is_user_code_only = true;
        return open_cell(plan, cell, source, cpu, leader);
    }
    Err(explain::event(&name, &error))
}

/// Each thread to attach to, and whether its later children count too. All are listed before any is
/// attached to, so that none is counted both by inheritance and on its own.
fn threads(pids: &[u32], tids: &[u32], inherit: bool) -> Result<Vec<(u32, bool)>> {
    procfs::check_running(pids, tids)?;
    let family =
        if inherit && !pids.is_empty() { procfs::with_descendants(pids) } else { pids.to_vec() };
    let of_processes = family.into_iter().flat_map(procfs::threads).map(|tid| (tid, inherit));
    let mut threads: Vec<_> = of_processes.chain(tids.iter().map(|&tid| (tid, false))).collect();
    let mut seen = HashSet::default();
    threads.retain(|&(tid, _)| seen.insert(tid));
    Ok(threads)
}
