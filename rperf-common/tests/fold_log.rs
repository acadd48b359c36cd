//! The fold log against a model, against garbage, and against a racing reader.

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rperf_common::context::Identity;
use rperf_common::cpu_state::CpuState;
use rperf_common::fold_log::{HEAD_WORDS, Kind, Log, MAX_LOG_WORDS, MAX_RECORD_WORDS, Record};

#[derive(Clone, Copy, Debug)]
struct Sample {
    thread: u32,
    address: u64,
    period: u64,
}

/// The count and the period of each thread and address.
type Totals = HashMap<(u32, u64), (u64, u64)>;

fn add(totals: &mut Totals, key: (u32, u64), count: u64, period: u64) {
    let total = totals.entry(key).or_default();
    *total = (total.0 + count, total.1 + period);
}

fn half(log_words: usize) -> Vec<u64> {
    vec![0; HEAD_WORDS + log_words]
}

/// Does what the BPF program does, and tells whether the sample found room.
fn write(log: &mut Log, sample: Sample, now: u64) -> bool {
    let identity = Identity { global_tid: sample.thread, ..Identity::default() };
    log.enter(
        &identity,
        now,
        || now,
        || rperf_common::context::TaskIds {
            image: 7,
            layout: 9,
            pid: sample.thread + 1,
            tid: sample.thread + 2,
        },
    )
    .and_then(|context| log.fold(Kind::Address, context, &[sample.address], &[sample.period]))
    .is_some()
}

/// Does what a drain does.
fn drain(log: &mut Log, totals: &mut Totals) {
    let mut threads = HashMap::new();
    for record in log.records() {
        match record {
            Record::Context { at, identity, info } => {
                let thread = identity.global_tid;
                assert_eq!((info.task.pid, info.task.tid), (thread + 1, thread + 2));
                threads.insert(at.0, thread);
            }
            Record::Stack { .. } => unreachable!("no stacks were written"),
            Record::Samples { context, count, values, key, .. } => {
                add(totals, (threads[&context.0], key[0]), count.into(), values[0]);
            }
        }
    }
    log.clear();
}

/// Keys repeat, and in a long list they are many enough to collide in the index.
fn samples(most: usize) -> impl Strategy<Value = Vec<Sample>> {
    let address = prop_oneof![0..4_u64, 0..3000_u64, any::<u64>()];
    let sample = (0..5_u32, address, 0..1_u64 << 40);
    vec(sample.prop_map(|(thread, address, period)| Sample { thread, address, period }), 0..most)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// One half serves several rounds, so each starts over the stale records of the last.
    #[test]
    fn a_log_holds_exactly_the_samples_that_it_accepted(
        log_words in prop_oneof![0..200_usize, 200..20_000_usize, Just(MAX_LOG_WORDS)],
        rounds in vec(samples(6000), 1..4),
    ) {
        let mut half = half(log_words);
        let mut log = Log::new(&mut half);
        for round in rounds {
            let (mut model, mut totals) = (Totals::new(), Totals::new());
            for sample in round {
                if write(&mut log, sample, 0) {
                    add(&mut model, (sample.thread, sample.address), 1, sample.period);
                } else {
                    let free = log_words - log.head.used_words as usize;
                    prop_assert!(free < MAX_RECORD_WORDS, "refused with {free} words free");
                }
            }
            drain(&mut log, &mut totals);
            prop_assert_eq!(totals, model);
        }
    }

    #[test]
    fn a_threads_contexts_span_its_first_and_last_sample(samples in samples(500)) {
        let mut half = half(MAX_LOG_WORDS);
        let mut log = Log::new(&mut half);
        let (mut model, mut spans) = (HashMap::new(), HashMap::new());
        for (now, sample) in (100..).zip(samples) {
            prop_assert!(write(&mut log, sample, now));
            model.entry(sample.thread).or_insert((now, now)).1 = now;
        }
        for record in log.records() {
            if let Record::Context { identity, info, .. } = record {
                spans.entry(identity.global_tid).or_insert((info.first, 0)).1 = info.last;
            }
        }
        prop_assert_eq!(spans, model);
    }

    #[test]
    fn a_repeated_sample_takes_no_more_room(samples in samples(300)) {
        let mut half = half(MAX_LOG_WORDS);
        let mut log = Log::new(&mut half);
        for sample in samples {
            write(&mut log, sample, 0);
            let used = log.head.used_words;
            write(&mut log, sample, 0);
            prop_assert_eq!(log.head.used_words, used);
        }
    }

    /// Wholly random words would end the reading at once, so most are shaped like tags.
    #[test]
    fn the_reader_ends_without_a_panic_on_any_words(
        words in vec(prop_oneof![
            1 => any::<u64>(),
            9 => (any::<u64>(), 0..2_u64, 0..13_u64)
                .prop_map(|(rest, kind, length)| rest << 16 | kind << 13 | length),
        ], 0..200),
        used_words in prop_oneof![0..250_u32, any::<u32>()],
    ) {
        for start in 0..=words.len() {
            let mut half = [&half(0), &words[start..]].concat();
            let log = Log::new(&mut half);
            log.head.used_words = used_words;
            prop_assert!(log.records().take(words.len() + 1).count() <= words.len() / 2);
        }
    }
}

