//! Saves reading the mappings of each worker of a pre-fork server.
//!
//! All processes that were forked from one exec have its program and linked libraries at the same
//! addresses. So those are taken from the first one that was read, and a process's own mappings are
//! read only if it has a sample elsewhere.

use std::rc::Rc;

use foldhash::HashMap;

use super::processes::Extent;
use super::{AddressSpace, Host, Ingest, MappingOwner};
use crate::perf::TaskId;

enum Mappings {
    /// All mappings of the only one so far.
    One(Rc<AddressSpace>),
    Shared(Rc<AddressSpace>),
}

/// By [layout](crate::sources::Task::layout).
#[derive(Default)]
pub struct Relatives(HashMap<u64, Mappings>);

impl Relatives {
    pub fn add(&mut self, layout: u64, space: &Rc<AddressSpace>) {
        if layout != 0 && !space.mappings().is_empty() {
            self.0.entry(layout).or_insert_with(|| Mappings::One(Rc::clone(space)));
        }
    }

    /// Lets go of the mappings, and so of the files, that no process has any more.
    pub fn forget_unused(&mut self) {
        self.0.retain(|_, (Mappings::One(space) | Mappings::Shared(space))| {
            Rc::strong_count(space) > 1
        });
    }
}

impl<H: Host> Ingest<H> {
    /// Tells whether the process has got its mappings from a relative.
    pub(super) fn share_mappings(&mut self, id: TaskId, layout: u64, time: u64) -> bool {
        let image = self.processes.at(id.pid, time);
        let owner = MappingOwner { id, time, ancestors: image.ancestors };
        let is_blank = image.space.mappings().is_empty() && image.before_gap.is_none();
        let shared = match self.relatives.0.get(&layout).filter(|_| is_blank) {
            None => return false,
            Some(Mappings::Shared(space)) => Rc::clone(space),
            Some(Mappings::One(space)) => {
                let space = Rc::clone(space);
                let resident = self.resident_files(&space, owner);
                let shared = Rc::new(space.only(|mapping| resident.contains(&mapping.file.path)));
                self.relatives.0.insert(layout, Mappings::Shared(Rc::clone(&shared)));
                shared
            }
        };
        let image = self.processes.at(id.pid, time);
        (image.space, image.extent) = (shared, Extent::Resident);
        true
    }
}
