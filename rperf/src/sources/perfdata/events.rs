//! The events of a recording, and which of them a record belongs to.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;

use crate::perf::Attr;
use crate::perf::fields::{Word, word_at};
use crate::perf::record::Record;

const MAX_EVENTS: usize = 16 * 1024;
/// An event has an id for each CPU or thread that it was opened on.
pub const MAX_IDS: usize = 4 << 20;

#[derive(Default)]
pub struct Event {
    pub attr: Attr,
    time_offsets: Option<(usize, usize)>,
    pub name: Option<String>,
    pub has_samples: bool,
    pub branches: crate::profile::BranchStats,
    /// As `LOST_SAMPLES` and as `LOST` records count them.
    pub lost_samples: u64,
    pub lost_records: u64,
}

impl Event {
    pub fn lost(&self) -> u64 {
        // perf ends by writing out the counters of losses, which repeat the `LOST` records.
        if self.attr.reads(abi::PERF_FORMAT_LOST) {
            self.lost_samples.max(self.lost_records)
        } else {
            self.lost_samples.saturating_add(self.lost_records)
        }
    }

    #[inline]
    pub fn time_of(&self, record: Record) -> Option<u64> {
        word_of(record, self.time_offsets?, &self.attr)
    }
}

#[derive(Default)]
pub struct Events {
    pub all: Vec<Event>,
    /// Whether perf adds samples after the run, as it does for `--off-cpu`.
    pub has_late_samples: bool,
    by_id: HashMap<u64, u16>,
    id_count: usize,
    /// perf makes these the same for all events.
    id_offsets: Option<(usize, usize)>,
}

impl Events {
    pub fn add(&mut self, attr: Attr, ids: &[Word]) -> Result<()> {
        self.id_count += ids.len();
        ensure!(self.all.len() < MAX_EVENTS, "it claims more than {MAX_EVENTS} events");
        ensure!(self.id_count <= MAX_IDS, "it claims more than {MAX_IDS} event ids");
        if self.all.is_empty() {
            self.id_offsets = attr.id_offsets();
        }
        self.has_late_samples |= attr.is_bpf_output();
        let index = self.all.len() as u16;
        self.by_id.extend(ids.iter().map(|id| (u64::from_le_bytes(*id), index)));
        self.all.push(Event { attr, time_offsets: attr.time_offsets(), ..Event::default() });
        Ok(())
    }

    #[inline]
    pub fn with_id(&self, id: u64) -> Option<u16> {
        if self.all.len() == 1 { Some(0) } else { self.by_id.get(&id).copied() }
    }

    /// Records that perf made up have no id, and go with the first event.
    #[inline]
    pub fn of(&self, record: Record) -> Option<u16> {
        let first = self.all.first()?;
        match self.id_offsets.and_then(|offsets| word_of(record, offsets, &first.attr)) {
            None | Some(0) => Some(0),
            Some(id) => self.with_id(id),
        }
    }
}

#[inline]
fn word_of(record: Record, (in_sample, from_end): (usize, usize), attr: &Attr) -> Option<u64> {
    match record.kind {
        abi::PERF_RECORD_SAMPLE => word_at(record.body, in_sample),
        _ if attr.has_trailers() => word_at(record.body, record.body.len().checked_sub(from_end)?),
        _ => None,
    }
}
