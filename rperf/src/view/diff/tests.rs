use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use super::*;
use crate::machine::Rate;
use crate::profile::example::{self, add};
use crate::view::{Condition, Filter};
use crate::view::{Key, keys};

const MS: u64 = 1_000_000;

pub fn options() -> Options {
    Options { keys: vec![&keys::DSO, &keys::SYMBOL], children: true, ..Options::default() }
}

/// Each stack has this many samples of a millisecond.
pub fn clock(stacks: &[(&str, u64)]) -> Profile {
    let mut profile = example::empty(&["cpu-clock"], &["cpu"]);
    stacks
        .iter()
        .for_each(|&(stack, samples)| add(&mut profile, (0, 0), stack, samples, samples * MS));
    profile
}

pub fn compare(before: Profile, after: Profile) -> Diff {
    Diff::new([before, after], options(), 5.0).unwrap()
}

/// Such as `app parse 10 20 ~`: the keys, the samples on each side, and a mark for noise.
pub fn rows(diff: &Diff) -> Vec<String> {
    let line = |row: &DiffRow| {
        let value = |key: &Key| key.of_row(&diff.profile, &row.named).plain().into_owned();
        let names = diff.options.keys.iter().map(value).collect::<Vec<_>>().join(" ");
        let Change { before, after, is_noise } = row.own;
        format!("{names} {} {}{}", before.samples, after.samples, if is_noise { " ~" } else { "" })
    };
    diff.tables(Listing::default()).iter().flat_map(|table| &table.rows).map(line).collect()
}

#[test]
fn an_untouched_function_does_not_gain_what_another_loses() {
    let before = clock(&[("app;app!slow", 3000), ("app;app!same", 1000), ("app;app!old", 200)]);
    let after = clock(&[("app;app!slow", 500), ("app;app!same", 1030), ("app;app!new", 100)]);
    let diff = compare(before, after);
    let expected = ["app slow 3000 500", "app old 200 0", "app new 0 100", "app same 1000 1030 ~"];
    assert_eq!(rows(&diff), expected);
    let total = diff.tables(Listing::default())[0].total;
    assert_eq!((total.period(), total.is_noise), (-2570 * i128::from(MS), false));
}

#[test]
fn files_match_across_renames_and_different_ones_stay_apart() {
    let before = clock(&[
        ("app-old;app-old!parse.isra.0", 9),
        ("app-old;libfoo.so.1.2![unknown]", 8),
        ("app-old;[JIT] tid 7!hot", 7),
        ("app-old;liba.so!init", 6),
        ("app-old;libb.so!init", 5),
        ("app-old;libgone.so!pack", 4),
    ]);
    let after = clock(&[
        ("app-new;app-new!parse.constprop.1", 1),
        ("app-new;libfoo.so.1.3![unknown]", 1),
        ("app-new;perf-9.map!hot", 1),
        ("app-new;liba.so!init", 1),
        ("app-new;libb.so!init", 1),
        ("app-new;libnew.so!init", 1),
        ("app-new;libnew.so!zip", 2),
    ]);
    let expected = [
        "app-new parse 9 1 ~",
        "libfoo.so.1.3 [unknown] 8 1 ~",
        "[JIT] hot 7 1 ~",
        "liba.so init 6 1 ~",
        "libb.so init 5 1 ~",
        "libgone.so pack 4 0 ~",
        "libnew.so zip 0 2 ~",
        "libnew.so init 0 1 ~",
    ];
    assert_eq!(rows(&compare(before.clone(), after.clone())), expected);
    let only = |key, value: &str| Condition { key, values: vec![value.to_owned()] };
    let conditions = vec![
        only(&keys::COMM, "app-old"),
        only(&keys::DSO, "app-old"),
        only(&keys::SYMBOL, "parse.isra.0"),
    ];
    let filter = Filter { conditions, ..Filter::default() };
    let options = Options { keys: vec![&keys::COMM], filter, ..options() };
    assert_eq!(rows(&Diff::new([before, after], options, 5.0).unwrap())[0][..11], *"app-new 9 1");
}

