//! The reader of the fold log, on any words.

use rperf_common::context::Identity;
use rperf_common::fold_log::{HEAD_WORDS, Kind, Log, Record, STACK_RECORD_WORDS};

pub fn run(bytes: &[u8]) -> bool {
    let mut half = vec![0; HEAD_WORDS];
    half.extend(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
    let log = Log::new(&mut half);
    // The count may be wrong too.
    log.head.used_words = u32::MAX;
    let words = |record| match record {
        Record::Context { identity, info, .. } => (size_of_val(identity) + size_of_val(info)) / 8,
        Record::Stack { stack, .. } => {
            stack.addresses.len() + stack.unfinished.map_or(0, |(_, copy)| copy.len())
        }
        Record::Samples { values, key, .. } => values.len() + key.len(),
    };
    let read: usize = log.records().map(|record| 1 + words(record)).sum();
    assert!(read <= log.words.len());
    read > 0
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut half = vec![0; HEAD_WORDS + 2 * STACK_RECORD_WORDS];
    let mut log = Log::new(&mut half);
    let identity: Identity = bytemuck::Zeroable::zeroed();
    let context = log.enter(&identity, 1, || 1, bytemuck::Zeroable::zeroed).unwrap();
    log.fold(Kind::Address, context, &[0x1000], &[100]).unwrap();
    log.fold(Kind::Branch, context, &[0x1000, 0x2000, 1], &[]).unwrap();
    log.fold(Kind::Load, context, &[0x1000, 1, 2, 3], &[100, 30]).unwrap();
    log.append_stack(context, 3, 0, 100).unwrap();
    log.append_stack(context, 1, 12, 100).unwrap();
    vec![bytemuck::cast_slice(&log.words[..log.head.used_words as usize]).to_vec()]
}
