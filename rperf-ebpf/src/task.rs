//! The task that was interrupted.

use aya_ebpf::helpers::generated::{bpf_get_current_cgroup_id, bpf_get_current_task_btf};
use rperf_common::context::{Identity, TaskIds};

use crate::kernel::{read_field, read_word};

/// A pointer that the verifier knows as `task_struct`, so that its fields load without a helper.
#[derive(Clone, Copy)]
pub struct Task(*const u8);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes nothing.
        Self(unsafe { bpf_get_current_task_btf() }.cast())
    }

    #[inline(always)]
    fn field<T>(self, offset: u64) -> T {
        // SAFETY: the verifier checks the offset and size against the kernel's BTF.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    fn leader(self) -> Self {
        Self(self.field(config!(offsets.task_group_leader)))
    }

    #[inline(always)]
    pub fn identity(self, side_band_position: u32, root_event: u64) -> Identity {
        let comm = config!(offsets.task_comm);
        Identity {
            global_tid: self.field(config!(offsets.task_pid)),
            event: config!(event) as u32,
            side_band_position,
            migrations: self.field::<u64>(config!(offsets.task_migrations)) as u32,
            comm: [self.field(comm), self.field(comm + 8)],
            cgroup: if config!(tell_cgroups_apart) != 0 {
                // SAFETY: the helper takes nothing.
                unsafe { bpf_get_current_cgroup_id() }
            } else {
                0
            },
            root_event,
        }
    }

    #[inline(always)]
    pub fn ids(self) -> TaskIds {
        let started: u64 = self.leader().field(config!(offsets.task_start_time));
        let execs: u64 = self.field(config!(offsets.task_exec_id));
        let (pid, tid) = if config!(pid_level) == 0 {
            (self.field(config!(offsets.task_tgid)), self.field(config!(offsets.task_pid)))
        } else {
            (self.leader().nested_id(), self.nested_id())
        };
        TaskIds { image: started ^ execs << 48, pid, tid }
    }

    /// `bpf_get_ns_current_pid_tgid` would fail for tasks in namespaces below rperf's.
    #[inline(always)]
    fn nested_id(self) -> u32 {
        // Each level has a `struct upid`: the number, then the namespace.
        const UPID_BYTES: u64 = 16;
        let pid = read_field(self.0 as u64, config!(offsets.task_thread_pid));
        let level = config!(pid_level);
        let upid = pid + config!(offsets.pid_numbers) + level * UPID_BYTES;
        let is_visible = read_field(pid, config!(offsets.pid_level)) as u32 >= level as u32
            && read_word(upid + 8) == config!(pid_namespace);
        if is_visible { read_word(upid) as u32 } else { 0 }
    }
}
