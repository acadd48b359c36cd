//! The source for those who may not use BPF: the kernel writes each sample to one of perf's rings,
//! with a copy of the stack if callers are wanted.

mod decode;
mod kernel_time;
mod limits;

use anyhow::Result;
use foldhash::HashMap;
use rperf_common::fold_log::Tally;

pub(super) use self::decode::RingDecoder;
use self::kernel_time::KernelTime;
pub(super) use self::limits::Limits;
use super::choose::Chosen;
use super::coverage::{Attachment, Coverage, Reach};
use super::events::Counts;
use super::live::Tell;
use super::side_band::{Rings, SAMPLES_READY, SideBand};
use super::{Drained, Plan};
use crate::perf::Attr;
use crate::perf::fields::word_at;
use crate::perf::record::Record;
use crate::perf::sample::Sample;
use crate::sys::perf::{PerfEvent, abi};
use crate::sys::poller::Poller;
use crate::sys::{process, procfs};
use crate::target::Scope;

pub(super) const OVERFLOW: &str = "samples were lost, as perf's rings were full: lower the rate with -F or \
                                   -c, or run with sudo";

/// The target's processes that are running, with the owners of its single threads.
pub(super) fn processes(scope: &Scope) -> Result<Vec<u32>> {
    let Scope::Tasks { pids, tids } = scope else { return Ok(Vec::new()) };
    procfs::check_running(pids, tids)?;
    let owners = tids.iter().filter_map(|&tid| procfs::process_of(tid));
    Ok(procfs::with_descendants(pids).into_iter().chain(owners).collect())
}

/// An ordinary user can open events only on threads, whose children inherit them.
pub(super) fn coverage(scope: &Scope, processes: &[u32]) -> Coverage {
    let Scope::Tasks { pids, tids } = scope else {
        return Coverage::of(vec![Attachment::Thread { tid: 0, reach: Reach::Command }]);
    };
    // All are listed before any is attached to, so none of them can have inherited an event.
    let threads_of = |pids: &[u32]| Vec::from_iter(pids.iter().copied().flat_map(procfs::threads));
    let with_descendants = |&tid: &u32| Attachment::Thread { tid, reach: Reach::Descendants };
    let watched = threads_of(processes);
    let family =
        if tids.is_empty() { watched.clone() } else { threads_of(&procfs::with_descendants(pids)) };
    let alone = tids.iter().filter(|tid| !family.contains(tid));
    let alone = alone.map(|&tid| Attachment::Thread { tid, reach: Reach::Alone });
    Coverage {
        sampled: family.iter().map(with_descendants).chain(alone).collect(),
        watched: watched.iter().map(with_descendants).collect(),
    }
}

pub(super) struct Sampler {
    rings: Rings,
    /// The index of the event with each id.
    events: HashMap<u64, usize>,
    pub kernel_time: KernelTime,
    /// By event and CPU, the lost samples that have been told of.
    lost: HashMap<(usize, u32), u64>,
    /// Room for a record without the unused part of its stack.
    trimmed: Vec<u8>,
}

impl Sampler {
    pub fn new(limits: Limits, plan: &Plan, poller: Poller) -> Self {
        Self {
            rings: Rings::new(limits.ring_bytes, poller, SAMPLES_READY),
            events: HashMap::default(),
            kernel_time: KernelTime::new(plan, limits.hides_kernel),
            lost: HashMap::default(),
            trimmed: Vec::new(),
        }
    }

    pub fn connect(&mut self, event: &PerfEvent, index: usize, cpu: u32) -> Result<()> {
        self.events.insert(event.id()?, index);
        self.rings.connect(event, cpu)
    }

    pub fn close_rings(&mut self) {
        self.rings.by_cpu.clear();
    }

    /// Tells of the samples that have found a ring full since the last call.
    pub fn count_losses(&mut self, counts: &Counts, chosen: &[Chosen], tell: Tell) {
        for (&(event, cpu), counted) in counts {
            let lost = counted.lost - self.lost.insert((event, cpu), counted.lost).unwrap_or(0);
            let period = lost * chosen[event].fixed_period().unwrap_or(0);
            tell(
                event,
                cpu,
                &Tally { runs: lost, period, lost, lost_period: period, ..Tally::default() },
            );
        }
    }

    /// Empties the rings, and gives their size.
    pub fn drain(
        &mut self,
        drained: &mut Drained,
        side_band: &mut SideBand,
        has_room: bool,
        chosen: &[Chosen],
        tell: Tell,
    ) -> usize {
        drained.cutoff = process::now();
        let attrs = decode::attrs(chosen);
        for (&cpu, ring) in &mut self.rings.by_cpu {
            let mut tallies = vec![Tally::default(); chosen.len()];
            ring.read(|bytes| {
                for record in Record::all(bytes) {
                    // A sample begins with the id of its event.
                    let id = word_at(record.body, 0).unwrap_or(0);
                    let Some(&event) = self.events.get(&id) else { continue };
                    let (tally, attr) = (&mut tallies[event], &attrs[event]);
                    if record.kind == abi::PERF_RECORD_SAMPLE
                        && let Some(sample) = Sample::parse(record.body, attr)
                    {
                        let period = chosen[event].fixed_period().unwrap_or(sample.period);
                        (tally.runs, tally.period) = (tally.runs + 1, tally.period + period);
                        if has_room {
                            let body = trim(record.body, &sample, attr, period, &mut self.trimmed);
                            drained.records.push(
                                sample.time,
                                Record { body, ..record },
                                event as u16,
                            );
                        }
                    }
                }
            });
            tallies.iter().enumerate().for_each(|(event, tally)| tell(event, cpu, tally));
        }
        side_band.read(|_, _| ());
        self.rings.kernel_bytes()
    }
}

/// The record with its period in front, as the rate may have changed by the time it is decoded, and
/// without the part of its stack dump that the kernel left empty.
fn trim<'a>(
    body: &[u8],
    sample: &Sample,
    attr: &Attr,
    period: u64,
    room: &'a mut Vec<u8>,
) -> &'a [u8] {
    room.clear();
    // The period takes the place of the id.
    room.extend(period.to_le_bytes());
    let stack = sample.user_stack;
    if !attr.samples(abi::PERF_SAMPLE_STACK_USER) || stack.is_empty() {
        room.extend(&body[8..]);
        return room;
    }
    // The dump lies between its size and the size of its filled part.
    let start = stack.as_ptr() as usize - body.as_ptr() as usize;
    let dump_bytes = word_at(body, start - 8).unwrap_or(0) as usize;
    let used = (stack.len() as u64).to_le_bytes();
    for part in [&body[8..start - 8], &used, stack, &body[start + dump_bytes..]] {
        room.extend_from_slice(part);
    }
    room
}
