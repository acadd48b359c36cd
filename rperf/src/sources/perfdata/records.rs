//! Hands a recording's records to a sink, and keeps the accounts that its header needs.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;

use super::events::Events;
use super::features::Features;
use super::layout;
use crate::machine::IBS_OP;
use crate::perf::Event;
use crate::perf::record::{Mode, Record};
use crate::perf::sample::Sample;
use crate::profile::{Detail, Layout};
use crate::sources::replay::{Recorded, Replay};
use crate::sources::{Comm, Lost, Sink};

/// How far the reading has come, and what it has to remember by now.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub input_bytes: u64,
    /// The number of records so far. It is their time too, as not every recording has a clock.
    pub records: u64,
    /// The bytes of the records that may have left a name behind.
    pub named_bytes: u64,
    pub threads: usize,
    pub counters: usize,
    pub has_stacks: bool,
}

/// What is known only once all records have been read.
pub struct Summary {
    pub layout: Layout,
    /// For each recorded event that has samples to show, its event and core type in the layout.
    pub indices: Vec<Option<(u16, u16)>>,
    /// By `:TID`, the name that a thread got after its first samples.
    pub late_names: HashMap<Comm, Comm>,
    pub started: Option<SystemTime>,
    pub duration: Duration,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// The threads of a few CPUs take turns, so this many stay looked up.
const RECENT_THREADS: usize = 61;

/// All that a sink's thread depends on: the generation, the cgroup, then pid, tid, CPU and event.
type ThreadKey = (u64, u64, [u32; 4]);

pub(super) struct Records<'a, S: Sink> {
    pub events: Events,
    pub features: Rc<RefCell<Features>>,
    pub progress: Progress,
    pub has_trace: bool,
    sink: &'a mut S,
    /// Is called after each record, and may refuse the recording.
    check: &'a mut dyn FnMut(&mut S, &Progress) -> Result<()>,
    detail: Detail,
    replay: Replay,
    recent_threads: [Option<(ThreadKey, S::Thread)>; RECENT_THREADS],
    /// The last count of each counter that samples read, by id and thread.
    counts: HashMap<(u64, u32), u64>,
    /// The times of the first and the last sample.
    times: (u64, u64),
    unreadable: u64,
    in_guests: u64,
}

impl<'a, S: Sink> Records<'a, S> {
    pub fn new(
        events: Events,
        features: Rc<RefCell<Features>>,
        detail: Detail,
        sink: &'a mut S,
        check: &'a mut dyn FnMut(&mut S, &Progress) -> Result<()>,
    ) -> Self {
        let mut records = Self {
            events,
            features,
            progress: Progress::default(),
            has_trace: false,
            sink,
            check,
            detail,
            replay: Replay::new(detail),
            recent_threads: [const { None }; RECENT_THREADS],
            counts: HashMap::default(),
            times: (u64::MAX, 0),
            unreadable: 0,
            in_guests: 0,
        };
        records.update_machine();
        records
    }

    /// Call when the features have changed.
    pub fn update_machine(&mut self) {
        let arch = self.features.borrow().walkable_arch();
        self.replay.machine = arch.map(|arch| (arch, crate::unwind::target(arch)));
    }

    /// Counts a record that cannot be understood.
    pub fn skip(&mut self, record: Record) {
        self.unreadable += u64::from(record.kind == abi::PERF_RECORD_SAMPLE);
    }

    #[inline]
    pub fn apply(&mut self, record: Record, event: u16) -> Result<()> {
        self.progress.records += 1;
        match record.kind {
            abi::PERF_RECORD_SAMPLE => self.sample(record, event),
            abi::PERF_RECORD_LOST | abi::PERF_RECORD_LOST_SAMPLES => _ = self.lose(record, event),
            // Samples of time off the CPU come at the very end, long after their threads.
            abi::PERF_RECORD_EXIT if self.events.has_late_samples => {}
            _ => {
                if let Some(event) = Event::parse(record) {
                    let has_name = !matches!(event, Event::Fork { .. } | Event::Exit { .. });
                    self.progress.named_bytes += record.body.len() as u64 * u64::from(has_name);
                    self.replay.event(self.progress.records, event, self.sink);
                }
            }
        }
        self.check()
    }

