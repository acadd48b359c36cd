//! The handshake by which user space takes a half of the log away from the program.
//!
//! The program announces itself and then reads which half is active. User space switches the half
//! and then reads the announcement. Both write with an exchange, which is a full barrier on every
//! architecture, so at least one of them sees the other.

use crate::shared_word::SharedWord;

/// The values that one CPU has met lately.
#[repr(transparent)]
pub struct Recent<const SLOTS: usize>([SharedWord; SLOTS]);

impl<const SLOTS: usize> Recent<SLOTS> {
    /// Program side: remembers `value`, and tells whether it was new.
    #[inline(always)]
    pub fn insert(&self, value: u64) -> bool {
        let recent = &self.0[crate::verifier::opaque(
            (value.wrapping_mul(crate::fold_log::MIX) >> 32) as usize,
        ) % SLOTS];
        let is_new = recent.get() != value;
        recent.set(value);
        is_new
    }
}

/// One CPU's state that outlasts a drain.
#[repr(C, align(64))]
pub struct CpuState {
    /// Odd while the program runs.
    sequence: SharedWord,
    active_half: SharedWord,
    /// Kernel address of the write position of this CPU's side-band ring.
    pub side_band_address: SharedWord,
    /// How far user space has read that ring.
    pub side_band_read: SharedWord,
    /// Side-band records that wait do not wake user space before this time.
    pub quiet_until: SharedWord,
    /// How many words of stack may be copied into one half for unfinished walks.
    pub copy_allowance: SharedWord,
    /// A program file that may be new does not wake it before this one.
    pub urgent_from: SharedWord,
    pub program_files: Recent<256>,
}

impl CpuState {
    /// Program side: gives the half to write to until [`leave`](Self::leave).
    #[inline(always)]
    pub fn enter(&self) -> usize {
        self.sequence.publish(self.sequence.get() + 1);
        self.active_half()
    }

    /// Where stores are seen in order, as on x86, this need not wait for them.
    #[inline(always)]
    pub fn leave(&self, stores_are_ordered: bool) {
        let next = self.sequence.get() + 1;
        if stores_are_ordered { self.sequence.set(next) } else { self.sequence.publish(next) }
    }

    /// How often a program has entered.
    #[inline(always)]
    pub fn runs(&self) -> u64 {
        self.sequence.get().div_ceil(2)
    }

    /// The half that the program writes to.
    #[inline(always)]
    pub fn active_half(&self) -> usize {
        (self.active_half.get() & 1) as usize
    }

    /// User side: switches the halves and gives the old one, once no program is in it.
    #[cfg(not(target_arch = "bpf"))]
    pub fn take_half(&self) -> usize {
        let old = self.active_half();
        self.active_half.publish(old as u64 ^ 1);
        let seen = self.sequence.get();
        // A program runs for microseconds and cannot sleep.
        while seen % 2 == 1 && self.sequence.get() == seen {
            core::hint::spin_loop();
        }
        old
    }
}
