use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::encoding;
use rperf_common::unwind::Cut;

use super::proto::{self, field};
use super::write::write_within;
use super::{Limits, read, write};
use crate::output::json;
use crate::profile::example::{add, add_cut, empty, hybrid};
use crate::profile::{Count, Detail, Location, Precision, Profile, Sample};
use crate::view::{Options, keys};

fn example() -> Profile {
    let mut profile = hybrid();
    add(
        &mut profile,
        (0, 1),
        "a\u{1b}b;app!main;app!_ZN4shop8checksumEPKcm;[kernel.kallsyms]!irq",
        3,
        77,
    );
    profile
        .layout
        .parts_mut()
        .zip(1..)
        .for_each(|(part, number)| (part.lost, part.unsampled) = (number, 10 * number));
    profile.note("a note");
    profile
}

pub fn written(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes, profile).unwrap();
    bytes
}

pub fn tables(profile: &Profile) -> serde_json::Value {
    let keys = ["comm", "tgid", "pid", "cpu", "core_type", "dso", "sym"]
        .map(|name| keys::parse(name).unwrap())
        .to_vec();
    let mut text = Vec::new();
    json::write(&mut text, profile, &Options { keys, children: true, ..Options::default() }, None)
        .unwrap();
    serde_json::from_slice(&text).unwrap()
}

pub fn read_all(bytes: &[u8]) -> anyhow::Result<Profile> {
    read(bytes, Detail::EVERYTHING, Limits::Usual, &|_| ())
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let mut unpacked = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(bytes), &mut unpacked).unwrap();
    unpacked
}

#[test]
fn reading_back_gives_the_same_tables() {
    assert_eq!(tables(&read_all(&written(&example())).unwrap()), tables(&example()));
}

/// The file is never written again: every release must open it as it is.
#[test]
fn a_file_of_version_1_opens_whole() {
    let mut expected = tables(&example());
    assert_eq!(tables(&read_all(include_bytes!("version-1.pb.gz")).unwrap()), expected);
    let first = expected["tables"][0].take();
    assert_eq!([&first["event"], &first["rows"][0]["sym"]], ["cpu_core/cycles/", "checksum"]);
    assert_eq!(
        [&first["samples"], &first["period"], &first["lost"], &first["unsampled"]],
        [160, 1_600_000, 1, 10]
    );
}

#[test]
fn a_cut_file_gives_its_intact_samples_and_a_warning() {
    let mut profile = example();
    (0..5000)
        .for_each(|index| add(&mut profile, (1, 1), &format!("t{index};app!f"), 1, index * 7919));
    let (bytes, warnings) = (written(&profile), std::cell::Cell::new(0));
    let cut = read(&bytes[..bytes.len() / 2], Detail::EVERYTHING, Limits::Usual, &|_| {
        warnings.set(warnings.get() + 1)
    })
    .unwrap();
    assert!((1000..4000).contains(&cut.samples().len()) && warnings.get() == 1);
    assert_eq!(tables(&cut)["tables"][0], tables(&profile)["tables"][0]);
}

#[test]
fn a_later_version_is_refused_by_number() {
    let mut bytes = gunzip(&written(&example()));
    let at = bytes.windows(11).position(|window| window == b"\"version\":1").unwrap();
    bytes[at + 10] = b'9';
    assert!(read_all(&bytes).unwrap_err().to_string().contains("version 9"));
}

#[test]
fn a_compression_bomb_is_refused() {
    let bomb = gzip(&vec![0; 4 << 20]).repeat(100);
    assert!(read_all(&bomb).unwrap_err().to_string().contains("bytes when unpacked"));
}

#[test]
fn a_few_bytes_cannot_ask_for_millions_of_frames() {
    let mut bytes = Vec::new();
    encoding::message::encode(field::SAMPLE_TYPE, &proto::ValueType::default(), &mut bytes);
    encoding::string::encode(field::STRING, &String::new(), &mut bytes);
    let lines = vec![proto::Line::default(); 4000];
    encoding::message::encode(
        field::LOCATION,
        &proto::Location { id: 1, lines, ..Default::default() },
        &mut bytes,
    );
    let sample = proto::Sample { locations: vec![1], values: vec![1], ..Default::default() };
    (0..40_000).for_each(|_| encoding::message::encode(field::SAMPLE, &sample, &mut bytes));
    assert!(read_all(&gzip(&bytes)).unwrap_err().to_string().contains("frames, labels and values"));
}

