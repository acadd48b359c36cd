//! The read-only settings of one loaded program.
//!
//! The loader writes them into the instructions. The program starts with cold caches, where a
//! load from a map would cost, and the verifier removes the code that a setting turns off.

use bytemuck::{Pod, Zeroable};

/// The most events that one run can sample.
pub const MAX_EVENTS: usize = 16;

/// [`Config::uid`] when samples of every user count.
pub const ANY_UID: u64 = u64::MAX;

/// The upper half of a 64-bit immediate whose lower half is an offset into [`Config`].
pub const SETTING_MARK: i32 = 0x5e77_1265;

/// Size of the buffer through which the query programs answer.
pub const ANSWER_BYTES: usize = 640;

/// A processor architecture that rperf can sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub pid_level: u64,
    /// An [`Arch`].
    pub arch: u64,
    /// Which of the run's events this instance serves. Inherited events carry no BPF cookie.
    pub event: u64,
    /// Length of one half's record area.
    pub log_words: u64,
    /// Nonzero if the CPUs in use are numbered from 0 without gaps, so that `SLOTS` is not needed.
    pub cpus_are_dense: u64,
    /// Count only this user's samples, unless it is [`ANY_UID`].
    pub uid: u64,
    /// Nonzero to count only the [`Members`](crate::members::Members).
    pub only_members: u64,
    /// Of those, only tasks whose `self_exec_id` is at least this. A command begins with its exec.
    pub first_exec_id: u64,
    /// Nonzero to leave out the idle task, which `exclude_idle` does not always do.
    pub skips_idle: u64,
    /// Nonzero to fill in [`Identity::cgroup`](crate::context::Identity::cgroup).
    pub tell_cgroups_apart: u64,
    /// An [`unwind::Method`](crate::unwind::Method).
    pub unwind_method: u64,
    /// See [`Target::address_mask`](crate::unwind::Target::address_mask).
    pub address_mask: u64,
    /// User space is woken by this many unfinished walks.
    pub misses_per_wake: u64,
    /// See [`Flags::mask`](crate::branch::Flags::mask).
    pub branch_flag_mask: u64,
    /// The weights that the PMU fills in. It may leave old values in the others.
    pub weight_mask: u64,
    /// See [`Load::reduced`](crate::load::Load::reduced).
    pub keep_weights: u64,
    pub keep_data_addresses: u64,
    /// Nonzero if the PMU samples every kind of operation, as AMD's IBS does, and not only loads.
    pub samples_every_op: u64,
    /// Nonzero if each stack is to have its sample's branches, or its memory access.
    pub attaches_branches: u64,
    pub attaches_loads: u64,
    pub offsets: KernelOffsets,
}

/// Where the running kernel keeps the fields that the program reads. Rust BPF has no CO-RE.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct KernelOffsets {
    pub task_pid: u64,
    pub task_tgid: u64,
    pub task_comm: u64,
    pub task_group_leader: u64,
    pub task_start_time: u64,
    pub task_exec_id: u64,
    pub task_migrations: u64,
    pub task_thread_pid: u64,
    pub task_flags: u64,
    pub task_mm: u64,
    pub task_cgroups: u64,
    pub task_clear_child_tid: u64,
    pub mm_start_code: u64,
    pub mm_start_stack: u64,
    pub mm_mmap_base: u64,
    pub mm_code_pages: u64,
    pub mm_exe_file: u64,
    pub file_inode: u64,
    pub inode_number: u64,
    pub inode_generation: u64,
    pub inode_super_block: u64,
    pub super_block_device: u64,
    pub pid_level: u64,
    pub pid_numbers: u64,
    pub context_data: u64,
    pub data_flags: u64,
    pub data_source: u64,
    pub data_weight: u64,
    pub data_address: u64,
    pub data_ip: u64,
}
