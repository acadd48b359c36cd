//! Other tools' pprof files, against what `go tool pprof` makes of them.

use indexmap::IndexSet;
use prost::{Message, encoding};
use serde_json::{Value, json};

use super::folded_tests::folded;
use super::proto::{self, field};
use super::tests::{read_all, tables, written};
use super::{Limits, looks_like_pprof, read};
use crate::output::text;
use crate::profile::{Detail, Precision, Profile, UNKNOWN};
use crate::view::{Options, events, keys};

struct File {
    bytes: Vec<u8>,
    strings: IndexSet<String>,
    header: proto::Header,
    ids: u64,
}

impl File {
    /// `types` are such as `samples/count cpu/nanoseconds`.
    fn new(types: &str) -> Self {
        let strings = IndexSet::from([String::new()]);
        let mut file = Self { bytes: Vec::new(), strings, header: Default::default(), ids: 0 };
        for (name, unit) in types.split(' ').map(|it| it.split_once('/').unwrap()) {
            let kind = proto::ValueType { name: file.string(name), unit: file.string(unit) };
            file.put(field::SAMPLE_TYPE, &kind);
        }
        file
    }

    fn string(&mut self, text: &str) -> u64 {
        self.strings.insert_full(text.to_owned()).0 as u64
    }

    fn put(&mut self, field: u32, message: &impl Message) {
        encoding::message::encode(field, message, &mut self.bytes);
    }

    /// A frame is `NAME`, or `NAME=SYSTEM_NAME`, then perhaps `@LINE`. `+` joins inlined ones to it.
    fn sample(mut self, stack: &str, values: &[i64]) -> Self {
        let mut locations = Vec::new();
        for frames in stack.rsplit(';') {
            let mut lines = Vec::new();
            for frame in frames.rsplit('+') {
                let (frame, line) = frame.split_once('@').unwrap_or((frame, "1"));
                let (name, system_name) = frame.split_once('=').unwrap_or((frame, frame));
                let [name, system_name, file] =
                    [name, system_name, "a.py"].map(|it| self.string(it));
                self.ids += 1;
                self.put(
                    field::FUNCTION,
                    &proto::Function { id: self.ids, name, system_name, file },
                );
                lines.push(proto::Line { function: self.ids, line: line.parse().unwrap() });
            }
            self.put(
                field::LOCATION,
                &proto::Location { id: self.ids, lines, ..Default::default() },
            );
            locations.push(self.ids);
        }
        self.put(
            field::SAMPLE,
            &proto::Sample { locations, values: values.to_vec(), ..Default::default() },
        );
        self
    }

    fn bytes(self) -> Vec<u8> {
        let mut bytes = [self.header.encode_to_vec(), self.bytes].concat();
        encoding::string::encode_repeated(field::STRING, &Vec::from_iter(self.strings), &mut bytes);
        bytes
    }

    fn read(self) -> Profile {
        read_all(&self.bytes()).unwrap()
    }
}

fn totals(profile: &Profile) -> Value {
    let tables = tables(profile);
    let tables = tables["tables"].as_array().unwrap().iter();
    tables.map(|table| json!([table["event"], table["period"], table["unit"]])).collect()
}