#[test]
fn of_several_renamed_files_those_that_share_most_are_paired() {
    let before = clock(&[("x;a!read", 5), ("x;a!log", 4), ("x;b!draw", 3), ("x;b!log", 2)]);
    let after = clock(&[("x;c!draw", 3), ("x;c!log", 2), ("x;d!read", 5), ("x;d!log", 4)]);
    let expected = ["d read 5 5 ~", "d log 4 4 ~", "c draw 3 3 ~", "c log 2 2 ~"];
    assert_eq!(rows(&compare(before, after)), expected);
}

#[test]
fn events_match_by_what_they_count() {
    let names = |before: &[&str], after: &[&str]| {
        let sides = [before, after].map(|events| {
            let mut side = example::empty(events, &["cpu"]);
            side.layout.events.iter_mut().for_each(|event| event.is_clock |= event.name == "cpu");
            side
        });
        Diff::new(sides, options(), 5.0).map_err(|error| error.to_string()).map(|diff| {
            diff.profile.layout.events.iter().map(|it| &*it.name).collect::<Vec<_>>().join(" ")
        })
    };
    assert_eq!(names(&["cpu"], &["faults", "task-clock"]).unwrap(), "cpu task-clock");
    assert_eq!(names(&["cpu/cpu-cycles/P"], &["cycles"]).unwrap(), "cpu/cpu-cycles/P cycles");
    assert_eq!(
        names(&["cycles:k", "cycles:upp"], &["cycles:u", "cycles"]).unwrap(),
        "cycles:upp cycles:k cycles:u cycles"
    );
    assert!(
        names(&["cycles"], &["cpu-clock"]).unwrap_err().contains("cycles, the second cpu-clock")
    );
}

#[test]
fn core_types_stay_apart_unless_the_machines_differ() {
    let tables = compare(example::hybrid(), example::hybrid()).tables(Listing::default());
    let periods = |table: &DiffTable| (table.total.before.period, table.total.after.period);
    let expected = [1_600_000, 2_400_000, 2_000_000, 2_000_000].map(|period| (period, period));
    assert_eq!(tables.iter().map(periods).collect::<Vec<_>>(), expected);
    let mut plain = example::empty(&["cycles"], &["cpu"]);
    add(&mut plain, (0, 0), "worker;app!checksum", 290, 2_900_000);
    let diff = compare(plain, example::hybrid());
    assert_eq!(
        diff.tables(Listing::default()).iter().map(periods).collect::<Vec<_>>(),
        [(2_900_000, 4_000_000)]
    );
    assert!(rows(&diff).contains(&"app checksum 290 300 ~".to_owned()));
}

#[test]
fn callers_change_with_their_callees_if_both_sides_have_stacks() {
    let before = clock(&[("app;app!main;app!load;app!parse", 900), ("app;app!main;app!draw", 300)]);
    let diff = compare(before.clone(), clock(&[("app;app!main;app!draw", 310)]));
    let table = &diff.tables(Listing { by_children: true, ..Listing::default() })[0];
    let changes = table.rows.iter().map(|row| row.children.unwrap().period() / i128::from(MS));
    assert_eq!(changes.collect::<Vec<_>>(), [-900, -900, -890, 10]);
    let flat = compare(before, clock(&[("app;app!draw", 310)]));
    assert_eq!(rows(&flat), ["app parse 900 0", "app draw 300 310 ~"]);
}

#[test]
fn lost_samples_are_not_taken_for_a_gain() {
    let [before, mut after] = [10_000, 7000].map(|samples| clock(&[("app;app!work", samples)]));
    assert_eq!(rows(&compare(before.clone(), after.clone())), ["app work 10000 7000"]);
    after.layout.parts_mut().for_each(|part| part.lost = 3000);
    assert_eq!(rows(&compare(before, after)), ["app work 10000 7000 ~"]);
}

