//! The vDSO, which is in no file.

use crate::symbols::{Elf, FileSymbols, Root};
use crate::sys::process;

pub const VDSO: &str = "[vdso]";

/// The kernel gives every 64-bit process the same one.
pub fn own_vdso() -> Option<FileSymbols> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let line = maps.lines().find(|line| line.ends_with(VDSO))?;
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).ok());
    let elf = Elf::parse(process::copy_own_memory(start?..end?).ok()?.into())?;
    Some(FileSymbols::new(elf, VDSO.as_ref(), || Root::new("/").into_iter().collect()))
}
