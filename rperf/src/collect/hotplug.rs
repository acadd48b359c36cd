//! Follows CPUs that come online. The kernel drops a CPU's events when it goes offline, for good.

use std::os::fd::OwnedFd;

use anyhow::Result;
use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::io::unix::AsyncFd;

use super::{Collector, Plan, Scope};
use crate::machine::Rate;
use crate::profile::{Overhead, Profile};
use crate::sys::alarm;

/// The kernel's announcements of devices. `None` where a sandbox forbids listening to them.
pub struct Announcements(Option<AsyncFd<OwnedFd>>);

impl Announcements {
    pub fn listen() -> Self {
        const FROM_KERNEL: u32 = 1;
        let open = || {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = rustix::net::socket_with(
                AddressFamily::NETLINK,
                SocketType::DGRAM,
                flags,
                Some(KOBJECT_UEVENT),
            )?;
            rustix::net::bind(&socket, &SocketAddrNetlink::new(0, FROM_KERNEL))?;
            alarm(socket)
        };
        Self(open().ok())
    }

    /// Waits until a CPU may have come online. Safe to cancel.
    pub async fn cpu_online(&self) {
        let Some(socket) = &self.0 else { return std::future::pending().await };
        while let Ok(mut ready) = socket.readable().await {
            let (mut message, mut is_online) = ([0; 64], false);
            loop {
                match rustix::io::read(socket, &mut message) {
                    Ok(length) => {
                        is_online |= message[..length].starts_with(b"online@/devices/system/cpu/")
                    }
                    // Announcements were dropped.
                    Err(Errno::NOBUFS) => is_online = true,
                    Err(_) => break,
                }
            }
            ready.clear_ready();
            if is_online {
                return;
            }
        }
        std::future::pending().await
    }
}

impl Collector {
    /// Starts the kernel's side afresh, sized for the CPUs that are online now.
    pub(super) fn reopen(&mut self, profile: &mut Profile) -> Result<()> {
        let plan = self.current_plan()?;
        let has_new_cpu = !plan.machine.online.difference(&self.plan.machine.online).is_empty();
        // A command's events belong to its tasks, and outlast a CPU's absence.
        if (has_new_cpu || plan.target.scope != Scope::Command) && self.restart(plan, profile)? {
            profile.note("a CPU came online; sampling paused for a moment to include it");
        }
        Ok(())
    }

    /// Gives each of the plan's events a new rate. The kernel's own call for this misses the
    /// events that children have inherited.
    pub fn set_rates(&mut self, rates: &[Rate], profile: &mut Profile) -> Result<()> {
        for (event, &rate) in self.plan.events.iter_mut().zip(rates) {
            event.rate = Some(rate);
        }
        self.restart(self.current_plan()?, profile)?;
        for (event, chosen) in profile.layout.events.iter_mut().zip(&self.events.chosen) {
            event.rate = Some(chosen.rate);
        }
        Ok(())
    }

    fn current_plan(&self) -> Result<Plan> {
        let mut plan = self.plan.clone();
        plan.machine.refresh_online()?;
        if let Some(cpus) = &mut plan.target.cpus {
            *cpus = cpus.intersection(&plan.machine.online);
        }
        Ok(plan)
    }

    /// Tells whether there was a CPU to start on.
    fn restart(&mut self, mut plan: Plan, profile: &mut Profile) -> Result<bool> {
        if plan.target.cpus.as_ref().is_some_and(|cpus| cpus.is_empty()) {
            return Ok(false);
        }
        if plan.target.scope == Scope::Command {
            let pids = Vec::from_iter(self.watch.command_pid());
            plan.target.scope = Scope::Tasks { pids, tids: Vec::new() };
        }
        self.stop(profile)?;
        let (mut fresh, _) = Self::start(plan)?;
        let kernel_bytes = fresh.overhead.kernel_bytes;
        fresh.overhead = Overhead { kernel_bytes, ..self.overhead() };
        fresh.plan.target.cpus = self.plan.target.cpus.take();
        std::mem::swap(&mut fresh.watch, &mut self.watch);
        std::mem::swap(&mut fresh.announcements, &mut self.announcements);
        *self = fresh;
        Ok(true)
    }
}
