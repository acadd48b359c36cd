//! The task that was interrupted.

use aya_ebpf::helpers::generated::{
    bpf_get_current_cgroup_id, bpf_get_current_task_btf, bpf_task_pt_regs,
};
use rperf_common::context::{Identity, TaskIds};
use rperf_common::fold_log::MIX;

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

    /// The verifier types the structure that a field points to as well.
    #[inline(always)]
    fn follow(self, offset: u64) -> Self {
        Self(self.field(offset))
    }

    #[inline(always)]
    fn leader(self) -> Self {
        self.follow(config!(offsets.task_group_leader))
    }

    /// All but the position of the side-band ring.
    #[inline(always)]
    pub fn identity(self) -> Identity {
        let comm = config!(offsets.task_comm);
        Identity {
            global_tid: self.field(config!(offsets.task_pid)),
            event: config!(event) as u32,
            side_band_position: 0,
            migrations: self.field::<u64>(config!(offsets.task_migrations)) as u32,
            comm: [self.field(comm), self.field(comm + 8)],
            cgroup: if config!(tell_cgroups_apart) != 0 {
                // SAFETY: the helper takes nothing.
                unsafe { bpf_get_current_cgroup_id() }
            } else {
                0
            },
        }
    }

    /// Kernel threads have none, nor has a task that is exiting or between two programs.
    #[inline(always)]
    pub fn has_user_code(self) -> bool {
        const KERNEL_THREAD_OR_IO_WORKER: u32 = 0x0020_0010;
        self.field::<u32>(config!(offsets.task_flags)) & KERNEL_THREAD_OR_IO_WORKER == 0
            && self.memory_field(config!(offsets.mm_start_code)) != 0
    }

    /// Tells the files of programs apart, also one that has taken a deleted one's inode number.
    #[inline(always)]
    pub fn program_file(self) -> u64 {
        let inode = self
            .follow(config!(offsets.task_mm))
            .follow(config!(offsets.mm_exe_file))
            .follow(config!(offsets.file_inode));
        let device: u32 = inode
            .follow(config!(offsets.inode_super_block))
            .field(config!(offsets.super_block_device));
        let generation: u32 = inode.field(config!(offsets.inode_generation));
        inode.field::<u64>(config!(offsets.inode_number))
            ^ u64::from(generation ^ device.rotate_left(16)) << 32
    }

    /// Where the main thread's stack began.
    #[inline(always)]
    pub fn stack_top(self) -> u64 {
        self.memory_field(config!(offsets.mm_start_stack))
    }

    /// An address in the thread's descriptor, which glibc keeps at the top of the thread's stack.
    #[inline(always)]
    pub fn thread_descriptor(self) -> u64 {
        read_field(self.0 as u64, config!(offsets.task_clear_child_tid))
    }

    /// A load through a null typed pointer gives 0.
    #[inline(always)]
    fn memory_field(self, offset: u64) -> u64 {
        self.follow(config!(offsets.task_mm)).field(offset)
    }

    #[inline(always)]
    pub fn user_registers_address(self) -> usize {
        // SAFETY: the pointer is the kernel's own, typed one.
        unsafe { bpf_task_pt_regs(self.0.cast_mut().cast()) as usize }
    }

    /// Gives a reader of the registers that the task had when it last left user mode.
    #[inline(always)]
    pub fn user_registers(self) -> impl Fn(u64) -> u64 {
        let registers = Self(self.user_registers_address() as *const u8);
        move |offset| registers.field(offset)
    }

    /// Rises with each exec.
    #[inline(always)]
    pub fn exec_id(self) -> u64 {
        self.field(config!(offsets.task_exec_id))
    }

    /// The id of its process in rperf's pid namespace, or 0 if it is outside.
    #[inline(always)]
    pub fn pid(self) -> u32 {
        match config!(pid_level) {
            0 => self.field(config!(offsets.task_tgid)),
            _ => nested_id(self.leader().0 as u64),
        }
    }

    #[inline(always)]
    pub fn ids(self) -> TaskIds {
        let started: u64 = self.leader().field(config!(offsets.task_start_time));
        let tid = match config!(pid_level) {
            0 => self.field(config!(offsets.task_pid)),
            _ => nested_id(self.0 as u64),
        };
        TaskIds {
            image: started ^ self.exec_id() << 48,
            pid: self.pid(),
            tid,
            layout: self.layout(),
        }
    }

    /// An exec picks two addresses at random, and a fork keeps them.
    #[inline(always)]
    fn layout(self) -> u64 {
        const IS_RANDOMISED: u32 = 0x0040_0000;
        if self.field::<u32>(config!(offsets.task_flags)) & IS_RANDOMISED == 0 {
            return 0;
        }
        let addresses =
            self.stack_top() ^ self.memory_field(config!(offsets.mm_mmap_base)).rotate_left(24);
        addresses.wrapping_add(self.memory_field(config!(offsets.mm_code_pages)).wrapping_mul(MIX))
    }
}

/// [`Task::pid`] for the address of any task, which the verifier knows only as a number.
#[inline(always)]
pub fn pid_of(task: u64) -> u32 {
    match config!(pid_level) {
        0 => read_field(task, config!(offsets.task_tgid)) as u32,
        _ => nested_id(read_field(task, config!(offsets.task_group_leader))),
    }
}

/// `bpf_get_ns_current_pid_tgid` would fail for tasks in namespaces below rperf's.
#[inline(always)]
fn nested_id(task: u64) -> u32 {
    // Each level has a `struct upid`: the number, then the namespace.
    const UPID_BYTES: u64 = 16;
    let pid = read_field(task, config!(offsets.task_thread_pid));
    let level = config!(pid_level);
    let upid = pid + config!(offsets.pid_numbers) + level * UPID_BYTES;
    let is_visible = read_field(pid, config!(offsets.pid_level)) as u32 >= level as u32
        && read_word(upid + 8) == config!(pid_namespace);
    if is_visible { read_word(upid) as u32 } else { 0 }
}
