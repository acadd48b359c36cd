//! What every source tells the next stage.

use rperf_common::branch::{COUNTERS, Entry};
use rperf_common::load::Load;
use rperf_common::unwind::{Cut, Registers, Target};
use smallvec::SmallVec;

use crate::perf::{Event, TaskId};
use crate::profile::Count;

/// A thread's name.
pub type Comm = SmallVec<[u8; 16]>;

/// The times of the first and the last of some samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub first: u64,
    pub last: u64,
}

impl Span {
    pub fn at(time: u64) -> Self {
        Self { first: time, last: time }
    }
}

/// A thread on one CPU, during the time in which it gave some samples of one event.
#[derive(Clone, Copy, Debug, Default)]
pub struct Task<'a> {
    /// The pid is 0 for the idle task, and for one outside rperf's pid namespace.
    pub id: TaskId,
    /// Tells apart the programs that have run under this pid, if the source can.
    pub image: Option<u64>,
    /// Equal only for processes that were forked from one exec and have as many pages of code. 0 if
    /// the source cannot tell.
    pub layout: u64,
    pub span: Span,
    pub comm: &'a [u8],
    /// The cgroup v2 id, or 0.
    pub cgroup: u64,
    pub event: u16,
    pub core_type: u16,
    pub cpu: u32,
}

/// A virtual address inside an instruction. For a caller that is its call, and never the return
/// address, which can lie in the next function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    Kernel(u64),
    User(u64),
    /// In a hypervisor.
    Other,
    /// Ends a callchain that does not reach its root.
    Cut(Cut),
}

impl Address {
    /// On every architecture that rperf samples, the kernel lives in the upper half.
    #[inline]
    pub fn by_half(address: u64) -> Self {
        if address >> 63 == 1 { Self::Kernel(address) } else { Self::User(address) }
    }

    /// From the stack walker, which ends a cut stack with the mark of its reason.
    #[inline]
    pub fn walked(address: u64) -> Self {
        Cut::from_mark(address).map_or(Self::by_half(address), Self::Cut)
    }
}

/// A copy of the stack, from the stack pointer in `registers` up.
#[derive(Clone, Copy)]
pub struct UserStack<'a> {
    pub target: Target,
    pub registers: Registers,
    pub bytes: &'a [u8],
}

/// One sample, or several that are alike.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub ip: Address,
    pub count: Count,
    /// The callers that are known, innermost first.
    pub callchain: &'a [Address],
    /// Holds the callers of the last of those, or of `ip` if there are none.
    pub user_stack: Option<UserStack<'a>>,
    /// The time of the mappings by which the BPF program walked the stack, or 0.
    pub walked_at: u64,
    pub attachment: Attachment<'a>,
}

/// What a single sample brings besides its stack.
#[derive(Clone, Copy)]
pub enum Attachment<'a> {
    Nothing,
    Branches {
        /// Newest first.
        entries: &'a [Entry],
        filter: super::BranchFilter,
    },
    Load(Load),
}

impl Sample<'_> {
    pub fn flat(ip: Address, count: Count) -> Self {
        Self {
            ip,
            count,
            callchain: &[],
            user_stack: None,
            walked_at: 0,
            attachment: Attachment::Nothing,
        }
    }
}

/// Side-band records that never arrived.
#[derive(Clone, Copy, Debug)]
pub enum Lost {
    /// Any of those between two times. Processes can be looked at again afterwards.
    Between(Span),
    /// Those of one process until a time, as it was in a cgroup that was not watched.
    OfProcess { pid: u32, until: u64 },
    /// Some, of a recording.
    Unknown,
}

/// Takes events in the order of their times, and samples once the events before them are in.
pub trait Sink {
    /// What the sink has looked up about a task. It is good while the `generation` stays the same.
    type Thread;

    fn generation(&self) -> u64;
    fn event(&mut self, time: u64, event: Event);
    fn lost(&mut self, lost: Lost);
    fn thread(&mut self, task: &Task) -> Self::Thread;
    fn sample(&mut self, thread: &mut Self::Thread, sample: Sample);
    /// One entry of `count` branch stacks, with its range.
    fn branch(&mut self, thread: &mut Self::Thread, entry: Entry, count: u64);
    /// The exact counts of some branch stacks, by type.
    fn branch_counts(&mut self, thread: &mut Self::Thread, counts: &[u32; COUNTERS]);
    /// Memory accesses at `ip`. `count` has the sum of their latencies.
    fn load(&mut self, thread: &mut Self::Thread, ip: Address, load: Load, count: Count);
}
