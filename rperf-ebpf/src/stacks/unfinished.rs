//! Hands a walk that found no rule to user space, with a copy of the memory that it will need.

use aya_ebpf::helpers::generated::{bpf_find_vma, bpf_get_current_task_btf};
use rperf_common::fold_log::{CHUNK_WORDS, Log, WOKEN_FOR_RULES};
use rperf_common::unwind::{CopyProgress, FOOTER_WORDS, Registers, Scratch, go};
use rperf_common::verifier::{bpf_loop, opaque};

use super::user_memory::{CHUNK_BYTES, UserMemory, copy_to_page_end, read_word};
use crate::sampler::{Sample, wake};
use crate::task::Task;

const REGISTER_WORDS: usize = size_of::<Registers>() / 8;
/// x86 code may keep data in so many bytes below its stack pointer.
const RED_ZONE_BYTES: u64 = 128;
/// A stack whose top is known is followed for so many pages. Only those that were touched take room.
const MAX_PAGES: usize = 2048;
const MAX_STACK_BYTES: u64 = MAX_PAGES as u64 * CHUNK_BYTES;
/// A mapping that ends further above the stack pointer is taken for a heap with a stack in it.
const MAX_THREAD_STACK_BYTES: u64 = 2 << 20;
/// A stack whose top is not known is copied so far, or up to so many absent pages in a row.
const BLIND_BYTES: u64 = 96 << 10;
const BLIND_ABSENT_PAGES: u64 = 18;
/// A stack that would fill most of the log usually has one huge frame, as rustc's has. If more than
/// `MAX_REST_BYTES` are left once the inner part has been copied, only the outer part is added.
const INNER_BYTES: u64 = 104 << 10;
const MAX_REST_BYTES: u64 = 152 << 10;
const OUTER_BYTES: u64 = 64 << 10;
/// An absent page takes time though no room, so it counts as so many words against the allowance.
const ABSENT_PAGE_WORDS: u32 = 8;
/// A goroutine does not save its stack pointer to call the vDSO, so this much is always copied.
const GOROUTINE_TOP_BYTES: u64 = 8 << 10;

/// Indexes of [`CopyProgress::ranges`], which are copied in this order.
const GO_REGISTER: usize = 0;
const GO_THREAD: usize = 1;
const GOROUTINE: usize = 2;
const STACK: usize = 3;
const GOROUTINE_STACK: usize = 4;
const RANGES: usize = 5;

/// `None` if there is no room.
#[inline(always)]
pub fn send(sample: &Sample, log: &mut Log, scratch: &mut Scratch, task: Task) -> Option<()> {
    log.head.misses += 1;
    if u64::from(log.head.copied_words) >= sample.state.copy_allowance.get() {
        return None;
    }
    choose_stack(scratch, task);
    choose_goroutine(scratch);
    (scratch.copy.words, scratch.copy.range, scratch.copy.absent_pages) =
        (REGISTER_WORDS as u64, 0, 0);
    (scratch.registers.pieces, scratch.registers.is_copy_short) = (0, 0);
    bpf_loop(MAX_PAGES + 2 * RANGES, |_| copy_piece(log, scratch));

    let trailer = log.draft_trailer(scratch.depth as usize, 0)?;
    let registers = (&raw const scratch.registers).cast::<u64>();
    for (index, word) in trailer[..REGISTER_WORDS].iter_mut().enumerate() {
        // SAFETY: `Registers` is that many plain words. A plain read would become a slow `memcpy`.
        *word = unsafe { registers.add(index).read_volatile() };
    }
    log.head.copied_words += scratch.copy.words as u32;
    let is_filling = u64::from(log.head.copied_words) >= config!(log_words) / 4;
    if is_filling || u64::from(log.head.misses) >= config!(misses_per_wake) {
        wake(log, WOKEN_FOR_RULES);
    }
    log.append_stack(
        sample.thread,
        scratch.depth as usize,
        scratch.copy.words as usize,
        sample.period,
    )
}

#[inline(always)]
fn choose_stack(scratch: &mut Scratch, task: Task) {
    let (sp, copy) = (scratch.registers.sp & !7, &mut scratch.copy);
    for bound in copy.ranges[..RANGES].as_flattened_mut() {
        *bound = opaque(0) as u64;
    }
    // Above the main thread's stack are only the arguments and the environment.
    copy.ranges[STACK] = [sp.wrapping_sub(RED_ZONE_BYTES), (task.stack_top() & !7) + 16];
    copy.max_absent_pages = MAX_PAGES as u64;
    if copy.ranges[STACK][1].wrapping_sub(sp) > MAX_STACK_BYTES {
        copy.ranges[STACK][1] = task.thread_descriptor() & !7;
        if copy.ranges[STACK][1].wrapping_sub(sp) > MAX_THREAD_STACK_BYTES {
            find_mapping_end(sp, copy);
        }
        if copy.ranges[STACK][1].wrapping_sub(sp) > MAX_THREAD_STACK_BYTES {
            copy.ranges[STACK][1] = sp.wrapping_add(BLIND_BYTES);
            copy.max_absent_pages = BLIND_ABSENT_PAGES;
        }
    }
}

