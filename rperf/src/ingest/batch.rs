//! Samples whose addresses have become (module, offset). They can cross to another thread.

use std::fs::File;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use rperf_common::branch::{BranchType, Flags};
use rperf_common::load::Load;
use rperf_common::unwind::Cut;

use super::data::DataName;
use super::{ModuleId, Names};
use crate::profile::{BranchStats, Count, ModuleInfo};
use crate::sources::Comm;

/// Which event sampled which thread, and where. An id that is not known or not kept is -1.
pub struct Labels {
    pub event: u16,
    pub core_type: u16,
    pub cpu: i32,
    pub pid: i32,
    pub tid: i32,
    pub comm: Comm,
    pub cgroup: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    /// The offset is in the module's file. In the kernel and in generated code it is an address.
    Code {
        module: ModuleId,
        offset: u64,
    },
    Cut(Cut),
}

/// A node in the tree of the batch's stacks.
pub struct CallSite {
    pub frame: Frame,
    /// The index of an earlier call site.
    pub callers: Option<u32>,
}

pub struct Counted {
    /// Indices into the batch's labels and call sites.
    pub labels: u32,
    pub callers: Option<u32>,
    pub leaf: Frame,
    pub count: Count,
}

/// Branches to `leaf`, or memory accesses by it. A branch's callers are those of its source.
#[derive(PartialEq, Eq, Hash)]
pub struct ExtraKey {
    pub labels: u32,
    pub callers: Option<u32>,
    pub leaf: Frame,
    pub payload: Payload,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Payload {
    Branch { source: Frame, branch_type: BranchType, flags: Flags },
    Load { load: Load, data: Option<Box<DataName>> },
}

#[derive(Default)]
pub struct Batch {
    /// The modules that no earlier batch has referred to.
    pub opened: Vec<(ModuleId, ModuleInfo, Names)>,
    /// Files that name the code of modules of generated code.
    pub jitdumps: Vec<(ModuleId, File)>,
    pub labels: Vec<Labels>,
    pub call_sites: Vec<CallSite>,
    pub samples: Vec<Counted>,
    /// A few branches come again and again, so alike ones are added up before they are named.
    pub extras: IndexMap<ExtraKey, Count, RandomState>,
    /// By event and core type.
    pub branch_stats: HashMap<(u16, u16), BranchStats>,
    /// The modules that no later batch refers to. Their ids will be used again.
    pub closed: Vec<ModuleId>,
    /// Whether it has samples in code whose names may soon be gone.
    pub is_urgent: bool,
    pub has_generated_code: bool,
    /// Whether it has samples that could not be placed, as side-band records were lost.
    pub has_unplaced: bool,
}

impl Batch {
    pub fn entries(&self) -> usize {
        self.call_sites.len() + self.samples.len() + self.extras.len()
    }
}
