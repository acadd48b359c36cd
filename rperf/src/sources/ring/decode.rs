//! Tells a sink what the samples from the rings hold.

use anyhow::Result;

use crate::perf::record::Record;
use crate::perf::{Attr, TaskId, sample};
use crate::profile::Count;
use crate::sources::choose::Chosen;
use crate::sources::coverage::{Attachment, Coverage};
use crate::sources::replay::{Recorded, Replay};
use crate::sources::{Address, Plan, Sample, Sink, Task, this_machine};
use crate::sys::procfs;

/// All of an event's encodings ask for the same fields.
pub(super) fn attrs(chosen: &[Chosen]) -> Vec<Attr> {
    let first = |chosen: &Chosen| chosen.attrs().next().map(|(attr, _)| Attr::of(&attr));
    chosen.iter().map(|chosen| first(chosen).unwrap_or_default()).collect()
}

pub struct RingDecoder {
    pub replay: Replay,
    attrs: Vec<Attr>,
    samples_every_op: Vec<bool>,
    machine: crate::machine::Machine,
}

impl RingDecoder {
    pub fn new(plan: &Plan, chosen: &[Chosen]) -> Result<Self> {
        let mut replay = Replay::new(plan.detail);
        replay.machine = Some(this_machine()?);
        let samples_every_op = chosen.iter().map(|it| it.event.samples_every_op()).collect();
        Ok(Self { replay, attrs: attrs(chosen), samples_every_op, machine: plan.machine.clone() })
    }

    /// Reads the names of the threads that are running, of which no record will tell.
    pub fn learn_names(&mut self, coverage: &Coverage) {
        let mut tids = Vec::new();
        for attachment in &coverage.watched {
            match *attachment {
                Attachment::Thread { tid: 0, .. } => {}
                Attachment::Thread { tid, .. } => tids.push(tid),
                _ => tids = procfs::all().into_iter().flat_map(procfs::threads).collect(),
            }
        }
        for tid in tids {
            if let Some((pid, name)) = procfs::process_of(tid).zip(procfs::comm(tid)) {
                self.replay.threads.name(TaskId { pid, tid }, &name);
            }
        }
    }

    /// The record has its period in place of its id.
    pub fn sample(&mut self, time: u64, record: Record, event: u16, sink: &mut impl Sink) {
        let attr = &self.attrs[usize::from(event)];
        let Some(sample) = sample::Sample::parse(record.body, attr) else { return };
        let core_type = self.machine.core_type_of(sample.cpu) as u16;
        let is_any_op = self.samples_every_op[usize::from(event)];
        let recorded = Recorded { sample, mode: record.mode(), attr, time, core_type, is_any_op };
        let thread = &mut self.replay.thread(&recorded, event, sink);
        self.replay.sample(&recorded, (thread, sample.id), true, sink);
    }

    pub fn add_kernel_time(
        &mut self,
        (event, core_type): (u16, u16),
        count: Count,
        sink: &mut impl Sink,
    ) {
        // This time is known only for the target as a whole.
        let comm = self.replay.threads.only_name().unwrap_or(b"[all threads]");
        let task = Task { comm, event, core_type, cpu: u32::MAX, ..Task::default() };
        let thread = &mut sink.thread(&task);
        sink.sample(thread, Sample::flat(Address::Kernel(0), count));
    }
}
