//! Starts the command, and notices when the target has gone.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, PidfdFlags, Signal};
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::family::Family;
use super::{Scope, Target};
use crate::sys::{async_fd, process, procfs};

/// How long a command may take to end after a signal.
const GRACE: Duration = Duration::from_secs(3);

/// How long a cgroup may be gone before the run ends. A service that restarts gets a new one.
const CGROUP_GRACE: Duration = Duration::from_secs(2);

/// The status that a shell would report.
fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

#[derive(Default)]
pub struct Watch {
    scope: Scope,
    command: Option<Running>,
    next_poll: Option<Instant>,
    deadline: Option<Instant>,
    awaits_cgroups: bool,
    cgroups_gone_since: Option<Instant>,
}

struct Running {
    name: String,
    child: Child,
    exit: AsyncFd<OwnedFd>,
    family: Family,
    is_terminated: bool,
    child_exits: tokio::signal::unix::Signal,
}

impl Watch {
    pub fn start(Target { scope, command, duration, awaits_cgroups, .. }: Target) -> Result<Self> {
        let spawn = |mut command: Command| -> Result<Running> {
            let name = command.get_program().to_string_lossy().into_owned();
            process::restore_limits(&mut command);
            let (family, child_exits) = (Family::adopt(), signal(SignalKind::child())?);
            let child = command.spawn().with_context(|| format!("cannot run {name}"))?;
            let exit = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
            Ok(Running {
                name,
                child,
                exit: async_fd(exit)?,
                family,
                child_exits,
                is_terminated: false,
            })
        };
        Ok(Self {
            scope,
            command: command.map(spawn).transpose()?,
            next_poll: None,
            awaits_cgroups,
            cgroups_gone_since: None,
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
            loop {
                tokio::select! {
                    _ = running.exit.readable() => break,
                    _ = running.child_exits.recv() => running.family.reap(running.child.id()),
                }
            }
            return match running.child.wait().map(exit_code) {
                Ok(0) | Err(_) => format!("{} exited", running.name),
                Ok(code) => format!("{} exited with status {code}", running.name),
            };
        }
        loop {
            sleep_until(self.next_poll.unwrap_or_else(Instant::now)).await;
            let interval = match &self.scope {
                Scope::Tasks { pids, tids } => {
                    let process_runs = |&pid: &u32| procfs::running_thread(pid).is_some();
                    if !pids.iter().any(process_runs)
                        && !tids.iter().copied().any(procfs::is_running)
                    {
                        return "the target exited".to_owned();
                    }
                    Duration::from_millis(200)
                }
                Scope::Cgroups(_) if self.awaits_cgroups => std::future::pending().await,
                Scope::Cgroups(folders) if folders.iter().any(|folder| folder.exists()) => {
                    self.cgroups_gone_since = None;
                    CGROUP_GRACE
                }
                Scope::Cgroups(_) => {
                    if self.cgroups_gone_since.get_or_insert_with(Instant::now).elapsed()
                        > CGROUP_GRACE
                    {
                        return "the cgroup was removed".to_owned();
                    }
                    Duration::from_millis(100)
                }
                Scope::Machine | Scope::Command => std::future::pending().await,
            };
            self.next_poll = Some(Instant::now() + interval);
        }
    }

    /// Ctrl-C reaches the command too, so this lets it end in its own way.
    pub async fn await_interrupted_command(&self) {
        if let Some(running) = &self.command {
            let cleans_up = procfs::has_signal(running.child.id(), "SigCgt", libc::SIGINT);
            timeout(if cleans_up { GRACE } else { GRACE / 20 }, running.exit.readable()).await.ok();
        }
    }

    /// Asks the command and its descendants to end, unless it has ended by itself.
    pub fn terminate_command(&mut self) {
        if let Some(running) = &mut self.command
            && let Ok(None) = running.child.try_wait()
        {
            running.is_terminated = true;
            if running.family.signal(Some(Signal::TERM)).is_empty() {
                // `/proc` shows another pid namespace.
                rustix::process::pidfd_send_signal(running.exit.get_ref(), Signal::TERM).ok();
            }
        }
    }

    /// Ends the command if it still runs, with its descendants. Gives its status only if it had
    /// ended by itself, in which case those go on as they would without rperf.
    pub async fn end_command(&mut self) -> Option<u8> {
        if self.command.as_ref().is_some_and(|running| !running.is_terminated) {
            self.terminate_command();
        }
        let mut running = self.command.take()?;
        if running.is_terminated {
            running.family.end(GRACE).await;
            running.child.kill().ok();
        }
        running.child.wait().ok().filter(|_| !running.is_terminated).map(exit_code)
    }
}

/// A command must not outlive a run that ends in an error.
impl Drop for Watch {
    fn drop(&mut self) {
        self.terminate_command();
    }
}
