//! perf.data, as a file or a pipe, and on to every output.

use std::io::Write;

use perf_event_open_sys::bindings as abi;
use rperf::pipeline::{self, Input, Request};
use rperf::profile::{Detail, Precision, Profile};

use self::writer::{KERNEL_START, USER, Writer, pair, string, text, words};
use crate::outputs;

#[path = "../../rperf/tests/perfdata/writer.rs"]
#[expect(dead_code, reason = "the tests that own it use the rest")]
mod writer;

pub fn read(bytes: &[u8]) -> Option<Profile> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    // Names would make it read this machine's kernel for each input.
    let mut detail = Detail { precision: Precision::File, ..Detail::EVERYTHING };
    detail.extras.data_addresses = true;
    let request =
        Request { detail, symfs: None, debuginfod: None, progress: &|_| (), warn: &|_| () };
    pipeline::read_perf_data(Input::File(&file), &request).ok()
}

pub fn run(bytes: &[u8]) -> bool {
    read(bytes).inspect(outputs::check).is_some_and(|profile| profile.samples().len() > 0)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut stacks = Writer::new(&["cpu_core/cycles/", "cpu_atom/cycles/"]);
    let topology = [vec![2, 0, 0, 0], ["cpu_core", "0-1", "cpu_atom", "2-3"].map(string).concat()];
    stacks.features.extend([(30, topology.concat()), (29, words(&[1, 5000, 1]))]);
    stacks.map_kernel(KERNEL_START, "[kernel.kallsyms]_text").fork(10, 11, 11);
    stacks.build_id(USER, "/bin/app", &[7; 20]).map(11, 0x1800, "//anon");
    stacks.timed(abi::PERF_RECORD_KSYMBOL, 0, &[!0xfff, 0x100], &text("bpf_prog_1"));
    stacks.timed(abi::PERF_RECORD_CGROUP, 0, &[1], &text("/a.service"));
    for event in 0..2 {
        let chain = [abi::PERF_CONTEXT_KERNEL, KERNEL_START, abi::PERF_CONTEXT_USER, 0x1010];
        stacks.on(event).sample(11, 0x1900).stack(KERNEL_START, &chain).round();
    }
    // Two of these periods overflow any sum that does not allow for it.
    for ip in [0x1010, 0x1900, KERNEL_START] {
        stacks.raw(
            abi::PERF_RECORD_SAMPLE,
            USER,
            &words(&[1, ip, pair(11, 11), 99, u64::MAX >> 1, 0]),
        );
    }
    stacks.timed(abi::PERF_RECORD_LOST, 0, &[1, 3], &[]).exit(11, 11);

    let mut rich = Writer::new(&["mem-loads"]);
    let fields = abi::PERF_SAMPLE_READ
        | abi::PERF_SAMPLE_BRANCH_STACK
        | abi::PERF_SAMPLE_REGS_USER
        | abi::PERF_SAMPLE_STACK_USER
        | abi::PERF_SAMPLE_WEIGHT
        | abi::PERF_SAMPLE_DATA_SRC;
    rich.attrs[0][3] |= u64::from(fields);
    (rich.attrs[0][4], rich.attrs[0][10]) = (abi::PERF_FORMAT_ID.into(), 0b111 << 6);
    rich.features.push((6, string("x86_64")));
    rich.map(10, 0x2000, "//anon");
    let (counter, branches) = ([50, 1], [1, 0x1010, 0x1020, 1 << 20 | 1]);
    let (registers, stack) = ([2, 0x8000, 0x8000, 0x2010], [16, 0x8010, 0x1010, 16]);
    let rest = [&counter[..], &[0], &branches, &registers, &stack, &[30, 0x142]].concat();
    rich.sample_with(pair(10, 10), 0x2010, &rest);
    vec![stacks.file(), stacks.pipe(), stacks.compress(83, 64).pipe(), rich.file()]
}
