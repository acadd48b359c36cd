//! The sampler that counts branch stacks, and a test of it for machines that have none.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::{bpf_probe_read_user, bpf_read_branch_records};
use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use rperf_common::branch::{Entry, MAX_ENTRIES};
use rperf_common::config::MAX_EVENTS;
use rperf_common::fold_log::{ContextRef, Log};
use rperf_common::verifier::opaque;

use crate::maps::SCRATCH;
use crate::sampler::{Sample, fold_address, sample, test_run};

type Entries = [Entry; MAX_ENTRIES];

#[perf_event]
fn rperf_branches(context: PerfEventContext) -> u32 {
    sample(&context, |sample, log| {
        let entries = scratch(sample.slot)?;
        let count = read(sample.context, entries.as_flattened_mut());
        fold(log, sample.thread, entries, count)?;
        fold_address(sample, log)
    })
}

/// Puts a sample's branch stack in the log as it is, for the call stack that follows.
#[inline(always)]
pub fn attach(sample: &Sample, log: &mut Log) -> Option<()> {
    log.attach(sample.thread, |words| 3 * read(sample.context, words))
}

/// Gives the number of entries.
#[inline(always)]
fn read(context: &PerfEventContext, words: &mut [u64]) -> usize {
    let (buffer, size) = (words.as_mut_ptr().cast(), size_of_val(words) as u32);
    // SAFETY: the size is that of the buffer.
    let result = unsafe { bpf_read_branch_records(context.as_ptr().cast(), buffer, size, 0) };
    let count = result.max(0) as usize / size_of::<Entry>();
    observe!(context, "bpf_read_branch_records returned {}: {} branches", result, count);
    count
}

/// Counts the entries at a user address, of which the second argument gives the number.
#[raw_tracepoint]
fn rperf_branches_test(context: RawTracePointContext) -> u32 {
    test_run(|thread, log| {
        let (entries, address) = (scratch(0)?, context.arg::<u64>(0));
        let count = opaque(context.arg::<u64>(1) as usize - 1) % MAX_ENTRIES + 1;
        let size = (count * size_of::<Entry>()) as u32;
        // SAFETY: the helper checks the source, and the size is at most that of the buffer.
        unsafe { bpf_probe_read_user(entries.as_mut_ptr().cast(), size, address as *const _) };
        fold(log, thread, entries, count)
    })
}

#[inline(always)]
fn scratch(slot: u32) -> Option<&'static mut Entries> {
    // SAFETY: the loader sized the map's values for the entries, and this one is this CPU's alone.
    Some(unsafe { &mut *SCRATCH.get_ptr_mut(slot)?.cast() })
}

#[inline(always)]
fn fold(log: &mut Log, thread: ContextRef, entries: &Entries, count: usize) -> Option<()> {
    let runs = log.head.tallies[config!(event) as usize % MAX_EVENTS].runs;
    log.fold_branches(thread, entries, count, config!(branch_flag_mask), runs)
}
