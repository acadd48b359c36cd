//! The kernel's records of forks, execs, mappings and exits.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Result, anyhow};

use super::explain;
use crate::normalise::{MappedFile, Mapping};
use crate::sys::perf::{Attr, PerfEvent, Subject, abi};
use crate::sys::perf_ring::PerfRing;

const RING_BYTES: usize = 64 * 1024;
/// A mapping's record with the longest possible path.
const LONGEST_RECORD: usize = 4096 + 128;

pub enum Change {
    /// A new process or thread.
    Fork {
        parent: u32,
        parent_thread: u32,
        pid: u32,
        tid: u32,
    },
    Exec {
        pid: u32,
    },
    Map {
        pid: u32,
        mapping: Mapping,
    },
    /// The end of a process's first thread.
    Exit {
        pid: u32,
    },
}

impl Change {
    /// The process whose code it changes. A new thread changes none.
    pub fn changed_process(&self) -> Option<u32> {
        match *self {
            Self::Fork { pid, tid, .. } => (pid == tid).then_some(pid),
            Self::Exec { pid } | Self::Map { pid, .. } | Self::Exit { pid } => Some(pid),
        }
    }
}

pub struct SideBand {
    /// One for each online CPU: a sampled process can map code on any of them.
    rings: Vec<(u32, PerfRing)>,
    /// Read, but newer than the samples drained so far.
    pending: Vec<(u64, Change)>,
    bytes: Vec<u8>,
    /// Since when records may be missing.
    gap: Option<u64>,
}

impl SideBand {
    /// For a CPU: its ring, and the copy that is waited on.
    pub const DESCRIPTORS_EACH: usize = 2;

    /// With [`Subject::Thread`], the records are those of the command that the thread starts next.
    pub fn open(subject: Subject, cpus: impl Iterator<Item = u32>) -> Result<Self> {
        let ring_bytes = RING_BYTES.max(rustix::param::page_size());
        let mut attr = Attr {
            size: size_of::<Attr>() as u32,
            type_: abi::PERF_TYPE_SOFTWARE,
            ..Attr::default()
        };
        attr.config = abi::PERF_COUNT_SW_DUMMY.into();
        attr.sample_type = abi::PERF_SAMPLE_TIME.into();
        attr.clockid = libc::CLOCK_MONOTONIC;
        attr.wakeup_watermark = ring_bytes as u32 / 2;
        let flags =
            [Attr::set_mmap, Attr::set_mmap2, Attr::set_comm, Attr::set_comm_exec, Attr::set_task];
        let more = [Attr::set_sample_id_all, Attr::set_use_clockid, Attr::set_watermark];
        flags.iter().chain(&more).for_each(|set| set(&mut attr, 1));
        if let Subject::Thread(_) = subject {
            [Attr::set_disabled, Attr::set_inherit, Attr::set_enable_on_exec]
                .iter()
                .for_each(|set| set(&mut attr, 1));
        }
        let open = |cpu| {
            let event =
                PerfEvent::open(&attr, subject, Some(cpu), None).map_err(|error| {
                    match (subject, error.kind()) {
                        (Subject::Cgroup(_), std::io::ErrorKind::NotFound) => {
                            explain::cgroup_without_events()
                        }
                        _ => explain::event("dummy", &error),
                    }
                })?;
            let ring = PerfRing::new(event, ring_bytes).map_err(|error| {
                anyhow!("cannot map a perf ring: {error}; raise `ulimit -l` by {} KiB a CPU, or grant CAP_IPC_LOCK", ring_bytes / 1024 + 4)
            })?;
            Ok((cpu, ring))
        };
        Ok(Self {
            rings: cpus.map(open).collect::<Result<_>>()?,
            pending: Vec::new(),
            bytes: Vec::new(),
            gap: None,
        })
    }

    pub fn rings(&self) -> impl Iterator<Item = (u32, BorrowedFd<'_>)> {
        self.rings.iter().map(|(cpu, ring)| (*cpu, ring.event().as_fd()))
    }

    pub fn kernel_bytes(&self) -> usize {
        self.rings.iter().map(|(_, ring)| ring.mapped_bytes()).sum()
    }

    /// Empties the rings, and tells `read_to` each CPU's new position.
    pub fn read(&mut self, mut read_to: impl FnMut(u32, u64)) {
        for (cpu, ring) in &mut self.rings {
            self.bytes.clear();
            read_to(*cpu, ring.take(&mut self.bytes));
            let (mut rest, mut time) = (&self.bytes[..], 0);
            while let Some((record, after)) = split_record(rest) {
                time = record.last_chunk().map_or(0, |bytes| u64::from_ne_bytes(*bytes));
                self.pending.extend(parse(record, time).map(|change| (time, change)));
                rest = after;
            }
            // The kernel reports a loss only with the next record, which may be long in coming.
            if self.bytes.len() + LONGEST_RECORD > ring.mapped_bytes() - rustix::param::page_size()
            {
                self.gap = Some(self.gap.unwrap_or(time).min(time));
            }
        }
    }

    /// The changes up to `time`, in order. Later ones wait: one may have a cause in a ring that
    /// was read just too early.
    pub fn take_until(&mut self, time: u64) -> impl Iterator<Item = (u64, Change)> {
        self.pending.sort_by_key(|(time, _)| *time);
        self.pending.drain(..self.pending.partition_point(|(changed, _)| *changed <= time))
    }

    pub fn pending(&self) -> impl Iterator<Item = &Change> {
        self.pending.iter().map(|(_, change)| change)
    }

    pub fn has_gap(&self) -> bool {
        self.gap.is_some()
    }

    pub fn take_gap(&mut self) -> Option<u64> {
        self.gap.take()
    }
}

fn split_record(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let size = u16::from_ne_bytes(*bytes.get(6..)?.first_chunk()?);
    bytes.split_at_checked(usize::from(size).max(8))
}

fn parse(record: &[u8], time: u64) -> Option<Change> {
    let half = |at: usize| Some(u32::from_ne_bytes(*record.get(at..)?.first_chunk()?));
    let word = |at: usize| Some(u64::from_ne_bytes(*record.get(at..)?.first_chunk()?));
    // Tasks outside rperf's pid namespace have pid 0.
    let pid = half(8).filter(|&pid| pid as i32 > 0)?;
    match half(0)? {
        abi::PERF_RECORD_FORK => {
            Some(Change::Fork { pid, parent: half(12)?, tid: half(16)?, parent_thread: half(20)? })
        }
        abi::PERF_RECORD_EXIT if half(16)? == pid => Some(Change::Exit { pid }),
        abi::PERF_RECORD_COMM if half(4)? & abi::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Some(Change::Exec { pid })
        }
        abi::PERF_RECORD_MMAP2 => {
            let path = record.get(72..)?.split(|&byte| byte == 0).next()?;
            let file =
                MappedFile::new(path, rustix::fs::makedev(half(40)?, half(44)?), word(48)?, time);
            let (start, length) = (word(16)?, word(24)?);
            let mapping = Mapping {
                start,
                end: start.saturating_add(length),
                file_offset: word(32)?,
                since: time,
                file,
            };
            Some(Change::Map { pid, mapping })
        }
        _ => None,
    }
}
