//! Detail that only one side has makes no verdict.

use super::tests::{clock, compare, options, rows};
use super::*;
use crate::profile::{Dso, Line};
use crate::view::keys;
use crate::view::{Condition, Filter, Value};

fn built(build_id: &str, stacks: &[(&str, u64)]) -> Profile {
    let mut profile = clock(stacks);
    let build_id = profile.name(build_id);
    for (_, dso) in std::mem::take(&mut profile.dsos).iter() {
        profile.dsos.intern(Dso { build_id, ..dso.clone() });
    }
    profile
}

fn with_lines(mut profile: Profile, lines: &[(&str, u32)]) -> Profile {
    let file = profile.name("a.c");
    for (location, _) in profile.locations.iter() {
        let function = profile.names[profile.function_at(location).name].raw();
        if let Some(&(_, number)) = lines.iter().find(|(name, _)| *name == function) {
            profile.sources.lines.insert(location, Line { file, number });
        }
    }
    profile
}

fn by_line(before: Profile, after: Profile) -> Diff {
    let options = Options { keys: vec![&keys::SOURCE_LINE], ..options() };
    Diff::new([before, after], options, 5.0).unwrap()
}

#[track_caller]
fn assert_diff(diff: &Diff, expected: &[&str], note: &str) {
    assert_eq!(rows(diff), expected);
    let notes = diff.profile.notes.join("\n");
    assert!(notes.contains(note) && notes.is_empty() == note.is_empty(), "{notes}");
}

#[test]
fn inlined_functions_count_as_their_callers_only_where_one_side_lacks_them() {
    let libc = ("app;libc!set;libc!~fill", 50);
    let plain = clock(&[("app;app!hot", 900), libc]);
    let dwarf = clock(&[("app;app!hot;app!~mix;app!~add", 800), ("app;app!hot", 110), libc]);
    let diff = compare(plain, dwarf);
    let expected = ["app hot 900 910 ~", "libc fill 50 50 ~", "libc set 0 0 ~"];
    assert_diff(&diff, &expected, "only after has inlined functions in app;");
    let is_marked = |row: &DiffRow| {
        matches!(
            keys::SYMBOL.of_row(&diff.profile, &row.named),
            Value::Function { is_inlined: true, .. }
        )
    };
    let marks: Vec<_> = diff.tables(Listing::default())[0].rows.iter().map(is_marked).collect();
    assert_eq!(marks, [false, true, false]);

    let linked_in = ("app;app!set;app!~fill", 50);
    let [dwarf, plain] =
        ["app;app!hot;app!~mix", "app;app!hot"].map(|it| clock(&[(it, 900), linked_in]));
    let expected = ["app hot 900 900 ~", "app fill 50 50 ~", "app set 0 0 ~"];
    assert_diff(&compare(dwarf, plain), &expected, "only before has inlined functions in hot;");
}

#[test]
fn a_function_that_became_inlined_keeps_its_row() {
    let [real, inlined] =
        ["app;app!hot;app!mix", "app;app!hot;app!~mix"].map(|it| clock(&[(it, 900)]));
    assert_eq!(rows(&compare(real, inlined)), ["app mix 900 900 ~", "app hot 0 0 ~"]);
}

#[test]
fn offsets_are_matched_only_within_one_build() {
    let old = built("1", &[("st;st!st+0x10", 600), ("st;st!st+0x60", 100), ("st;st!api", 300)]);
    let new = built("2", &[("st;st!st+0x60", 610), ("st;st!st+0xa0", 100), ("st;st!api2", 200)]);
    let expected = ["st api 300 0", "st api2 0 200", "st [unknown] 700 710 ~"];
    assert_diff(&compare(old.clone(), new), &expected, "nameless functions in st ");
    let copy = built("1", &[("cp;cp!cp+0x10", 1), ("cp;cp!cp+0x60", 1), ("cp;cp!api", 300)]);
    let expected = ["cp cp+0x10 600 1", "cp cp+0x60 100 1", "cp api 300 300 ~"];
    assert_diff(&compare(old, copy), &expected, "'st' is compared with 'cp'");
}

