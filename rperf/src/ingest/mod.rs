//! Follows processes, finishes stack walks, and turns virtual addresses into (module, offset), for
//! every source alike. Names come later, from a [`Batch`] of those.

mod address_space;
mod batch;
mod branches;
mod callchain;
mod data;
mod gaps;
mod host;
mod instruction;
mod locate;
mod modules;
mod processes;
mod relatives;
mod resident;
mod rule_feed;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::sync::Arc;

use rperf_common::branch::{BranchType, COUNTERS, Entry};
use rperf_common::load::Load;

pub use self::address_space::{AddressSpace, MappedFile, Mapping};
pub use self::batch::{Batch, CallSite, Counted, ExtraKey, Frame, Labels, Payload};
use self::callchain::Callchains;
use self::gaps::Gaps;
pub use self::host::{Host, MappingOwner};
pub use self::instruction::{arm64 as arm64_branch_type, branch_type, branch_type_of};
use self::locate::Thread;
pub use self::modules::{Generated, Module, ModuleId, Modules, Names};
use self::processes::Processes;
use self::relatives::Relatives;
use self::rule_feed::RuleFeed;
use crate::perf::Event;
use crate::profile::{Count, Detail};
use crate::sources::{Address, Attachment, Lost, Sample, Sink, Task};
use crate::sys::regions::SharedRules;

/// Threads take turns, so the labels of this many are at hand.
const RECENT_LABELS: usize = 251;

pub struct Ingest<H> {
    pub host: H,
    pub processes: Processes,
    relatives: Relatives,
    /// When processes whose exit went unseen are next looked for.
    sweep_due: u64,
    modules: Modules,
    gaps: Gaps,
    callchains: Callchains,
    /// Only while a BPF program walks stacks.
    rule_feed: Option<RuleFeed>,
    detail: Detail,
    batch: Batch,
    /// Rises whenever a [`Thread`] may have become out of date.
    generation: u64,
    threads_made: u64,
    recent_branches: branches::Recent,
    /// By thread and CPU: a cgroup's id, and an index into the batch's labels.
    recent_labels: Box<[(u64, u32); RECENT_LABELS]>,
    no_cgroup: Arc<str>,
    /// By address.
    kernel_branch_types: foldhash::HashMap<u64, BranchType>,
}

impl<H: Host> Ingest<H> {
    pub fn new(host: H, detail: Detail, rules: Option<SharedRules>) -> Self {
        Self {
            host,
            processes: Processes::default(),
            relatives: Relatives::default(),
            sweep_due: 0,
            modules: Modules::new(),
            gaps: Gaps::default(),
            callchains: Callchains::default(),
            rule_feed: rules.map(RuleFeed::new),
            detail,
            batch: Batch::default(),
            generation: 0,
            threads_made: 0,
            recent_branches: Default::default(),
            recent_labels: Box::new([(0, 0); RECENT_LABELS]),
            no_cgroup: "".into(),
            kernel_branch_types: Default::default(),
        }
    }

    /// What has gathered since the last [`take_batch`](Self::take_batch).
    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    pub fn take_batch(&mut self) -> Batch {
        self.generation += 1;
        self.callchains.forget();
        let mut batch = std::mem::take(&mut self.batch);
        self.modules.report_changes(&mut batch);
        batch
    }

    /// Call before the samples of a drain, which began and ended at these times.
    pub fn begin_drain(&mut self, began: u64, cutoff: u64) {
        self.rule_feed.iter_mut().for_each(|feed| feed.begin_drain(began, cutoff));
    }

    /// Call when no sample that is still to come is older than `time`.
    pub fn forget_before(&mut self, time: u64) {
        self.generation += 1;
        self.processes.forget_before(time);
        self.gaps.forget_before(time);
    }

    /// Lets go of what no process needs. An exit goes unseen if its record is lost, or if it
    /// happens outside the watched cgroups.
    pub fn sweep(&mut self, now: u64) {
        const SWEEP_NANOSECONDS: u64 = 30_000_000_000;
        if now >= self.sweep_due {
            self.processes.end_unless(|pid| self.host.is_alive(pid), now);
            self.sweep_due = now + SWEEP_NANOSECONDS;
        }
        self.relatives.forget_unused();
        // Modules and BPF programs come and go.
        self.kernel_branch_types.clear();
    }

    #[inline]
    fn labels(&mut self, task: &Task) -> u32 {
        let detail = self.detail;
        let kept = |is_kept: bool, id: u32| if is_kept { id as i32 } else { -1 };
        let ids = [task.id.pid, task.id.tid].map(|id| kept(detail.threads, id));
        let (cpu, cgroup) =
            (kept(detail.cpus, task.cpu), if detail.cgroups { task.cgroup } else { 0 });
        let slot =
            task.id.tid.wrapping_add((cpu as u32).wrapping_mul(31)).wrapping_add(task.event.into());
        let recent = &mut self.recent_labels[slot as usize % RECENT_LABELS];
        let is_same = |known: &Labels| {
            (known.event, known.core_type, known.cpu) == (task.event, task.core_type, cpu)
                && [known.pid, known.tid] == ids
                && *known.comm == *task.comm
        };
        if recent.0 != cgroup || !self.batch.labels.get(recent.1 as usize).is_some_and(is_same) {
            *recent = (cgroup, self.batch.labels.len() as u32);
            let path = detail.cgroups.then(|| self.host.cgroup_path(task)).flatten();
            self.batch.labels.push(Labels {
                event: task.event,
                core_type: task.core_type,
                cpu,
                pid: ids[0],
                tid: ids[1],
                comm: task.comm.into(),
                cgroup: path.unwrap_or_else(|| Arc::clone(&self.no_cgroup)),
            });
        }
        recent.1
    }

