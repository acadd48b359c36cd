//! What to sample.

use rperf_common::unwind::Method;

use super::BranchFilter;
use crate::machine::{CpuSet, Event, Machine, Rate};
use crate::profile::{Detail, Source, Unit};
use crate::target::{Scope, Target};

pub struct Plan {
    pub machine: Machine,
    /// Where BPF cannot be used, the rings are.
    pub source: Source,
    /// Empty for the machine's default.
    pub events: Vec<Event>,
    /// The rate that the user asked for.
    pub rate: Option<Rate>,
    /// The rate to use otherwise. Without one, it follows the target's load.
    pub default_hertz: Option<u64>,
    /// How to find callers, if they are wanted.
    pub unwinding: Option<Method>,
    pub payload: Payload,
    pub target: Target,
    pub detail: Detail,
    /// Whether the BPF programs tell what they see, which makes them slow.
    pub logs_bpf: bool,
}

impl Plan {
    /// The CPUs that are sampled.
    pub fn cpus(&self) -> CpuSet {
        let online = &self.machine.online;
        self.target.cpus.as_ref().map_or_else(|| online.clone(), |cpus| cpus.intersection(online))
    }

    /// The rate at which events begin that the user gave none.
    pub fn first_hertz(&self) -> u64 {
        let adaptive = || super::rate::first_hertz(&self.target.scope, self.cpus().len());
        self.default_hertz.unwrap_or_else(adaptive)
    }

    /// Whether the BPF program has to tell the target's processes from others.
    pub fn has_members(&self) -> bool {
        match &self.target.scope {
            _ if self.source == Source::Ring => false,
            Scope::Command => true,
            Scope::Tasks { pids, .. } => !pids.is_empty(),
            Scope::Machine | Scope::Cgroups(_) => false,
        }
    }

    /// Whether events are opened on threads, and not only on CPUs.
    pub fn follows_threads(&self) -> bool {
        match &self.target.scope {
            Scope::Command => self.source == Source::Ring,
            Scope::Tasks { tids, .. } => self.source == Source::Ring || !tids.is_empty(),
            Scope::Machine | Scope::Cgroups(_) => false,
        }
    }

    /// Whether the events count tasks whose samples are dropped.
    pub fn is_filtered(&self) -> bool {
        self.has_members() || self.target.uid.is_some()
    }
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
