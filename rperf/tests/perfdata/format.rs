//! Each part of the format, on recordings whose answers are known.

use perf_event_open_sys::bindings as abi;
use rperf::perf::Attr;
use rperf::perf::sample::Sample;

use crate::reading::read;
use crate::writer::{KERNEL_START, Writer, pair, string, text, words};

crate::trials![
    files_pipes_and_both_compressed_records_agree,
    records_are_ordered_across_rounds,
    names_and_mappings_follow_forks_and_execs,
    a_process_outlives_its_first_thread,
    kernel_code_is_filed_by_module_and_program,
    arm_events_of_one_name_share_an_event,
    counters_read_with_a_sample_count_for_their_own_events,
    losses_that_perf_writes_twice_count_once,
    unknown_records_and_traces_are_stepped_over,
    every_field_of_a_sample_is_found,
];

fn files_pipes_and_both_compressed_records_agree() {
    let mut writer = Writer::new(&["cycles", "idle"]);
    (0..9000).for_each(|index| _ = writer.sample(10, 0x1000 + index % 3 * 0x800));
    let packed = |kind, piece| writer.clone().compress(kind, piece).clone();
    for writer in [writer.clone(), packed(81, 7), packed(83, 61), packed(81, 60_000)] {
        for reading in [read(&writer.file()), read(&writer.pipe())] {
            assert_eq!(
                reading.lines(),
                ["cycles app [unknown] 3000 300000", "cycles app app 6000 600000"]
            );
            assert_eq!((reading.warnings.len(), reading.profile.layout.events.len()), (0, 1));
            assert_eq!(reading.profile.duration.as_nanos(), 8999);
        }
    }
}

fn records_are_ordered_across_rounds() {
    let mut writer = Writer::new(&["cycles"]);
    writer.round().at(50).sample(10, 0x1000).at(70).sample(10, 0x1000).round();
    writer.at(60).map(10, 0x1000, "/lib/new.so").at(55).sample(10, 0x1000).round();
    assert_eq!(read(&writer.file()).lines(), ["cycles app app 2 200", "cycles app new.so 1 100"]);
}

fn names_and_mappings_follow_forks_and_execs() {
    let mut writer = Writer::new(&["e"]);
    writer.fork(10, 11, 11).map(10, 0x5000, "/lib/later.so").sample(11, 0x1000).sample(11, 0x5000);
    writer.exec(11, "cc").map(11, 0x1000, "/bin/cc").exit(11, 11).sample(11, 0x1000);
    writer.fork(10, 10, 12).name(10, 12, "worker").map(10, 0x9000, "//anon");
    writer.sample_with(pair(10, 12), 0x9000, &[0]);
    writer.sample(0, 1).sample(20, 1).sample(21, 1).name(21, 21, "late");
    let expected = [
        "e :20 [unknown] 1 100",
        "e app [unknown] 1 100",
        "e app app 1 100",
        "e cc cc 1 100",
        "e late [unknown] 1 100",
        "e swapper [unknown] 1 100",
        "e worker [JIT] tid 10 1 100",
    ];
    assert_eq!(read(&writer.file()).lines(), expected);
}

fn a_process_outlives_its_first_thread() {
    let mut writer = Writer::new(&["e"]);
    writer.fork(10, 10, 11).exit(10, 10);
    (100..5000).for_each(|pid| _ = writer.fork(1, pid, pid).exit(pid, pid));
    writer.name(10, 12, "new").sample_with(pair(10, 12), 0x1000, &[0]);
    assert_eq!(read(&writer.file()).lines(), ["e new app 1 100"]);
}

fn kernel_code_is_filed_by_module_and_program() {
    let [module, program, nowhere] = [1, 2, 3].map(|index| KERNEL_START + (index << 24));
    let mut writer = Writer::new(&["e"]);
    writer.map_kernel(KERNEL_START, "[kernel.kallsyms]_text");
    writer.map_kernel(module, "/lib/modules/6.1/snd-hda.ko.xz");
    writer.timed(abi::PERF_RECORD_KSYMBOL, 0, &[program, pair(64, 1)], &text("bpf_prog_1_f"));
    [KERNEL_START, module, program, nowhere].iter().for_each(|ip| _ = writer.sample(10, ip + 8));
    let reading = read(&writer.file());
    let dsos = reading.stacks(|at| reading.dso(at).to_owned());
    assert_eq!(dsos, ["[kernel.kallsyms]", "[snd_hda]", "bpf_prog_1_f", "[unknown]"]);
}

