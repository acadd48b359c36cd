//! Processes, their names, and the places where they run.

use std::ffi::CString;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::process::{Pid, Resource, Rlimit, Uid, WaitOptions, setrlimit, waitpid};
use rustix::thread::{self, CapabilitySet, CapabilitySets, CpuSet};

use super::checked;

pub fn rename(name: &str) {
    thread::set_name(&CString::new(name).unwrap()).unwrap();
}

pub fn pin(cpu: usize) {
    let mut cpus = CpuSet::new();
    cpus.set(cpu);
    thread::sched_setaffinity(None, &cpus).unwrap();
}

pub fn become_user(uid: u32) {
    thread::set_thread_uid(Uid::from_raw(uid)).unwrap();
}

/// Becomes a user who keeps just these capabilities, such as `CAP_BPF`, as under systemd.
pub fn become_service(uid: u32, names: &[&str]) {
    let named = |name: &&str| CapabilitySet::from_name(&name["CAP_".len()..]).expect(name);
    let kept: CapabilitySet = names.iter().map(named).collect();
    thread::set_keep_capabilities(true).unwrap();
    thread::set_thread_groups(&[]).unwrap();
    thread::set_thread_gid(rustix::process::Gid::from_raw(uid)).unwrap();
    become_user(uid);
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: kept };
    thread::set_capabilities(None, sets).unwrap();
    kept.iter().for_each(|one| thread::configure_capability_in_ambient_set(one, true).unwrap());
    thread::set_no_new_privs(true).unwrap();
}

pub fn limit_files(limit: u64) {
    setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();
}

/// Starts so many threads and waits as the `wait` step does. Then each runs `block` in turn.
pub fn crowd(count: u64, block: impl Fn() + Sync) {
    let (ready, turn) = (Barrier::new(count as usize + 1), Mutex::new(()));
    std::thread::scope(|scope| {
        let _first_turn = turn.lock().unwrap();
        for _ in 0..count {
            let work = || {
                ready.wait();
                let _turn = turn.lock().unwrap();
                block();
            };
            std::thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, work).unwrap();
        }
        ready.wait();
        super::wait();
    });
}

/// Starts so many threads, which then all run `block` at once.
pub fn burst(count: u64, block: impl Fn() + Sync) {
    let gate = Barrier::new(count as usize);
    std::thread::scope(|scope| {
        for _ in 0..count {
            let work = || {
                gate.wait();
                block();
            };
            std::thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, work).unwrap();
        }
    });
}

/// Runs `block` on another thread once the main one has exited, and then ends the process.
pub fn outlive_main_thread(block: impl Fn() + Sync) {
    let has_left = || std::fs::read_to_string("/proc/self/stat").unwrap().contains(") Z ");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !has_left() {
                std::thread::yield_now();
            }
            block();
            std::process::exit(0);
        });
        // SAFETY: the main thread's stack stays mapped, so all that the other one borrows does too.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    });
}

/// Writes the nanoseconds that the kernel has charged to this process and to those that it waited for.
pub fn write_cpu_time(path: &str) {
    let used = [libc::RUSAGE_SELF, libc::RUSAGE_CHILDREN].map(|who| {
        // SAFETY: a `rusage` is plain numbers, and the pointer is to one.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        // SAFETY: as above.
        checked(unsafe { libc::getrusage(who, &mut usage) });
        [usage.ru_utime, usage.ru_stime].map(|time| (time.tv_sec * 1_000_000 + time.tv_usec) * 1000)
    });
    std::fs::write(path, used.as_flattened().iter().sum::<i64>().to_string()).unwrap();
}

/// Runs `block` in a child, which gets the `wanted` pid if there is one.
pub fn fork(wanted: Option<i32>, block: impl FnOnce()) -> Pid {
    // SAFETY: the workload has one thread here, and the array is a whole `clone_args`.
    let child = checked(unsafe {
        match wanted {
            None => libc::fork(),
            Some(pid) => {
                let (signal, set_tid) = (libc::SIGCHLD as u64, &raw const pid as u64);
                let arguments = [0, 0, 0, 0, signal, 0, 0, 0, set_tid, 1];
                libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) as i32
            }
        }
    });
    Pid::from_raw(child).unwrap_or_else(|| {
        block();
        std::process::exit(0)
    })
}

/// Waits for a child, and fails as it did.
pub fn reap(child: Pid) {
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    if status.exit_status() != Some(0) {
        std::process::exit(status.exit_status().unwrap_or(1));
    }
}

/// Forks and prints pids until there is input, and a few times more. Only then do the
/// children run `block`, one after another.
pub fn keep_forking(block: impl Fn()) {
    const MOST_CHILDREN: usize = 2000;
    let (mut gate, mut latch) = std::io::pipe().unwrap();
    let mut fork_one = || {
        let child = fork(None, || {
            // SAFETY: the child exits without dropping its copy of `latch`.
            unsafe { libc::close(latch.as_raw_fd()) };
            gate.read_exact(&mut [0]).unwrap();
            block();
        });
        println!("{}", child.as_raw_pid());
        child
    };
    let mut input = libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 };
    let mut children = Vec::new();
    // SAFETY: one `pollfd` is passed.
    while children.len() < MOST_CHILDREN && unsafe { libc::poll(&mut input, 1, 1) } == 0 {
        children.push(fork_one());
    }
    super::await_input();
    children.extend((0..5).map(|_| fork_one()));
    for _ in &children {
        latch.write_all(&[0]).unwrap();
        std::thread::sleep(Duration::from_millis(2));
    }
    children.into_iter().for_each(reap);
}

/// Runs `block` as pid 1 of a new pid namespace, with mounts and a `/proc` of its own.
pub fn in_new_namespaces(block: impl Fn()) {
    reap(fork(None, || {
        // SAFETY: neither namespace affects memory or file descriptors.
        checked(unsafe { libc::unshare(libc::CLONE_NEWPID | libc::CLONE_NEWNS) });
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        reap(fork(None, || {
            mount("proc", "/proc", "proc", MountFlags::empty(), None).unwrap();
            block();
        }));
    }));
}

pub fn bind(folder: &str, place: &str) {
    assert_eq!(std::process::id(), 1, "mount only inside `namespaces`");
    mount_bind(folder, place).unwrap();
}

pub fn mount_overlay(top: &str, bottom: &str, place: &str) {
    assert_eq!(std::process::id(), 1, "mount only inside `namespaces`");
    let options = CString::new(format!("lowerdir={top}:{bottom}")).unwrap();
    mount("overlay", place, "overlay", MountFlags::empty(), &*options).unwrap();
}

/// Mounts a FUSE file system that answers nothing, and fails every request after `time`.
pub fn mount_hung(place: &str, time: Duration) {
    assert_eq!(std::process::id(), 1, "mount only inside `namespaces`");
    let device = std::fs::File::options().read(true).write(true).open("/dev/fuse").unwrap();
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd());
    mount("hung", place, "fuse", MountFlags::empty(), &*CString::new(options).unwrap()).unwrap();
    fork(None, || std::thread::sleep(time));
}
