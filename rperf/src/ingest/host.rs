//! What differs between a running machine and a recording of one.

use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use rperf_common::branch::BranchType;

use super::{AddressSpace, MappedFile, Mapping, Module, Modules};
use crate::perf::{Event, FileIdentity, TaskId};
use crate::sources::Task;

/// A thread that had a mapping, and relatives that may outlive it.
#[derive(Clone, Copy)]
pub struct MappingOwner {
    pub id: TaskId,
    pub time: u64,
    pub ancestors: [u32; 3],
}

pub trait Host {
    /// Whether processes can be looked at, and files are to be opened before their processes go.
    const IS_LIVE: bool;

    /// The file of a mapping that was made at `time`.
    fn file(&mut self, identity: FileIdentity, time: u64) -> Rc<MappedFile>;
    /// The module in a mapping's file. One that cannot be read has no names.
    fn open(&mut self, mapping: &Mapping, owner: MappingOwner, modules: &Modules) -> Rc<Module>;
    /// The module of all the code that a process generates.
    fn open_generated(
        &mut self,
        space: &AddressSpace,
        owner: MappingOwner,
        modules: &Modules,
    ) -> Rc<Module>;
    /// The module at an address of the kernel.
    fn kernel_module(&mut self, address: u64, modules: &Modules) -> Option<&Module>;
    fn cgroup_path(&mut self, task: &Task) -> Option<Arc<str>>;

    /// Takes a recording's word about its kernel or its cgroups.
    fn learn(&mut self, _event: Event, _modules: &Modules) {}

    /// The code that the process has mapped now, without what it has mapped since `owner.time`.
    fn read_mappings(&mut self, _owner: MappingOwner, _modules: &Modules) -> Vec<Mapping> {
        Vec::new()
    }

    /// The file that is mapped at an address of data.
    fn data_file(&mut self, _task: TaskId, _address: u64) -> Option<Rc<MappedFile>> {
        None
    }

    /// `None` if the kernel's code cannot be read.
    fn kernel_branch_type(&mut self, _address: u64) -> Option<BranchType> {
        None
    }

    fn open_jitdump(&mut self, _mapping: &Mapping, _owner: MappingOwner) -> Option<File> {
        None
    }

    fn is_alive(&self, _pid: u32) -> bool {
        false
    }
}
