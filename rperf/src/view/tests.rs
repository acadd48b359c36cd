use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::keys::{COMM, DSO, SYMBOL};
use super::*;
use crate::profile::example::{add, empty, hybrid};

fn by(keys: &[Key]) -> Options {
    Options { keys: keys.to_vec(), children: true, ..Options::default() }
}

/// Each row as `value/value own children`.
fn rows(profile: &Profile, options: &Options, rows: &[Row]) -> Vec<String> {
    let show = |row: &Row| {
        let values: Vec<_> = options.keys[..=row.depth()]
            .iter()
            .map(|key| (key.value)(profile, row.example).plain())
            .collect();
        format!("{} {} {}", values.join("/"), row.own.period, row.children.period)
    };
    rows.iter().map(show).collect()
}

#[test]
fn core_types_stay_apart_until_merged_and_are_never_scaled() {
    let (profile, options) = (hybrid(), by(&[&SYMBOL]));
    let apart = tables(&profile, &options);
    let names: Vec<&str> = apart.iter().map(|table| table.name.as_str()).collect();
    assert_eq!(
        names,
        [
            "cpu_core/cycles/",
            "cpu_atom/cycles/",
            "cpu_core/instructions/",
            "cpu_atom/instructions/"
        ]
    );
    assert_eq!(
        rows(&profile, &options, &apart[1].rows),
        ["checksum 2000000 0", "clear_page 400000 0"]
    );

    let merged = &tables(&profile, &Options { merge: true, ..options.clone() })[0];
    assert_eq!((merged.name.as_str(), merged.total.period), ("cycles", 4_000_000));
    assert_eq!(rows(&profile, &options, &merged.rows)[0], "checksum 3000000 0");
    let ipc = |row: &Row| row.parts.iter().map(Part::ipc).collect::<Vec<_>>();
    assert_eq!(ipc(&merged.rows[0]), [Some(2.0), Some(1.0)]);
    assert_eq!(ipc(&merged.rows[1]), [None, None]);
}

#[test]
fn a_hierarchy_adds_up_its_levels() {
    let (profile, options) =
        (hybrid(), Options { merge: true, hierarchy: true, ..by(&[&COMM, &SYMBOL]) });
    let table = &tables(&profile, &options)[0];
    let nested = hierarchy::nest(&profile, &options, table, &table.rows);
    let expected = [
        "helper1 2400000 0",
        "helper1/checksum 2000000 0",
        "helper1/clear_page 400000 0",
        "worker 1600000 0",
        "worker/checksum 1000000 0",
        "worker/memcpy 600000 0",
    ];
    assert_eq!(rows(&profile, &options, &nested), expected);
}

#[test]
fn filters_and_limits_cut_rows_and_keep_totals() {
    let mut profile = empty(&["cycles"], &["cpu"]);
    add(&mut profile, (0, 0), "a;app!_ZN4shop8checksumEPKcm", 1, 30);
    add(&mut profile, (0, 0), "a;app!checksum_more", 1, 70);
    let mut options = by(&[&SYMBOL]);
    options
        .filter
        .conditions
        .push(Condition { key: &SYMBOL, values: vec!["shop::checksum".into(), "checksum".into()] });
    let table = &tables(&profile, &options)[0];
    assert_eq!(
        (table.rows.len(), table.total.period, table.share(table.rows[0].own.period)),
        (1, 100, 30.0)
    );
    assert_eq!(tables(&profile, &Options { relative: true, ..options })[0].share(30), 100.0);

    let options = Options { percent_limit: 50.0, ..by(&[&SYMBOL]) };
    let table = &tables(&profile, &options)[0];
    assert_eq!(table.limited(&table.rows, &options).count(), 1);
}

#[test]
fn recursion_counts_once_in_children() {
    let mut profile = empty(&["cycles"], &["cpu"]);
    add(&mut profile, (0, 0), "a;app!main;app!walk;app!walk;app!walk", 1, 10);
    add(&mut profile, (0, 0), "a;app!main;app!walk;libc!free", 1, 5);
    let options = by(&[&SYMBOL]);
    assert_eq!(
        rows(&profile, &options, &tables(&profile, &options)[0].rows),
        ["walk 10 15", "main 0 15", "free 5 5"]
    );
}

#[test]
fn decay_takes_an_eighth_of_scattered_and_of_hot_samples_alike() {
    let mut profile = empty(&["cycles"], &["cpu"]);
    (0..800).for_each(|index| add(&mut profile, (0, 0), &format!("a;wide!f{index}"), 1, 10));
    add(&mut profile, (0, 0), "a;hot!f", 800, 8000);
    profile.decay();
    let table = &tables(&profile, &by(&[&DSO]))[0];
    assert!(
        table
            .rows
            .iter()
            .all(|row| (695..=705).contains(&row.own.samples)
                && row.own.period == 10 * row.own.samples),
        "{table:?}"
    );
}

#[test]
fn stacks_keep_their_callers_when_decayed_ones_are_dropped() {
    let mut profile = empty(&["cycles"], &["cpu"]);
    for index in 0..20_000 {
        add(
            &mut profile,
            (0, 0),
            &format!("a;app!f{};app!g{};app!h;app!leaf", index % 200, index / 200),
            0,
            0,
        );
    }
    add(&mut profile, (0, 0), "a;app!main;app!g7;app!leaf", 800, 800);
    profile.decay();
    let options = by(&[&SYMBOL]);
    assert_eq!(profile.frames.len(), 2);
    assert_eq!(
        rows(&profile, &options, &tables(&profile, &options)[0].rows),
        ["leaf 700 700", "g7 0 700", "main 0 700"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn every_view_of_every_sum_of_profiles_adds_up(
        samples in prop::collection::vec((0u16..3, "[ab];([xy]![fgh];){0,3}[xy]![fgh]", 1u64..1000), 1..30),
        sort_keys in prop::sample::subsequence(keys::ALL[..9].to_vec(), 1..4),
    ) {
        let mut profile = empty(&["cycles"], &["big", "mid", "little"]);
        samples.iter().for_each(|(core_type, stack, period)| add(&mut profile, (0, *core_type), stack, 1, *period));
        let total: u64 = samples.iter().map(|sample| sample.2).sum();
        let options = Options { merge: true, ..by(&sort_keys) };
        let sum = |tables: &[Table]| tables.iter().flat_map(|table| &table.rows).map(|row| row.own.period).sum::<u64>();
        prop_assert_eq!(sum(&tables(&profile, &options)), total);
        prop_assert_eq!(sum(&tables(&profile, &by(&sort_keys))), total);

        let mut copy = profile.compacted();
        let shown = |profile: &Profile| rows(profile, &options, &tables(profile, &options)[0].rows);
        prop_assert_eq!(shown(&copy), shown(&profile));
        copy.merge(&profile);
        prop_assert_eq!(sum(&tables(&copy, &options)), 2 * total);
    }
}
