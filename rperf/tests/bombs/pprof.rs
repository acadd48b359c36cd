use std::io::Write;
use std::iter::repeat_n;

use prost::encoding::{self, encode_varint};

use crate::{assert_refused, report, report_on};

const SAMPLE: u32 = 2;
const MAPPING: u32 = 3;
const LOCATION: u32 = 4;
const FUNCTION: u32 = 5;
const STRING: u32 = 6;

fn field(number: u32, bytes: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    encoding::bytes::encode(number, &bytes.to_vec(), &mut encoded);
    encoded
}

/// Fields 1, 2 and so on.
fn numbers(values: &[u64]) -> Vec<u8> {
    let mut encoded = Vec::new();
    (1..)
        .zip(values)
        .for_each(|(number, value)| encoding::uint64::encode(number, value, &mut encoded));
    encoded
}

fn sample(locations: impl IntoIterator<Item = u64>, labels: &[u8]) -> Vec<u8> {
    let mut ids = Vec::new();
    locations.into_iter().for_each(|id| encode_varint(id, &mut ids));
    field(SAMPLE, &[field(1, &ids), field(2, &[1]), labels.to_vec()].concat())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// A profile whose strings 1 and 2 are `comm` and a megabyte, with `first` and then copies of
/// `repeated` that unpack to just under the limit.
fn bomb(first: &[u8], repeated: &[u8]) -> Vec<u8> {
    let strings = [&b""[..], b"comm", &[b'<'; 1 << 20]].map(|text| field(STRING, text));
    let start = gzip(&[&field(1, &[]), &strings.concat(), first].concat());
    [start, gzip(&repeated.repeat((4 << 20) / repeated.len().max(1))).repeat(30)].concat()
}

#[test]
fn zeros_however_many() {
    assert_refused(&gzip(&[0; 4 << 20]).repeat(4000), "bytes when unpacked");
}

#[test]
fn a_huge_sparse_file() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&gzip(b"")).and_then(|()| file.as_file().set_len(1 << 40)).unwrap();
    assert!(report(file.path()).1.contains("over 1 GiB"));
}

#[test]
fn empty_entries() {
    for number in [MAPPING, LOCATION, FUNCTION, STRING] {
        assert_refused(&bomb(&[], &field(number, &[])), "names");
    }
    assert_refused(&bomb(&[], &field(13, &[0; 1000])), "names");
    assert_refused(&bomb(&[], &field(SAMPLE, &[])), "frames, labels and values");
    assert_refused(&bomb(&[], &field(LOCATION, &field(4, &[]).repeat(100_000))), "names");
}

#[test]
fn text_that_grows_as_it_is_read() {
    assert_refused(&bomb(&[], &field(STRING, &[0xff; 1 << 19])), "bytes of text");
}

#[test]
fn long_stacks() {
    let location = field(LOCATION, &[numbers(&[1]), field(4, &[]).repeat(4000)].concat());
    assert_refused(
        &bomb(&[location, sample([1], &[]).repeat(100_000)].concat(), &[]),
        "frames, labels and values",
    );
    assert_refused(&bomb(&[], &sample(repeat_n(1, 200_000), &[])), "frames, labels and values");
    let distinct = (0..2000).map(|number| {
        sample(repeat_n(1, 4000).chain((0..11).map(|bit| 1 + (number >> bit & 1))), &[])
    });
    let named = [
        field(FUNCTION, &numbers(&[1, 1])),
        field(LOCATION, &[numbers(&[2]), field(4, &numbers(&[1]))].concat()),
    ];
    let first: Vec<u8> = named.into_iter().chain(distinct).flatten().collect();
    assert_refused(&bomb(&first, &[]), "distinct frames");
}

#[test]
fn one_long_name_in_many_places() {
    let labels = [[1, 2], [0, 0]].map(|label| sample([], &field(3, &numbers(&label))));
    assert_refused(&bomb(&labels.concat().repeat(100_000), &[]), "frames, labels and values");
    assert_refused(&bomb(&field(1, &numbers(&[2])).repeat(500), &[]), "bytes of text");
    assert_refused(
        &bomb(&field(MAPPING, &numbers(&[1, 0, 0, 0, 2])).repeat(50_000), &[]),
        "frames, labels and values",
    );
    let in_own_file = |id| {
        let mapping = field(MAPPING, &numbers(&[id, 0, 0, 0, 2 + id]));
        let location = [numbers(&[id, id]), field(4, &numbers(&[1]))].concat();
        [
            field(STRING, id.to_string().as_bytes()),
            mapping,
            field(LOCATION, &location),
            sample([id], &[]),
        ]
        .concat()
    };
    let first: Vec<u8> =
        (1..5000).flat_map(in_own_file).chain(field(FUNCTION, &numbers(&[1, 2]))).collect();
    assert_refused(&bomb(&first, &[]), "bytes of text");
}

#[test]
fn a_name_that_doubles_as_it_is_demangled() {
    let digit = |index| char::from_digit(index, 36).unwrap().to_ascii_uppercase();
    let pairs = (0..34).map(|index| format!("S_IS{0}_S{0}_E", digit(index))).collect::<String>();
    let named = |id| {
        let location = [numbers(&[id]), field(4, &numbers(&[id]))].concat();
        let name = format!("_Z5f{id:04}1aIiE{pairs}");
        [
            field(STRING, name.as_bytes()),
            field(FUNCTION, &numbers(&[id, 2 + id])),
            field(LOCATION, &location),
            sample([id], &[]),
        ]
        .concat()
    };
    assert_eq!(report_on(&bomb(&(1..50).flat_map(named).collect::<Vec<_>>(), &[])).0, 0);
}

#[test]
fn folded_stacks_that_pack_to_nothing() {
    let repeated = |text: &str| gzip(text.repeat((4 << 20) / text.len()).as_bytes()).repeat(30);
    assert_refused(&repeated("f 1\n"), "frames, labels and values");
    assert_refused(&repeated("f;"), "bytes in one entry");
    let deep: String =
        (0..2000).map(|number| format!("t{number}{} 1\n", ";f".repeat(4000))).collect();
    assert_refused(&gzip(deep.as_bytes()), "distinct frames");
    let not_text = [gzip(b"a 1\n"), gzip(&[0xff; 4 << 20]).repeat(30)].concat();
    assert_refused(&not_text, "bytes when unpacked");
}

#[test]
fn counts_that_overflow_when_added() {
    let mut most = Vec::new();
    encode_varint(i64::MAX as u64, &mut most);
    let with_pid =
        |pid| field(SAMPLE, &[field(2, &most), field(3, &numbers(&[2, 0, pid]))].concat());
    let strings = [&b""[..], b"count", b"pid"].map(|text| field(STRING, text)).concat();
    let file = [field(1, &numbers(&[1, 1])), strings, [1, 2, 3].map(with_pid).concat()].concat();
    let (status, message) = report_on(&file);
    assert!(status == 0 && message.contains(&format!("wrote {} samples", u64::MAX)), "{message}");
}
