use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::tests::{gzip, read_all, tables, written};
use crate::output::folded;
use crate::profile::Profile;
use crate::view::Options;
use crate::view::flame::Flame;

pub fn folded(profile: &Profile) -> String {
    let mut text = Vec::new();
    folded::write(&mut text, &Flame::new(profile, &Options::default(), 0, false)).unwrap();
    String::from_utf8(text).unwrap()
}

fn again(bytes: impl AsRef<[u8]>) -> String {
    folded(&read_all(bytes.as_ref()).unwrap())
}

fn complaint(text: &str) -> String {
    read_all(text.as_bytes()).unwrap_err().to_string()
}

/// The ways in which editors, shells and archives save the same text.
fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    let mut forms =
        vec![utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), gzip(windows.as_bytes())];
    let texts = [
        text.to_owned(),
        text.trim_end().to_owned(),
        text.replace('\n', "\r"),
        format!("\n# from a build of May 1\n{}", text.replace('\n', " \t\n\n")),
        windows,
    ];
    forms.extend(texts.map(String::into_bytes));
    forms
}

#[test]
fn counts_follow_the_last_space_or_tab() {
    let text = "a;f (x.py:3)\t2\na;Thread 7   3.0\n#private;g 1e1\na;unused 0\n";
    assert_eq!(again(text), "#private;g 10\na;Thread 7 3\na;f (x.py:3) 2\n");
    assert_eq!(again("a;b 18446744073709551615"), "a;b 18446744073709551615\n");
}

#[test]
fn fractions_are_kept() {
    let profile = read_all(b"a;b 0.25\na;c 2\n").unwrap();
    assert_eq!(
        (&*profile.layout.events[0].name, &*folded(&profile)),
        ("millisamples", "a;b 250\na;c 2000\n")
    );
}

#[test]
fn flame_graph_marks_say_where_code_is() {
    let rows = &tables(&read_all(b"java;run_[j];write_[k] 4\n").unwrap())["tables"][0]["rows"];
    assert_eq!([&rows[0]["dso"], &rows[0]["sym"]], ["[kernel.kallsyms]", "write"]);
    assert_eq!([&rows[1]["dso"], &rows[1]["sym"]], ["[JIT]", "run"]);
    assert_eq!([&rows[2]["dso"], &rows[2]["sym"]], ["[unknown]", "java"]);
}

#[test]
fn other_text_is_refused_with_its_line() {
    assert!(complaint("a;b 1\r\n\r\na;c -2\r\n").starts_with("line 3 is not a folded stack"));
    assert!(complaint("<html>\n").contains("neither"));
    assert!(complaint("a;b 1 2\na;c 3 4\n").contains("two counts"));
    assert!(complaint("\r\n\n").contains("empty"));
}

#[test]
fn a_stack_that_is_too_deep_is_marked() {
    let profile = read_all(format!("{}leaf 7", "f;".repeat(5000)).as_bytes()).unwrap();
    assert_eq!(tables(&profile)["tables"][0]["cut_stacks"]["too_deep"], 7);
    assert_eq!(folded(&profile), format!("[cut];{}leaf 7\n", "f;".repeat(4094)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn stacks_are_the_same_however_they_were_saved(lines in prop::collection::vec(("[Z2*\"jé界]{1,2}(;[a-c<é]( ?[a-c>]){0,2}){0,4}", 1u64..1000), 1..20)) {
        let mut sums = BTreeMap::<&str, u64>::new();
        lines.iter().for_each(|(stack, count)| *sums.entry(stack).or_default() += count);
        let text: String = lines.iter().map(|(stack, count)| format!("{stack} {count}\n")).collect();
        let through_a_file = written(&read_all(text.as_bytes()).unwrap());
        for bytes in as_saved(&text).into_iter().chain([through_a_file]) {
            let text = again(bytes);
            let found = text.lines().map(|line| line.rsplit_once(' ').map(|(stack, count)| (stack, count.parse().unwrap())).unwrap());
            prop_assert_eq!(&found.collect::<BTreeMap<_, u64>>(), &sums);
        }
    }
}
