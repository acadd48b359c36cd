//! The read-only settings of one loaded program.
//!
//! The verifier treats them as constants, so code that a setting turns off costs nothing.

use bytemuck::{Pod, Zeroable};

/// The most events that one run can sample.
pub const MAX_EVENTS: usize = 16;

/// [`Config::uid`] when samples of every user count.
pub const ANY_UID: u32 = u32::MAX;

/// Size of the buffer through which the query programs answer.
pub const ANSWER_BYTES: usize = 640;

/// A processor architecture that rperf can sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Arch {
    X86_64,
    Arm64,
    Ppc64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    /// Kernel address of rperf's own pid namespace.
    pub pid_namespace: u64,
    /// Depth of that namespace; 0 is the machine's own.
    pub pid_level: u32,
    /// An [`Arch`].
    pub arch: u32,
    /// Which of the run's events this instance serves. Inherited events carry no BPF cookie.
    pub event: u32,
    /// Length of one half's record area.
    pub log_words: u32,
    /// Count only this user's samples, unless it is [`ANY_UID`].
    pub uid: u32,
    /// Nonzero to fill in [`Identity::root_event`](crate::context::Identity::root_event).
    pub tell_roots_apart: u32,
    /// Nonzero to fill in [`Identity::cgroup`](crate::context::Identity::cgroup).
    pub tell_cgroups_apart: u32,
    pub offsets: KernelOffsets,
}

/// Where the running kernel keeps the fields that the program reads. Rust BPF has no CO-RE.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct KernelOffsets {
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_comm: u32,
    pub task_group_leader: u32,
    pub task_start_time: u32,
    pub task_exec_id: u32,
    pub task_migrations: u32,
    pub task_thread_pid: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub context_event: u32,
    pub event_parent: u32,
    pub event_id: u32,
}
