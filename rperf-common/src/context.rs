//! Who was running. Stored once in the log, and referred to by each of that thread's records.

use bytemuck::{Pod, Zeroable};

/// Samples fold together only while all of this stays the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    /// The thread's id in the machine's own pid namespace.
    pub global_tid: u32,
    pub event: u32,
    /// Write position of this CPU's side-band ring. It moves when code is mapped on this CPU.
    pub side_band_position: u32,
    /// How often the thread has changed CPUs, on which it may have mapped code as well.
    pub migrations: u32,
    pub comm: [u64; 2],
    /// The cgroup v2 id, or 0.
    pub cgroup: u64,
}

/// What is known about a context besides its identity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ContextInfo {
    /// Times of the first and last sample, in nanoseconds of `CLOCK_MONOTONIC`. More may have come
    /// in the same tick as `last`.
    pub first: u64,
    pub last: u64,
    pub task: TaskIds,
}

/// Read once for each context. An exec moves the side-band position, and so starts a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct TaskIds {
    /// Tells apart the programs that have run under one pid.
    pub image: u64,
    /// Ids in rperf's pid namespace; 0 for a task outside it.
    pub pid: u32,
    pub tid: u32,
    /// Equal only for processes that were forked from one exec and have as many pages of code. 0 if
    /// unknown.
    pub layout: u64,
}

pub const IDENTITY_WORDS: usize = size_of::<Identity>() / 8;
pub const INFO_WORDS: usize = size_of::<ContextInfo>() / 8;