    fn add_load(
        &mut self,
        thread: &mut Thread,
        (ip, callers): (Address, Option<u32>),
        load: Load,
        count: Count,
    ) {
        // This opens the file, which most likely has the variable too.
        let leaf = self.locate_or_unknown(thread, ip);
        let data = self.detail.extras.data_addresses.then(|| {
            let address = load.data_address;
            // As in perf, the kernel's accesses are not looked up in the process.
            if !H::IS_LIVE && !matches!(ip, Address::User(_)) {
                return data::name(address, &[], None).into();
            }
            let space = Rc::clone(&self.view(thread).space);
            let mapped = self.host.data_file(thread.id, address);
            let mapped = mapped.or_else(|| Some(Rc::clone(&space.find(address)?.file)));
            data::name(address, space.mappings(), mapped.as_deref()).into()
        });
        let payload =
            Payload::Load { load: Load { code_address: 0, data_address: 0, ..load }, data };
        let key = ExtraKey { labels: thread.labels, callers, leaf, payload };
        *self.batch.extras.entry(key).or_default() += count;
    }
}

impl<H: Host> Sink for Ingest<H> {
    type Thread = Thread;

    fn generation(&self) -> u64 {
        self.generation
    }

    fn event(&mut self, time: u64, event: Event) {
        self.generation += 1;
        match event {
            // The records around these are missing, so they would tell only half of the story.
            Event::Fork { .. } | Event::Comm { .. } | Event::Mmap { .. }
                if self.gaps.holds(time) => {}
            Event::Fork { parent, child, inherits } => {
                if child.is_main_thread() {
                    self.processes.fork(parent.pid, child.pid, inherits, time);
                }
            }
            Event::Comm { task, is_exec, .. } => {
                if is_exec {
                    self.processes.exec(task.pid, time);
                }
            }
            Event::Mmap { task, mmap } => {
                let mapping = Mapping::new(&mmap, self.host.file(mmap.file, time), time);
                if !self.is_copy_of_code(task, &mapping) {
                    let has_replaced = self.processes.map(task.pid, mapping);
                    self.rule_feed
                        .iter()
                        .filter(|_| has_replaced)
                        .for_each(|it| it.retire(task.pid));
                }
            }
            Event::Exit { task } => {
                // Other threads may go on after the main one.
                if task.is_main_thread() && !self.host.is_alive(task.pid) {
                    self.processes.exit(task.pid, time);
                }
            }
            Event::KernelMmap(_) | Event::KernelFunction { .. } | Event::Cgroup { .. } => {
                self.host.learn(event, &self.modules);
                self.callchains.forget();
            }
        }
    }

    fn lost(&mut self, lost: Lost) {
        self.generation += 1;
        match lost {
            Lost::Between(span) => {
                self.gaps.add(span);
                self.sweep_due = 0;
                self.processes.doubt_all(span);
                self.rule_feed.iter().for_each(RuleFeed::retire_all);
            }
            Lost::OfProcess { pid, until } => self.processes.doubt(pid, until),
            Lost::Unknown => self.processes.drop_replacements(),
        }
    }

    #[inline]
    fn thread(&mut self, task: &Task) -> Thread {
        self.threads_made += 1;
        let thread = Thread::new(task, self.labels(task), self.threads_made);
        if H::IS_LIVE {
            self.open_new_files(task.id, task.layout, task.span);
        }
        thread
    }

    #[inline]
    fn sample(&mut self, thread: &mut Thread, sample: Sample) {
        let callers = self.callers(thread, &sample);
        let (labels, mut count) = (thread.labels, sample.count);
        let leaf = self.locate_or_unknown(thread, sample.ip);
        if let Address::User(address) = sample.ip
            && thread.has_replaced_code()
        {
            for (leaf, part) in self.shares_of_others(thread, address, sample.count) {
                self.batch.samples.push(Counted { labels, callers, leaf, count: part });
                count = Count {
                    samples: count.samples - part.samples,
                    period: count.period - part.period,
                };
            }
        }
        self.batch.samples.push(Counted { labels, callers, leaf, count });
        let callers = callers.filter(|_| self.detail.extras.callers);
        match sample.attachment {
            Attachment::Nothing => {}
            Attachment::Branches { entries, filter } => {
                self.add_branch_stack(thread, (&sample, callers), entries, filter)
            }
            Attachment::Load(load) => {
                let count = Count { samples: 1, period: load.cost() };
                let load = load.reduced(self.detail.extras.weights, true);
                self.add_load(thread, (sample.ip, callers), load, count);
            }
        }
    }

    fn branch(&mut self, thread: &mut Thread, entry: Entry, samples: u64) {
        let branch = self.locate_branch(thread, entry, samples);
        self.add_branch(thread, branch, None, samples);
    }

    fn branch_counts(&mut self, thread: &mut Thread, counts: &[u32; COUNTERS]) {
        self.branch_stats(thread).add(counts.map(u64::from));
    }

    fn load(&mut self, thread: &mut Thread, ip: Address, load: Load, count: Count) {
        self.add_load(thread, (ip, None), load, count);
    }
}
