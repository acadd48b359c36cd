//! Reads of kernel memory that the verifier cannot type.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;

/// The word at `address`, or 0 if nothing is mapped there.
#[inline(always)]
pub fn read_word(address: u64) -> u64 {
    let mut word = 0u64;
    // SAFETY: the helper checks the source, and the destination is 8 bytes of our stack.
    unsafe { bpf_probe_read_kernel((&raw mut word).cast(), 8, address as *const _) };
    word
}

#[inline(always)]
pub fn read_field(base: u64, offset: u32) -> u64 {
    read_word(base + u64::from(offset))
}
