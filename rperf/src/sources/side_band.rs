//! Reads the kernel's records of forks, execs, mappings and exits from a ring on each CPU.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
use foldhash::{HashMap, HashSet};

use super::coverage::Attachment;
use super::{Lost, Span};
use crate::machine::CpuSet;
use crate::perf::Event;
use crate::perf::order::Queue;
use crate::perf::record::Record;
use crate::sys::perf::{Attr, PerfEvent, abi};
use crate::sys::perf_ring::PerfRing;
use crate::sys::poller::Poller;
use crate::sys::{explain, process};

pub const RING_BYTES: usize = 64 * 1024;
/// A mapping's record with the longest possible path.
const LONGEST_RECORD: usize = 4096 + 128;
/// Records that find this much waiting are lost.
const MAX_UNREAD_BYTES: usize = 32 << 20;
/// In place of an event's index, in a queue that holds samples too.
pub const SIDE_BAND: u16 = u16::MAX;
/// The poller's bits for samples, and for side-band records, that are filling their buffers.
pub const SAMPLES_READY: u64 = 2;
pub const RECORDS_READY: u64 = 16;
/// Up to so many records wait for the next samples, which saves waking the later stages.
const IDLE_BYTES: usize = 256 << 10;

/// A ring on each CPU, which all events of one kind on that CPU write to.
pub struct Rings {
    pub by_cpu: BTreeMap<u32, PerfRing>,
    data_bytes: usize,
    poller: Poller,
    ready_bit: u64,
}

impl Rings {
    pub fn new(data_bytes: usize, poller: Poller, ready_bit: u64) -> Self {
        let data_bytes = data_bytes.max(rustix::param::page_size());
        Self { by_cpu: BTreeMap::new(), data_bytes, poller, ready_bit }
    }

    pub fn connect(&mut self, event: &PerfEvent, cpu: u32) -> Result<()> {
        let failed = |error| explain::io("share a perf ring", error);
        if let Some(ring) = self.by_cpu.get(&cpu) {
            return event.set_output(ring.event()).map_err(failed);
        }
        let ring = PerfRing::new(event.try_clone().map_err(failed)?, self.data_bytes);
        let kib = self.data_bytes / 1024 + 4;
        let ring = ring.map_err(|error| {
            anyhow!("cannot map a perf ring: {error}; raise `ulimit -l` by {kib} KiB a CPU, or grant CAP_IPC_LOCK")
        })?;
        self.poller.add(ring.event().as_fd(), self.ready_bit).map_err(failed)?;
        self.by_cpu.insert(cpu, ring);
        Ok(())
    }

    pub fn kernel_bytes(&self) -> usize {
        self.by_cpu.values().map(PerfRing::mapped_bytes).sum()
    }
}

/// What a record changed in a process's mappings.
#[derive(Clone, Copy)]
pub enum Change {
    /// The process began, or began another program.
    Everything,
    Range {
        start: u64,
        end: u64,
    },
}

pub struct SideBand {
    pub rings: Rings,
    open: HashMap<Attachment, Vec<PerfEvent>>,
    /// Read from the rings, and not yet part of a drain.
    unread: Queue,
    lost: Vec<Lost>,
    /// The time, pid and change of the records that have been read, until they have been applied.
    changes: VecDeque<(u64, u32, Change)>,
    pub forks: u64,
}

/// The thread that reads a process's mappings must know of every change up to that moment.
#[derive(Clone)]
pub struct SharedSideBand(Arc<Mutex<SideBand>>);

