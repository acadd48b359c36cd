//! Attaches to running processes without missing a child or counting one twice.
//!
//! A child inherits its parent's events early in `fork` and becomes visible late, so nothing shows
//! whether a child that appears just after the attach has them. Such a child is attached to as
//! well. If its samples then arrive through two events, the newer one is closed.

use std::collections::hash_map::Entry;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use rperf_common::fold_log::{Record, Records};

use super::events::{Events, Reach};
use super::side_band::SideBand;
use super::tracker::Tracker;
use super::{explain, procfs};
use crate::machine::Machine;
use crate::sys::perf::Subject;
use crate::sys::process;

/// No fork takes this long.
const SETTLING_NANOSECONDS: u64 = 2_000_000_000;

struct Attached {
    at: u64,
    /// A thread makes one child at a time, so only its first after `at` can have begun before.
    has_forked_since: bool,
}

#[derive(Default)]
pub struct Attacher {
    threads: HashMap<u32, Attached>,
    started: u64,
    redundant: HashSet<u64>,
}

impl Attacher {
    /// Side-band records must already be flowing, so that each task is either listed or announced.
    pub fn start(
        events: &mut Events,
        machine: &Machine,
        tracker: &mut Tracker,
        pids: &[u32],
        tids: &[u32],
    ) -> Result<Self> {
        procfs::check_running(pids, tids)?;
        let mut attacher = Self::default();
        let family = if pids.is_empty() { Vec::new() } else { procfs::with_descendants(pids) };
        let threads: Vec<u32> = family.iter().copied().flat_map(procfs::threads).collect();
        let rings = SideBand::DESCRIPTORS_EACH * machine.online.len();
        explain::check_room((threads.len() + tids.len()) * events.descriptors_each() + rings)?;
        threads
            .into_iter()
            .try_for_each(|tid| attacher.attach(events, machine, tid, Reach::Descendants))?;
        tids.iter().try_for_each(|&tid| attacher.attach(events, machine, tid, Reach::Alone))?;
        let owners = tids.iter().filter_map(|tid| procfs::status_field(tid, "Tgid")?.parse().ok());
        family.into_iter().chain(owners).for_each(|pid| tracker.meet(pid));
        attacher.started = process::now();
        Ok(attacher)
    }

    fn attach(
        &mut self,
        events: &mut Events,
        machine: &Machine,
        tid: u32,
        reach: Reach,
    ) -> Result<()> {
        if let Entry::Vacant(entry) = self.threads.entry(tid) {
            events.attach(machine, Subject::Thread(tid), reach)?;
            // The children of a single thread are never wanted.
            let at = if reach == Reach::Alone { 0 } else { process::now() };
            entry.insert(Attached { at, has_forked_since: reach == Reach::Alone });
        }
        Ok(())
    }

    /// How soon to look for doubtful children again, while there can be any.
    pub fn next_look(&self, now: u64) -> Option<u64> {
        let age = now - self.started;
        (age < SETTLING_NANOSECONDS && !self.threads.is_empty()).then_some(age / 4 + 500_000)
    }

    pub fn on_fork(
        &mut self,
        events: &mut Events,
        machine: &Machine,
        parent_thread: u32,
        tid: u32,
        time: u64,
    ) -> Result<()> {
        let Some(parent) = self.threads.get_mut(&parent_thread) else { return Ok(()) };
        let is_doubtful =
            time <= parent.at || !std::mem::replace(&mut parent.has_forked_since, true);
        if is_doubtful && time < self.started + SETTLING_NANOSECONDS {
            self.attach(events, machine, tid, Reach::Descendants)?;
        }
        Ok(())
    }

    /// Closes events that duplicate an inherited one, as one CPU's records show.
    pub fn close_duplicates(&mut self, events: &mut Events, records: Records) {
        if self.threads.len() < 2 {
            return;
        }
        let mut oldest = HashMap::default();
        for record in records {
            let Record::Context { identity, presence, .. } = record else { continue };
            let root = identity.root_event;
            let known = oldest
                .entry((identity.global_tid, presence.task.image, identity.event))
                .or_insert(root);
            let newer = root.max(*known);
            *known = root.min(*known);
            if newer != *known && !self.is_redundant(newer) {
                self.redundant.extend(events.detach(newer));
            }
        }
    }

    pub fn is_redundant(&self, root_event: u64) -> bool {
        self.redundant.contains(&root_event)
    }
}
