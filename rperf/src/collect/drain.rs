//! One drain: switch every log's halves, catch up with the processes, and read the samples.

use std::time::Duration;

use anyhow::Result;
use rperf_common::fold_log::WOKEN_FOR_NEWS;

use super::programs::Logs;
use super::{Collector, explain};
use crate::profile::Profile;
use crate::sys::process;

const SWEEP_INTERVAL: u64 = 2_000_000_000;
const NAMING_INTERVAL: u64 = 250_000_000;

/// What the halves of one drain had in common.
#[derive(Default)]
struct Drained {
    was_woken_by_news: bool,
    copied_bytes: u64,
}

impl Collector {
    pub(super) fn drain(&mut self, profile: &mut Profile) -> Result<()> {
        self.doorbell.silence();
        // Every sample that stays in the kernel is newer than `began`; every one taken is older than `cutoff`.
        let began = process::now();
        for state in self.logs.regions.states() {
            state.quiet_until.set(u64::MAX);
            state.urgent_from.set(u64::MAX);
            state.take_half();
        }
        let cutoff = process::now();
        let attached = self.follow_processes(cutoff);
        let is_sweep_due = cutoff > self.swept_at + SWEEP_INTERVAL;
        let is_wanted = std::mem::take(&mut self.is_wanted);
        let is_naming_due = is_wanted || is_sweep_due || cutoff > self.named_at + NAMING_INTERVAL;
        if is_naming_due {
            self.reader.locator.tracker.files.jits.follow();
        }
        let drained = self.read_halves(profile);
        if is_wanted || self.reader.backlog.is_due(cutoff) {
            self.reader.backlog.empty_into(profile, self.reader.locator.precision, cutoff);
        }
        if is_naming_due {
            self.resolver.gather(profile);
            self.named_at = cutoff;
        }

        let locator = &mut self.reader.locator;
        locator.tracker.processes.forget_before(began);
        self.pacing.learn(cutoff, drained.was_woken_by_news, locator.tracker.files.findings);
        for state in self.logs.regions.states() {
            state.quiet_until.set(self.pacing.quiet_until(cutoff));
            state.urgent_from.set(self.pacing.urgent_from(cutoff));
        }
        if is_sweep_due {
            locator.tracker.sweep(process::now());
            locator.tracker.files.jits.settle(locator.precision, profile);
            profile.release_dwarf();
            profile.release_binaries();
            locator.kernel.forget_transient();
            self.swept_at = cutoff;
        }
        locator.tracker.files.trouble.take().inspect(|why| profile.note(why));
        if self.are_kernel_names_hidden && locator.has_kernel_samples {
            profile.note(&explain::hidden_kernel_names());
        }
        if let Some(feed) = self.reader.stacks.as_mut().and_then(|stacks| stacks.feed.as_mut()) {
            let is_allowed = feed.charge(drained.copied_bytes, self.logs.places.len());
            self.logs.allow_copies(is_allowed);
        }
        profile.duration +=
            Duration::from_nanos(cutoff - std::mem::replace(&mut self.drained_at, cutoff));
        attached
    }

    fn follow_processes(&mut self, cutoff: u64) -> Result<()> {
        let (tracker, mut positions) = (&mut self.reader.locator.tracker, Vec::new());
        tracker.side_band.read(|cpu, position| positions.push((cpu, position)));
        // The programs trust the tables of processes again once the rings count as read.
        if let Some(feed) = self.reader.stacks.as_mut().and_then(|stacks| stacks.feed.as_mut()) {
            feed.begin_drain(cutoff);
            tracker.side_band.pending().for_each(|change| feed.retire(change));
            if tracker.side_band.has_gap() {
                feed.retire_all();
            }
        }
        for (cpu, position) in positions {
            if let Ok(slot) = self.logs.places.binary_search_by_key(&cpu, |place| place.cpu) {
                self.logs.regions.state(slot).side_band_read.set(position);
            }
        }
        let mut attached = Ok(());
        tracker.catch_up(cutoff, |parent_thread, tid, time| {
            if attached.is_ok() {
                attached = self.attacher.on_fork(
                    &mut self.events,
                    &self.plan.machine,
                    parent_thread,
                    tid,
                    time,
                );
            }
        });
        attached
    }

    fn read_halves(&mut self, profile: &mut Profile) -> Drained {
        let (Logs { regions, places, .. }, mut drained) = (&mut self.logs, Drained::default());
        for (slot, &place) in places.iter().enumerate() {
            let mut log = regions.idle_half(slot);
            if log.head.tallies[..self.unsampled.len()].iter().all(|tally| tally.runs == 0) {
                continue;
            }
            self.attacher.close_duplicates(&mut self.events, log.records());
            self.reader.read(
                log.records(),
                place,
                |root| self.attacher.is_redundant(root),
                profile,
            );
            let accounts = self.unsampled.iter_mut().zip(&mut profile.layout.events);
            for (tally, (unsampled, event)) in log.head.tallies.iter().zip(accounts) {
                unsampled.saw(place.core_type, tally.runs, tally.period);
                event.parts[place.core_type].iter_mut().for_each(|part| part.lost += tally.lost);
                self.overhead.runs += tally.runs;
                self.overhead.filtered += tally.filtered;
            }
            self.overhead.bpf_seconds += log.head.run_nanoseconds as f64 / 1e9;
            self.overhead.unfinished_walks += u64::from(log.head.misses);
            drained.was_woken_by_news |= log.head.woken_for & WOKEN_FOR_NEWS != 0;
            drained.copied_bytes += 8 * u64::from(log.head.copied_words);
            log.clear();
        }
        drained
    }
}
