//! Shapes code so that the kernel's verifier can follow it.

/// Hides a value's origin from the optimiser.
///
/// LLVM likes to test one register and index with a copy of it, or to drop a bound that it has
/// proved. The verifier then sees an unchecked index. A test made on the result stays where it is.
#[inline(always)]
pub fn opaque(value: usize) -> usize {
    #[cfg(target_arch = "bpf")]
    {
        let mut value = value;
        // SAFETY: the assembly is empty.
        unsafe { core::arch::asm!("/* {0} */", inout(reg) value, options(nomem, nostack)) };
        value
    }
    #[cfg(not(target_arch = "bpf"))]
    value
}
