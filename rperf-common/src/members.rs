//! The processes that a run is about: a command or some pids, and all their descendants.
//!
//! An event that a task inherits starts a whole period anew, so a task that lives for less is never
//! sampled. rperf therefore samples each CPU, and its program drops the samples of all other tasks.

use crate::shared_word::SharedWord;
use crate::verifier::opaque;

/// The kernel's limit on `pid_max`, in words of 64 pids.
const WORDS: usize = (4 << 20) / 64;
const MOVED_SLOTS: usize = 64;

#[repr(C)]
pub struct Members {
    /// The pids of members that have entered another cgroup since user space last looked.
    moved: [SharedWord; MOVED_SLOTS],
    /// A bit for each pid in rperf's namespace. Every fork sets or clears its child's, so exits
    /// need no attention.
    bits: [SharedWord; WORDS],
}

impl Members {
    #[inline(always)]
    fn word(&self, pid: u32) -> &SharedWord {
        &self.bits[opaque(pid as usize / 64) % WORDS]
    }

    #[inline(always)]
    pub fn contains(&self, pid: u32) -> bool {
        self.word(pid).get() >> (pid % 64) & 1 == 1
    }

    #[inline(always)]
    pub fn set(&self, pid: u32, is_member: bool) {
        let bit = 1 << (pid % 64);
        if is_member { self.word(pid).or(bit) } else { self.word(pid).and(!bit) }
    }

    #[inline(always)]
    pub fn note_move(&self, pid: u32) {
        self.moved[opaque(pid as usize) % MOVED_SLOTS].set(pid.into());
    }

    #[cfg(not(target_arch = "bpf"))]
    pub fn take_moved(&self) -> impl Iterator<Item = u32> {
        self.moved.iter().filter(|slot| slot.get() != 0).map(|slot| slot.take() as u32)
    }
}
