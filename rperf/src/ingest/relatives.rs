//! Saves reading the mappings of each worker of a pre-fork server.
//!
//! Processes that were forked from one exec have its program and linked libraries at the same
//! addresses. If one of them has no other code, neither has any that has as many pages of code.

use std::rc::Rc;

use foldhash::HashMap;

use super::{AddressSpace, Host, Ingest, Mapping, MappingOwner};
use crate::perf::TaskId;

/// The mappings of the first process that was read, by its [layout](crate::sources::Task::layout).
#[derive(Default)]
pub struct Relatives(HashMap<u64, Rc<AddressSpace>>);

impl Relatives {
    pub fn add(&mut self, layout: u64, space: &Rc<AddressSpace>) {
        if layout != 0 && !space.mappings().is_empty() {
            self.0.entry(layout).or_insert_with(|| Rc::clone(space));
        }
    }

    /// Mappings keep their files open, so they go when their last process does.
    pub fn forget_unused(&mut self) {
        self.0.retain(|_, space| Rc::strong_count(space) > 1);
    }
}

impl<H: Host> Ingest<H> {
    /// Gives a process the mappings of a relative, and tells whether it could.
    pub(super) fn share_mappings(&mut self, id: TaskId, layout: u64, time: u64) -> bool {
        let image = self.processes.at(id.pid, time);
        let owner = MappingOwner { id, time, ancestors: image.ancestors };
        let is_blank = image.space.mappings().is_empty() && image.before_gap.is_none();
        let Some(space) = self.relatives.0.get(&layout).filter(|_| is_blank).cloned() else {
            return false;
        };
        let resident = self.resident_files(&space, owner);
        // The kernel's own pages, such as `[vsyscall]`, are in its half of the addresses.
        let is_fixed = |it: &Mapping| it.start >> 63 == 1 || resident.contains(&it.file.path);
        if !space.mappings().iter().all(is_fixed) {
            return false;
        }
        let image = self.processes.at(id.pid, time);
        (image.space, image.is_complete) = (space, true);
        true
    }
}
