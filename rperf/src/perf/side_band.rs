//! Side-band records: what the kernel tells of processes and their code, beside the samples.

use perf_event_open_sys::bindings as abi;

use super::fields::Fields;
use super::record::{MAX_BUILD_ID_BYTES, Mode, Record};

/// A thread, and the process that it is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskId {
    pub pid: u32,
    pub tid: u32,
}

impl TaskId {
    pub fn main_thread(pid: u32) -> Self {
        Self { pid, tid: pid }
    }

    pub fn is_main_thread(self) -> bool {
        self.pid == self.tid
    }
}

/// What tells one mapped file from another.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileIdentity<'a> {
    pub path: &'a [u8],
    pub device: u64,
    pub inode: u64,
    /// Empty unless the kernel gave it in place of the inode.
    pub build_id: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct Mmap<'a> {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub file: FileIdentity<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A new process or thread. perf makes up forks for the processes that it finds running, and
    /// those do not inherit their parent's mappings.
    Fork {
        parent: TaskId,
        child: TaskId,
        inherits: bool,
    },
    /// A thread has a new name, which every exec gives it.
    Comm {
        task: TaskId,
        name: &'a [u8],
        is_exec: bool,
    },
    Mmap {
        task: TaskId,
        mmap: Mmap<'a>,
    },
    Exit {
        task: TaskId,
    },
    /// The kernel's image or one of its modules.
    KernelMmap(Mmap<'a>),
    /// A BPF program or a trampoline.
    KernelFunction {
        start: u64,
        end: u64,
        name: &'a [u8],
    },
    Cgroup {
        id: u64,
        path: &'a [u8],
    },
}

impl<'a> Event<'a> {
    /// Gives nothing for a record that is of another kind, or too short.
    pub fn parse(record: Record<'a>) -> Option<Self> {
        let mut fields = record.fields();
        match record.kind {
            abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
                let (pid, parent_pid) = (fields.u32()?, fields.u32()?);
                let child = TaskId { pid, tid: fields.u32()? };
                if record.kind == abi::PERF_RECORD_EXIT {
                    return Some(Self::Exit { task: child });
                }
                let parent = TaskId { pid: parent_pid, tid: fields.u32()? };
                let inherits = !record.has(abi::PERF_RECORD_MISC_FORK_EXEC);
                Some(Self::Fork { parent, child, inherits })
            }
            abi::PERF_RECORD_COMM => Some(Self::Comm {
                task: TaskId { pid: fields.u32()?, tid: fields.u32()? },
                name: fields.until_nul(),
                is_exec: record.has(abi::PERF_RECORD_MISC_COMM_EXEC),
            }),
            abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 => {
                let task = TaskId { pid: fields.u32()?, tid: fields.u32()? };
                let mmap = Mmap::parse(record, fields)?;
                match record.mode() {
                    Mode::Kernel => Some(Self::KernelMmap(mmap)),
                    Mode::Guest => None,
                    Mode::User | Mode::Other => Some(Self::Mmap { task, mmap }),
                }
            }
            abi::PERF_RECORD_KSYMBOL => {
                let (start, length, _kind) = (fields.u64()?, fields.u32()?, fields.u16()?);
                let end = start.saturating_add(length.into());
                // Code that is unloaded stays known until other code takes its place.
                let is_loaded = fields.u16()? == 0;
                is_loaded.then(|| Self::KernelFunction { start, end, name: fields.until_nul() })
            }
            abi::PERF_RECORD_CGROUP => {
                Some(Self::Cgroup { id: fields.u64()?, path: fields.until_nul() })
            }
            _ => None,
        }
    }
}

impl<'a> Mmap<'a> {
    fn parse(record: Record, mut fields: Fields<'a>) -> Option<Self> {
        let (start, length, file_offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let mut file = FileIdentity::default();
        if record.kind == abi::PERF_RECORD_MMAP2 {
            let mut identity = Fields(fields.take(32)?);
            if record.has(abi::PERF_RECORD_MISC_MMAP_BUILD_ID) {
                let size = usize::from(identity.u32()? as u8).min(MAX_BUILD_ID_BYTES);
                file.build_id = identity.take(size as u64)?;
            } else {
                file.device = rustix::fs::makedev(identity.u32()?, identity.u32()?);
                file.inode = identity.u64()?;
            }
        }
        file.path = fields.until_nul();
        Some(Self { start, end: start.saturating_add(length), file_offset, file })
    }
}
