//! What to sample.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rperf_common::unwind::Method;

use super::BranchFilter;
use crate::machine::{CpuSet, Event, Machine, Rate};
use crate::profile::{Detail, Unit};

#[derive(Clone)]
pub struct Plan {
    pub machine: Machine,
    /// Empty for the machine's default.
    pub events: Vec<Event>,
    pub rate: Option<Rate>,
    /// How to find callers, if they are wanted.
    pub unwinding: Option<Method>,
    pub payload: Payload,
    pub target: Target,
    pub detail: Detail,
}

/// What each sample brings besides its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload {
    Nothing,
    Branches(BranchFilter),
    Load,
}

impl Payload {
    pub fn unit(self) -> Unit {
        match self {
            Self::Nothing => Unit::Samples,
            Self::Branches(_) => Unit::Branches,
            Self::Load => Unit::Loads,
        }
    }
}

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
}

/// A command is started once, so a copy has none.
impl Clone for Target {
    fn clone(&self) -> Self {
        Self { scope: self.scope.clone(), cpus: self.cpus.clone(), command: None, ..*self }
    }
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
