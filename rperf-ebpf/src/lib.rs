//! rperf's BPF programs. They read the kernel's state and leave the rest to `rperf-common`.
//!
//! `cargo xtask build-ebpf` compiles this crate into `rperf/bpf/rperf.bpf.o`.
#![cfg(target_arch = "bpf")]
#![no_std]
#![feature(asm_experimental_arch)]

/// Reads one field of the loader's [`Config`](rperf_common::config::Config).
macro_rules! config {
    ($($field:ident).+) => {
        // SAFETY: a field of a static. The read is volatile because the loader replaces the zeros.
        unsafe { core::ptr::read_volatile(&raw const $crate::maps::CONFIG.$($field).+) }
    };
}

mod kernel;
mod maps;
mod queries;
mod registers;
mod sampler;
mod task;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Unreachable: the verifier refuses a program that could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
