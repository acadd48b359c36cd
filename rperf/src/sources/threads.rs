//! The names of threads, which perf's samples lack.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::Comm;
use crate::perf::TaskId;

/// A thread is still sampled for a moment after its exit, so this many keep their names.
const LINGERING_THREADS: usize = 1024;

struct Thread {
    pid: u32,
    comm: Comm,
    /// Whether `comm` is only `:TID`, as no record has named the thread.
    is_unnamed: bool,
    has_exited: bool,
}

#[derive(Default)]
pub struct Threads {
    by_tid: HashMap<u32, Thread>,
    /// For each process, how many of its known threads have not exited.
    running: HashMap<u32, u32>,
    exited: VecDeque<u32>,
    /// By `:TID`, the first name of a thread that was sampled before it had one.
    pub late_names: HashMap<Comm, Comm>,
}

impl Threads {
    pub fn len(&self) -> usize {
        self.by_tid.len()
    }

    /// The thread's name, and its process, which a record may leave out.
    #[inline]
    pub fn get(&mut self, task: TaskId) -> (TaskId, &[u8]) {
        let thread = self.thread(task);
        let pid = if task.pid == u32::MAX { thread.pid } else { task.pid };
        (TaskId { pid: if pid == u32::MAX { task.tid } else { pid }, ..task }, &thread.comm)
    }

    #[inline]
    fn thread(&mut self, TaskId { pid, tid }: TaskId) -> &mut Thread {
        self.by_tid.entry(tid).or_insert_with(|| {
            *self.running.entry(pid).or_default() += 1;
            let comm = format!(":{}", tid as i32).as_bytes().into();
            Thread { pid, comm, is_unnamed: true, has_exited: false }
        })
    }

    /// The name that all threads but the idle one have, if they have the same.
    pub fn only_name(&self) -> Option<&[u8]> {
        let mut names = self.by_tid.iter().filter(|(tid, _)| **tid != 0).map(|(_, it)| &*it.comm);
        names.next().filter(|first| names.all(|name| name == *first))
    }

    pub fn name(&mut self, task: TaskId, name: &[u8]) {
        let was_known = self.by_tid.contains_key(&task.tid);
        let thread = self.thread(task);
        let before = std::mem::replace(&mut thread.comm, name.into());
        if std::mem::take(&mut thread.is_unnamed) && was_known {
            self.late_names.entry(before).or_insert(name.into());
        }
    }

    pub fn fork(&mut self, parent: TaskId, child: TaskId) {
        // If the pid differs, the tid has passed to another process in records that were lost.
        let known = self.by_tid.get(&parent.tid).filter(|it| it.pid == parent.pid);
        let comm = known.filter(|parent| !parent.is_unnamed).map(|parent| parent.comm.clone());
        self.stop_counting(child.tid);
        self.by_tid.remove(&child.tid);
        match comm {
            Some(comm) => self.name(child, &comm),
            None => _ = self.thread(child),
        }
    }

    /// An exec by another thread gives that one the id of the main thread, which has just exited.
    pub fn exec(&mut self, task: TaskId) {
        self.thread(task).has_exited = false;
        self.running.insert(task.pid, 1);
    }

    /// Tells whether it was the last thread of its process.
    pub fn exit(&mut self, task: TaskId) -> bool {
        self.stop_counting(task.tid);
        self.exited.push_back(task.tid);
        if self.exited.len() > LINGERING_THREADS
            && let Some(oldest) = self.exited.pop_front()
            && self.by_tid.get(&oldest).is_some_and(|thread| thread.has_exited)
        {
            self.by_tid.remove(&oldest);
        }
        !self.running.contains_key(&task.pid)
    }

    fn stop_counting(&mut self, tid: u32) {
        if let Some(thread) = self.by_tid.get_mut(&tid)
            && !std::mem::replace(&mut thread.has_exited, true)
            && let Some(running) = self.running.get_mut(&thread.pid)
        {
            *running -= 1;
            if *running == 0 {
                self.running.remove(&thread.pid);
            }
        }
    }
}
