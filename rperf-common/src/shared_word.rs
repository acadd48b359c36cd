//! A word that the program and user space both use. LLVM has no atomic loads or stores for BPF.

use core::sync::atomic::AtomicU64;

#[repr(transparent)]
pub struct SharedWord(AtomicU64);

#[cfg(not(target_arch = "bpf"))]
impl SharedWord {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(core::sync::atomic::Ordering::SeqCst)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, core::sync::atomic::Ordering::Release);
    }

    pub fn or(&self, bits: u64) {
        self.0.fetch_or(bits, core::sync::atomic::Ordering::SeqCst);
    }

    pub fn and(&self, bits: u64) {
        self.0.fetch_and(bits, core::sync::atomic::Ordering::SeqCst);
    }

    /// Leaves 0 behind.
    pub fn take(&self) -> u64 {
        self.0.swap(0, core::sync::atomic::Ordering::SeqCst)
    }

    /// A store that is also a full barrier.
    #[inline]
    pub fn publish(&self, value: u64) {
        self.0.swap(value, core::sync::atomic::Ordering::SeqCst);
    }
}

#[cfg(target_arch = "bpf")]
impl SharedWord {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: an aligned word, which BPF loads whole.
        unsafe { self.0.as_ptr().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        // SAFETY: an aligned word, which BPF stores whole. The empty assembly keeps earlier stores before it.
        unsafe {
            core::arch::asm!("", options(nostack));
            self.0.as_ptr().write_volatile(value);
        }
    }

    #[inline(always)]
    pub fn or(&self, bits: u64) {
        // SAFETY: an atomic operation on an atomic that `self` keeps alive.
        unsafe {
            core::arch::asm!(
                "lock *(u64 *)({address} + 0) |= {bits}",
                address = in(reg) self.0.as_ptr(),
                bits = in(reg) bits,
                options(nostack),
            );
        }
    }

    #[inline(always)]
    pub fn and(&self, bits: u64) {
        // SAFETY: an atomic operation on an atomic that `self` keeps alive.
        unsafe {
            core::arch::asm!(
                "lock *(u64 *)({address} + 0) &= {bits}",
                address = in(reg) self.0.as_ptr(),
                bits = in(reg) bits,
                options(nostack),
            );
        }
    }

    /// Fences do not compile for BPF and an atomic add is unordered on Arm; an exchange is ordered.
    #[inline(always)]
    pub fn publish(&self, value: u64) {
        // SAFETY: an atomic exchange on an atomic that `self` keeps alive.
        unsafe {
            core::arch::asm!(
                "{value} = xchg_64({address} + 0, {value})",
                address = in(reg) self.0.as_ptr(),
                value = inout(reg) value => _,
                options(nostack),
            );
        }
    }
}
