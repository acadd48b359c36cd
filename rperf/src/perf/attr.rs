//! How an event was opened, which decides what its records hold.

use perf_event_open_sys::bindings as abi;

use super::fields::word_at;
use crate::machine::{Rate, numbered_event_name};

/// The size of the first `perf_event_attr`. Later ones only add fields.
pub const OLDEST_SIZE: usize = 64;

const INHERIT: u32 = 1;
const EXCLUDE_USER: u32 = 4;
const EXCLUDE_KERNEL: u32 = 5;
const EXCLUDE_HYPERVISOR: u32 = 6;
const FREQUENCY: u32 = 10;
const PRECISE_IP: u32 = 15;
const SAMPLE_ID_ALL: u32 = 18;
const EXCLUDE_HOST: u32 = 19;
const EXCLUDE_GUEST: u32 = 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Attr {
    pub kind: u32,
    pub config: u64,
    /// Or the frequency.
    pub period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub branch_sample_type: u64,
    /// Masks of the registers that samples hold.
    pub user_registers: u64,
    pub interrupt_registers: u64,
}

impl Attr {
    /// Fields that an old attribute lacks are zero, as they are to the kernel.
    pub fn parse(bytes: &[u8]) -> Self {
        let word = |offset| word_at(bytes, offset).unwrap_or(0);
        Self {
            kind: word(0) as u32,
            config: word(8),
            period: word(16),
            sample_type: word(24),
            read_format: word(32),
            flags: word(40),
            branch_sample_type: word(72),
            user_registers: word(80),
            interrupt_registers: word(96),
        }
    }

    /// Of an event that rperf opens itself.
    pub fn of(attr: &abi::perf_event_attr) -> Self {
        Self {
            sample_type: attr.sample_type,
            period: attr.sample_period,
            branch_sample_type: attr.branch_sample_type,
            user_registers: attr.sample_regs_user,
            ..Self::default()
        }
    }

    /// With `--call-graph lbr`, the branch stack holds callers instead.
    pub fn has_branches(&self) -> bool {
        self.samples(abi::PERF_SAMPLE_BRANCH_STACK)
            && !self.branches(abi::PERF_SAMPLE_BRANCH_CALL_STACK)
    }

    pub fn has_loads(&self) -> bool {
        let weights = abi::PERF_SAMPLE_WEIGHT | abi::PERF_SAMPLE_WEIGHT_STRUCT;
        self.samples(abi::PERF_SAMPLE_DATA_SRC | weights)
    }

    fn flag(&self, bit: u32) -> bool {
        self.flags >> bit & 1 == 1
    }

    /// Whether samples hold any of these fields.
    #[inline]
    pub fn samples(&self, fields: u32) -> bool {
        self.sample_type & u64::from(fields) != 0
    }

    pub fn reads(&self, fields: u32) -> bool {
        self.read_format & u64::from(fields) != 0
    }

    pub fn branches(&self, fields: u32) -> bool {
        self.branch_sample_type & u64::from(fields) != 0
    }

    /// Whether records other than samples end with a time and an id.
    pub fn has_trailers(&self) -> bool {
        self.flag(SAMPLE_ID_ALL)
    }

    /// Whether each thread has its own running count.
    pub fn counts_by_thread(&self) -> bool {
        self.flag(INHERIT) && self.samples(abi::PERF_SAMPLE_TID)
    }

    fn bytes_of(&self, fields: u32) -> usize {
        8 * (self.sample_type & u64::from(fields)).count_ones() as usize
    }

    /// Where a sample's id lies after its start, and another record's before its end.
    pub fn id_offsets(&self) -> Option<(usize, usize)> {
        if self.samples(abi::PERF_SAMPLE_IDENTIFIER) {
            return Some((0, 8));
        }
        let before = abi::PERF_SAMPLE_IP
            | abi::PERF_SAMPLE_TID
            | abi::PERF_SAMPLE_TIME
            | abi::PERF_SAMPLE_ADDR;
        let after = abi::PERF_SAMPLE_STREAM_ID | abi::PERF_SAMPLE_CPU;
        self.samples(abi::PERF_SAMPLE_ID).then(|| (self.bytes_of(before), 8 + self.bytes_of(after)))
    }

    /// The same for the time.
    pub fn time_offsets(&self) -> Option<(usize, usize)> {
        let before = abi::PERF_SAMPLE_IDENTIFIER | abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID;
        let after = abi::PERF_SAMPLE_ID
            | abi::PERF_SAMPLE_STREAM_ID
            | abi::PERF_SAMPLE_CPU
            | abi::PERF_SAMPLE_IDENTIFIER;
        self.samples(abi::PERF_SAMPLE_TIME)
            .then(|| (self.bytes_of(before), 8 + self.bytes_of(after)))
    }

    pub fn rate(&self) -> Option<Rate> {
        let rate = if self.flag(FREQUENCY) { Rate::Frequency } else { Rate::Period };
        (self.period > 0).then(|| rate(self.period))
    }

    fn is_software(&self, config: u32) -> bool {
        self.kind == abi::PERF_TYPE_SOFTWARE && self.config == u64::from(config)
    }

    pub fn is_clock(&self) -> bool {
        self.is_software(abi::PERF_COUNT_SW_CPU_CLOCK)
            || self.is_software(abi::PERF_COUNT_SW_TASK_CLOCK)
    }

    pub fn is_dummy(&self) -> bool {
        self.is_software(abi::PERF_COUNT_SW_DUMMY)
    }

    /// Whether a BPF program makes the samples, as for `--off-cpu`.
    pub fn is_bpf_output(&self) -> bool {
        self.is_software(abi::PERF_COUNT_SW_BPF_OUTPUT)
    }

    /// A generic event names its PMU in the upper half of its code, where there are several.
    fn is_generic_hardware(&self) -> bool {
        matches!(self.kind, abi::PERF_TYPE_HARDWARE | abi::PERF_TYPE_HW_CACHE)
    }

    pub fn pmu_type(&self) -> u32 {
        if self.is_generic_hardware() { (self.config >> 32) as u32 } else { self.kind }
    }

    /// A name for an event that the recording does not name.
    pub fn name(&self) -> String {
        let code = if self.is_generic_hardware() { self.config & 0xffff_ffff } else { self.config };
        let name = match (numbered_event_name(self.kind, code), self.kind) {
            (Some(name), _) => name.to_owned(),
            (None, abi::PERF_TYPE_RAW) => format!("raw {code:#x}"),
            (None, abi::PERF_TYPE_TRACEPOINT) => return format!("tracepoint {code}"),
            (None, kind) => return format!("event {code:#x} of PMU {kind}"),
        };
        match self.modifiers() {
            modifiers if modifiers.is_empty() => name,
            modifiers => format!("{name}:{modifiers}"),
        }
    }

    fn modifiers(&self) -> String {
        let counted = |places: &[(u32, char)]| -> String {
            places.iter().filter(|(bit, _)| !self.flag(*bit)).map(|(_, letter)| letter).collect()
        };
        let levels = [(EXCLUDE_KERNEL, 'k'), (EXCLUDE_USER, 'u'), (EXCLUDE_HYPERVISOR, 'h')];
        let mut letters = counted(&levels).replace("kuh", "");
        letters += &"p".repeat((self.flags >> PRECISE_IP & 3) as usize);
        // perf's names mention guests by this rule, and scripts match on them.
        if self.flag(EXCLUDE_HOST) || self.flag(EXCLUDE_GUEST) != letters.is_empty() {
            letters += &counted(&[(EXCLUDE_HOST, 'H'), (EXCLUDE_GUEST, 'G')]);
        }
        letters
    }
}
