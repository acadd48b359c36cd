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

/// Calls `body` with 0, 1, 2… until it returns false, at most `times` times.
///
/// The verifier checks `body` once, where it would follow every turn of a plain loop. So `body`
/// must keep what changes in map memory, and check each index that it uses.
#[inline(always)]
pub fn bpf_loop<F: FnMut(usize) -> bool>(times: usize, mut body: F) {
    #[cfg(target_arch = "bpf")]
    {
        extern "C" fn turn<F: FnMut(usize) -> bool>(index: u64, body: &mut F) -> u64 {
            u64::from(!body(index as u32 as usize))
        }
        type Loop<F> =
            unsafe extern "C" fn(u32, extern "C" fn(u64, &mut F) -> u64, &mut F, u64) -> i64;
        const BPF_LOOP: usize = 181;
        // SAFETY: in BPF a helper's number is its address, and this is that helper's signature.
        unsafe {
            core::mem::transmute::<usize, Loop<F>>(BPF_LOOP)(times as u32, turn::<F>, &mut body, 0)
        };
    }
    #[cfg(not(target_arch = "bpf"))]
    let _ = (0..times).all(&mut body);
}
