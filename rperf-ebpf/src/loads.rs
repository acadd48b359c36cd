//! The sampler that counts memory accesses, and a test of it for machines that sample none.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use rperf_common::fold_log::{ContextRef, Kind, Log};
use rperf_common::load::Load;

use crate::kernel::read_field;
use crate::registers;
use crate::sampler::{sample, test_run};

/// Bits of `perf_sample_data.sample_flags`. A field whose bit is clear holds an old value.
const HAS_ADDRESS: u64 = 1 << 3;
const HAS_WEIGHT: u64 = 1 << 14 | 1 << 24;
const HAS_SOURCE: u64 = 1 << 15;

#[perf_event]
fn rperf_loads(context: PerfEventContext) -> u32 {
    sample(&context, |sample, log| {
        let data = read_field(context.as_ptr() as u64, config!(offsets.context_data));
        let filled = read_field(data, config!(offsets.data_flags));
        let field = |bits, offset| if filled & bits != 0 { read_field(data, offset) } else { 0 };
        let load = Load {
            code_address: registers::instruction_pointer(sample.context),
            source: field(HAS_SOURCE, config!(offsets.data_source)),
            weights: field(HAS_WEIGHT, config!(offsets.data_weight)),
            data_address: field(HAS_ADDRESS, config!(offsets.data_address)),
        };
        fold(log, sample.thread, load, sample.period)
    })
}

/// Counts the access whose fields are the arguments.
#[raw_tracepoint]
fn rperf_loads_test(context: RawTracePointContext) -> u32 {
    let load = Load {
        code_address: context.arg(0),
        source: context.arg(1),
        weights: context.arg(2),
        data_address: context.arg(3),
    };
    test_run(|thread, log| fold(log, thread, load, 1))
}

#[inline(always)]
fn fold(log: &mut Log, thread: ContextRef, load: Load, period: u64) -> Option<()> {
    let key = Load { weights: load.weights & config!(weight_mask), ..load }
        .reduced(config!(keep_weights) != 0, config!(keep_data_addresses) != 0);
    let key = [key.code_address, key.source, key.weights, key.data_address];
    log.fold(Kind::Load, thread, &key, &[period, load.cost()])
}