    #[inline]
    pub fn check(&mut self) -> Result<()> {
        self.progress.threads = self.replay.threads.len();
        self.progress.counters = self.counts.len();
        (self.check)(self.sink, &self.progress)
    }

    fn lose(&mut self, record: Record, event: u16) -> Option<()> {
        /// Marks samples that perf's own filter dropped on purpose.
        const FILTERED: u32 = 1 << 15;
        let mut fields = record.fields();
        let lost = if record.kind == abi::PERF_RECORD_LOST {
            self.sink.lost(Lost::Unknown);
            let event = self.events.with_id(fields.u64()?).unwrap_or(event);
            &mut self.events.all[usize::from(event)].lost_records
        } else if record.has(FILTERED) {
            return None;
        } else {
            &mut self.events.all[usize::from(event)].lost_samples
        };
        *lost = lost.saturating_add(fields.u64()?);
        Some(())
    }

    #[inline]
    fn sample(&mut self, record: Record, event: u16) {
        let (attr, mode) = (self.events.all[usize::from(event)].attr, record.mode());
        let Some(sample) = Sample::parse(record.body, &attr) else { return self.skip(record) };
        if mode == Mode::Guest {
            self.in_guests += 1;
            return;
        }
        if sample.time != 0 && !attr.is_bpf_output() {
            self.times = (self.times.0.min(sample.time), self.times.1.max(sample.time));
        }
        self.progress.has_stacks |= self.detail.stacks && attr.samples(abi::PERF_SAMPLE_CALLCHAIN);
        let name = &self.events.all[usize::from(event)].name;
        let is_any_op =
            self.detail.extras.loads && name.as_ref().is_some_and(|it| it.starts_with(IBS_OP));
        let time = self.progress.records;
        let recorded = Recorded { sample, mode, attr: &attr, time, core_type: 0, is_any_op };
        let mut count = |events: &mut Events, counted: u16, period| {
            events.all[usize::from(counted)].has_samples = true;
            let Sample { pid, tid, cpu, cgroup, .. } = recorded.sample;
            let key = (self.sink.generation(), cgroup, [pid, tid, cpu, counted.into()]);
            let recent =
                &mut self.recent_threads[(tid as usize + counted as usize) % RECENT_THREADS];
            recent.take_if(|(known, _)| *known != key);
            let (_, thread) = recent
                .get_or_insert_with(|| (key, self.replay.thread(&recorded, counted, self.sink)));
            self.replay.sample(&recorded, (thread, period), counted == event, self.sink);
        };
        let Some(counters) = recorded.sample.counters.by_id() else {
            return count(&mut self.events, event, recorded.sample.period);
        };
        // A sample that reads counters stands for a sample of each one that has advanced.
        let owner = if attr.counts_by_thread() { recorded.sample.tid } else { 0 };
        for (id, value) in counters {
            let Some(event) = self.events.with_id(id) else { continue };
            let last = self.counts.insert((id, owner), value).unwrap_or(0);
            if value != last {
                count(&mut self.events, event, value.checked_sub(last).unwrap_or(value));
            }
        }
    }

    pub fn finish(self, flaw: Option<String>) -> Summary {
        let Self { events, features, times, unreadable, in_guests, .. } = self;
        let features = features.borrow();
        let (layout, indices) = layout::describe(&events, &features, self.detail);
        let hidden = events.all.iter().zip(&indices).filter(|(_, index)| index.is_none());
        let lost = hidden.fold(0_u64, |sum, (event, _)| sum.saturating_add(event.lost()));
        let notes = [
            self.has_trace
                .then(|| "the hardware trace is not decoded; only ordinary samples count".into()),
            (lost > 0).then(|| format!("perf lost {lost} other records, so some code is unknown")),
            (in_guests > 0).then(|| format!("samples of virtual machines left out: {in_guests}")),
        ];
        let warnings = [
            flaw.map(|flaw| format!("{flaw}; showing the samples that are intact")),
            (unreadable > 0).then(|| format!("damaged samples left out: {unreadable}")),
            layout.events.is_empty().then(|| "the recording has no samples".into()),
        ];
        Summary {
            layout,
            indices,
            late_names: self.replay.threads.late_names,
            started: features.date_of(times.0),
            duration: Duration::from_nanos(times.1.saturating_sub(times.0)),
            notes: notes.into_iter().flatten().collect(),
            warnings: warnings.into_iter().flatten().collect(),
        }
    }
}