/// Ends the stack's range with its mapping. It does nothing while the mappings are being changed.
#[inline(always)]
fn find_mapping_end(sp: u64, mut copy: &mut CopyProgress) {
    extern "C" fn found(_task: u64, mapping: u64, copy: &mut &mut CopyProgress) -> u64 {
        // `vm_area_struct` begins with `vm_start` and `vm_end`. The caller checks the result.
        copy.ranges[STACK][1] = crate::kernel::read_word(mapping + 8) & !7;
        0
    }
    // SAFETY: the task is the kernel's own pointer, and `found` has the callback's signature.
    unsafe {
        bpf_find_vma(bpf_get_current_task_btf(), sp, found as *mut _, (&raw mut copy).cast(), 0)
    };
}

/// If the thread runs Go, notes the top of the stack in use, and adds its goroutine's stack.
#[inline(always)]
fn choose_goroutine(scratch: &mut Scratch) -> Option<()> {
    let field = |address: u64, offset: u64| read_word(address.wrapping_add(offset));
    let (sp, ranges) = (scratch.registers.sp, &mut scratch.copy.ranges);
    let in_register = *scratch.registers.general(super::target().goroutine_register());
    let thread = field(in_register, go::THREAD)?;
    // A thread's first field is the goroutine of its system stack, which points back to it.
    (field(read_word(thread)?, go::THREAD)? == thread).then_some(())?;
    ranges[GO_REGISTER] = [in_register, in_register.wrapping_add(go::GOROUTINE_BYTES)];
    ranges[GO_THREAD] = [go::CURRENT, go::CURRENT + 16].map(|offset| thread.wrapping_add(offset));
    let top = field(in_register, go::STACK_HIGH)? & !7;
    if (field(in_register, go::STACK_LOW)?..top).contains(&sp) {
        ranges[STACK][1] = top.wrapping_add(64);
    }
    let goroutine = go::running_on(thread, &mut UserMemory(&mut scratch.window))?.address;
    let (bottom, top) = (field(goroutine, go::STACK_LOW)?, field(goroutine, go::STACK_HIGH)? & !7);
    if !(bottom..top).contains(&sp) {
        ranges[GOROUTINE] = [goroutine, goroutine.wrapping_add(go::GOROUTINE_BYTES)];
        let saved_sp = Some(field(goroutine, go::SAVED_SP)?).filter(|&sp| sp != 0).unwrap_or(top);
        let start = saved_sp.min(top.wrapping_sub(GOROUTINE_TOP_BYTES)).max(bottom);
        ranges[GOROUTINE_STACK] = [start & !7, top];
    }
    Some(())
}

/// Copies the next page of the ranges. Gives whether to go on.
#[inline(always)]
fn copy_piece(log: &mut Log, scratch: &mut Scratch) -> bool {
    let copy = &mut scratch.copy;
    if copy.range >= RANGES as u64 {
        return false;
    }
    let range = &mut copy.ranges[opaque(copy.range as usize) % 8];
    let [address, end] = *range;
    if address >= end || !address.is_multiple_of(8) || copy.absent_pages >= copy.max_absent_pages {
        (copy.range, copy.absent_pages) = (copy.range + 1, 0);
        return true;
    }
    if copy.words >= INNER_BYTES / 8 && end - address > MAX_REST_BYTES {
        (range[0], scratch.registers.is_copy_short) = (end - OUTER_BYTES, 1);
        return true;
    }
    range[0] = (address | (CHUNK_BYTES - 1)).saturating_add(1);
    // The rest of the log is kept for samples without a copy, which would else be lost.
    let has_room = u64::from(log.head.used_words) + copy.words < config!(log_words) / 8 * 7;
    let piece = log.draft_trailer(scratch.depth as usize, copy.words as usize);
    let Some(piece) = piece.filter(|_| has_room) else {
        scratch.registers.is_copy_short = 1;
        return false;
    };
    let Some(bytes) =
        piece.first_chunk_mut().and_then(|chunk| copy_to_page_end(chunk, address, end - address))
    else {
        copy.absent_pages += 1;
        log.head.copied_words += ABSENT_PAGE_WORDS;
        return true;
    };
    let last = opaque(bytes as usize / 8 - 1) % CHUNK_WORDS;
    (piece[last + 1], piece[last + 2]) = (address, bytes);
    (copy.words, copy.absent_pages) = (copy.words + (last + 1 + FOOTER_WORDS) as u64, 0);
    scratch.registers.pieces += 1;
    true
}
