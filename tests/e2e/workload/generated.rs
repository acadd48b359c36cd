//! Code that is made at run time, as a JIT's is, and the map that names it.

use std::fs::OpenOptions;
use std::io::Write;

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use super::work;

const CODE_BYTES: usize = 64;

/// The same in every process.
fn address(slot: u64) -> usize {
    0x20_0000_0000 + slot as usize * 0x10_0000
}

/// Takes exactly `count` page faults in a copy of `touch_page`, which calls nothing.
pub fn fault(slot: u64, count: u64) {
    let (access, flags) = (ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
    // SAFETY: nothing else lies at a slot, and the copied function refers to nothing outside itself.
    let copy = unsafe {
        let code = mm::mmap_anonymous(address(slot) as *mut _, CODE_BYTES, access, flags).unwrap();
        code.cast::<u8>().copy_from(work::touch_page as *const u8, CODE_BYTES);
        mm::mprotect(code, CODE_BYTES, MprotectFlags::READ | MprotectFlags::EXEC).unwrap();
        std::mem::transmute::<*mut std::ffi::c_void, fn(*mut u8)>(code)
    };
    work::fault_in(copy, count, |_| ());
}

/// Adds a line to the process's map. Use it only where `/tmp` is the test's own.
pub fn announce(slot: u64, name: &str) {
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let mut map = OpenOptions::new().append(true).create(true).open(path).unwrap();
    map.write_all(format!("{:x} {CODE_BYTES:x} {name}\n", address(slot)).as_bytes()).unwrap();
}
