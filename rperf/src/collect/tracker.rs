//! Keeps the table of live processes true, from side-band records and, where those end, from `/proc`.

use super::files::{Files, Holder};
use super::procfs;
use super::side_band::{Change, SideBand};
use crate::normalise::{AddressSpace, Image, Processes, Span};
use crate::sys::process;

const SECOND: u64 = 1_000_000_000;

pub struct Tracker {
    pub side_band: SideBand,
    pub processes: Processes,
    pub files: Files,
}

/// A thread, and the time in which it gave some samples.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub pid: u32,
    pub tid: u32,
    pub image: u64,
    pub span: Span,
}

impl Sighting {
    /// Whether the task is idle or outside rperf's pid namespace, and so has no mappings to find.
    fn is_foreign(self) -> bool {
        self.pid == 0
    }
}

impl Holder {
    fn new(seen: Sighting, image: &Image) -> Self {
        Self { pid: seen.pid, tid: seen.tid, time: seen.span.last, ancestors: image.ancestors }
    }
}

impl Tracker {
    pub fn new(side_band: SideBand) -> Self {
        Self { side_band, processes: Processes::default(), files: Files::default() }
    }

    /// Applies the records up to `time`, and tells `on_fork` of each parent thread, child and time.
    pub fn catch_up(&mut self, time: u64, mut on_fork: impl FnMut(u32, u32, u64)) {
        for (time, change) in self.side_band.take_until(time) {
            match change {
                Change::Fork { parent, parent_thread, pid, tid } => {
                    on_fork(parent_thread, tid, time);
                    if pid == tid {
                        self.processes.fork(parent, pid, time);
                        self.files.jits.on_fork(pid, time);
                    }
                }
                Change::Exec { pid } => self.processes.exec(pid, time),
                Change::Map { pid, mapping } => self.processes.map(pid, mapping),
                Change::Exit { pid } => self.processes.exit(pid, time),
            }
        }
        if let Some(since) = self.side_band.take_gap() {
            self.processes.doubt_since(since);
        }
    }

    /// Reads a target's mappings at once: one that sleeps now may wake, work and exit between drains.
    pub fn meet(&mut self, pid: u32) {
        let now = process::now();
        self.look(Sighting { pid, tid: pid, image: 0, span: Span { first: now, last: now } });
    }

    /// Learns all that may be needed about a sampled process, while it still exists.
    pub fn secure(&mut self, seen: Sighting) {
        if seen.is_foreign() {
            return;
        }
        if !self.image(seen).is_complete {
            self.look(seen);
        }
        let image = self.processes.at(seen.pid, seen.span.last);
        if std::mem::take(&mut image.has_new_mappings) && image.until.is_none() {
            let holder = Holder::new(seen, image);
            for mapping in image.space.mappings().iter().filter(|mapping| mapping.since > 0) {
                self.files.code(mapping, holder);
            }
        }
    }

    /// The mappings that a user-mode sample is to be looked up in.
    pub fn space(&mut self, seen: Sighting) -> (AddressSpace, Holder) {
        if !seen.is_foreign() && *self.image(seen).identity.get_or_insert(seen.image) != seen.image
        {
            // The process has execed, or its pid has been reused, and no record said so.
            let image =
                Image { since: seen.span.first, identity: Some(seen.image), ..Image::default() };
            self.processes.begin(seen.pid, image);
            self.look(seen);
        }
        let image = self.image(seen);
        (image.space.clone(), Holder::new(seen, image))
    }

    /// After a sample outside all mappings: `mremap` has no record. Tells whether it looked.
    pub fn look_again(&mut self, seen: Sighting) -> bool {
        let is_due = !seen.is_foreign() && self.image(seen).looked_at + SECOND < seen.span.last;
        if is_due {
            self.look(seen);
        }
        is_due
    }

    /// Whether the process still runs this program, and no change to it is waiting.
    pub fn is_current(&mut self, seen: Sighting) -> bool {
        self.image(seen).until.is_none()
            && self.side_band.pending().all(|change| change.changed_process() != Some(seen.pid))
    }

    fn image(&mut self, seen: Sighting) -> &mut Image {
        self.processes.at(seen.pid, seen.span.last)
    }

    fn look(&mut self, seen: Sighting) {
        let now = process::now();
        let image = self.image(seen);
        (image.is_complete, image.looked_at) = (true, now);
        let (has_ended, forked) =
            (image.until.is_some(), image.is_fork.then_some((image.ancestors[0], image.since)));
        let mut found = if has_ended { Vec::new() } else { procfs::mappings(seen.tid, now) };
        // What was read must not be newer than the samples.
        self.side_band.read(|_, _| ());
        for change in self.side_band.pending() {
            match change {
                Change::Exec { pid } if *pid == seen.pid => found.clear(),
                Change::Fork { tid, .. } if *tid == seen.tid => found.clear(),
                Change::Map { pid, mapping } if *pid == seen.pid => {
                    found.retain(|old| old.end <= mapping.start || mapping.end <= old.start);
                }
                _ => {}
            }
        }
        if let Some((parent, time)) = forked.filter(|&(parent, _)| found.is_empty() && parent != 0)
        {
            let parent = Sighting {
                pid: parent,
                tid: parent,
                image: 0,
                span: Span { first: time, last: time },
            };
            if !self.image(parent).is_complete {
                self.look(parent);
            }
            found.extend(
                self.image(parent)
                    .space
                    .mappings()
                    .iter()
                    .filter(|mapping| mapping.since < time)
                    .cloned(),
            );
        }
        let space = &mut self.image(seen).space;
        found.into_iter().for_each(|mapping| space.fill(mapping));
    }

    /// Drops what belongs to processes that have gone, seen or not.
    pub fn sweep(&mut self, now: u64) {
        self.processes.retain(procfs::exists, now);
        self.files.evict(now);
    }
}
