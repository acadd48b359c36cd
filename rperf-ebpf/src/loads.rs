//! The sampler that counts memory accesses, and a test of it for machines that sample none.

use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use rperf_common::fold_log::{ContextRef, Kind, Log};
use rperf_common::load::Load;

use crate::sample_data;
use crate::sampler::{Sample, fold_address, sample, test_run};

#[perf_event]
fn rperf_loads(context: PerfEventContext) -> u32 {
    sample(&context, |sample, log| match sample_data::load(sample.context) {
        Some(load) => fold(log, sample.thread, load, sample.period),
        None => fold_address(sample, log),
    })
}

/// Puts a sample's access in the log, for the stack that follows.
#[inline(always)]
pub fn attach(sample: &Sample, log: &mut Log) -> Option<()> {
    log.attach(sample.thread, |words| {
        let Some(load) = sample_data::load(sample.context) else { return 0 };
        (words[0], words[1]) = (load.code_address, load.source);
        (words[2], words[3]) = (load.weights & config!(weight_mask), load.data_address);
        size_of::<Load>() / 8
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
