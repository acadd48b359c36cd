//! The sampler that counts whole call stacks.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_USER_STACK;
use aya_ebpf::helpers::generated::{bpf_get_stack, bpf_probe_read_user};
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use rperf_common::fold_log::{CHUNK_WORDS, Log, MAX_FRAMES, StackDraft, WOKEN_FOR_RULES};
use rperf_common::unwind::cache::RuleCache;
use rperf_common::unwind::{CUT, Method, Registers, Scratch, Step, Target};
use rperf_common::verifier::{opaque, repeat};

use crate::maps::{RULES, SCRATCH};
use crate::registers;
use crate::sampler::{Sample, sample, wake};
use crate::task::Task;

const KERNEL_FRAMES: usize = 96;
const CHUNK_BYTES: u64 = 8 * CHUNK_WORDS as u64;
/// How much of the stack goes to user space with an unfinished walk: 64 KiB from any offset.
const COPIED_CHUNKS: usize = 17;
/// Pages that were never touched cannot be read. After this many, a thread's stack has ended.
const ABSENT_WORDS: u64 = 3 * CHUNK_WORDS as u64;

/// Values of [`Scratch::ending`].
const WHOLE: u64 = 0;
const IS_CUT: u64 = 1;
const MISSED: u64 = 2;

#[perf_event]
fn rperf_stack(context: PerfEventContext) -> u32 {
    sample(&context, count)
}

#[inline(always)]
fn uses(method: Method) -> bool {
    config!(unwind_method) == method as u64
}

#[inline(always)]
fn count(sample: &Sample, log: &mut Log) -> Option<()> {
    // SAFETY: the loader sized the map's values for a `Scratch`, and this one is this CPU's alone.
    let scratch = unsafe { &mut *SCRATCH.get_ptr_mut(sample.slot)?.cast::<Scratch>() };
    let ids = log.task_of(sample.thread)?;
    let draft = log.draft_stack()?;
    let leaf = registers::instruction_pointer(sample.context);
    let is_in_kernel = leaf >> 63 != 0;
    draft.table_time = 0;
    (scratch.depth, scratch.hash, scratch.ending) = (0, leaf, WHOLE);
    if is_in_kernel {
        scratch.depth =
            helper_stack(sample.context, &mut draft.addresses[..KERNEL_FRAMES], 0).max(1);
    }

    let task = Task::current();
    if task.has_user_code() {
        if uses(Method::KernelHelper) {
            let start = opaque(scratch.depth as usize).min(KERNEL_FRAMES);
            // SAFETY: `start` is at most `KERNEL_FRAMES`.
            let rest = unsafe {
                draft.addresses.get_unchecked_mut(start..start + (MAX_FRAMES - KERNEL_FRAMES))
            };
            scratch.depth += helper_stack(sample.context, rest, BPF_F_USER_STACK.into());
        } else {
            registers::of_user(task, &mut scratch.registers);
            // SAFETY: with rules in use, the loader sized the map's value for a `RuleCache`.
            let cache = RULES
                .get_ptr(0)
                .filter(|_| uses(Method::Rules))
                .map(|cache| unsafe { &*cache.cast::<RuleCache>() });
            // Code may have been replaced while this CPU has records that user space has not read.
            let table = cache
                .filter(|_| !sample.has_unread_side_band)
                .and_then(|cache| cache.process(ids.pid, ids.image));
            match table {
                None if uses(Method::Rules) => {
                    push(scratch, draft, scratch.registers.pc);
                    scratch.ending = MISSED;
                }
                _ => {
                    if let Some(table) = table {
                        (scratch.table, draft.table_time) = (table, table.time);
                    }
                    walk(scratch, draft);
                }
            }
        }
    }
    // With precise events, the sampled instruction is not the interrupted one.
    draft.addresses[0] = leaf;
    scratch.depth = scratch.depth.max(1);

    if scratch.ending == MISSED
        && ids.pid != 0
        && send_unfinished(sample, log, scratch, task).is_some()
    {
        return Some(());
    }
    if scratch.ending != WHOLE {
        push(scratch, log.draft_stack()?, CUT);
    }
    log.fold_stack(sample.thread, scratch.depth as usize, scratch.hash, sample.period)
}

/// Gives the number of addresses.
#[inline(always)]
fn helper_stack(context: &PerfEventContext, addresses: &mut [u64], flags: u64) -> u64 {
    // SAFETY: the size is that of the buffer.
    let bytes = unsafe {
        bpf_get_stack(
            context.as_ptr(),
            addresses.as_mut_ptr().cast(),
            size_of_val(addresses) as u32,
            flags,
        )
    };
    bytes.max(0) as u64 / 8
}

