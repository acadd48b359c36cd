//! What must hold for any profile that a file gives.

use rperf::output::{flame_graph, folded, json, text};
use rperf::pprof;
use rperf::profile::{Count, Detail, Profile, Unit};
use rperf::view::names::is_active;
use rperf::view::{Options, branch_keys, keys, load_keys};

pub fn assert_inert(text: &str) {
    assert!(!text.contains(|letter| is_active(letter) && letter != '\n'), "{text:?}");
}

/// Every output is inert, the tables add up, and the profile survives rperf's own file.
pub fn check(profile: &Profile) {
    let total =
        |profile: &Profile, unit| profile.counts_of(unit).map(|(_, count)| count).sum::<Count>();
    let mut shown = Vec::new();
    for unit in Unit::ALL.into_iter().filter(|&unit| profile.layout.has(unit)) {
        let keys = match unit {
            Unit::Samples => vec![&keys::COMM, &keys::DSO, &keys::SYMBOL],
            Unit::Branches => branch_keys::REPORT_ORDER.to_vec(),
            Unit::Loads => load_keys::REPORT_ORDER.to_vec(),
        };
        let call_graph = Some(Default::default());
        let options = Options { unit, keys, children: true, call_graph, ..Options::default() };
        let mut document = Vec::new();
        json::write(&mut document, profile, &options, None).unwrap();
        let parsed: serde_json::Value = serde_json::from_slice(&document).unwrap();
        let tables = parsed["tables"].as_array().unwrap().iter();
        let samples =
            tables.map(|table| table["samples"].as_u64().unwrap()).fold(0, u64::saturating_add);
        assert_eq!(samples, total(profile, unit).samples);
        shown.extend(document);
        for options in [Options { hierarchy: true, merge: true, ..options.clone() }, options] {
            text::write(&mut shown, profile, &options, None, text::Style { name_width: Some(40) })
                .unwrap();
        }
    }
    if !profile.layout.events.is_empty() {
        folded::write(&mut shown, &flame_graph::of_event(profile, &Options::default(), 0)).unwrap();
        flame_graph::write(&mut shown, profile, &Options::default(), 0).unwrap();
    }
    assert_inert(str::from_utf8(&shown).unwrap());

    let mut file = Vec::new();
    pprof::write(&mut file, profile).unwrap();
    let warn = |warning: &str| panic!("{warning}");
    let again = pprof::read(&file, Detail::EVERYTHING, pprof::Limits::Usual, &warn).unwrap();
    let (read, written) = (total(&again, Unit::Samples), total(profile, Unit::Samples));
    // pprof's values are signed.
    assert!(read == written || written.period.max(written.samples) > i64::MAX as u64);
}
