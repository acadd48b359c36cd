//! The samples of a plain recording in file mode, as they were written.

use rperf::perf::Attr;
use rperf::perf::sample::Sample;
use rperf_common::branch::Entry;

/// All events must have the fields of the first.
pub fn samples(file: &[u8]) -> Vec<Sample<'_>> {
    const SAMPLE: [u8; 4] = 9_u32.to_le_bytes();
    let word = |at: usize| u64::from_le_bytes(*file[at..].first_chunk().unwrap()) as usize;
    let attr = Attr::parse(&file[word(24)..][..word(16) - 16]);
    let (mut rest, mut samples) = (&file[word(40)..][..word(48)], Vec::new());
    while let Some(header) = rest.first_chunk::<8>() {
        let record;
        (record, rest) = rest.split_at(u16::from_le_bytes([header[6], header[7]]).max(8).into());
        if header.starts_with(&SAMPLE) {
            samples.push(Sample::parse(&record[8..], &attr).unwrap());
        }
    }
    samples
}

pub fn entries(sample: &Sample) -> Vec<Entry> {
    sample.branches.entries.iter().map(|entry| entry.map(u64::from_le_bytes)).collect()
}
