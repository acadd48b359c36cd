//! Known amounts of work in functions of known names.

use std::hint::black_box;
use std::ptr::null_mut;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::time::{ClockId, clock_gettime};

fn cpu_microseconds() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

/// Repeats `work` until this thread has run for so many milliseconds more.
pub fn for_cpu_time(milliseconds: u64, mut work: impl FnMut()) {
    let (mut now, mut batch) = (cpu_microseconds(), 1);
    let end = now + milliseconds * 1000;
    while now < end {
        (0..batch).for_each(|_| work());
        let before = std::mem::replace(&mut now, cpu_microseconds());
        // Reading the clock is a system call, which must not take a share of its own.
        if now - before < 400 {
            batch *= 2;
        }
    }
}

/// Defines leaf functions that differ in a constant, so that no linker folds them into one.
macro_rules! spinners {
    ($($function:ident $symbol:literal $salt:literal,)*) => {
        $(
            #[unsafe(export_name = $symbol)]
            #[inline(never)]
            fn $function() {
                let mut round = 0_usize;
                while round < 100_000 + $salt {
                    // SAFETY: the assembly is empty.
                    unsafe { std::arch::asm!("/* {0} */", inout(reg) round) };
                    round += 1;
                }
            }
        )*

        pub fn spin(function: &str, milliseconds: u64) {
            match function {
                $(stringify!($function) => for_cpu_time(milliseconds, $function),)*
                _ => panic!("no such function: {function}"),
            }
        }
    };
}

spinners! {
    first "spin_first" 1,
    second "spin_second" 2,
    third "spin_third" 3,
    cpp "_ZN5known3BoxIiE4spinEmPKc" 4,
    rust_legacy "_ZN5known6legacy4spin17h0123456789abcdefE" 5,
    rust_v0 "_RNvNtCs1234_5known6modern4spin" 6,
}

/// The same instructions in every run: at least 100,000 for each round.
pub fn run_rounds(count: u64) {
    (0..count).for_each(|_| first());
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn touch_page(page: *mut u8) {
    // SAFETY: `fault_in` passes a page that it has mapped.
    unsafe { *page = 1 };
}

#[unsafe(no_mangle)]
#[inline(never)]
fn touch_rarely(page: *mut u8) {
    // SAFETY: as in `touch_page`.
    unsafe { *page = 2 };
}

/// Takes exactly `count` page faults in `touch_page`, and calls `before` ahead of each.
pub fn fault(count: u64, before: impl Fn(u64)) {
    fault_in(touch_page, count, before);
}

/// No two faults in a row can share a record, since the thread's name is part of the key.
pub fn fault_under_many_names(count: u64) {
    fault(count, |number| super::tasks::rename(&format!("name-{}", number % 500)));
}

/// Takes exactly `count` page faults in `touch_rarely`, at most a thousand a second.
pub fn fault_slowly(count: u64) {
    fault_in(touch_rarely, count, |_| spin("third", 1));
}

pub fn fault_in(touch: fn(*mut u8), count: u64, before: impl Fn(u64)) {
    const PAGES: usize = 256;
    let (touch, page_size) = (black_box(touch), rustix::param::page_size());
    let (size, access) = (PAGES * page_size, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping is new and used only here, and code is readable.
    unsafe {
        // Fetching the function's own code would be one more fault in it.
        for offset in [0, 32] {
            (touch as *const u8).add(offset).read_volatile();
        }
        let area = mm::mmap_anonymous(null_mut(), size, access, MapFlags::PRIVATE).unwrap();
        // Fails where the kernel has no huge pages, which is as good.
        mm::madvise(area, size, Advice::LinuxNoHugepage).ok();
        for number in 0..count {
            let page = number as usize % PAGES;
            if page == 0 {
                mm::madvise(area, size, Advice::LinuxDontNeed).unwrap();
            }
            before(number);
            touch(area.cast::<u8>().add(page * page_size));
        }
        mm::munmap(area, size).unwrap();
    }
}

/// `clock_getres` is the one call that every architecture's vDSO answers whatever the clock source.
pub fn call_vdso(milliseconds: u64) {
    let mut resolution = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    for_cpu_time(milliseconds, || {
        for _ in 0..10_000 {
            // SAFETY: the pointer is to a timespec.
            unsafe { libc::clock_getres(libc::CLOCK_MONOTONIC, &mut resolution) };
        }
    });
}
