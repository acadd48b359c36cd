//! Tells a sink what a half of a fold log holds.

use anyhow::Result;
use rperf_common::context::{ContextInfo, Identity};
use rperf_common::fold_log::{ContextRef, Kind, Record, Records, Stack};
use rperf_common::load::Load;
use rperf_common::unwind::{Method, Target};

use super::programs::Cpu;
use crate::perf::TaskId;
use crate::perf::fields::Fields;
use crate::profile::Count;
use crate::sources::{
    Address, Attachment, Payload, Plan, Sample, Sink, Span, Task, UserStack, this_machine,
};
use crate::sys::perf::abi;

/// A copy of the records in one half of a CPU's log.
pub struct Half {
    pub(super) cpu: Cpu,
    pub(super) words: Vec<u64>,
}

impl Half {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.words)
    }
}

pub struct LogDecoder {
    target: Target,
    /// Whether the kernel's own walk has given the user frames too.
    has_helper_stacks: bool,
    payload: Payload,
    addresses: Vec<Address>,
}

impl LogDecoder {
    pub fn new(plan: &Plan) -> Result<Self> {
        let has_helper_stacks = plan.unwinding == Some(Method::KernelHelper);
        let (target, payload) = (this_machine()?.1, plan.payload);
        Ok(Self { target, has_helper_stacks, payload, addresses: Vec::new() })
    }

    /// Gives the number of records.
    pub fn decode<S: Sink>(&mut self, half: &Half, sink: &mut S) -> u64 {
        let (mut threads, mut records) = (Vec::<(ContextRef, S::Thread)>::new(), 0);
        let mut attachment = Attachment::Nothing;
        for record in Records::new(&half.words) {
            records += 1;
            let (context, samples) = match record {
                Record::Context { at, identity, info } => {
                    threads.push((at, sink.thread(&task(identity, info, half.cpu))));
                    continue;
                }
                Record::Samples { context, count, .. } | Record::Stack { context, count, .. } => {
                    (context, u64::from(count))
                }
            };
            let Ok(index) = threads.binary_search_by_key(&context.0, |(at, _)| at.0) else {
                continue;
            };
            let (thread, count) = (&mut threads[index].1, |period| Count { samples, period });
            let (kind, key, values) = match record {
                Record::Samples { kind, key, values, .. } => (kind, key, values),
                Record::Stack { stack, .. } => {
                    if let Some(sample) = self.stack(stack, count(stack.period)) {
                        sink.sample(thread, Sample { attachment, ..sample });
                    }
                    continue;
                }
                Record::Context { .. } => continue,
            };
            match (kind, key, values) {
                (Kind::Address, &[address], &[period]) => {
                    sink.sample(thread, Sample::flat(Address::by_half(address), count(period)));
                }
                (Kind::Attachment, ..) => attachment = self.attachment(key),
                (Kind::BranchCounts, ..) => {
                    if let Ok(counts) = bytemuck::cast_slice(values).try_into() {
                        sink.branch_counts(thread, counts);
                    }
                }
                (Kind::Branch, &[from, to, flags], _) => {
                    sink.branch(thread, [from, to, flags], samples)
                }
                (
                    Kind::Load,
                    &[code_address, source, weights, data_address],
                    &[period, latency],
                ) => {
                    let (ip, load) = (
                        Address::by_half(code_address),
                        Load { code_address, source, weights, data_address },
                    );
                    sink.load(thread, ip, load, count(latency));
                    // An access is a plain sample too.
                    sink.sample(thread, Sample::flat(ip, count(period)));
                }
                _ => {}
            }
        }
        records
    }

    fn attachment<'a>(&self, words: &'a [u64]) -> Attachment<'a> {
        match (self.payload, words.try_into()) {
            (Payload::Branches(filter), _) => {
                Attachment::Branches { entries: words.as_chunks().0, filter }
            }
            (Payload::Load, Ok(words)) => Attachment::Load(bytemuck::cast::<[u64; 4], _>(words)),
            _ => Attachment::Nothing,
        }
    }

    fn stack<'a>(&'a mut self, stack: Stack<'a>, count: Count) -> Option<Sample<'a>> {
        let (&ip, callers) = stack.addresses.split_first()?;
        let (ip, addresses) = (Address::by_half(ip), &mut self.addresses);
        // The kernel's own walks give return addresses, except where the code was interrupted.
        let mut callee = ip;
        addresses.clear();
        addresses.extend(callers.iter().filter_map(|&address| {
            // POWER stores 0 for a frame of the kernel that it doubts, and marks where one was interrupted.
            if matches!(callee, Address::Kernel(_))
                && (address == 0 || address >= abi::PERF_CONTEXT_MAX)
            {
                return None;
            }
            let caller = Address::walked(address);
            Some(match (std::mem::replace(&mut callee, caller), caller) {
                (Address::Kernel(_), Address::Kernel(address)) => Address::Kernel(address - 1),
                (Address::User(_), Address::User(address)) if self.has_helper_stacks => {
                    Address::User(address.saturating_sub(1))
                }
                _ => caller,
            })
        }));
        let user_stack = stack.unfinished.map(|(&registers, words)| UserStack {
            target: self.target,
            registers,
            bytes: bytemuck::cast_slice(words),
        });
        let walked_at = stack.table_time;
        Some(Sample { callchain: addresses, user_stack, walked_at, ..Sample::flat(ip, count) })
    }
}

fn task<'a>(identity: &'a Identity, info: &ContextInfo, cpu: Cpu) -> Task<'a> {
    let comm = Fields(bytemuck::bytes_of(&identity.comm)).until_nul();
    Task {
        id: TaskId { pid: info.task.pid, tid: info.task.tid },
        image: Some(info.task.image),
        layout: info.task.layout,
        span: Span { first: info.first, last: info.last },
        // Each CPU's idle task has a name of its own; perf shows them as one.
        comm: if identity.global_tid == 0 { b"swapper" } else { comm },
        cgroup: identity.cgroup,
        event: identity.event as u16,
        core_type: cpu.core_type,
        cpu: cpu.number,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubtful_frame_of_powers_kernel_cuts_nothing() {
        const KERNEL: u64 = 0xc000_0000_0000_0000;
        let (target, payload) = (this_machine().unwrap().1, Payload::Nothing);
        let mut decoder =
            LogDecoder { target, has_helper_stacks: false, payload, addresses: Vec::new() };
        let addresses = &[KERNEL, 0, KERNEL + 9, abi::PERF_CONTEXT_KERNEL, 0x1000, 0x2000];
        let stack = Stack { period: 1, table_time: 0, addresses, unfinished: None };
        let expected = [Address::Kernel(KERNEL + 8), Address::User(0x1000), Address::User(0x2000)];
        assert_eq!(decoder.stack(stack, Count::default()).unwrap().callchain, expected);
    }
}