#[test]
fn a_file_is_added_up_if_one_side_lacks_its_symbols() {
    let of = |[hot, warm]: [&str; 2]| built("1", &[(hot, 600), (warm, 100), ("app;libc!set", 50)]);
    let named = ["app;app!hot", "app;app!warm"];
    let stripped = ["app;app!app+0x10", "app;app!app+0x60"];
    let exported = ["app;app!hot_alias", "app;app!app+0x60"];
    let gone = ["app;app![unknown]"; 2];
    let expected = ["app [all of app] 700 700 ~", "libc set 50 50 ~"];
    for (poor, rich) in [(stripped, named), (exported, named), (gone, named), (gone, stripped)] {
        assert_diff(&compare(of(poor), of(rich)), &expected, "before lacks symbols for app;");
        assert_diff(&compare(of(rich), of(poor)), &expected, "after lacks symbols for app;");
    }
}

#[test]
fn a_little_nameless_code_hides_only_what_it_could_be() {
    let before = built("1", &[("app;app!api", 5000), ("app;app!app+0x60", 100)]);
    let after = built("1", &[("app;app!api", 5000), ("app;app!helper", 110), ("app;app!big", 900)]);
    let expected = ["app big 0 900", "app [unknown] 100 110 ~", "app api 5000 5000 ~"];
    assert_diff(&compare(before, after), &expected, "nameless functions in app ");
}

#[test]
fn lines_are_added_up_by_function_where_one_side_lacks_them() {
    let plain = built("1", &[("app;app!hot", 600), ("app;app!warm", 100), ("app;libc!set", 50)]);
    let [none, some, all] = [1, 2, 3]
        .map(|known| with_lines(plain.clone(), &[("set", 1), ("hot", 5), ("warm", 9)][..known]));
    let expected = ["hot 600 600 ~", "warm 100 100 ~", "a.c:1 50 50 ~"];
    assert_diff(&by_line(none, all.clone()), &expected, "before lacks source lines for app;");
    let expected = ["a.c:5 600 600 ~", "warm 100 100 ~", "a.c:1 50 50 ~"];
    assert_diff(&by_line(all, some), &expected, "after lacks source lines for warm;");
}

#[test]
fn folded_code_keeps_its_own_line() {
    let flat = with_lines(built("1", &[("app;app!hot", 600)]), &[("hot", 4)]);
    let stacks =
        with_lines(built("1", &[("app;app!hot;app!~mix", 600)]), &[("hot", 7), ("mix", 4)]);
    assert_diff(&by_line(flat, stacks), &["a.c:4 600 600 ~"], "only after has call stacks");
}

#[test]
fn lengths_get_a_note_only_where_they_can_explain_the_change() {
    let notes = |samples: u64, seconds: u64, is_cut_by_time| {
        let [before, after] = [(1000, 10), (samples, seconds)].map(|(samples, seconds)| {
            let mut side = clock(&[("app;app!work", samples)]);
            side.duration = Duration::from_secs(seconds);
            side
        });
        let mut diff = compare(before, after);
        diff.note_lengths(is_cut_by_time);
        diff.profile.notes.concat()
    };
    assert_eq!([notes(1020, 12, false), notes(500, 10, true), notes(500, 0, true)], ["", "", ""]);
    assert!(notes(1020, 20, false).starts_with("wall time went from 10.00 s to 20.00 s"));
    assert!(notes(2000, 20, false).starts_with("after ran 2.00 times"));
    assert!(notes(1000, 11, true).starts_with("after covers 1.10 times"));
}

#[test]
fn a_filter_name_that_neither_side_has_is_told() {
    let values = ["main", "went", "prase"].map(String::from).into();
    let filter =
        Filter { conditions: vec![Condition { key: &keys::SYMBOL, values }], ..Filter::default() };
    let sides = ["app;app!main;app!went", "app;app!main;app!parse"].map(|it| clock(&[(it, 9)]));
    let diff = Diff::new(sides, Options { filter, ..options() }, 5.0).unwrap();
    assert_eq!(
        diff.unmatched_filters(),
        ["neither side has a function 'prase' to compare; did you mean 'parse'?"]
    );
}
