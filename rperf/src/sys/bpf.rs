//! The `bpf` system call.
//!
//! aya's own loader is not used: it parses all of the kernel's BTF first, which alone would cost
//! more than a minute of profiling does. `aya-obj` still parses and relocates the object.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_type};
use aya_obj::{Function, Map};

const VERIFIER_LOG_BYTES: usize = 8 << 20;

/// Runs a command whose attributes `fill` sets.
///
/// # Safety
/// Every address that `fill` stores must be valid for the length stored with it.
unsafe fn call(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<i32> {
    // SAFETY: the attributes are plain integers.
    let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attr);
    // SAFETY: the size is that of `attr`, and the caller vouches for its addresses.
    match unsafe {
        libc::syscall(libc::SYS_bpf, command as u32, &raw mut attr, size_of::<bpf_attr>())
    } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
/// As for [`call`], and the command must return a new descriptor.
unsafe fn open(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promises.
    unsafe { call(command, fill).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn object_name(name: &str) -> [libc::c_char; 16] {
    let mut bytes = [0; 16];
    bytes[..15].iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte as libc::c_char);
    bytes
}

pub fn create_map(name: &str, map: &Map) -> io::Result<OwnedFd> {
    // SAFETY: no addresses are passed.
    unsafe {
        open(bpf_cmd::BPF_MAP_CREATE, |attr| {
            let attr = &mut attr.__bindgen_anon_1;
            attr.map_type = map.map_type();
            attr.key_size = map.key_size();
            attr.value_size = map.value_size();
            attr.max_entries = map.max_entries();
            attr.map_flags = map.map_flags();
            attr.map_name = object_name(name);
        })
    }
}

/// Creates the map of a read-only section. Freezing it lets the verifier use its values.
pub fn create_constants(name: &str, map: &Map) -> io::Result<OwnedFd> {
    assert_eq!(map.data().len(), map.value_size() as usize);
    let fd = create_map(name, map)?;
    let key = 0u32;
    // SAFETY: the key is an array's, and the data is as long as the map's value.
    unsafe {
        call(bpf_cmd::BPF_MAP_UPDATE_ELEM, |attr| {
            attr.__bindgen_anon_2.map_fd = fd.as_raw_fd() as u32;
            attr.__bindgen_anon_2.key = &raw const key as u64;
            attr.__bindgen_anon_2.__bindgen_anon_1.value = map.data().as_ptr() as u64;
        })?;
        call(bpf_cmd::BPF_MAP_FREEZE, |attr| attr.__bindgen_anon_2.map_fd = fd.as_raw_fd() as u32)?;
    }
    Ok(fd)
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the address is passed with its slice's length.
    unsafe {
        open(bpf_cmd::BPF_BTF_LOAD, |attr| {
            attr.__bindgen_anon_7.btf = btf.as_ptr() as u64;
            attr.__bindgen_anon_7.btf_size = btf.len() as u32;
        })
    }
}

/// Loads a relocated function. If the verifier refuses it, the error holds its last words.
pub fn load_program(
    kind: bpf_prog_type,
    function: &Function,
    license: &CStr,
    btf: Option<BorrowedFd>,
) -> io::Result<OwnedFd> {
    let functions = function.func_info.func_info_bytes();
    let load = |log: &mut [u8]| {
        // SAFETY: each address is that of a live slice, and is passed with that slice's length.
        unsafe {
            open(bpf_cmd::BPF_PROG_LOAD, |attr| {
                let attr = &mut attr.__bindgen_anon_3;
                attr.prog_type = kind as u32;
                attr.prog_name = object_name(&function.name);
                attr.insns = function.instructions.as_ptr() as u64;
                attr.insn_cnt = function.instructions.len() as u32;
                attr.license = license.as_ptr() as u64;
                if let Some(btf) = btf {
                    attr.prog_btf_fd = btf.as_raw_fd() as u32;
                    attr.func_info = functions.as_ptr() as u64;
                    attr.func_info_cnt = function.func_info.len() as u32;
                    attr.func_info_rec_size = function.func_info_rec_size as u32;
                }
                if !log.is_empty() {
                    (attr.log_level, attr.log_buf, attr.log_size) =
                        (1, log.as_mut_ptr() as u64, log.len() as u32);
                }
            })
        }
    };
    load(&mut []).map_err(|error| {
        let mut log = vec![0; VERIFIER_LOG_BYTES];
        drop(load(&mut log));
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        if let Some(path) = std::env::var_os("RPERF_VERIFIER_LOG") {
            std::fs::write(path, log.as_bytes()).ok();
        }
        match log.lines().rfind(|line| !line.starts_with("processed ")) {
            Some(verdict) => io::Error::other(format!("the verifier says: {verdict}")),
            None => error,
        }
    })
}

pub fn program_id(program: BorrowedFd) -> io::Result<u32> {
    // A `bpf_prog_info` begins with these two.
    let mut type_and_id = [0u32; 2];
    // SAFETY: the address is passed with its array's length.
    unsafe {
        call(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attr| {
            attr.info.bpf_fd = program.as_raw_fd() as u32;
            attr.info.info_len = size_of_val(&type_and_id) as u32;
            attr.info.info = type_and_id.as_mut_ptr() as u64;
        })?;
    }
    Ok(type_and_id[1])
}

/// Attaches a program to a tracepoint, for as long as the result stays open. It needs no tracefs.
pub fn attach_raw_tracepoint(program: BorrowedFd, name: &CStr) -> io::Result<OwnedFd> {
    // SAFETY: the name is a C string.
    unsafe {
        open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attr| {
            attr.raw_tracepoint.name = name.as_ptr() as u64;
            attr.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
        })
    }
}

/// Fails if this process may not use BPF at all.
pub fn probe() -> io::Result<()> {
    const ARRAY: u32 = 2;
    // SAFETY: no addresses are passed.
    let map = unsafe {
        open(bpf_cmd::BPF_MAP_CREATE, |attr| {
            let attr = &mut attr.__bindgen_anon_1;
            (attr.map_type, attr.key_size, attr.value_size, attr.max_entries) = (ARRAY, 4, 8, 1);
        })
    };
    map.map(drop)
}

/// Runs a raw-tracepoint program once, in this thread.
pub fn run(program: BorrowedFd, arguments: &[u64]) -> io::Result<()> {
    // SAFETY: the context is passed with its length.
    unsafe {
        call(bpf_cmd::BPF_PROG_TEST_RUN, |attr| {
            attr.test.prog_fd = program.as_raw_fd() as u32;
            attr.test.ctx_in = arguments.as_ptr() as u64;
            attr.test.ctx_size_in = size_of_val(arguments) as u32;
        })
        .map(drop)
    }
}
