//! Known frames above a block of steps.

use std::cell::Cell;
use std::ffi::c_void;
use std::hint::black_box;

type Block<'a> = &'a dyn Fn();

#[unsafe(no_mangle)]
#[inline(never)]
pub fn descend(frames: u64, block: Block) {
    if frames > 1 {
        descend(frames - 1, block)
    } else {
        block()
    }
    // Something after the call keeps it from becoming a jump.
    black_box(frames);
}

/// Runs the block once under each of the ways to pass through `levels` of `go_left` or `go_right`.
pub fn tree(levels: u64, block: Block) {
    #[unsafe(no_mangle)]
    #[inline(never)]
    fn go_left(levels: u64, block: Block) {
        tree(levels, block);
        black_box(1);
    }

    #[unsafe(no_mangle)]
    #[inline(never)]
    fn go_right(levels: u64, block: Block) {
        tree(levels, block);
        black_box(2);
    }

    match levels.checked_sub(1) {
        Some(below) => [go_left, go_right].iter().for_each(|go| go(below, block)),
        None => block(),
    }
}

/// Its frame holds 60 KiB.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn large_frame(block: Block) {
    let locals = [0_u8; 60 << 10];
    black_box(&locals);
    block();
    black_box(&locals);
}

/// Runs the block from the comparison that libc's `qsort` calls.
pub fn through_qsort(block: Block) {
    unsafe extern "C" fn compare(first: *const c_void, _: *const c_void) -> i32 {
        // SAFETY: the elements are blocks.
        black_box(unsafe { first.cast::<Block>().read() })();
        0
    }
    let mut blocks = [block; 2];
    // SAFETY: the count and size are those of the array.
    unsafe { libc::qsort(blocks.as_mut_ptr().cast(), 2, size_of::<Block>(), Some(compare)) };
}

thread_local! {
    static HANDLED: Cell<*const Block<'static>> = const { Cell::new(std::ptr::null()) };
}

#[unsafe(no_mangle)]
extern "C" fn on_signal(_: i32) {
    // SAFETY: `in_signal_handler` has set it to a block that outlives the handler.
    black_box(unsafe { *HANDLED.get() })();
    black_box(());
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn in_signal_handler(block: Block) {
    HANDLED.set((&raw const block).cast());
    // SAFETY: the handler interrupts nothing but `raise`.
    unsafe {
        libc::signal(libc::SIGUSR1, on_signal as *const () as usize);
        super::checked(libc::raise(libc::SIGUSR1));
    }
}
