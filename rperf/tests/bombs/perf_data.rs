use std::io::Write;

use perf_event_open_sys::bindings as abi;

use crate::writer::{KERNEL_START, Writer, pair, record, string, text, words};
use crate::{assert_refused, report_on};

/// A compressed recording of what `write` adds in each of so many rounds. No record has a time,
/// which would not pack.
fn packed(rounds: u32, write: impl Fn(&mut Writer, u32)) -> Vec<u8> {
    let mut writer = Writer::new(&["cycles"]);
    writer.attrs[0][5] = 0;
    let mut packer = zstd::Encoder::new(Vec::new(), 1).unwrap();
    for round in 0..rounds {
        write(writer.at(0), round);
        packer.write_all(&std::mem::take(&mut writer.records)).unwrap();
    }
    writer.records =
        packer.finish().unwrap().chunks(60_000).flat_map(|piece| record(81, 0, piece)).collect();
    writer.pipe()
}

fn long(number: u32) -> String {
    format!("/{number}{}", "x".repeat(16_000))
}

#[test]
fn zeros() {
    let mut writer = Writer::new(&["cycles"]);
    let packed = zstd::encode_all(&*record(63, 0, &[0; 65_000]).repeat(256), 3).unwrap();
    writer.records = record(81, 0, &packed).repeat(10_000);
    assert_refused(&writer.pipe(), "unpack to far more");
}

#[test]
fn threads() {
    let bomb =
        packed(400_000, |writer, round| _ = writer.sample_with(pair(10, round), 0x1000, &[0]));
    assert_refused(&bomb, "far more stacks and names");
}

#[test]
fn distinct_deep_stacks() {
    let bomb = packed(500, |writer, round| {
        // The outermost frames differ, so no stack shares any with another.
        let mut chain = vec![0x1010; 4000];
        chain.extend((0..9).map(|bit| 0x1010 << (round >> bit & 1)));
        writer.stack(0x1000, &chain);
    });
    assert_refused(&bomb, "far more stacks and names");
}

#[test]
fn long_names() {
    let kinds: [fn(&mut Writer, u32); 4] = [
        |writer, round| _ = writer.map(10, 0x1000, &long(round)),
        |writer, round| _ = writer.name(10, 10, &long(round)),
        |writer, round| _ = writer.timed(abi::PERF_RECORD_CGROUP, 0, &[1], &text(&long(round))),
        |writer, round| _ = writer.raw(67, 2, &[&[7; 28], &*text(&long(round))].concat()),
    ];
    kinds.into_iter().for_each(|kind| assert_refused(&packed(5000, kind), "far more"));
}

#[test]
fn mappings_that_forks_copy() {
    let bomb = packed(20_000, |writer, round| match round {
        ..10_000 => _ = writer.map(10, 0x1000 * u64::from(round), "/a"),
        _ => _ = writer.fork(10, round, round).map(round, 0, "/a"),
    });
    assert_refused(&bomb, "far more mappings");
}

#[test]
fn mappings_that_each_move_all_others() {
    let lower = |round| 0x10_0000 * u64::from(200_000 - round);
    let in_process = packed(60_000, |writer, round| _ = writer.map(10, lower(round), "/a"));
    assert_refused(&in_process, "far more mappings");
    let in_kernel = packed(60_000, |writer, round| {
        _ = writer.map_kernel(KERNEL_START - (1 << 40) + lower(round), "/a.ko")
    });
    assert_refused(&in_kernel, "far more mappings");
}

#[test]
fn repeated_lists_of_all_cpus() {
    let topology =
        [words(&[30]), vec![64, 0, 0, 0], [string("a"), string("0-65535")].concat().repeat(64)];
    let bomb = packed(10_000, |writer, _| {
        _ = writer.raw(80, 0, &topology.concat()).sample_with(pair(10, 10), 0x1000, &[0])
    });
    assert_eq!(report_on(&bomb).0, 0);
}
