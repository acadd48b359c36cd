//! The program that runs on every sample.

use core::mem::take;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::helpers::generated::{bpf_get_smp_processor_id, bpf_jiffies64, bpf_ktime_get_ns};
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use rperf_common::config::{ANY_UID, Arch, MAX_EVENTS};
use rperf_common::context::Identity;
use rperf_common::cpu_state::CpuState;
use rperf_common::fold_log::{
    ContextRef, HEAD_WORDS, Kind, Log, NEW_PROCESS, NEW_PROGRAM, WOKEN_FOR_PROCESSES,
    WOKEN_FOR_SPACE,
};

use crate::kernel::read_word;
use crate::maps::{DOORBELL, REGIONS, SEEN, SLOTS};
use crate::members::is_member;
use crate::registers;
use crate::sample_data::sampled_address;
use crate::task::Task;

/// The program times one run in this many.
const TIMED_RUNS: u64 = 64;

/// What every kind of sampler is told.
pub struct Sample<'a> {
    pub context: &'a PerfEventContext,
    pub state: &'a CpuState,
    /// This CPU's index in the maps that have a value for each.
    pub slot: u32,
    pub thread: ContextRef,
    pub period: u64,
    pub has_unread_side_band: bool,
}

#[perf_event]
fn rperf_sample(context: PerfEventContext) -> u32 {
    sample(&context, fold_address)
}

#[inline(always)]
pub fn fold_address(sample: &Sample, log: &mut Log) -> Option<()> {
    log.fold(Kind::Address, sample.thread, &[sampled_address(sample.context)], &[sample.period])
}

/// Accounts for a sample, and lets `fold` put it in the log; `None` from that means it was lost.
///
/// Returns 0, so that the kernel writes no sample to a perf ring.
#[inline(always)]
pub fn sample(
    context: &PerfEventContext,
    fold: impl FnOnce(&Sample, &mut Log) -> Option<()>,
) -> u32 {
    // SAFETY: the helper takes nothing.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let slot = if config!(cpus_are_dense) != 0 {
        cpu
    } else {
        SLOTS.get(cpu).map_or(u32::MAX, |&slot| slot as u32)
    };
    let Some(region) = REGIONS.get_ptr_mut(slot) else { return 0 };
    // SAFETY: a region starts with a `CpuState`, which is all atomics.
    let state = unsafe { &*region.cast::<CpuState>() };
    // The caches are cold. Entering waits for earlier loads, so the
    // task's fields are asked for first, where their misses overlap.
    let task = Task::current();
    let mut identity = task.identity();
    let side_band_position = read_word(state.side_band_address.get());
    identity.side_band_position = side_band_position as u32;
    let has_unread_side_band = side_band_position != state.side_band_read.get();
    // SAFETY: the helper takes nothing.
    let tick = unsafe { bpf_jiffies64() };
    // SAFETY: `region` is this CPU's, and the kernel never nests perf_event programs on a CPU.
    let mut log = unsafe { enter(region, state) };
    let period = registers::period(context);
    let sample =
        Sample { context, state, slot, thread: ContextRef(0), period, has_unread_side_band };
    count(sample, task, &identity, tick, &mut log, fold);
    state.leave(config!(arch) == Arch::X86_64 as u64);
    0
}

/// Like [`sample`], for a program that user space runs with `BPF_PROG_TEST_RUN`, on made-up samples.
#[inline(always)]
pub fn test_run(fold: impl FnOnce(ContextRef, &mut Log) -> Option<()>) -> u32 {
    let (now, task) = (clock(), Task::current());
    let Some(region) = REGIONS.get_ptr_mut(0) else { return 0 };
    // SAFETY: a region starts with a `CpuState`, which is all atomics.
    let state = unsafe { &*region.cast::<CpuState>() };
    // SAFETY: such a program has maps of its own, and one thread runs it.
    let mut log = unsafe { enter(region, state) };
    log.head.tallies[0].runs += 1;
    let thread = log.enter(&task.identity(), now, || now, || task.ids());
    if thread.and_then(|thread| fold(thread, &mut log)).is_none() {
        log.head.tallies[0].lost += 1;
    }
    log.head.run_nanoseconds += clock() - now;
    state.leave(config!(arch) == Arch::X86_64 as u64);
    0
}

