//! Work whose right profile is known. Each function does a moment's worth, and is called for a while.

use std::arch::asm;
use std::hint::black_box;

/// Hides a value from the optimiser, at no cost.
#[inline(always)]
fn opaque(mut value: usize) -> usize {
    // SAFETY: the assembly is empty.
    unsafe { asm!("/* {0} */", inout(reg) value, options(nomem, nostack)) };
    value
}

/// Each multiplication waits for the last, so a round takes as long wherever the code lies.
#[inline(never)]
fn multiply<const FACTOR: usize>(rounds: usize) -> usize {
    (0..rounds).fold(1, |product: usize, _| opaque(product.wrapping_mul(opaque(FACTOR))))
}

/// Three quarters of its time are in one function, and the rest in another.
pub fn three_to_one() {
    black_box(multiply::<3>(black_box(30_011)));
    black_box(multiply::<5>(black_box(10_007)));
}

/// Each round takes two calls, two returns and one conditional branch.
#[inline(never)]
pub fn calls() {
    #[inline(never)]
    fn next(round: usize) -> usize {
        opaque(round) + 1
    }
    let mut round = 0;
    while round < 100_000 {
        round = next(next(round));
    }
    black_box(round);
}

/// Loads that each wait for the last, all over more memory than the caches hold.
pub struct Chase {
    next: Vec<u32>,
    at: u32,
}

impl Chase {
    pub fn new() -> Self {
        const LENGTH: u32 = 32 << 20;
        // These two make one cycle through all the places.
        let next =
            (0..LENGTH).map(|at| at.wrapping_mul(1_664_525).wrapping_add(1_013_904_223) % LENGTH);
        Self { next: next.collect(), at: 0 }
    }

    #[inline(never)]
    pub fn run(&mut self) {
        self.at = (0..10_000).fold(self.at, |at, _| self.next[at as usize]);
    }
}