#[inline(always)]
fn push(scratch: &mut Scratch, draft: &mut StackDraft, address: u64) {
    draft.addresses[opaque(scratch.depth as usize) % MAX_FRAMES] = address;
    scratch.depth += 1;
    scratch.hash = scratch.hash.rotate_left(7).wrapping_add(address);
}

#[inline(always)]
fn walk(scratch: &mut Scratch, draft: &mut StackDraft) {
    (scratch.window_bytes, scratch.ending) = (0, IS_CUT);
    repeat((MAX_FRAMES - 1).saturating_sub(scratch.depth as usize), move |_| {
        let target = Target { arch: config!(arch), address_mask: config!(address_mask) };
        let address = scratch.registers.pc;
        push(scratch, draft, address);
        let mut rule = Some(target.chain_rule());
        if uses(Method::Rules) {
            rule = scratch.recent.get_or(&scratch.table, address, || {
                // SAFETY: with rules in use, the loader sized the map's value for a `RuleCache`.
                unsafe { &*RULES.get_ptr(0)?.cast::<RuleCache>() }.rule(
                    &scratch.table,
                    address,
                    target.chain_rule(),
                )
            });
        }
        let Some(rule) = rule else {
            scratch.ending = MISSED;
            return false;
        };
        let Scratch { registers, window, window_start, window_bytes, .. } = scratch;
        let step = target.step(
            registers,
            rule,
            #[inline(always)]
            |address| {
                // One copy of many frames is far cheaper than a helper call for each word.
                if address.wrapping_sub(*window_start) >= *window_bytes {
                    (*window_start, *window_bytes) =
                        (address, copy_to_page_end(window, address, WINDOW_BYTES)?);
                }
                Some(window[opaque((address - *window_start) as usize / 8) % CHUNK_WORDS])
            },
        );
        if step == Step::Root {
            scratch.ending = WHOLE;
        }
        step == Step::Caller
    });
}

const WINDOW_BYTES: u64 = 2048;

/// Copies user memory, but not beyond its page: the next may be absent. Gives the number of bytes.
#[inline(always)]
fn copy_to_page_end(buffer: &mut [u64; CHUNK_WORDS], address: u64, most: u64) -> Option<u64> {
    let last =
        opaque(((CHUNK_BYTES - address % CHUNK_BYTES).min(most) - 1) as usize) as u64 % CHUNK_BYTES;
    // SAFETY: the helper checks the source, and the size is at most that of the buffer.
    let error = unsafe {
        bpf_probe_read_user(buffer.as_mut_ptr().cast(), last as u32 + 1, address as *const _)
    };
    (error == 0).then_some(last + 1)
}

/// Leaves the rest of the walk to user space, which also fills the cache. `None` if there is no room.
#[inline(always)]
fn send_unfinished(
    sample: &Sample,
    log: &mut Log,
    scratch: &mut Scratch,
    task: Task,
) -> Option<()> {
    const REGISTER_WORDS: usize = size_of::<Registers>() / 8;
    log.head.misses += 1;
    if u64::from(log.head.copied_words) >= sample.state.copy_allowance.get() {
        return None;
    }
    if u64::from(log.head.misses) >= config!(misses_per_wake) {
        wake(log, WOKEN_FOR_RULES);
    }
    let depth = scratch.depth as usize;
    let Registers { pc, sp, fp, extra, has_called } = scratch.registers;
    log.draft_trailer(depth, 0)?[..REGISTER_WORDS]
        .copy_from_slice(&[pc, sp, fp, extra, has_called]);
    // The main thread's stack has a known top, above which are only the arguments and environment.
    scratch.window_bytes = task.stack_top().wrapping_sub(sp);
    (scratch.tried_words, scratch.copied_words) = (0, 0);
    repeat(COPIED_CHUNKS, |_| {
        let (tried, to_top) = (scratch.tried_words, scratch.window_bytes);
        let address = (scratch.registers.sp & !7).wrapping_add(8 * tried);
        let Some(chunk) =
            log.draft_trailer(scratch.depth as usize, REGISTER_WORDS + tried as usize)
        else {
            return false;
        };
        let is_there = copy_to_page_end(chunk, address, CHUNK_BYTES).is_some();
        scratch.tried_words += (CHUNK_BYTES - address % CHUNK_BYTES) / 8;
        if is_there {
            scratch.copied_words = scratch.tried_words.min(to_top / 8 + 2);
        }
        let is_main_stack = to_top < 8 << 20;
        if is_main_stack {
            8 * scratch.tried_words < to_top
        } else {
            scratch.tried_words - scratch.copied_words < ABSENT_WORDS
        }
    });
    log.head.copied_words += scratch.copied_words as u32;
    log.append_stack(
        sample.thread,
        depth,
        REGISTER_WORDS + scratch.copied_words as usize,
        sample.period,
    )
}
