//! What to attach to, and for how long. Sampling and `stat` share it.

pub mod cgroups;
mod family;
mod watch;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub use self::watch::Watch;
use crate::machine::CpuSet;

#[derive(Default)]
pub struct Target {
    pub scope: Scope,
    /// Only these CPUs.
    pub cpus: Option<CpuSet>,
    /// Only this user's tasks.
    pub uid: Option<u32>,
    /// Started once sampling is ready; the run ends with it.
    pub command: Option<Command>,
    pub duration: Option<Duration>,
    /// Whether the run goes on while its cgroups are gone, however long that is.
    pub awaits_cgroups: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Machine,
    /// The command and its descendants.
    Command,
    /// Processes, with their present and future threads and descendants; and single threads.
    Tasks {
        pids: Vec<u32>,
        tids: Vec<u32>,
    },
    Cgroups(Vec<PathBuf>),
}
