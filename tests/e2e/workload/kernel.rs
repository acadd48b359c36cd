//! Work that the kernel does for the workload: in its own code, in a module and in BPF.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::checked;
use super::work::for_cpu_time;

const BPF_MAP_CREATE: i32 = 0;
const BPF_MAP_LOOKUP_ELEM: i32 = 1;
const BPF_PROG_LOAD: i32 = 5;
const BPF_PROG_TEST_RUN: i32 = 10;
const BPF_MAP_TYPE_ARRAY: u32 = 2;
const BPF_PROG_TYPE_SOCKET_FILTER: u32 = 1;

static PROGRAM: OnceLock<u32> = OnceLock::new();

/// Spends its time in the kernel's ChaCha functions.
pub fn read_random_bytes(milliseconds: u64) {
    let (mut source, mut bytes) = (File::open("/dev/urandom").unwrap(), [0; 32 << 10]);
    for_cpu_time(milliseconds, || source.read_exact(&mut bytes).unwrap());
}

/// Has the kernel compute the hash of this name.
pub fn hash(algorithm: &str, milliseconds: u64) {
    // SAFETY: all zeros is a valid address, its size is passed with it, and `accept` makes a new fd.
    let mut sink = unsafe {
        let mut address: libc::sockaddr_alg = std::mem::zeroed();
        address.salg_family = libc::AF_ALG as u16;
        address.salg_type[..4].copy_from_slice(b"hash");
        address.salg_name[..algorithm.len()].copy_from_slice(algorithm.as_bytes());
        let socket = checked(libc::socket(libc::AF_ALG, libc::SOCK_SEQPACKET, 0));
        checked(libc::bind(socket, (&raw const address).cast(), size_of_val(&address) as u32));
        File::from_raw_fd(checked(libc::accept(socket, null_mut(), null_mut())))
    };
    for_cpu_time(milliseconds, || sink.write_all(&[7; 32 << 10]).unwrap());
}

/// The kernel runs no perf_event program while it copies a map's value for a system call.
pub fn look_up_in_bpf_map(milliseconds: u64) {
    let (key, mut value) = (0_u32, vec![0_u8; 256 << 10]);
    let map = bpf(BPF_MAP_CREATE, &mut [pair(BPF_MAP_TYPE_ARRAY, 4), pair(value.len() as u32, 1)]);
    let mut lookup = [map.into(), &raw const key as u64, value.as_mut_ptr() as u64];
    for_cpu_time(milliseconds, || _ = bpf(BPF_MAP_LOOKUP_ELEM, &mut lookup));
}

/// Loads a long run of arithmetic, attached to nothing.
pub fn load_bpf_program(name: &str) {
    let instruction = |code: u8, value: u32| pair(code.into(), value);
    let (set_r0, multiply_r0, exit) = (0xb7, 0x27, 0x95);
    let mut code = vec![instruction(set_r0, 1)];
    code.extend([instruction(multiply_r0, 3); 2000]);
    code.push(instruction(exit, 0));
    let mut load = [0; 8];
    load[0] = pair(BPF_PROG_TYPE_SOCKET_FILTER, code.len() as u32);
    load[1] = code.as_ptr() as u64;
    load[2] = c"MIT".as_ptr() as u64;
    let mut padded = [0; 16];
    padded[..name.len()].copy_from_slice(name.as_bytes());
    let name = u128::from_le_bytes(padded);
    (load[6], load[7]) = (name as u64, (name >> 64) as u64);
    PROGRAM.set(bpf(BPF_PROG_LOAD, &mut load)).expect("one program");
}

pub fn run_bpf_program(milliseconds: u64) {
    let (program, packet) = (*PROGRAM.get().expect("a loaded program"), [0_u8; 64]);
    for_cpu_time(milliseconds, || {
        let (data, size) = (packet.as_ptr() as u64, packet.len() as u32);
        bpf(BPF_PROG_TEST_RUN, &mut [pair(program, 0), pair(size, 0), data, 0, pair(500, 0)]);
    });
}

/// Two neighbouring 32-bit fields of `bpf_attr`, on a little-endian machine.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(second) << 32 | u64::from(first)
}

fn bpf(command: i32, attributes: &mut [u64]) -> u32 {
    let size = size_of_val(attributes);
    // SAFETY: the callers keep alive what the attributes point to.
    checked(unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size) }) as u32
}