impl SharedSideBand {
    pub(super) fn new(poller: Poller) -> Self {
        let (open, unread, lost, changes) = Default::default();
        let rings = Rings::new(RING_BYTES, poller, RECORDS_READY);
        Self(Arc::new(Mutex::new(SideBand { rings, open, unread, lost, changes, forks: 0 })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, SideBand> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// All that has happened to a process's mappings from `time` until now.
    pub fn changes_since(&self, pid: u32, time: u64) -> Vec<Change> {
        let mut side_band = self.lock();
        side_band.read(|_, _| ());
        let is_wanted = |change: &&(u64, u32, Change)| change.0 > time && change.1 == pid;
        side_band.changes.iter().filter(is_wanted).map(|change| change.2).collect()
    }

    pub fn forget_before(&self, time: u64) {
        let changes = &mut self.lock().changes;
        changes.drain(..changes.iter().take_while(|change| change.0 < time).count());
    }
}

fn attr() -> Attr {
    let mut attr =
        Attr { size: size_of::<Attr>() as u32, type_: abi::PERF_TYPE_SOFTWARE, ..Attr::default() };
    attr.config = abi::PERF_COUNT_SW_DUMMY.into();
    attr.sample_type = abi::PERF_SAMPLE_TIME.into();
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr.wakeup_watermark = RING_BYTES as u32 / 8 * 3;
    let records =
        [Attr::set_mmap, Attr::set_mmap2, Attr::set_comm, Attr::set_comm_exec, Attr::set_task];
    let form = [Attr::set_sample_id_all, Attr::set_use_clockid, Attr::set_watermark];
    // The records are the same, and this way an ordinary user may ask for them.
    let state = [Attr::set_disabled, Attr::set_exclude_kernel, Attr::set_exclude_hv];
    records.iter().chain(&form).chain(&state).for_each(|set| set(&mut attr, 1));
    attr
}

/// Fails if no event can be opened there.
pub fn probe(attachment: &Attachment, cpu: u32) -> io::Result<()> {
    attachment.open(attr(), cpu, None).map(drop)
}

impl SideBand {
    /// Leaves only these attachments watched, on all of `cpus`: a process can map code on any.
    pub(super) fn cover(&mut self, wanted: &[Attachment], cpus: &CpuSet) -> Result<()> {
        for attachment in wanted {
            if self.open.contains_key(attachment) {
                continue;
            }
            let mut events = Vec::new();
            for cpu in cpus.iter() {
                let opened = attachment.open(attr(), cpu, None).map_err(|error| {
                    match (attachment, error.kind()) {
                        (Attachment::Cgroup { .. }, io::ErrorKind::NotFound) => {
                            explain::cgroup_without_events()
                        }
                        _ => explain::event("dummy", &error),
                    }
                });
                let Some(event) = opened? else { continue };
                self.rings.connect(&event, cpu)?;
                attachment.enable(&event)?;
                events.push(event);
            }
            self.open.insert(attachment.clone(), events);
        }
        // A ring keeps its first event open.
        let kept: HashSet<&Attachment> = wanted.iter().collect();
        let unwanted = self.open.extract_if(|attachment, _| !kept.contains(attachment));
        unwanted.flat_map(|(_, events)| events).for_each(|event| _ = event.disable());
        Ok(())
    }

    /// Empties the rings, and tells `read_to` each CPU's new position.
    pub(super) fn read(&mut self, mut read_to: impl FnMut(u32, u64)) {
        for (&cpu, ring) in &mut self.rings.by_cpu {
            let (mut last_kept, has_room) = (None, self.unread.bytes() < MAX_UNREAD_BYTES);
            let (position, bytes) = ring.read(|bytes| {
                for record in Record::all(bytes) {
                    let time = record.body.last_chunk().map_or(0, |it| u64::from_ne_bytes(*it));
                    last_kept = if has_room { Some(time) } else { last_kept.or(Some(time - 1)) };
                    let (pid, change) = match Event::parse(record).filter(|_| has_room) {
                        Some(Event::Fork { child, .. }) => {
                            self.forks += 1;
                            (child.pid, child.is_main_thread().then_some(Change::Everything))
                        }
                        Some(Event::Comm { task, is_exec, .. }) => {
                            (task.pid, is_exec.then_some(Change::Everything))
                        }
                        Some(Event::Mmap { task, mmap }) => {
                            (task.pid, Some(Change::Range { start: mmap.start, end: mmap.end }))
                        }
                        Some(Event::Exit { task }) => (task.pid, None),
                        _ => continue,
                    };
                    // Tasks outside rperf's pid namespace have no pid.
                    if pid as i32 > 0 {
                        self.unread.push(time, record, SIDE_BAND);
                        self.changes.extend(change.map(|change| (time, pid, change)));
                    }
                }
            });
            read_to(cpu, position);
            // The kernel reports a loss only with the next record, which may be long in coming.
            let is_full = bytes + LONGEST_RECORD > ring.data_bytes();
            if let Some(first) = last_kept.filter(|_| is_full || !has_room) {
                let last = process::now();
                match self.lost.last_mut() {
                    Some(Lost::Between(gap)) if !has_room => gap.last = last,
                    _ => self.lost.push(Lost::Between(Span { first, last })),
                }
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unread.bytes() == 0 && self.lost.is_empty()
    }

    pub(super) fn can_wait(&self) -> bool {
        self.unread.bytes() < IDLE_BYTES && self.lost.is_empty()
    }

    pub(super) fn lose(&mut self, lost: Lost) {
        self.lost.push(lost);
    }

    pub(super) fn take(&mut self) -> (Queue, Vec<Lost>) {
        (std::mem::take(&mut self.unread), std::mem::take(&mut self.lost))
    }
}
