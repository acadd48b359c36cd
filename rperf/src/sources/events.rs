//! The open sampling events, on each CPU.

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::choose::Chosen;
use super::coverage::Attachment;
use crate::machine::CpuSet;
use crate::sys::explain;
use crate::sys::perf::PerfEvent;

struct Open {
    handle: PerfEvent,
    /// An event that is open only to lead this one.
    auxiliary: Option<PerfEvent>,
    event: usize,
    cpu: u32,
}

/// What the descriptors of one event on one CPU have counted.
#[derive(Clone, Copy, Default)]
pub struct Counted {
    pub count: u64,
    /// The samples that found a ring full.
    pub lost: u64,
    /// How many descriptors there have been. Each can have counted up to a period since its last sample.
    pub descriptors: u64,
}

/// By event and CPU.
pub type Counts = HashMap<(usize, u32), Counted>;

/// Gives an event, which has this index and is on this CPU, a place for its samples.
pub type Connect<'a> = &'a mut dyn FnMut(&PerfEvent, usize, u32, &Attachment) -> Result<()>;

pub struct Events {
    pub chosen: Vec<Chosen>,
    open: HashMap<Attachment, Vec<Open>>,
    closed: Counts,
}

impl Events {
    pub fn new(chosen: Vec<Chosen>) -> Self {
        Self { chosen, open: HashMap::default(), closed: Counts::default() }
    }

    /// Leaves the events open on just these attachments.
    pub fn cover(&mut self, wanted: &[Attachment], cpus: &CpuSet, connect: Connect) -> Result<()> {
        let kept: HashSet<&Attachment> = wanted.iter().collect();
        for (_, open) in self.open.extract_if(|attachment, _| !kept.contains(attachment)) {
            // A ring keeps its first event open.
            open.iter().for_each(|open| _ = open.handle.disable());
            add_counts(&open, &self.chosen, &mut self.closed);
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
                    all.push(Open { handle, auxiliary, event, cpu });
                }
            }
        }
        for handle in all.iter().flat_map(|it| [&it.handle].into_iter().chain(&it.auxiliary)) {
            attachment.enable(handle)?;
        }
        Ok(all)
    }

    /// How many descriptors each attachment takes on each CPU, at most.
    pub fn descriptors_each(&self) -> usize {
        let each = |chosen: &Chosen| 1 + usize::from(chosen.attrs().any(|(_, it)| it.is_some()));
        self.chosen.iter().map(each).sum()
    }

    pub fn is_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn counts(&self) -> Counts {
        let mut counts = self.closed.clone();
        self.open.values().for_each(|open| add_counts(open, &self.chosen, &mut counts));
        counts
    }
}

fn add_counts(open: &[Open], chosen: &[Chosen], counts: &mut Counts) {
    for Open { handle, event, cpu, .. } in open {
        let (reading, lost) = handle.read_with_lost().unwrap_or_default();
        let counted = counts.entry((*event, *cpu)).or_default();
        // A throttled clock drops the time for which it was stopped, though it stays "running". That
        // time is trusted no further: a cgroup's is too long if one of its tasks has events of its own.
        counted.count +=
            if chosen[*event].may_be_throttled() { reading.running } else { reading.count };
        counted.lost += lost;
        counted.descriptors += 1;
    }
}
