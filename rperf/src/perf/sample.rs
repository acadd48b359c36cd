//! Every field of a sample, borrowed from its record.

use perf_event_open_sys::bindings as abi;

use super::Attr;
use super::fields::{Fields, Word};

/// A field that the event does not sample is zero or empty, unless it says otherwise.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample<'a> {
    pub id: u64,
    pub ip: u64,
    /// `u32::MAX` if not sampled, like `tid` and `cpu`.
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    /// The address of the data.
    pub address: u64,
    pub stream_id: u64,
    pub cpu: u32,
    /// The event's fixed period if not sampled.
    pub period: u64,
    pub counters: Counters<'a>,
    /// Addresses, innermost first, among `PERF_CONTEXT_*` marks.
    pub callchain: &'a [Word],
    pub raw: &'a [u8],
    pub branches: Branches<'a>,
    pub user_registers: Registers<'a>,
    /// The part of the dump that the kernel filled, from the stack pointer up.
    pub user_stack: &'a [u8],
    /// The second and third come only with `PERF_SAMPLE_WEIGHT_STRUCT`.
    pub weights: [u64; 3],
    pub data_source: u64,
    pub transaction: u64,
    pub interrupt_registers: Registers<'a>,
    pub physical_address: u64,
    pub cgroup: u64,
    pub data_page_size: u64,
    pub code_page_size: u64,
    pub aux: &'a [u8],
}

/// The running counts of the sampled event, or of all in its group.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters<'a> {
    words: &'a [Word],
    /// How many words each counter has, and which of them is its id.
    stride: usize,
    id_index: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Branches<'a> {
    pub hardware_index: Option<u64>,
    /// Source, target and flags, newest first.
    pub entries: &'a [[Word; 3]],
    /// One for each entry, or none.
    pub counters: &'a [Word],
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Registers<'a> {
    /// A `PERF_SAMPLE_REGS_ABI_*`.
    pub abi: u64,
    pub mask: u64,
    pub values: &'a [Word],
}

impl<'a> Sample<'a> {
    /// `body` is the record without its header. Gives nothing if it is too short for its fields.
    #[inline]
    pub fn parse(body: &'a [u8], attr: &Attr) -> Option<Self> {
        let mut fields = Fields(body);
        let word = |fields: &mut Fields, field, absent| {
            if attr.samples(field) { fields.u64() } else { Some(absent) }
        };
        let identifier = word(&mut fields, abi::PERF_SAMPLE_IDENTIFIER, 0)?;
        let ip = word(&mut fields, abi::PERF_SAMPLE_IP, 0)?;
        let task = word(&mut fields, abi::PERF_SAMPLE_TID, u64::MAX)?;
        let mut sample = Self {
            ip,
            pid: task as u32,
            tid: (task >> 32) as u32,
            time: word(&mut fields, abi::PERF_SAMPLE_TIME, 0)?,
            address: word(&mut fields, abi::PERF_SAMPLE_ADDR, 0)?,
            id: word(&mut fields, abi::PERF_SAMPLE_ID, identifier)?,
            stream_id: word(&mut fields, abi::PERF_SAMPLE_STREAM_ID, 0)?,
            cpu: word(&mut fields, abi::PERF_SAMPLE_CPU, u64::MAX)? as u32,
            period: word(&mut fields, abi::PERF_SAMPLE_PERIOD, attr.period)?,
            ..Self::default()
        };
        if attr.samples(abi::PERF_SAMPLE_READ) {
            sample.counters = Counters::parse(&mut fields, attr)?;
        }
        if attr.samples(abi::PERF_SAMPLE_CALLCHAIN) {
            let depth = fields.u64()?;
            sample.callchain = fields.words(depth)?;
        }
        if attr.samples(abi::PERF_SAMPLE_RAW) {
            let size = fields.u32()?;
            sample.raw = fields.take(size.into())?;
        }
        if attr.samples(abi::PERF_SAMPLE_BRANCH_STACK) {
            sample.branches = Branches::parse(&mut fields, attr)?;
        }
        if attr.samples(abi::PERF_SAMPLE_REGS_USER) {
            sample.user_registers = Registers::parse(&mut fields, attr.user_registers)?;
        }
        if let size @ 1.. = word(&mut fields, abi::PERF_SAMPLE_STACK_USER, 0)? {
            let mut dump = Fields(fields.take(size)?);
            sample.user_stack = dump.take(fields.u64()?)?;
        }
        if attr.samples(abi::PERF_SAMPLE_WEIGHT_STRUCT) {
            sample.weights = [fields.u32()?.into(), fields.u16()?.into(), fields.u16()?.into()];
        } else {
            sample.weights[0] = word(&mut fields, abi::PERF_SAMPLE_WEIGHT, 0)?;
        }
        sample.data_source = word(&mut fields, abi::PERF_SAMPLE_DATA_SRC, 0)?;
        sample.transaction = word(&mut fields, abi::PERF_SAMPLE_TRANSACTION, 0)?;
        if attr.samples(abi::PERF_SAMPLE_REGS_INTR) {
            sample.interrupt_registers = Registers::parse(&mut fields, attr.interrupt_registers)?;
        }
        sample.physical_address = word(&mut fields, abi::PERF_SAMPLE_PHYS_ADDR, 0)?;
        sample.cgroup = word(&mut fields, abi::PERF_SAMPLE_CGROUP, 0)?;
        sample.data_page_size = word(&mut fields, abi::PERF_SAMPLE_DATA_PAGE_SIZE, 0)?;
        sample.code_page_size = word(&mut fields, abi::PERF_SAMPLE_CODE_PAGE_SIZE, 0)?;
        let aux_size = word(&mut fields, abi::PERF_SAMPLE_AUX, 0)?;
        sample.aux = fields.take(aux_size)?;
        Some(sample)
    }
}

