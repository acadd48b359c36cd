//! Opens and reads counters on a model of each PMU.

use std::time::Duration;

use super::text::{self, Digits};
use super::*;
use crate::machine::CpuSet;
use crate::machine::fixture::Sysfs;
use crate::sys::pmu_model::{Counts, Model, Opened};
use crate::target::Scope;

const MS: u64 = 1_000_000;

fn plan(sysfs: &Sysfs, events: &str, cpus: Option<&str>) -> Plan {
    let (machine, cpus) = (sysfs.read(), cpus.map(|list| list.parse::<CpuSet>().unwrap()));
    let is_topdown = events == "--topdown";
    let events = if is_topdown {
        Vec::new()
    } else {
        choose_events(&machine, &[events.to_owned()], 0, false).unwrap()
    };
    let mut plan = Plan::new(&machine, events, cpus.as_ref(), Split::CoreTypes);
    is_topdown.then(|| plan.add_topdown(&machine).unwrap());
    plan
}

fn count(model: Model, plan: &mut Plan, counts: Counts) -> (Tally, Vec<Opened>) {
    model.run(counts, || {
        let counters = Counters::open(plan, &Scope::Machine).unwrap();
        let snapshot = counters.read(plan, Duration::from_secs(1)).unwrap();
        Tally::between(&Snapshot::default(), &snapshot, plan)
    })
}

/// Each row's name and value.
fn rows(model: Model, mut plan: Plan, counts: Counts) -> String {
    let (tally, _) = count(model, &mut plan, counts);
    let rows = Report::new(&plan, &[tally], true).rows.into_iter();
    let words = rows
        .map(|row| format!("{} {}", row.name, row.measure.value.words(|it| format!("{it:.0}"))));
    words.collect::<Vec<_>>().join(", ")
}

fn exactly(count: u64) -> Option<[u64; 3]> {
    Some([count, MS, MS])
}

#[test]
fn intels_metrics_get_slots_as_their_leader() {
    let lake = Sysfs::whole_alder_lake();
    let rows = |events| rows(Model::IntelHybrid, plan(&lake, events, Some("0,16")), |_| exactly(7));
    let expected = "cpu_core/slots/ 7, cpu_core/topdown-retiring/ 7, cpu_atom/topdown-retiring/ 7";
    for events in ["topdown-retiring", "topdown-retiring,slots", "{topdown-retiring,slots}"] {
        assert_eq!(rows(events), expected, "{events}");
    }
}

#[test]
fn apple_counts() {
    let counted = rows(Model::Apple, plan(&Sysfs::apple(), "cycles", Some("0")), |_| exactly(7));
    assert_eq!(counted, "apple_icestorm_pmu/cycles/ 7");
}

#[test]
fn a_chips_counter_is_read_on_its_own_cpu() {
    let server = Sysfs::server().cpu_file("cpu4/topology/package_cpus_list", "0-31");
    let mut plan = plan(&server, "uncore_imc_0/event=4/", Some("4-7"));
    let (_, opened) = count(Model::Zen4, &mut plan, |_| exactly(7));
    assert!(opened.iter().map(|it| it.cpu).eq([Some(0)]));
    assert_eq!(rows(Model::Zen4, plan, |_| exactly(7)), "uncore_imc_0/event=4/ 7");
}

#[test]
fn a_pinned_event_that_loses_a_counter_is_not_counted() {
    let plan = plan(&Sysfs::server(), "cycles:D", Some("0-1"));
    let counts: Counts = |it| exactly(7).filter(|_| it.cpu == Some(0));
    assert_eq!(rows(Model::Zen4, plan, counts), "cycles:D <not counted>");
}

#[test]
fn topdown_keeps_intels_core_types_apart() {
    let mut plan = plan(&Sysfs::whole_alder_lake(), "--topdown", None);
    let (tally, _) = count(Model::IntelHybrid, &mut plan, |it| match it.attr.config {
        0x8000 | 0x71 => exactly(50),
        0x8100 | 0xc2 => exactly(10),
        0x8200 | 0x73 => exactly(15),
        0x8300 | 0x74 => exactly(25),
        _ => exactly(100),
    });
    let lines = text::totals(&Report::new(&plan, &[tally], false), "it", &Digits::default());
    let table = [
        "  Pipeline slots                   cpu_core         cpu_atom",
        "  retiring                            50.0%            10.0%",
        "  bad speculation                     10.0%            15.0%",
        "  front end                           15.0%            50.0%",
        "  back end                            25.0%            25.0%",
    ];
    assert_eq!(lines[3..8], table);
}

#[test]
fn topdown_knows_how_wide_each_zen_is() {
    let counts: Counts = |it| match it.attr.config {
        0x76 => exactly(400),
        0xc1 => exactly(960),
        0x07aa => exactly(1200),
        0x1_0000_01a0 => exactly(480),
        _ => exactly(720),
    };
    let shares = |sysfs| rows(Model::Zen4, plan(&sysfs, "--topdown", Some("0")), counts);
    let names = |[a, b, c, d, e]: [u32; 5]| {
        format!(
            "retiring {a}, bad_speculation {b}, frontend_bound {c}, backend_bound {d}, smt_contention {e}"
        )
    };
    assert_eq!(shares(Sysfs::zen(0x19, 0x11)), names([40, 10, 20, 30, 0]));
    assert_eq!(shares(Sysfs::zen(0x1a, 2)), names([30, 8, 15, 22, 25]));
    let zen3 = Sysfs::zen(0x19, 0x21).read().topdown().err().unwrap();
    assert!(zen3.to_string().contains("Zen 4"));
}

#[test]
fn topdown_corrects_what_each_neoverse_miscounts() {
    // Cycles, ops retired and issued, stalls of the front and back end, and mispredictions.
    let counts: Counts = |it| {
        let all = [(0x11, 1000), (0x3a, 900), (0x3b, 1000), (0x3e, 2000), (0x3d, 2000), (0x10, 10)];
        exactly(all.iter().find(|(code, _)| *code == it.attr.config).unwrap().1)
    };
    let shares = |midr, slots| {
        let rows = rows(Model::Arm, plan(&Sysfs::neoverse(midr, slots), "--topdown", None), counts);
        Vec::from_iter(
            rows.split(", ").map(|row| row.split_once(' ').unwrap().1.parse::<u32>().unwrap()),
        )
    };
    assert_eq!(shares(0x411f_d401, 0), [45, 9, 21, 25], "V1");
    assert_eq!(shares(0x410f_d493, 5), [18, 6, 39, 37], "N2");
    assert_eq!(shares(0x410f_d490, 5), [36, 8, 19, 37], "an early N2");
    assert_eq!(shares(0x410f_d840, 10), [54, 6, 20, 20], "any other");
}
