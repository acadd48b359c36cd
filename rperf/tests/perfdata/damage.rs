//! Recordings that are cut short, damaged, foreign or crafted.

use perf_event_open_sys::bindings as abi;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rperf::profile::Detail;

use crate::reading::{FILES, read, read_with, refusal};
use crate::writer::{KERNEL_START, USER, Writer, pair, record, words};

crate::trials![
    every_cut_gives_the_samples_before_it,
    a_killed_recorder_leaves_its_samples,
    a_damaged_record_ends_the_reading_with_a_warning,
    a_sample_that_overruns_its_record_is_left_out,
    other_variants_are_refused_by_name,
    huge_sizes_in_the_header_are_refused,
    compression_bombs_are_refused,
    mutations_never_panic,
];

fn example() -> Writer {
    let mut writer = Writer::new(&["cycles", "instructions"]);
    writer.map_kernel(KERNEL_START, "[kernel.kallsyms]_text").fork(10, 11, 11);
    writer.build_id(USER, "/bin/app", &[7; 20]).map(11, 0x1800, "//anon");
    for index in 0..10 {
        let chain = [abi::PERF_CONTEXT_KERNEL, KERNEL_START, abi::PERF_CONTEXT_USER, 0x1010];
        writer.on(index % 2).sample(11, 0x1000 + index * 0x100).stack(KERNEL_START, &chain).round();
    }
    writer
}

fn every_cut_gives_the_samples_before_it() {
    let (whole, mut last) = (example().file(), None);
    for length in 0..whole.len() {
        match read_with(&whole[..length], FILES, None) {
            Err(_) => assert_eq!(last, None, "a longer part of {length} bytes was refused"),
            Ok(reading) => {
                assert!(reading.warnings[0].contains("truncated"), "{:?}", reading.warnings);
                assert!(reading.total() - last.unwrap_or(0) <= 1);
                last = Some(reading.total());
            }
        }
    }
    assert_eq!(last, Some(20));
}

fn a_killed_recorder_leaves_its_samples() {
    let mut writer = Writer::new(&["unwritten"]);
    let mut bytes = writer.sample(10, 0x1000).sample(10, 0x1000).file();
    let data = u64::from_le_bytes(bytes[40..48].try_into().unwrap()) as usize;
    bytes.truncate(data + writer.records.len() - 3);
    bytes[48..56].fill(0);
    let reading = read(&bytes);
    assert_eq!(reading.lines(), ["cycles app app 1 100"]);
    assert!(matches!(&reading.warnings[..], [one] if one.contains("did not finish")));
}

fn a_damaged_record_ends_the_reading_with_a_warning() {
    let intact = example().pipe();
    let reading = read(&[&intact[..], &[0; 64]].concat());
    assert_eq!(reading.total(), 20);
    assert!(reading.warnings[0].contains(&format!("damaged at byte {}", intact.len())));
}

fn a_sample_that_overruns_its_record_is_left_out() {
    let reading = read(&example().sample_with(pair(10, 10), 0x1000, &[u64::MAX / 4]).file());
    assert_eq!(reading.total(), 20);
    assert_eq!(reading.warnings, ["damaged samples left out: 1"]);
}

fn other_variants_are_refused_by_name() {
    let with_magic = |magic: &[u8]| [magic, &example().file()[8..]].concat();
    let with_feature = |feature| {
        let mut writer = example();
        writer.features.push((feature, words(&[pair(1, 9)])));
        writer.file()
    };
    for (bytes, name) in [
        (with_magic(b"2ELIFREP"), "big-endian"),
        (with_magic(b"PERFFILE"), "version 1"),
        (with_magic(b"GIF89a\0\0"), "not a perf.data"),
        (with_feature(19), "perf stat record"),
        (with_feature(24), "--threads"),
        (with_feature(27), "compression method 9"),
    ] {
        assert!(refusal(&bytes).contains(name), "{}", refusal(&bytes));
    }
}

fn huge_sizes_in_the_header_are_refused() {
    // The size of one event's entry, of all entries, and of the first event's ids.
    for offset in [16, 32, 104 + 16 + 128 + 8] {
        let mut bytes = example().file();
        bytes[offset..offset + 8].copy_from_slice(&(1_u64 << 60).to_le_bytes());
        assert!(refusal(&bytes).contains("list of events"));
    }
}

fn compression_bombs_are_refused() {
    for body in [&[][..], &[0; 65_000]] {
        let mut writer = Writer::new(&["cycles"]);
        let unit = record(63, 0, body);
        let packed = zstd::encode_all(&*unit.repeat((4 << 20) / unit.len()), 1).unwrap();
        writer.records = record(81, 0, &packed).repeat(10_000);
        assert!(refusal(&writer.pipe()).contains("unpack to far more"));
    }
}

fn mutations_never_panic() {
    for bytes in [example().file(), example().pipe(), example().compress(83, 64).file()] {
        survives_mutations(&bytes, 1000);
    }
}

/// Whatever is overwritten, the answer is one line of refusal or a profile that fits its layout.
pub fn survives_mutations(original: &[u8], cases: u32) {
    let extremes = prop::sample::select(vec![0, 1, u32::MAX.into(), 1 << 63, u64::MAX]);
    let edit = (any::<Index>(), any::<bool>(), prop_oneof![extremes, any::<u64>()], 1..=8_usize);
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&prop::collection::vec(edit, 1..6), |edits| {
        let mut bytes = original.to_vec();
        for (place, is_in_header, value, length) in edits {
            let room = if is_in_header { bytes.len().min(512) } else { bytes.len() };
            let start = place.index(room - 8) / length * length;
            bytes[start..start + length].copy_from_slice(&value.to_le_bytes()[..length]);
        }
        match read_with(&bytes, Detail::EVERYTHING, None) {
            Ok(reading) => {
                prop_assert!(reading.warnings.iter().all(|line| !line.contains(char::is_control)));
                prop_assert_eq!(
                    reading.rows().values().map(|row| row.0).sum::<u64>(),
                    reading.total()
                );
            }
            Err(error) => prop_assert_eq!(error.to_string().lines().count(), 1),
        }
        Ok(())
    });
    result.unwrap();
}