#[test]
fn a_record_whose_count_is_full_is_continued_in_another() {
    let sample = Sample { thread: 1, address: 2, period: 3 };
    let mut half = half(100);
    let mut log = Log::new(&mut half);
    write(&mut log, sample, 0);
    // The last record is a tag, a period and an address, and the tag's upper half is the count.
    log.words[log.head.used_words as usize - 3] |= u64::from(u32::MAX) << 32;
    write(&mut log, sample, 0);
    let mut totals = Totals::new();
    drain(&mut log, &mut totals);
    assert_eq!(totals, Totals::from([((1, 2), (1 << 32, 6))]));
}

#[test]
fn a_writer_racing_the_drains_loses_nothing() {
    const DRAINS: u64 = 2000;
    // SAFETY: it is all atomic words, and the kernel hands it over zeroed as well.
    let state: CpuState = unsafe { std::mem::zeroed() };
    // Nobody waits for these locks: one that is taken means that the handshake has failed.
    let halves = [Mutex::new(half(200)), Mutex::new(half(200))];
    let own = |index: usize| halves[index].try_lock().expect("both sides are in one half");
    let (mut model, mut totals) = (Totals::new(), Totals::new());
    let take = |totals: &mut Totals| drain(&mut Log::new(&mut own(state.take_half())), totals);
    thread::scope(|scope| {
        let reader = scope.spawn(|| (0..DRAINS).for_each(|_| take(&mut totals)));
        for now in (0..).take_while(|now| *now < 1000 || !reader.is_finished()) {
            let sample = Sample { thread: now as u32 / 5 % 3, address: now % 23, period: now };
            let half = halves[state.enter()].try_lock();
            let is_kept = half.map(|mut half| write(&mut Log::new(&mut half), sample, now)).ok();
            state.leave(true);
            if is_kept.expect("both sides are in one half") {
                add(&mut model, (sample.thread, sample.address), 1, sample.period);
            }
        }
    });
    take(&mut totals);
    take(&mut totals);
    assert_eq!(totals, model);
}

#[test]
fn the_clock_is_read_once_for_each_tick_and_change_of_thread() {
    let (mut half, mut readings) = (half(200), Vec::new());
    let mut log = Log::new(&mut half);
    for (now, (thread, tick)) in (0..).zip([(0, 0), (0, 0), (0, 1), (0, 1), (5, 1), (5, 1), (0, 1)])
    {
        let identity = Identity { global_tid: thread, ..Identity::default() };
        let clock = || {
            readings.push(now);
            now
        };
        let context = log.enter(&identity, tick, clock, Default::default).unwrap();
        assert_eq!(context.0 == 0, thread == 0);
    }
    assert_eq!(readings, [0, 2, 4, 6]);
}