/// Samples an amount at random moments. Periods are `spread` around their mean, and only their sum
/// is kept, as in a file.
fn sample(random: &mut TestRng, amount: f64, mean: f64, spread: f64) -> Count {
    let (mut count, mut time) = (Count::default(), 0.0);
    loop {
        time -= mean * (1.0 - random.random::<f64>()).ln();
        if time > amount {
            return count;
        }
        let period = mean * (1.0 + spread * random.random_range(-1.0..1.0));
        count += Count { samples: 1, period: period as u64 };
    }
}

/// The verdicts on rows of these true amounts.
fn experiment(
    random: &mut TestRng,
    amounts: &[[f64; 2]],
    means: [f64; 2],
    spread: f64,
) -> Vec<Change> {
    let mut sides = means.map(|mean| Sampling::new(Some(Rate::Period(mean as u64)), true));
    let mut rows = Vec::new();
    for amount in amounts {
        let counts = [0, 1].map(|side| sample(random, amount[side], means[side], spread));
        (0..2).filter(|&at| counts[at].samples > 0).for_each(|at| sides[at].add(counts[at]));
        rows.push(counts);
    }
    let tests = rows.iter().filter(|counts| counts.iter().any(|count| count.samples > 0)).count();
    rows.into_iter().map(|counts| Noise { sides, jitter: 5.0 }.judge(counts, tests)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn at_most_one_table_in_twenty_has_a_false_alarm(
        seed: [u8; 32],
        rows in prop::sample::select(vec![1, 10, 300]),
        means in prop::array::uniform2(prop::sample::select(vec![250e3, 1e6, 52e6])),
        spread in 0.0..0.9,
    ) {
        let random = &mut TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
        // A few hot rows and a long tail, each at the very edge of the jitter.
        let amount = |row: u32| [100e6, 105e6].map(|amount| amount / f64::from(row));
        let amounts: Vec<_> = (1..=rows).map(amount).collect();
        let has_alarm = |_: &u32| experiment(random, &amounts, means, spread).iter().any(|it| !it.is_noise);
        prop_assert!((0..100).filter(has_alarm).count() <= 5);
    }

    #[test]
    fn a_third_off_a_thousand_samples_is_found_among_many_rows(
        seed: [u8; 32], means in prop::array::uniform2(250e3..1e6), spread in 0.0..0.9,
    ) {
        let amounts = [vec![[1500e6, 1000e6]], vec![[2e6; 2]; 500]].concat();
        let random = &mut TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
        prop_assert!(!experiment(random, &amounts, means, spread)[0].is_noise);
    }
}

#[test]
fn one_heavy_sample_proves_nothing() {
    let mut before = clock(&[("app;app!work", 1000)]);
    add(&mut before, (0, 0), "app;app!rare", 1, 100 * MS);
    assert_eq!(rows(&compare(before, clock(&[("app;app!work", 1000)])))[0], "app rare 1 0 ~");
}

#[test]
fn the_gate_adds_up_core_types_and_what_was_lost() {
    let side = |periods: [u64; 2], lost| {
        let mut profile = crate::profile::example::empty(&["cycles"], &["big", "little"]);
        for (core_type, period) in (0..).zip(periods) {
            crate::profile::example::add(&mut profile, (0, core_type), "app;app!f", period, period);
        }
        profile.layout.parts_mut().for_each(|part| part.lost = lost);
        profile
    };
    let growth = |after| {
        let options = Options { keys: vec![&keys::SYMBOL], ..Options::default() };
        let diff = Diff::new([side([90_000, 10_000], 0), after], options, 5.0).unwrap();
        let grown = diff.grown(&diff.tables(Listing::default()), 10.0).unwrap();
        grown.iter().map(|(_, change)| change.period()).collect::<Vec<_>>()
    };
    assert_eq!(growth(side([10_000, 90_000], 0)), [0i128; 0]);
    assert_eq!(growth(side([10_000, 90_000], 10_000)), [20_000]);
}