fn text_by(key: keys::Key, profile: &Profile) -> String {
    let (mut out, options) = (Vec::new(), Options { keys: vec![key], ..Options::default() });
    text::write(&mut out, profile, &options, None, text::Style { name_width: None }).unwrap();
    String::from_utf8(out)
        .unwrap()
        .split(' ')
        .filter(|it| !it.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

fn heap() -> File {
    File::new("alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes")
        .sample("main;keep", &[9, 9000, 3, 3000])
}

#[test]
fn any_field_may_come_first() {
    let mut file = heap();
    file.header.period_type = Some(Default::default());
    assert!(looks_like_pprof(&file.bytes()[..8]));
    assert!(!looks_like_pprof(b"Zygote;m"));
}

#[test]
fn the_default_kind_of_value_comes_first() {
    assert_eq!(
        totals(&heap().read()),
        json!([["inuse_space", 3000, "bytes"], ["alloc_space", 9000, "bytes"]])
    );
    for (default, total) in [("alloc_space", 9000), ("inuse_objects", 3)] {
        let mut file = heap();
        file.header.default_sample_type = file.string(default);
        assert_eq!(folded(&file.read()), format!("[unknown];main;keep {total}\n"));
    }
}

#[test]
fn any_kind_of_value_can_be_chosen() {
    for (name, total, unit) in [("alloc_space", 9000, "bytes"), ("alloc_objects", 9, "count")] {
        let mut profile = heap().read();
        events::keep_only(&mut profile, &name.to_uppercase()).unwrap();
        assert_eq!(totals(&profile), json!([[name, total, unit]]));
    }
    let complaint = events::keep_only(&mut heap().read(), "heap").unwrap_err().to_string();
    assert!(complaint.ends_with("inuse_objects, inuse_space, alloc_objects, alloc_space"));
}

#[test]
fn each_unit_has_its_heading_also_after_rperf_has_written_it() {
    for (kind, heading, amount) in [
        ("cpu/nanoseconds", "CPU time", "2.05 us"),
        ("cpu/ms", "CPU time", "2.05 s"),
        ("delay/nanoseconds", "Time", "2.05 us"),
        ("wall/microseconds", "Time", "2.05 ms"),
        ("space/bytes", "Bytes", "2.00 KB"),
        ("space/kilobytes", "Bytes", "2.00 MB"),
        ("goroutine/count", "Count", "2048"),
        ("energy/joules", "joules", "2048"),
    ] {
        let profile = File::new(kind).sample("f", &[2048]).read();
        for profile in [read_all(&written(&profile)).unwrap(), profile] {
            let text = text_by(&keys::SYMBOL, &profile);
            assert!(text.contains(&format!("Overhead {heading} Symbol")), "{text}");
            assert!(text.contains(&format!("100.00% {amount} [.] f")), "{text}");
        }
    }
}

#[test]
fn negative_values_have_a_table_and_rows_have_their_sum() {
    let file = File::new("samples/count cpu/nanoseconds")
        .sample("a;f", &[5, 50])
        .sample("b;f", &[-2, -20]);
    let profile = file.sample("g", &[-1, -10]).read();
    assert_eq!(
        totals(&profile),
        json!([["cpu", 50, "nanoseconds"], ["cpu (negative)", 30, "nanoseconds"]])
    );
    let text = text_by(&keys::SYMBOL, &profile);
    assert!(
        text.contains("50.0 ns +30.0 ns [.] f") && text.contains("10.0 ns -10.0 ns [.] g"),
        "{text}"
    );
    assert_eq!(
        tables(&read_all(&written(&profile)).unwrap())["tables"],
        tables(&profile)["tables"]
    );
}

#[test]
fn dropped_frames_go_with_all_that_they_call() {
    let mut file = File::new("space/bytes");
    (file.header.drop_frames, file.header.keep_frames) =
        (file.string("malloc|tc_.*"), file.string("tc_own"));
    let stacks = [
        "a;malloc(unsigned long);sbrk",
        "b+tc_new;sbrk",
        "c;tc_own;d",
        "tc_start;e;malloc",
        "f;malloc2",
    ];
    let profile = stacks.into_iter().fold(file, |file, stack| file.sample(stack, &[1])).read();
    assert_eq!(
        folded(&profile).replace("[unknown];", ""),
        "a 1\nb 1\nc;tc_own;d 1\nf;malloc2 1\ntc_start;e 1\n"
    );
}

#[test]
fn a_function_goes_by_the_name_for_people() {
    let file =
        File::new("samples/count").sample("Cart.total=Lshop/Cart/total()J;=_ZN4shop3sumEi", &[1]);
    assert_eq!(folded(&file.read()), "[unknown];Cart.total;shop::sum(int) 1\n");
}

#[test]
fn a_function_that_is_inlined_in_some_calls_is_one_row() {
    let file = File::new("samples/count").sample("main+some", &[4]).sample("main;some", &[2]);
    let text = text_by(&keys::SYMBOL, &file.sample("main+always", &[2]).read());
    assert!(text.contains("75.00% 6 [.] some\n 25.00% 2 [.] always (inlined)\n"), "{text}");
}

#[test]
fn lines_without_addresses_stay_apart() {
    let file =
        File::new("samples/count").sample("f@10", &[3]).sample("f@12", &[1]).sample("f@10", &[4]);
    let text = text_by(&keys::SOURCE_LINE, &file.read());
    assert!(text.contains("7 a.py:10\n 12.50% 1 a.py:12\n"), "{text}");
}

#[test]
fn nameless_code_keeps_its_file_and_offset() {
    let mut file = File::new("samples/count");
    let (path, build_id) = (file.string("/opt/app"), file.string("abcd"));
    file.put(
        field::MAPPING,
        &proto::Mapping {
            id: 1,
            start: 0x401000,
            file_offset: 0x2000,
            path,
            build_id,
            ..Default::default()
        },
    );
    file.put(
        field::LOCATION,
        &proto::Location { id: 1, mapping: 1, address: 0x401234, lines: Vec::new() },
    );
    file.put(
        field::SAMPLE,
        &proto::Sample { locations: vec![1], values: vec![1], ..Default::default() },
    );
    let detail = Detail { precision: Precision::Function, ..Detail::EVERYTHING };
    let profile = read(&file.bytes(), detail, Limits::Usual, &|_| ()).unwrap();
    let location = profile.samples().next().unwrap().0.location;
    let (function, offset) = (profile.function_at(location), profile.locations[location].offset);
    let dso = &profile.dsos[function.dso];
    let names = [function.name, dso.path, dso.build_id].map(|name| profile.names[name].raw());
    assert_eq!((names, offset), ([UNKNOWN, "/opt/app", "abcd"], 0x2234));
}
