//! Tells a sink what perf's records say, from a ring or from a file.

use perf_event_open_sys::bindings as abi;
use rperf_common::branch::Entry;
use rperf_common::config::Arch;
use rperf_common::load::Load;
use rperf_common::unwind::Target;

use super::threads::Threads;
use super::{Address, Attachment, BranchFilter, Sample, Sink, Span, Task, UserStack};
use crate::perf::record::Mode;
use crate::perf::{Attr, Event, TaskId, sample};
use crate::profile::{Count, Detail};
use crate::unwind;

/// A sample, and what its record does not hold.
pub struct Recorded<'a> {
    pub sample: sample::Sample<'a>,
    pub mode: Mode,
    pub attr: &'a Attr,
    pub time: u64,
    pub core_type: u16,
    /// Whether its PMU samples every kind of operation, as AMD's IBS does, and not only loads.
    pub is_any_op: bool,
}

pub struct Replay {
    pub threads: Threads,
    /// The machine whose stacks are copied into samples, if rperf can walk them.
    pub machine: Option<(Arch, Target)>,
    detail: Detail,
    callchain: Vec<Address>,
    branches: Vec<Entry>,
}

impl Replay {
    pub fn new(detail: Detail) -> Self {
        let mut threads = Threads::default();
        threads.name(TaskId::main_thread(0), b"swapper");
        Self { threads, machine: None, detail, callchain: Vec::new(), branches: Vec::new() }
    }

    pub fn event(&mut self, time: u64, mut event: Event, sink: &mut impl Sink) {
        match &mut event {
            Event::Fork { parent, child, .. } => self.threads.fork(*parent, *child),
            Event::Comm { task, name, is_exec } => {
                self.threads.name(*task, name);
                if *is_exec {
                    self.threads.exec(*task);
                }
            }
            Event::Mmap { task, .. } if task.pid == u32::MAX => *task = self.threads.get(*task).0,
            // The main thread may exit long before the others.
            Event::Exit { task } if !self.threads.exit(*task) => return,
            Event::Exit { task } => task.tid = task.pid,
            _ => {}
        }
        sink.event(time, event);
    }

    /// What the sink knows of a sample's thread, as a source of samples of `event`.
    #[inline]
    pub fn thread<S: Sink>(&mut self, recorded: &Recorded, event: u16, sink: &mut S) -> S::Thread {
        let &Recorded { ref sample, time, core_type, .. } = recorded;
        let (id, comm) = self.threads.get(TaskId { pid: sample.pid, tid: sample.tid });
        let (span, cgroup, cpu) = (Span::at(time), sample.cgroup, sample.cpu);
        sink.thread(&Task { id, image: None, layout: 0, span, comm, cgroup, event, core_type, cpu })
    }

    /// Counts a sample for one event. Only its own event gets its branches and memory access.
    #[inline]
    pub fn sample<S: Sink>(
        &mut self,
        recorded: &Recorded,
        (thread, period): (&mut S::Thread, u64),
        is_own_event: bool,
        sink: &mut S,
    ) {
        let &Recorded { ref sample, mode, attr, .. } = recorded;
        let ip = address(sample.ip, mode);
        let mut counted = Sample::flat(ip, Count { samples: 1, period });
        if self.detail.stacks {
            self.callchain.clear();
            call_sites(sample, mode, attr, &mut self.callchain);
            counted.user_stack = self.machine.and_then(|machine| user_stack(sample, machine));
            if let Some(stack) = counted.user_stack.filter(|_| mode != Mode::User) {
                self.callchain.push(Address::User(stack.registers.pc));
            }
            counted.callchain = &self.callchain;
        }
        let extras = self.detail.extras;
        let has_both = extras.branches && attr.has_branches() && extras.loads && attr.has_loads();
        let load = (is_own_event && extras.loads && attr.has_loads()).then(|| {
            let [latency, second, third] = sample.weights;
            Load {
                code_address: sample.ip,
                source: sample.data_source,
                weights: latency.min(u32::MAX.into()) | second << 32 | third << 48,
                data_address: sample.address,
            }
        });
        let load = load.filter(|load| !recorded.is_any_op || load.is_load());
        counted.attachment = load.map_or(Attachment::Nothing, Attachment::Load);
        if is_own_event && extras.branches && attr.has_branches() {
            self.branches.clear();
            self.branches
                .extend(sample.branches.entries.iter().map(|it| it.map(u64::from_le_bytes)));
            let filter = BranchFilter(attr.branch_sample_type);
            counted.attachment = Attachment::Branches { entries: &self.branches, filter };
        }
        sink.sample(thread, counted);
        if let Some(load) = load.filter(|_| has_both) {
            let count = Count { samples: 1, period: load.cost() };
            sink.load(thread, ip, load.reduced(extras.weights, true), count);
        }
    }
}

#[inline]
fn address(address: u64, mode: Mode) -> Address {
    match mode {
        Mode::Kernel => Address::Kernel(address),
        Mode::User => Address::User(address),
        Mode::Guest | Mode::Other => Address::Other,
    }
}

fn user_stack<'a>(
    sample: &sample::Sample<'a>,
    (arch, target): (Arch, Target),
) -> Option<UserStack<'a>> {
    let (registers, bytes) = (&sample.user_registers, sample.user_stack);
    if bytes.is_empty() || registers.abi != u64::from(abi::PERF_SAMPLE_REGS_ABI_64) {
        return None;
    }
    let registers = unwind::from_perf_registers(arch, |number| registers.get(number))?;
    Some(UserStack { target, registers, bytes })
}

/// Adds an address inside each call instruction that led to a sample, innermost first.
#[inline]
fn call_sites(sample: &sample::Sample, sampled_in: Mode, attr: &Attr, sites: &mut Vec<Address>) {
    // With `--call-graph lbr`, the branch stack holds the open calls of user code.
    let has_calls = attr.branches(abi::PERF_SAMPLE_BRANCH_CALL_STACK);
    let calls = if has_calls { sample.branches.entries } else { &[] };
    // Each mode's part of the chain begins where it was interrupted, not at a return address.
    let (mut mode, mut is_interrupted, mut is_first) = (Mode::User, true, true);
    let mut has_user_frame = sampled_in == Mode::User;
    for entry in sample.callchain.iter().copied().map(u64::from_le_bytes) {
        if entry >= abi::PERF_CONTEXT_MAX {
            mode = match entry {
                abi::PERF_CONTEXT_KERNEL => Mode::Kernel,
                abi::PERF_CONTEXT_USER => Mode::User,
                abi::PERF_CONTEXT_HV => Mode::Other,
                _ => break,
            };
            is_interrupted = true;
            continue;
        }
        if mode == Mode::User && !is_interrupted && !calls.is_empty() {
            break;
        }
        // POWER stores 0 for a frame of the kernel that it doubts.
        if mode == Mode::Kernel && entry == 0 {
            continue;
        }
        // The sampled instruction is no caller of itself.
        if !(is_first && (mode == sampled_in || entry == sample.ip)) {
            sites.push(address(entry.saturating_sub((!is_interrupted).into()), mode));
        }
        has_user_frame |= mode == Mode::User;
        (is_interrupted, is_first) = (false, false);
    }
    if let Some([_, callee, _]) = calls.first().filter(|_| !has_user_frame) {
        sites.push(Address::User(u64::from_le_bytes(*callee)));
    }
    sites.extend(calls.iter().map(|[call, ..]| Address::User(u64::from_le_bytes(*call))));
}
