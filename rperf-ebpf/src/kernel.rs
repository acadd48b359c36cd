//! The loader's settings, and reads of kernel memory that the verifier cannot type.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use rperf_common::config::SETTING_MARK;

/// A placeholder for the setting at this offset of the `Config`.
#[inline(always)]
pub fn setting<const OFFSET: usize>() -> u64 {
    let value;
    // SAFETY: loads a constant.
    unsafe {
        core::arch::asm!(
            "{value} = {placeholder} ll",
            value = out(reg) value,
            placeholder = const (SETTING_MARK as u64) << 32 | OFFSET as u64,
            options(pure, nomem, nostack),
        );
    }
    value
}

/// The word at `address`, or 0 if nothing is mapped there.
#[inline(always)]
pub fn read_word(address: u64) -> u64 {
    let mut word = 0u64;
    // SAFETY: the helper checks the source, and the destination is 8 bytes of our stack.
    unsafe { bpf_probe_read_kernel((&raw mut word).cast(), 8, address as *const _) };
    word
}

#[inline(always)]
pub fn read_field(base: u64, offset: u64) -> u64 {
    read_word(base + offset)
}
