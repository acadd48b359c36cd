//! The few BPF system calls that watching another process's programs takes.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};

const PROG_GET_FD_BY_ID: u32 = 13;
const MAP_GET_FD_BY_ID: u32 = 14;
const OBJ_GET_INFO_BY_FD: u32 = 15;
const ENABLE_STATS: u32 = 32;
const STATS_RUN_TIME: u32 = 0;
/// The most maps that the verifier lets a program use.
const MAX_USED_MAPS: usize = 64;

/// The start of `struct bpf_prog_info`.
#[repr(C)]
#[derive(Default)]
struct ProgramInfo {
    unused: [u32; 13],
    map_count: u32,
    map_ids: u64,
}

#[repr(C)]
struct InfoRequest {
    fd: i32,
    length: u32,
    info: u64,
}

/// The kernel times every BPF program for as long as this descriptor is open.
pub fn enable_statistics() -> Result<OwnedFd> {
    open(ENABLE_STATS, STATS_RUN_TIME).context("cannot turn on BPF statistics")
}

pub fn open_map(id: u32) -> io::Result<OwnedFd> {
    open(MAP_GET_FD_BY_ID, id)
}

/// The ids of a program's maps, whether or not its owner keeps them open.
pub fn maps_of_program(id: u32) -> io::Result<Vec<u32>> {
    let program = open(PROG_GET_FD_BY_ID, id)?;
    let mut ids = vec![0; MAX_USED_MAPS];
    let (map_count, map_ids) = (ids.len() as u32, ids.as_mut_ptr() as u64);
    let mut info = ProgramInfo { map_count, map_ids, ..ProgramInfo::default() };
    let (fd, length) = (program.as_raw_fd(), size_of_val(&info) as u32);
    let mut request = InfoRequest { fd, length, info: &raw mut info as u64 };
    // SAFETY: the request points to `info`, and that to `ids`, each with its true length.
    unsafe { call(OBJ_GET_INFO_BY_FD, &mut request) }?;
    ids.truncate(info.map_count as usize);
    Ok(ids)
}

/// Runs a command that takes one number and gives a descriptor.
fn open(command: u32, mut number: u32) -> io::Result<OwnedFd> {
    // SAFETY: these commands take no pointers, and nothing else owns the new descriptor.
    unsafe { call(command, &mut number).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// # Safety
/// Any address in `attributes` must be valid for what the command does with it.
unsafe fn call<T>(command: u32, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: the size is that of `attributes`, and the caller vouches for its contents.
    match unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