fn arm_events_of_one_name_share_an_event() {
    let names = ["armv8_cortex_a53/cycles/", "armv8_cortex_a72/cpu_cycles/", "", "cpu-clock"];
    let mut writer = Writer::new(&names);
    // The third has no name, and tells its PMU only by number.
    writer.attrs[2][1] = pair(abi::PERF_COUNT_HW_INSTRUCTIONS, 9);
    let pmu = |number: u32, name| [number.to_le_bytes().to_vec(), string(name)].concat();
    let pmus = [vec![2, 0, 0, 0], pmu(8, "armv8_cortex_a53"), pmu(9, "armv8_cortex_a72")];
    writer.features.push((16, pmus.concat()));
    (0..4).for_each(|event| _ = writer.on(event).sample(10, 0x1000));
    let layout = read(&writer.file()).profile.layout;
    let events = layout.events.iter().map(|event| {
        let types = event.core_types().map(|(index, _)| &*layout.core_types[index].name);
        format!("{} on {}", event.name, types.collect::<Vec<_>>().join(" "))
    });
    let expected = [
        "cycles on armv8_cortex_a53 armv8_cortex_a72",
        "instructions on armv8_cortex_a72",
        "cpu-clock on any",
    ];
    assert_eq!(events.collect::<Vec<_>>(), expected);
}

fn counters_read_with_a_sample_count_for_their_own_events() {
    let mut writer = Writer::new(&["leader", "member"]);
    writer.attrs[0][3] |= u64::from(abi::PERF_SAMPLE_READ);
    writer.attrs[0][4] = (abi::PERF_FORMAT_GROUP | abi::PERF_FORMAT_ID).into();
    for [leader, member] in [[10, 7], [30, 7], [60, 9]] {
        writer.sample_with(pair(10, 10), 0x1000, &[2, leader, 1, member, 2, 0]);
    }
    assert_eq!(read(&writer.file()).lines(), ["leader app app 3 60", "member app app 2 9"]);
}

fn losses_that_perf_writes_twice_count_once() {
    for (read_format, expected) in [(abi::PERF_FORMAT_LOST, 5), (0, 10)] {
        let mut writer = Writer::new(&["e"]);
        writer.attrs[0][4] = read_format.into();
        writer.sample(10, 0x1000).timed(abi::PERF_RECORD_LOST, 0, &[1, 5], &[]);
        writer.timed(abi::PERF_RECORD_LOST_SAMPLES, 0, &[5], &[]);
        let mut layout = read(&writer.file()).profile.layout;
        assert_eq!(layout.parts_mut().next().unwrap().lost, expected);
    }
}

fn unknown_records_and_traces_are_stepped_over() {
    let mut writer = Writer::new(&["e"]);
    writer.raw(60, 0, &[1; 24]).raw(9999, 0, &[2; 8]).raw(71, 0, &words(&[300_000, 0, 0, 0, 0]));
    writer.records.extend([0; 300_000]);
    let reading = read(&writer.sample(10, 0x1000).pipe());
    assert_eq!((reading.total(), reading.warnings.len()), (1, 0));
}

fn every_field_of_a_sample_is_found() {
    let attr = Attr {
        sample_type: ((1 << 25) - 1) & !u64::from(abi::PERF_SAMPLE_WEIGHT),
        read_format: (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_ID).into(),
        branch_sample_type: (abi::PERF_SAMPLE_BRANCH_HW_INDEX | abi::PERF_SAMPLE_BRANCH_COUNTERS)
            .into(),
        user_registers: 0b1010,
        interrupt_registers: 0b1,
        ..Attr::default()
    };
    let parts: [&[u64]; 10] = [
        &[1, 2, pair(3, 4), 5, 6, 1, 7, 8, 9],
        &[10, 11, 12],
        &[1, 13],
        &[pair(4, 14)],
        &[1, 15, 16, 17, 18, 19],
        &[2, 20, 21],
        &[16, 22, 0, 8],
        &[pair(23, 24 | 25 << 16), 26, 27],
        &[0],
        &[28, 29, 30, 31, 8, 32],
    ];
    let body = words(&parts.concat());
    let it = Sample::parse(&body, &attr).unwrap();
    assert_eq!([it.id, it.ip, it.time, it.address, it.stream_id, it.period], [1, 2, 5, 6, 7, 9]);
    assert_eq!([it.pid, it.tid, it.cpu], [3, 4, 8]);
    assert_eq!(it.counters.by_id().unwrap().collect::<Vec<_>>(), [(12, 10)]);
    assert_eq!((it.callchain.as_flattened(), it.raw), (&*words(&[13]), &[14, 0, 0, 0][..]));
    assert_eq!(it.branches.hardware_index, Some(15));
    assert_eq!(it.branches.entries.as_flattened().as_flattened(), words(&[16, 17, 18]));
    assert_eq!(it.branches.counters.as_flattened(), words(&[19]));
    assert_eq!([1, 2, 3].map(|number| it.user_registers.get(number)), [Some(20), None, Some(21)]);
    assert_eq!((it.user_stack, it.weights), (&*words(&[22]), [23, 24, 25]));
    assert_eq!((it.data_source, it.transaction, it.interrupt_registers.get(0)), (26, 27, None));
    let sizes = [it.physical_address, it.cgroup, it.data_page_size, it.code_page_size];
    assert_eq!((sizes, it.aux), ([28, 29, 30, 31], &*words(&[32])));
    assert!((0..body.len()).all(|length| Sample::parse(&body[..length], &attr).is_none()));
}