impl<'a> Counters<'a> {
    fn parse(fields: &mut Fields<'a>, attr: &Attr) -> Option<Self> {
        let size = |field| usize::from(attr.reads(field));
        let times =
            size(abi::PERF_FORMAT_TOTAL_TIME_ENABLED) + size(abi::PERF_FORMAT_TOTAL_TIME_RUNNING);
        // A group has its times once, ahead of the counters. A lone counter has them after its value.
        let (count, id_index) = if attr.reads(abi::PERF_FORMAT_GROUP) {
            let count = fields.u64()?;
            fields.words(times as u64)?;
            (count, 1)
        } else {
            (1, 1 + times)
        };
        let stride = id_index + size(abi::PERF_FORMAT_ID) + size(abi::PERF_FORMAT_LOST);
        let words = fields.words(count.checked_mul(stride as u64)?)?;
        Some(Self { words, stride, id_index: attr.reads(abi::PERF_FORMAT_ID).then_some(id_index) })
    }

    /// Each counter's id and count, or nothing if the counters have no ids.
    pub fn by_id(self) -> Option<impl Iterator<Item = (u64, u64)> + 'a> {
        let id_index = self.id_index?;
        Some(self.words.chunks_exact(self.stride).map(move |counter| {
            (u64::from_le_bytes(counter[id_index]), u64::from_le_bytes(counter[0]))
        }))
    }
}

impl<'a> Branches<'a> {
    fn parse(fields: &mut Fields<'a>, attr: &Attr) -> Option<Self> {
        let count = fields.u64()?;
        let has_index = attr.branches(abi::PERF_SAMPLE_BRANCH_HW_INDEX);
        let has_counters = attr.branches(abi::PERF_SAMPLE_BRANCH_COUNTERS);
        Some(Self {
            hardware_index: if has_index { Some(fields.u64()?) } else { None },
            entries: fields.words(count.checked_mul(3)?)?.as_chunks().0,
            counters: fields.words(if has_counters { count } else { 0 })?,
        })
    }
}

impl<'a> Registers<'a> {
    fn parse(fields: &mut Fields<'a>, mask: u64) -> Option<Self> {
        let abi = fields.u64()?;
        // A kernel thread has no user registers.
        let mask = if abi == 0 { 0 } else { mask };
        Some(Self { abi, mask, values: fields.words(mask.count_ones().into())? })
    }

    /// The register with this number in the architecture's `perf_regs.h`.
    pub fn get(&self, register: u32) -> Option<u64> {
        let bit = 1_u64.checked_shl(register).filter(|bit| self.mask & bit != 0)?;
        let index = (self.mask & (bit - 1)).count_ones() as usize;
        self.values.get(index).copied().map(u64::from_le_bytes)
    }
}