#[test]
fn huge_names_and_metadata_are_read_back_whole() {
    let mut profile = empty(&["cycles"], &["cpu"]);
    add(&mut profile, (0, 0), &format!("app;app!{}", "x".repeat(20 << 20)), 1, 1);
    profile.note(&"y".repeat(3 << 20));
    assert!(tables(&read_all(&written(&profile)).unwrap()) == tables(&profile));
}

#[test]
fn a_file_may_have_no_events_or_hundreds() {
    for count in [0, 300] {
        let names: Vec<String> = (0..count).map(|index| format!("r{index}")).collect();
        let profile = empty(&names.iter().map(String::as_str).collect::<Vec<_>>(), &["cpu"]);
        assert_eq!(read_all(&written(&profile)).unwrap().layout, profile.layout);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_is_refused_or_adds_up(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut bytes = gunzip(&written(&example()));
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        if let Ok(profile) = read_all(&bytes) {
            let shown: u64 = tables(&profile)["tables"].as_array().unwrap().iter().map(|table| table["samples"].as_u64().unwrap()).sum();
            prop_assert_eq!(shown, profile.samples().map(|(_, count)| count.samples).sum::<u64>());
        }
    }

    #[test]
    fn a_written_file_is_large_enough_for_what_it_takes_to_read(stacks in 1usize..40, depth in 0usize..600, lengths in [0usize..20_000, 1usize..20_000, 1usize..20_000], instructions in 0u64..3000) {
        let [comm, file, function] = lengths.map(|length| "x".repeat(length));
        let mut profile = empty(&["cycles", "instructions"], &["cpu"]);
        let tail = ";app!f;app!~g".repeat(depth.saturating_sub(100));
        for index in 0..stacks {
            let root = if tail.is_empty() { String::new() } else { format!(";app!t{index}") };
            add(&mut profile, (0, 0), &format!("{comm}{index}{root}{tail};{file}{index}!{function}"), 1, 1);
        }
        let sample = profile.samples().next().unwrap().0;
        for offset in 0..instructions / (1 + depth.saturating_sub(100) as u64) {
            let location = profile.locations.intern(Location { offset, ..profile.locations[sample.location] });
            profile.add(Sample { location, ..sample }, Count { samples: 1, period: 1 });
        }
        let mut bytes = Vec::new();
        prop_assert!(write_within(&mut bytes, &profile, Limits::BySizeAlone).unwrap());
        let again = read(&bytes, Detail::EVERYTHING, Limits::BySizeAlone, &|warning| panic!("{warning}")).unwrap();
        prop_assert_eq!(tables(&again), tables(&profile));
    }

    #[test]
    fn a_flat_profile_keeps_each_instructions_count(hits in prop::collection::vec((0usize..4, 0u64..500, 1u64..9, 1u64..3), 1..60)) {
        let mut profile = hybrid();
        let known: Vec<_> = profile.samples().collect();
        for (which, offset, samples, period) in hits {
            let sample = known[which].0;
            let location = profile.locations.intern(Location { offset, ..profile.locations[sample.location] });
            profile.add(Sample { location, ..sample }, Count { samples, period: samples * period });
        }
        let instructions = |profile: &Profile| {
            let place = |sample: Sample| (profile.origins[sample.origin].event, profile.origins[sample.origin].cpu, profile.names[profile.function_at(sample.location).name].raw().to_owned(), profile.locations[sample.location].offset);
            profile.samples().map(|(sample, count)| (place(sample), count)).collect::<std::collections::BTreeMap<_, _>>()
        };
        prop_assert_eq!(instructions(&read_all(&written(&profile)).unwrap()), instructions(&profile));
    }
}

#[test]
fn reasons_for_cut_stacks_survive_a_file_at_any_precision() {
    let mut profile = empty(&["cpu-clock"], &["cpu"]);
    add(&mut profile, (0, 0), "app;app!main;app!work", 50, 50);
    add_cut(&mut profile, 0, 100);
    Cut::ALL.into_iter().for_each(|cut| add_cut(&mut profile, cut.mark(), cut.mark()));
    let mut expected: serde_json::Value =
        Cut::ALL.into_iter().map(|cut| (cut.name(), cut.mark())).collect();
    expected["unexplained"] = 101.into();
    for precision in [Precision::File, Precision::Function, Precision::Instruction] {
        let detail = Detail { precision, ..Detail::EVERYTHING };
        let again = read(&written(&profile), detail, Limits::Usual, &|_| ()).unwrap();
        let table = &tables(&again)["tables"][0];
        assert_eq!((&table["whole_stacks"], &table["cut_stacks"]), (&50.into(), &expected));
        let rows = table["rows"].as_array().unwrap().iter();
        assert_eq!(rows.filter(|row| row["sym"] == "[cut]").count(), 1);
    }
}
