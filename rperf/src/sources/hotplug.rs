//! Hears of CPUs that come online, and of cgroups that are made again. The kernel drops the events
//! of either for good when it goes.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::inotify;
use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::sys::poller::Poller;

/// The poller's bits.
pub const DEVICE_CHANGED: u64 = 4;
pub const CGROUP_CHANGED: u64 = 8;

/// The kernel's announcements of devices.
pub struct Uevents(OwnedFd);

impl Uevents {
    /// Nothing where a sandbox forbids it.
    pub fn listen(poller: &Poller) -> Option<Self> {
        const FROM_KERNEL: u32 = 1;
        let (kind, flags) = (SocketType::DGRAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
        let socket =
            rustix::net::socket_with(AddressFamily::NETLINK, kind, flags, Some(KOBJECT_UEVENT))
                .ok()?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, FROM_KERNEL)).ok()?;
        poller.add(&socket, DEVICE_CHANGED).ok()?;
        Some(Self(socket))
    }

    /// Reads all announcements, and tells whether a CPU may have come online.
    pub fn has_new_cpu(&self) -> bool {
        let (mut message, mut is_online) = ([0; 64], false);
        loop {
            match rustix::io::read(&self.0, &mut message) {
                Ok(length) => {
                    is_online |= message[..length].starts_with(b"online@/devices/system/cpu/")
                }
                // Announcements were dropped.
                Err(Errno::NOBUFS) => is_online = true,
                Err(_) => return is_online,
            }
        }
    }
}

/// Watches the folders above some cgroups for new entries.
pub struct CgroupWatch(OwnedFd);

impl CgroupWatch {
    pub fn new(poller: &Poller) -> Option<Self> {
        let flags = inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK;
        let watch = inotify::init(flags).ok()?;
        poller.add(&watch, CGROUP_CHANGED).ok()?;
        Some(Self(watch))
    }

    /// Call before each look at the cgroups, as their parents may have been made again too.
    pub fn renew(&self, folders: &[PathBuf]) {
        while rustix::io::read(&self.0, &mut [0; 4096]).is_ok() {}
        for folder in folders {
            let parents: Vec<_> = folder.ancestors().skip(1).collect();
            for parent in parents.into_iter().rev().filter(|it| it.join("cgroup.procs").exists()) {
                inotify::add_watch(&self.0, parent, inotify::WatchFlags::CREATE).ok();
            }
        }
    }
}
