//! The command's descendants. rperf adopts the orphans among them, so that it can still find them.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitOptions};
use tokio::time::{Instant, timeout_at};

use crate::sys::{async_fd, procfs};

const PEEK: WaitIdOptions =
    WaitIdOptions::EXITED.union(WaitIdOptions::NOHANG).union(WaitIdOptions::NOWAIT);

pub struct Family {
    /// The children that rperf's process had before, as after a shell's `exec`.
    strangers: Vec<u32>,
}

impl Family {
    /// Call before the command is started.
    pub fn adopt() -> Self {
        process::set_child_subreaper(Some(process::getpid())).ok();
        let has_children = !matches!(process::waitid(WaitId::All, PEEK), Err(Errno::CHILD));
        let own = || procfs::with_descendants(&[std::process::id()]).split_off(1);
        Self { strangers: if has_children { own() } else { Vec::new() } }
    }

    /// Waits for the orphans that have exited, as init would. The command's own status stays.
    pub fn reap(&self, command: u32) {
        // SAFETY: zeroes are a valid `siginfo_t`, and a call that succeeds has filled in the pid.
        let next = || unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let is_found = libc::waitid(libc::P_ALL, 0, &mut info, PEEK.bits() as i32) == 0;
            Pid::from_raw(if is_found { info.si_pid() } else { 0 })
        };
        while let Some(orphan) = next().filter(|pid| pid.as_raw_pid() != command as i32) {
            process::waitpid(Some(orphan), WaitOptions::NOHANG).ok();
        }
    }

    /// Sends a signal, if any, to the command and all its descendants, and gives their pidfds.
    pub fn signal(&self, signal: Option<Signal>) -> Vec<OwnedFd> {
        let mut tree = procfs::Tree::default();
        let spared = tree.update().family(&self.strangers);
        let family = tree.family(&[std::process::id()]).into_iter().skip(1);
        let running = family.filter(|pid| !spared.contains(pid));
        let running = running.filter(|&pid| procfs::running_thread(pid).is_some());
        let send = |pid: u32| {
            let pid = Pid::from_raw(pid as i32)?;
            signal.map_or(Ok(()), |signal| process::kill_process(pid, signal)).ok()?;
            process::pidfd_open(pid, PidfdFlags::empty()).ok()
        };
        running.filter_map(send).collect()
    }

    /// Waits for all to end, and kills those that are left after `grace`.
    pub async fn end(&self, grace: Duration) {
        // A process may fork before the signal reaches it.
        for signal in [None].into_iter().chain([Some(Signal::KILL); 3]) {
            let (signalled, deadline) = (self.signal(signal), Instant::now() + grace);
            if signalled.is_empty() {
                return;
            }
            for exit in signalled.into_iter().flat_map(async_fd) {
                timeout_at(deadline, exit.readable()).await.ok();
            }
        }
    }
}
