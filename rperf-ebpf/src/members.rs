//! Keeps the set of sampled processes up to date.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use rperf_common::members::Members;

use crate::kernel::read_field;
use crate::maps::MEMBERS;
use crate::sampler::ring_doorbell;
use crate::task::{Task, pid_of};

#[inline(always)]
fn members() -> Option<&'static Members> {
    // SAFETY: the loader sized the map's value for a `Members`, which is all atomics.
    Some(unsafe { &*MEMBERS.get_ptr(0)?.cast() })
}

#[inline(always)]
pub fn is_member(task: Task) -> bool {
    members().is_some_and(|members| members.contains(task.pid()))
        && task.exec_id() >= config!(first_exec_id)
}

/// For `sched_process_fork(parent, child)`, which fires before the child runs.
#[raw_tracepoint]
fn rperf_fork(context: RawTracePointContext) -> u32 {
    let (parent, child): (u64, u64) = (context.arg(0), context.arg(1));
    let (parent_pid, child_pid) = (pid_of(parent), pid_of(child));
    if let Some(members) = members().filter(|_| child_pid != parent_pid && child_pid != 0) {
        let is_member = members.contains(parent_pid);
        members.set(child_pid, is_member);
        // `clone3` can start a child in another cgroup.
        let cgroups = |task| read_field(task, config!(offsets.task_cgroups));
        if is_member && cgroups(child) != cgroups(parent) {
            members.note_move(child_pid);
            ring_doorbell();
        }
    }
    0
}

/// For `cgroup_attach_task(cgroup, path, task, is_whole_process)`.
#[raw_tracepoint]
fn rperf_move(context: RawTracePointContext) -> u32 {
    let pid = pid_of(context.arg(2));
    if let Some(members) = members().filter(|members| members.contains(pid)) {
        members.note_move(pid);
        ring_doorbell();
    }
    0
}
