//! Starts the command, and notices when the target has gone.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, PidfdFlags, Signal};
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::plan::Scope;
use super::procfs;
use crate::sys::{alarm, process};

/// How long a command may take to end after a signal.
const GRACE: Duration = Duration::from_secs(3);

/// The status that a shell would report.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

pub struct Watch {
    scope: Scope,
    command: Option<Running>,
    next_poll: Instant,
    deadline: Option<Instant>,
}

struct Running {
    name: String,
    child: Child,
    exit: AsyncFd<OwnedFd>,
}

impl Watch {
    pub fn start(
        scope: Scope,
        command: Option<Command>,
        duration: Option<Duration>,
    ) -> Result<Self> {
        let spawn = |mut command: Command| -> Result<Running> {
            let name = command.get_program().to_string_lossy().into_owned();
            process::restore_limits(&mut command);
            let child = command.spawn().with_context(|| format!("cannot run {name}"))?;
            let exit = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
            Ok(Running { name, child, exit: alarm(exit)? })
        };
        Ok(Self {
            scope,
            command: command.map(spawn).transpose()?,
            next_poll: Instant::now(),
            deadline: duration.map(|duration| Instant::now() + duration),
        })
    }

    pub fn command_pid(&self) -> Option<u32> {
        self.command.as_ref().map(|running| running.child.id())
    }

    /// Waits until the time is up, or until the target has gone; then says how. Safe to cancel.
    pub async fn end(&mut self) -> Option<String> {
        match self.deadline {
            Some(deadline) => timeout_at(deadline, self.gone()).await.ok(),
            None => Some(self.gone().await),
        }
    }

    async fn gone(&mut self) -> String {
        if let Some(running) = &mut self.command {
            running.exit.readable().await.ok();
            return match running.child.wait().map(exit_code) {
                Ok(0) | Err(_) => format!("{} exited", running.name),
                Ok(code) => format!("{} exited with status {code}", running.name),
            };
        }
        loop {
            sleep_until(self.next_poll).await;
            let interval = match &self.scope {
                Scope::Tasks { pids, tids } => {
                    let process_runs = |&pid: &u32| {
                        procfs::is_running(pid)
                            || procfs::threads(pid).into_iter().any(procfs::is_running)
                    };
                    if !pids.iter().any(process_runs)
                        && !tids.iter().copied().any(procfs::is_running)
                    {
                        return "the target exited".to_owned();
                    }
                    Duration::from_millis(200)
                }
                Scope::Cgroups(folders) if folders.iter().any(|folder| folder.exists()) => {
                    Duration::from_secs(2)
                }
                Scope::Cgroups(_) => return "the cgroup was removed".to_owned(),
                Scope::Machine | Scope::Command => std::future::pending().await,
            };
            self.next_poll = Instant::now() + interval;
        }
    }

    /// Ctrl-C reaches the command too, so this lets it end in its own way.
    pub async fn await_interrupted_command(&self) {
        if let Some(running) = &self.command {
            let cleans_up = procfs::has_signal(running.child.id(), "SigCgt", libc::SIGINT);
            timeout(if cleans_up { GRACE } else { GRACE / 20 }, running.exit.readable()).await.ok();
        }
    }

    pub fn terminate_command(&self) {
        if let Some(running) = &self.command {
            rustix::process::pidfd_send_signal(running.exit.get_ref(), Signal::TERM).ok();
        }
    }

    /// Ends the command if it still runs. Gives its status only if it had ended by itself.
    pub async fn end_command(&mut self) -> Option<u8> {
        let mut running = self.command.take()?;
        if let Ok(Some(status)) = running.child.try_wait() {
            return Some(exit_code(status));
        }
        rustix::process::pidfd_send_signal(running.exit.get_ref(), Signal::TERM).ok();
        if timeout(GRACE, running.exit.readable()).await.is_err() {
            running.child.kill().ok();
        }
        running.child.wait().ok();
        None
    }
}

/// A command must not outlive a run that ends in an error.
impl Drop for Watch {
    fn drop(&mut self) {
        self.terminate_command();
    }
}