/// The active half of a region, which user space keeps out of until [`CpuState::leave`].
///
/// # Safety
/// `state` must be that of `region`, and no other program may be in the region.
#[inline(always)]
unsafe fn enter<'a>(region: *mut u64, state: &CpuState) -> Log<'a> {
    let log_words = config!(log_words) as usize;
    let half = size_of::<CpuState>() / 8 + state.enter() * (HEAD_WORDS + log_words);
    // SAFETY: the loader sized the region for two such halves.
    unsafe {
        Log {
            head: &mut *region.add(half).cast(),
            words: core::slice::from_raw_parts_mut(region.add(half + HEAD_WORDS), log_words),
        }
    }
}

#[inline(always)]
fn count(
    sample: Sample,
    task: Task,
    identity: &Identity,
    tick: u64,
    log: &mut Log,
    fold: impl FnOnce(&Sample, &mut Log) -> Option<()>,
) {
    let event = config!(event) as usize % MAX_EVENTS;
    let Sample { context, state, period, has_unread_side_band, .. } = sample;
    log.head.tallies[event].runs += 1;
    log.head.tallies[event].period += period;
    if (config!(only_members) != 0 && !is_member(task))
        || (config!(uid) != ANY_UID && u64::from(context.uid()) != config!(uid))
        || (config!(skips_idle) != 0 && identity.global_tid == 0)
    {
        log.head.tallies[event].filtered += 1;
        log.head.tallies[event].filtered_period += period;
        return;
    }

    observe!(context, "a sample; in the kernel: {}", registers::instruction_pointer(context) >> 63);
    if state.runs().is_multiple_of(TIMED_RUNS) {
        log.head.timed_since = clock();
    }
    let mut changes = if has_unread_side_band { NEW_PROCESS } else { 0 };
    let thread = log.enter(identity, tick, clock, || {
        let ids = task.ids();
        if SEEN.get(0).is_some_and(|seen| seen.insert(ids.image)) {
            changes |= NEW_PROCESS;
        }
        if task.has_user_code() && state.program_files.insert(task.program_file()) {
            changes |= NEW_PROGRAM;
        }
        ids
    });
    if thread.and_then(|thread| fold(&Sample { thread, ..sample }, log)).is_none() {
        observe!(context, "a sample found the log full");
        log.head.tallies[event].lost += 1;
        log.head.tallies[event].lost_period += period;
    }

    log.head.process_changes |= changes;
    if log.is_half_full() {
        wake(log, WOKEN_FOR_SPACE);
    } else if log.head.process_changes != 0 && log.head.woken_for & WOKEN_FOR_PROCESSES == 0 {
        let is_urgent = log.head.process_changes & NEW_PROGRAM != 0;
        if clock() >= if is_urgent { state.urgent_from.get() } else { state.quiet_until.get() } {
            wake(log, WOKEN_FOR_PROCESSES);
        }
    }
    if log.head.timed_since != 0 {
        log.head.run_nanoseconds += (clock() - take(&mut log.head.timed_since)) * TIMED_RUNS;
    }
}

/// Rings once for each reason and half. If another CPU holds the ring, the next sample tries again.
#[inline(always)]
pub fn wake(log: &mut Log, reason: u32) {
    if log.head.woken_for & reason == 0 && ring_doorbell() {
        log.head.woken_for |= reason;
    }
}

#[inline(always)]
pub fn ring_doorbell() -> bool {
    DOORBELL.output::<u64>(0, BPF_RB_FORCE_WAKEUP.into()).is_ok()
}

#[inline(always)]
fn clock() -> u64 {
    // SAFETY: the helper takes nothing.
    unsafe { bpf_ktime_get_ns() }
}
