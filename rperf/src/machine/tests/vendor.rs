//! A made-up table of events. `tests/vendor_events.rs` checks the real ones.

use super::refusal;
use crate::machine::fixture::Sysfs;
use crate::machine::vendor::FOLDER;

const EVENTS: &str = r#"[
    {"EventName": "LOADS.MISS", "EventCode": "0xd1", "UMask": "0x20", "Unit": "cpu_core"},
    {"EventName": "LOADS.MISS", "EventCode": "0xd2", "CounterMask": "3", "Unit": "cpu_atom"},
    {"EventName": "LOADS.SLOW", "EventCode": "0xcd", "MSRIndex": "0x3F6", "MSRValue": "0x40", "PEBS": "2", "Unit": "cpu_core"},
    {"MetricName": "no_event"}
]"#;

fn lake() -> Sysfs {
    let id = "vendor_id : GenuineIntel\ncpu family : 6\nmodel : 154\nmodel name : x\nstepping : 3";
    let map = "GenuineIntel-6-9,v1,other,core\r\nGenuineIntel-6-(97|9A),v1,lake,core\r";
    Sysfs::alder_lake()
        .write("proc/cpuinfo", id)
        .write(&format!("{FOLDER}/arch/x86/mapfile.csv"), map)
        .write(&format!("{FOLDER}/arch/x86/other/cache.json"), "never read")
        .write(&format!("{FOLDER}/arch/x86/lake/cache.json"), EVENTS)
}

#[test]
fn each_core_type_has_its_own_encoding() {
    let sysfs = lake();
    let codes = |name: &str| {
        let event = sysfs.read().events(&[name.to_owned()]).unwrap().remove(0);
        let codes = event.encodings.iter().map(|it| [it.kind.into(), it.config[0], it.config[1]]);
        (event.name.clone(), event.modifiers.max_precise, Vec::from_iter(codes))
    };
    let (both, atom) = (vec![[4, 0x20d1, 0], [10, 0x300_00d2, 0]], vec![[10, 0x100_00d2, 0]]);
    assert_eq!(codes("Loads.Miss:u"), ("loads.miss:u".into(), false, both));
    assert_eq!(codes("cpu_atom/loads.miss,cmask=1/"), ("loads.miss,cmask=1".into(), false, atom));
    assert_eq!(codes("loads.slow"), ("loads.slow".into(), true, vec![[4, 0xcd, 0x40]]));
    let listed = sysfs.read().catalog().unwrap();
    assert_eq!(listed.iter().find(|it| it.name == "loads.miss").unwrap().pmus.len(), 2);
}

#[test]
fn a_name_that_is_not_found_gets_its_remedy() {
    let refused = |sysfs: Sysfs| refusal(sysfs.read().events(&["loads.mis".to_owned()]));
    assert!(refused(lake()).ends_with("did you mean loads.miss?"));
    assert!(refused(Sysfs::alder_lake()).contains(FOLDER));
}

#[test]
fn the_table_is_read_only_for_a_name_that_needs_it() {
    let sysfs = lake().write(&format!("{FOLDER}/arch/x86/lake/cache.json"), "[{");
    assert!(sysfs.read().events(&["cycles,slots,r1a8".to_owned()]).is_ok());
    let error = sysfs.read().events(&["loads.miss".to_owned()]).unwrap_err();
    assert!(error.to_string().ends_with("lake/cache.json"), "{error}");
}
