//! The recorded threads, with their names and mappings, as they are at one moment.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::{Result, ensure};
use foldhash::HashMap;

use crate::normalise::{AddressSpace, Mapping};
use crate::profile::{Id, Name, Origin, Profile};

/// A thread is still sampled for a moment after its exit, so this many keep their mappings.
const LINGERING_THREADS: usize = 1024;
/// Twice what the kernel allows by default.
const MAX_MAPPINGS: usize = 128 * 1024;

/// The mappings of a process, or of the kernel.
#[derive(Clone, Default)]
pub struct Space {
    current: AddressSpace,
    /// A sample taken inside `execve` still has the old program's frames.
    before_exec: AddressSpace,
    /// Spaces with the same version have the same mappings.
    pub version: u64,
    /// Whether the next mapping has to copy the others.
    is_shared: bool,
}

impl Space {
    #[inline]
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.current.find(address).or_else(|| self.before_exec.find(address))
    }

    pub fn mappings(&self) -> &[Mapping] {
        self.current.mappings()
    }

    /// How many mappings would have to make room for one at `address`.
    pub fn mappings_above(&self, address: u64) -> usize {
        self.mappings().len() - self.mappings().partition_point(|old| old.start <= address)
    }

    pub fn map(&mut self, mapping: Mapping, version: u64) -> Result<()> {
        ensure!(
            self.current.mappings().len() < MAX_MAPPINGS,
            "it gives one process more than {MAX_MAPPINGS} mappings"
        );
        self.current.map(mapping);
        // Records come in order, so nothing is asked about the past.
        self.current.forget_before(u64::MAX);
        self.version = version;
        Ok(())
    }
}

pub struct Thread {
    pub pid: u32,
    comm: Option<Id<Name>>,
    /// What its samples are filed under while it has no name.
    stand_in: Option<Id<Name>>,
    pub space: Rc<RefCell<Space>>,
    has_exited: bool,
    /// That of its last sample, which the next one most likely shares.
    pub last_origin: Option<(Origin, Id<Origin>)>,
}

impl Thread {
    fn new(pid: u32, space: Rc<RefCell<Space>>) -> Self {
        Self { pid, comm: None, stand_in: None, space, has_exited: false, last_origin: None }
    }

    #[inline]
    pub fn comm(&mut self, tid: u32, profile: &mut Profile) -> Id<Name> {
        self.comm.unwrap_or_else(|| {
            *self.stand_in.get_or_insert_with(|| profile.name(&format!(":{}", tid as i32)))
        })
    }
}

#[derive(Default)]
pub struct Threads {
    by_tid: HashMap<u32, Thread>,
    exited: VecDeque<u32>,
    /// A thread's first name also goes to the samples before it.
    pub late_names: HashMap<Id<Name>, Id<Name>>,
    versions: u64,
    /// The mappings that forks have had to copy, and that new ones have had to move.
    pub copies: u64,
    pub moves: u64,
}

impl Threads {
    #[inline]
    pub fn get(&mut self, pid: u32, tid: u32) -> &mut Thread {
        // A record may name a thread without its process.
        let is_current = |thread: &Thread| thread.pid != u32::MAX || pid == u32::MAX;
        if !self.by_tid.get(&tid).is_some_and(is_current) {
            self.introduce(pid, tid);
        }
        self.by_tid.get_mut(&tid).expect("the thread was just added")
    }

    #[cold]
    fn introduce(&mut self, pid: u32, tid: u32) {
        let is_follower = pid != tid && pid != u32::MAX;
        let shared = is_follower.then(|| Rc::clone(&self.get(pid, pid).space));
        let thread = self.by_tid.entry(tid).or_insert_with(|| Thread::new(pid, Rc::default()));
        thread.pid = pid;
        if let Some(space) = shared {
            thread.space = space;
        }
    }

    pub fn len(&self) -> usize {
        self.by_tid.len()
    }

    pub fn next_version(&mut self) -> u64 {
        self.versions += 1;
        self.versions
    }

    pub fn name(&mut self, pid: u32, tid: u32, comm: Id<Name>) {
        let thread = self.get(pid, tid);
        thread.comm = Some(comm);
        if let Some(stand_in) = thread.stand_in.take() {
            self.late_names.entry(stand_in).or_insert(comm);
        }
    }

    pub fn exec(&mut self, pid: u32, tid: u32) {
        let version = self.next_version();
        let mut space = self.get(pid, tid).space.borrow_mut();
        let before_exec = std::mem::take(&mut space.current);
        *space = Space { before_exec, version, ..Space::default() };
    }

    /// Each task is a pid and a tid. perf makes up forks for the processes that it finds running,
    /// and those inherit no mappings.
    pub fn fork(&mut self, parent: (u32, u32), (pid, tid): (u32, u32), inherits: bool) {
        // The tid has passed to another process, in records that were lost.
        if self.get(parent.0, parent.1).pid != parent.0 {
            self.by_tid.remove(&parent.1);
        }
        let from = self.get(parent.0, parent.1);
        let (comm, space) = (from.comm, Rc::clone(&from.space));
        self.by_tid.remove(&tid);
        let child = self.get(pid, tid);
        child.comm = comm;
        if pid == tid && pid != parent.0 && inherits {
            space.borrow_mut().is_shared = true;
            child.space = Rc::new(RefCell::new(space.borrow().clone()));
        }
    }

    pub fn map(&mut self, pid: u32, tid: u32, mapping: Mapping) -> Result<()> {
        let version = self.next_version();
        let space = Rc::clone(&self.get(pid, tid).space);
        let mut space = space.borrow_mut();
        self.moves += space.mappings_above(mapping.start) as u64;
        if std::mem::take(&mut space.is_shared) {
            self.copies += space.mappings().len() as u64;
        }
        space.map(mapping, version)
    }

    /// Frees the mappings of a thread that exited long ago.
    pub fn exit(&mut self, tid: u32) {
        let Some(thread) = self.by_tid.get_mut(&tid) else { return };
        thread.has_exited = true;
        self.exited.push_back(tid);
        // Two for each exit, since some go back in the queue.
        for _ in 0..self.exited.len().saturating_sub(LINGERING_THREADS).min(2) {
            let Some(tid) = self.exited.pop_front() else { break };
            match self.by_tid.get(&tid).filter(|thread| thread.has_exited) {
                // New threads find their process's mappings through its first one.
                Some(first) if first.pid == tid && Rc::strong_count(&first.space) > 1 => {
                    self.exited.push_back(tid);
                }
                Some(_) => _ = self.by_tid.remove(&tid),
                None => {}
            }
        }
    }
}
