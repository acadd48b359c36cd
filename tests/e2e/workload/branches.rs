//! A known mix of branches, and faults in a known variable.

use std::arch::asm;

use super::work::for_cpu_time;

const PAGE_BYTES: usize = 64 * 1024;

#[unsafe(no_mangle)]
static mut KNOWN_VARIABLE: [u8; 8 * PAGE_BYTES] = [0; 8 * PAGE_BYTES];

pub fn mix(milliseconds: u64) {
    for_cpu_time(milliseconds, mix_caller);
}

/// Each round takes two calls, two returns and one backward conditional.
#[unsafe(no_mangle)]
#[inline(never)]
fn mix_caller() {
    let mut round = 0;
    while round < 100_000 {
        round = mix_callee(mix_callee(round));
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
fn mix_callee(mut round: usize) -> usize {
    // SAFETY: the assembly is empty.
    unsafe { asm!("/* {0} */", inout(reg) round) };
    round + 1
}

/// Faults once in each of six pages.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn touch_variable() {
    for page in 1..=6 {
        // SAFETY: the offset is within the variable, which nothing else uses.
        unsafe { (&raw mut KNOWN_VARIABLE).cast::<u8>().add(page * PAGE_BYTES).write_volatile(1) };
    }
}
