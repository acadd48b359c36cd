//! rperf's BPF programs. They read the kernel's state and leave the rest to `rperf-common`.
//!
//! `cargo xtask build-ebpf` compiles this crate into `rperf/bpf`, with and without `log`.
#![cfg(target_arch = "bpf")]
#![no_std]
#![feature(asm_experimental_arch, stmt_expr_attributes)]

/// One field of the [`Config`](rperf_common::config::Config), which the loader writes into the code.
macro_rules! config {
    ($($field:ident).+) => {
        $crate::kernel::setting::<{ core::mem::offset_of!(rperf_common::config::Config, $($field).+) }>()
    };
}

/// Tells `rperf doctor` what a program has seen. Reports are shared, so log no address.
macro_rules! observe {
    ($context:expr, $format:literal $(, $value:expr)*) => {
        #[cfg(feature = "log")]
        aya_log_ebpf::info!($context, $format $(, $value)*);
    };
}

mod branches;
mod kernel;
mod loads;
mod maps;
mod members;
mod queries;
mod registers;
mod sample_data;
mod sampler;
mod stacks;
mod task;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Unreachable: the verifier refuses a program that could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
