//! The open sampling events, on each CPU.

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::Plan;
use super::choose::Chosen;
use super::coverage::Attachment;
use crate::machine::CpuSet;
use crate::sys::explain;
use crate::sys::perf::{PerfEvent, Reading};

/// Events take turns of a few milliseconds, so one that has waited for so long gets none.
const STARVED_NANOSECONDS: u64 = 200_000_000;

struct Open {
    handle: PerfEvent,
    /// An event that is open only to lead this one.
    auxiliary: Option<PerfEvent>,
    /// The same event, only counting. The kernel stops a counter that it throttles, but not this one.
    unthrottled: Option<PerfEvent>,
    event: usize,
    cpu: u32,
}

/// What the descriptors of one event on one CPU have counted.
#[derive(Clone, Copy, Default)]
pub struct Counted {
    /// With an estimate for the time in which it waited for a counter.
    pub count: u64,
    /// The samples that found a ring full.
    pub lost: u64,
    /// How many descriptors there have been. Each can have counted up to a period since its last sample.
    pub descriptors: u64,
    /// Whether one has waited for a counter and never got it, so that its count is not known.
    pub is_starved: bool,
}

/// By event and CPU.
pub type Counts = HashMap<(usize, u32), Counted>;

/// Gives an event, which has this index and is on this CPU, a place for its samples.
pub type Connect<'a> = &'a mut dyn FnMut(&PerfEvent, usize, u32, &Attachment) -> Result<()>;

pub struct Events {
    pub chosen: Vec<Chosen>,
    open: HashMap<Attachment, Vec<Open>>,
    closed: Counts,
    /// How many CPUs a thread can run on.
    online: usize,
}

impl Events {
    pub fn new(chosen: Vec<Chosen>, plan: &Plan) -> Self {
        let online = plan.machine.online.len();
        Self { chosen, open: HashMap::default(), closed: Counts::default(), online }
    }

    /// Leaves the events open on just these attachments.
    pub fn cover(&mut self, wanted: &[Attachment], cpus: &CpuSet, connect: Connect) -> Result<()> {
        let kept: HashSet<&Attachment> = wanted.iter().collect();
        for (attachment, open) in self.open.extract_if(|attachment, _| !kept.contains(attachment)) {
            // A ring keeps its first event open.
            open.iter().for_each(|open| _ = open.handle.disable());
            add_counts((&attachment, &open), &self.chosen, self.online, &mut self.closed);
        }
        for attachment in wanted {
            if !self.open.contains_key(attachment) {
                let open = self.attach(attachment, cpus, connect)?;
                self.open.insert(attachment.clone(), open);
            }
        }
        Ok(())
    }

    fn attach(
        &self,
        attachment: &Attachment,
        cpus: &CpuSet,
        connect: Connect,
    ) -> Result<Vec<Open>> {
        let (mut all, mut leaders) = (Vec::<Open>::new(), HashMap::default());
        for (event, chosen) in self.chosen.iter().enumerate() {
            let refused = |error| explain::event(&chosen.event.name, &error);
            for (encoding, (attr, auxiliary)) in chosen.event.encodings.iter().zip(chosen.attrs()) {
                let is_there =
                    |&cpu: &u32| encoding.cpus.as_ref().is_none_or(|it| it.contains(cpu));
                for cpu in cpus.iter().filter(is_there) {
                    let group = chosen.event.group.map(|group| (group, &encoding.pmu, cpu));
                    let leader = group.and_then(|group| leaders.get(&group));
                    let leader = leader.map(|&index: &usize| &all[index].handle);
                    let auxiliary = auxiliary.map(|attr| attachment.open(attr, cpu, None));
                    let auxiliary = auxiliary.transpose().map_err(refused)?.flatten();
                    let opened = attachment.open(attr, cpu, auxiliary.as_ref().or(leader));
                    let Some(handle) = opened.map_err(refused)? else { continue };
                    connect(&handle, event, cpu, attachment)?;
                    group.inspect(|&group| _ = leaders.entry(group).or_insert(all.len()));
                    // A PMU that can only sample, such as IBS, refuses it.
                    let unthrottled = chosen
                        .counting_attr(attr)
                        .and_then(|attr| attachment.open(attr, cpu, None).ok()?);
                    all.push(Open { handle, auxiliary, unthrottled, event, cpu });
                }
            }
        }
        for Open { handle, auxiliary, unthrottled, .. } in &all {
            let mut handles = [handle].into_iter().chain(auxiliary).chain(unthrottled);
            handles.try_for_each(|handle| attachment.enable(handle))?;
        }
        Ok(all)
    }

    /// How many descriptors each attachment takes on each CPU, at most.
    pub fn descriptors_each(&self) -> usize {
        let each = |chosen: &Chosen| {
            let others = |(attr, leader): (_, Option<_>)| {
                leader.iter().chain(&chosen.counting_attr(attr)).count()
            };
            1 + chosen.attrs().map(others).max().unwrap_or(0)
        };
        self.chosen.iter().map(each).sum()
    }

    pub fn is_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn counts(&self) -> Counts {
        let mut counts = self.closed.clone();
        for (attachment, open) in &self.open {
            add_counts((attachment, open), &self.chosen, self.online, &mut counts);
        }
        counts
    }
}

fn add_counts(
    (attachment, open): (&Attachment, &[Open]),
    chosen: &[Chosen],
    online: usize,
    counts: &mut Counts,
) {
    for of_event in open.chunk_by(|a, b| a.event == b.event) {
        let read = |open: &Open| {
            let (reading, lost) = open.handle.read_with_lost().unwrap_or_default();
            let unthrottled = open.unthrottled.as_ref().and_then(|it| it.read().ok());
            (
                unthrottled.filter(|it| it.running > 0 && !reading.is_evicted).unwrap_or(reading),
                lost,
            )
        };
        let readings: Vec<(Reading, u64)> = of_event.iter().map(read).collect();
        let running_anywhere = readings.iter().map(|(reading, _)| reading.running).sum();
        for (Open { event, cpu, .. }, (reading, lost)) in of_event.iter().zip(readings) {
            // A thread's event is enabled wherever the thread runs, so only the sum over all CPUs
            // tells how long it has waited for a counter.
            let running = match attachment {
                _ if chosen[*event].event.is_software => reading.enabled,
                Attachment::Thread { .. } if of_event.len() == online => running_anywhere,
                Attachment::Thread { .. } => reading.enabled,
                _ => reading.running,
            };
            let counted = counts.entry((*event, *cpu)).or_default();
            // A throttled clock drops the time for which it was stopped, though it stays "running". That
            // time is trusted no further: a cgroup's is too long if one of its tasks has events of its own.
            let is_clock = chosen[*event].event.is_clock;
            let count = if is_clock && chosen[*event].may_be_throttled() {
                reading.running
            } else {
                reading.count
            };
            let whole = u128::from(count) * u128::from(reading.enabled.max(running));
            counted.count += whole.checked_div(running.into()).map_or(count, |whole| whole as u64);
            counted.is_starved |=
                reading.is_evicted || (running == 0 && reading.enabled > STARVED_NANOSECONDS);
            counted.lost += lost;
            counted.descriptors += 1;
        }
    }
}
