//! Programs that user space runs directly, to ask the kernel a question. They attach to nothing.

use aya_ebpf::helpers::generated::{bpf_get_current_task, bpf_snprintf};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use rperf_common::config::ANSWER_BYTES;

use crate::kernel::read_word;
use crate::maps::{CODE, NAME, WORD};

/// Answers with the word at a kernel address; for address 0, with the calling task's address.
#[raw_tracepoint]
fn rperf_peek(context: RawTracePointContext) -> u32 {
    let Some(answer) = WORD.get_ptr_mut(0) else { return 1 };
    let word = match context.arg(0) {
        // SAFETY: the helper takes nothing.
        0 => unsafe { bpf_get_current_task() },
        address => read_word(address),
    };
    // SAFETY: map values are aligned to 8 bytes, and this one is longer than that.
    unsafe { answer.cast::<u64>().write(word) };
    0
}

/// Answers with the 16 bytes at a kernel address, which hold any instruction.
#[raw_tracepoint]
fn rperf_code(context: RawTracePointContext) -> u32 {
    let Some(answer) = CODE.get_ptr_mut(0) else { return 1 };
    let address: u64 = context.arg(0);
    // SAFETY: map values are aligned to 8 bytes, and this one is longer than two words.
    unsafe { answer.cast::<[u64; 2]>().write([read_word(address), read_word(address + 8)]) };
    0
}

#[unsafe(no_mangle)]
static SYMBOL_FORMAT: [u8; 4] = *b"%pS\0";

/// Answers with `name+0xoffset/0xsize [module]` for a kernel address.
#[raw_tracepoint]
fn rperf_name(context: RawTracePointContext) -> u32 {
    let Some(answer) = NAME.get_ptr_mut(0) else { return 1 };
    let mut address: u64 = context.arg(0);
    let format = SYMBOL_FORMAT.as_ptr().cast();
    // SAFETY: the sizes are those of the buffers.
    let written =
        unsafe { bpf_snprintf(answer.cast(), ANSWER_BYTES as u32, format, &raw mut address, 8) };
    u32::from(written < 0)
}
