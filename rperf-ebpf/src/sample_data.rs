//! The kernel's `perf_sample_data`, which has what no helper gives.

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::PerfEventContext;
use rperf_common::config::Arch;
use rperf_common::load::Load;

use crate::kernel::read_field;
use crate::registers;

/// Bits of `sample_flags`. A field whose bit is clear holds an old value.
const HAS_IP: u64 = 1;
const HAS_ADDRESS: u64 = 1 << 3;
const HAS_WEIGHT: u64 = 1 << 14 | 1 << 24;
const HAS_SOURCE: u64 = 1 << 15;

struct SampleData {
    address: u64,
    flags: u64,
}

impl SampleData {
    #[inline(always)]
    fn of(context: &PerfEventContext) -> Self {
        let address = read_field(context.as_ptr() as u64, config!(offsets.context_data));
        Self { address, flags: read_field(address, config!(offsets.data_flags)) }
    }

    #[inline(always)]
    fn field(&self, flags: u64, offset: u64) -> u64 {
        if self.flags & flags != 0 { read_field(self.address, offset) } else { 0 }
    }
}

/// The instruction that the event is charged to. POWER keeps it apart from the interrupted one.
#[inline(always)]
pub fn sampled_address(context: &PerfEventContext) -> u64 {
    let interrupted = registers::instruction_pointer(context);
    if config!(arch) != Arch::Ppc64 as u64 {
        return interrupted;
    }
    match SampleData::of(context).field(HAS_IP, config!(offsets.data_ip)) {
        0 => interrupted,
        sampled => sampled,
    }
}

/// `None` if the PMU has sampled some other operation.
#[inline(always)]
pub fn load(context: &PerfEventContext) -> Option<Load> {
    let data = SampleData::of(context);
    let load = Load {
        code_address: sampled_address(context),
        source: data.field(HAS_SOURCE, config!(offsets.data_source)),
        weights: data.field(HAS_WEIGHT, config!(offsets.data_weight)),
        data_address: data.field(HAS_ADDRESS, config!(offsets.data_address)),
    };
    observe!(context, "sample flags 0x{:x}, data source 0x{:x}", data.flags, load.source);
    (config!(samples_every_op) == 0 || load.is_load()).then_some(load)
}
