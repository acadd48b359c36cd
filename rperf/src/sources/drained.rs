//! What a drain takes from the kernel, still undecoded, and its decoding on another thread.

use std::convert::Infallible;
use std::time::Duration;

use foldhash::HashMap;

use super::ring::RingDecoder;
use super::side_band::SIDE_BAND;
use super::{Lost, Sink, bpf};
use crate::machine::Rate;
use crate::perf::Event;
use crate::perf::order::Queue;
use crate::profile::{Count, EventPart, Overhead, Profile};

/// The figures of a profile's header, for some time of a run.
#[derive(Default)]
pub struct Accounts {
    pub duration: Duration,
    /// By event and core type.
    pub parts: HashMap<(u16, u16), EventPart>,
    pub notes: Vec<String>,
    /// Each event's rate, if that has changed.
    pub rates: Option<Vec<Rate>>,
    /// Of the whole run so far.
    pub overhead: Option<Overhead>,
}

impl Accounts {
    pub fn part(&mut self, event: usize, core_type: usize) -> &mut EventPart {
        self.parts.entry((event as u16, core_type as u16)).or_default()
    }

    pub fn note(&mut self, note: &str) {
        if !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.to_owned());
        }
    }

    pub fn add(&mut self, later: Self) {
        self.duration += later.duration;
        later.parts.iter().for_each(|(key, part)| self.parts.entry(*key).or_default().add(part));
        later.notes.iter().for_each(|note| self.note(note));
        self.rates = later.rates.or(self.rates.take());
        self.overhead = later.overhead.or(self.overhead);
    }

    pub fn add_to(&self, profile: &mut Profile) {
        profile.duration += self.duration;
        for (&(event, core_type), part) in &self.parts {
            let parts = &mut profile.layout.events[usize::from(event)].parts;
            parts[usize::from(core_type)].iter_mut().for_each(|sum| sum.add(part));
        }
        self.notes.iter().for_each(|note| profile.note(note));
    }
}

#[derive(Default)]
pub struct Drained {
    /// Every sample that stays in the kernel is newer than `began`. Every one that was taken is
    /// older than `cutoff`, and so is every side-band record that has to be applied first.
    pub began: u64,
    pub cutoff: u64,
    pub accounts: Accounts,
    /// Whether a process may have to be looked at before it exits, or the kernel waits for rules.
    pub(super) is_pressing: bool,
    pub(super) records: Queue,
    pub(super) lost: Vec<Lost>,
    pub(super) halves: Vec<bpf::Half>,
    /// By event and core type, time in the kernel that could be counted but not sampled.
    pub(super) kernel_time: Vec<((u16, u16), Count)>,
}

impl Drained {
    pub fn bytes(&self) -> usize {
        self.records.bytes() + self.halves.iter().map(bpf::Half::bytes).sum::<usize>()
    }
}

pub struct Decoder {
    /// Records that are newer than the last cutoff: one may have its cause in a ring that was
    /// read just too early.
    waiting: Queue,
    lost: Vec<Lost>,
    pub(super) logs: Option<bpf::LogDecoder>,
    pub(super) rings: Option<RingDecoder>,
    /// How many records it has read.
    pub records: u64,
}

impl Decoder {
    pub(super) fn new(logs: Option<bpf::LogDecoder>, rings: Option<RingDecoder>) -> Self {
        Self { waiting: Queue::default(), lost: Vec::new(), logs, rings, records: 0 }
    }

    /// Tells `sink` all that a drain holds, and gives back its accounts.
    pub fn decode(&mut self, drained: Drained, sink: &mut impl Sink) -> Accounts {
        let Drained { cutoff, accounts, records, lost, halves, kernel_time, .. } = drained;
        self.waiting.append(records);
        self.lost.extend(lost);
        let start = |lost: &Lost| match *lost {
            Lost::Between(gap) => gap.first,
            Lost::OfProcess { until, .. } => until,
            Lost::Unknown => 0,
        };
        self.lost.sort_by_key(start);
        while let Some(&lost) = self.lost.first().filter(|lost| start(lost) <= cutoff) {
            self.release(start(&lost), sink);
            sink.lost(self.lost.remove(0));
        }
        self.release(cutoff, sink);
        if let Some(logs) = &mut self.logs {
            self.records += halves.iter().map(|half| logs.decode(half, sink)).sum::<u64>();
        }
        if let Some(rings) = &mut self.rings {
            kernel_time
                .into_iter()
                .for_each(|(part, count)| rings.add_kernel_time(part, count, sink));
        }
        accounts
    }

    fn release(&mut self, time: u64, sink: &mut impl Sink) {
        let Ok(()) = self.waiting.release::<Infallible>(time, |time, record, event| {
            match (&mut self.rings, Event::parse(record)) {
                (Some(rings), _) if event != SIDE_BAND => {
                    self.records += 1;
                    rings.sample(time, record, event, sink);
                }
                (Some(rings), Some(event)) => rings.replay.event(time, event, sink),
                (None, Some(event)) => sink.event(time, event),
                (_, None) => {}
            }
            Ok(())
        });
    }
}
