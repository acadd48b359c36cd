//! Splitting and merging core types, on any machine: `--core-type` makes two out of two CPUs.

use crate::harness::*;

crate::tests! {
    needs [Root, Cpus(2), OneCoreType];
    each_core_type_has_its_own_table,
    merged_rows_have_the_total_and_its_parts,
    core_type_is_a_sort_key,
    merging_works_with_a_hierarchy,
    nothing_to_merge_is_a_warning,
    m_merges_and_splits_keeping_counts_and_search [Program("tmux")],
}

const TYPES: &str = "--core-type big=0 --core-type little=1";
const STEPS: &str = "pin=0 faults=3000 pin=1 faults=1000";
const WARNING: &str = "--hybrid-merge: no events to merge across core PMUs";

fn each_core_type_has_its_own_table() {
    let profile = profile(&format!("{FAULTS} {TYPES}"), &workload(STEPS));
    let faults_on = |name: &str| {
        let rows = profile.rows_of(|table| table.core_type.as_deref() == Some(name));
        rows.with("sym", "touch_page").samples()
    };
    assert_eq!(["big", "little"].map(faults_on), [3000, 1000], "{profile}");
    assert!(profile.tables().all(|table| table.event == "page-faults"), "{profile}");
    profile.assert_balanced();
}

fn merged_rows_have_the_total_and_its_parts() {
    let profile = profile(&format!("{FAULTS} {TYPES} --hybrid-merge"), &workload(STEPS));
    assert!(profile.tables().map(|table| &table.core_type).eq([&None]), "{profile}");
    let [row] = profile.sym("touch_page").0[..] else { panic!("not one row: {profile}") };
    let part = |faults| Count { samples: faults, period: faults, ipc: None };
    assert_eq!((row.samples, row.period), (4000, 4000), "{profile}");
    assert_eq!([row.by_core_type["big"], row.by_core_type["little"]], [part(3000), part(1000)]);
    assert!(!profile.output.stderr.contains(WARNING), "{profile}");
    profile.assert_balanced();
}

fn core_type_is_a_sort_key() {
    let flags = format!("{FAULTS} {TYPES} --hybrid-merge -s core_type,sym");
    let profile = profile(&flags, &workload(STEPS));
    let faults_on = |name| profile.sym("touch_page").with("core_type", name).samples();
    assert_eq!(["big", "little"].map(faults_on), [3000, 1000], "{profile}");
}

fn merging_works_with_a_hierarchy() {
    let steps = workload("name=alpha pin=0 faults=20000 pin=1 faults=10000 name=beta faults=10000");
    let flags = format!("{FAULTS} {TYPES} --hybrid-merge --hierarchy -s sym,comm");
    let text = rperf(&format!("top {flags} -- {steps}")).success().stdout;
    assert_eq!(lines_with(&text, "touch_page").len(), 1, "{text}");
    assert_near(percent_in_text(&text, "touch_page"), 100.0, 2.0, &text);
    assert_near(percent_in_text(&text, "alpha"), 75.0, 2.0, &text);
    assert!(text.contains("big") && text.contains("little"), "{text}");
}

fn nothing_to_merge_is_a_warning() {
    let profile = profile(&format!("{FAULTS} --hybrid-merge"), &workload(STEPS));
    assert_eq!(profile.output.stderr.matches(WARNING).count(), 1, "{profile}");
    assert_eq!(profile.sym("touch_page").samples(), 4000, "{profile}");
}

fn m_merges_and_splits_keeping_counts_and_search() {
    let steps = "repeat=5000 [ pin=0 spin=first:4 spin=second:2 pin=1 spin=first:4 sleep=20 ]";
    let target = Process::start(&workload(steps));
    let terminal = Terminal::top(&format!("{CLOCK} {TYPES} -d 0.2s -p {}", target.pid()));
    let rows = |screen: &str| lines_with(screen, "spin_first").len();
    terminal.expect(&["big", "little", "spin_second"], &[]);
    terminal.await_screen(|screen| rows(screen) == 2);
    terminal.press("f / f i r s t Enter");
    let split = terminal.expect(&["frozen"], &["spin_second"]);
    terminal.press("m");
    let merged = terminal.await_screen(|screen| rows(screen) == 1);
    assert!(merged.contains("little") && !merged.contains("spin_second"), "{merged}");
    terminal.press("m");
    terminal.await_screen(|screen| lines_with(screen, "spin_") == lines_with(&split, "spin_"));
}
