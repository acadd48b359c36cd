//! The few fields of Go's runtime that lead from a thread's system stack to its goroutine's.

use super::Memory;

/// Offsets in `runtime.g`, which are the same in every version.
pub const STACK_LOW: u64 = 0;
pub const STACK_HIGH: u64 = 8;
pub const THREAD: u64 = 48;
pub const SAVED_SP: u64 = 56;
pub const SAVED_PC: u64 = 64;
/// The part of a `runtime.g` that a walk may read.
pub const GOROUTINE_BYTES: u64 = 112;

/// The offset of `curg` in `runtime.m`, and of `sched.lr` in `runtime.g`. Both are a word further
/// on in the versions whose `gobuf` still has the field `ret`.
pub const CURRENT: u64 = 184;
const SAVED_LINK: u64 = 88;

#[derive(Clone, Copy)]
pub struct Goroutine {
    pub address: u64,
    /// The address of its `sched.lr`.
    pub saved_link: u64,
}

/// The user's goroutine that a `runtime.m` runs. It is known by pointing back to that thread.
#[inline(always)]
pub fn running_on(thread: u64, memory: &mut impl Memory) -> Option<Goroutine> {
    for shift in [0, 8] {
        let address = memory.word(thread.wrapping_add(CURRENT + shift))?;
        if address != 0 && memory.word(address.wrapping_add(THREAD)) == Some(thread) {
            return Some(Goroutine {
                address,
                saved_link: address.wrapping_add(SAVED_LINK + shift),
            });
        }
    }
    None
}
