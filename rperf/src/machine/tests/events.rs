use proptest::collection::vec;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::{refusal, seeded};
use crate::machine::fixture::Sysfs;
use crate::machine::{Event, EventKind, Modifiers, Rate};

fn events(sysfs: &Sysfs, list: &str) -> Vec<Event> {
    sysfs.read().events(&[list.into()]).unwrap()
}

fn event(sysfs: &Sysfs, name: &str) -> Event {
    let [event] = events(sysfs, name).try_into().unwrap();
    event
}

/// Each encoding's type and config.
fn codes(sysfs: &Sysfs, name: &str) -> Vec<(u32, u64)> {
    event(sysfs, name).encodings.iter().map(|code| (code.kind, code.config[0])).collect()
}

fn table_names(sysfs: &Sysfs, name: &str) -> String {
    let event = event(sysfs, name);
    let types = sysfs.read().core_types;
    let names = types.iter().map(|core_type| event.name_on(core_type).unwrap_or("-".into()));
    names.collect::<Vec<_>>().join(" ")
}

fn server_with_parameter() -> Sysfs {
    Sysfs::server().files("cpu/events", &[("per-core", "event=0x1,umask=?")])
}

#[test]
fn generic_names_have_the_kernels_numbers() {
    for sysfs in [Sysfs::server(), Sysfs::with_cpus("0")] {
        for (name, code) in [
            ("cycles", (0, 0)),
            ("Branch-Instructions", (0, 4)),
            ("ref-cycles", (0, 9)),
            ("CS", (1, 3)),
            ("cgroup-switches", (1, 11)),
            ("l1-dcache-load-misses", (3, 0x10000)),
            ("LLC-stores", (3, 0x102)),
            ("dtlb-miss", (3, 0x10003)),
            ("l1i-speculative-read", (3, 0x201)),
            ("r1A8", (4, 0x1a8)),
        ] {
            assert_eq!(codes(&sysfs, name), [code], "{name}");
        }
    }
}

#[test]
fn lists_keep_their_order_and_tidy_their_names() {
    let list = "CPU-Clock, faults:u ,cpu/event=0x3c, edge/k,cycles/period=9/,cpu/r3c,name=Mine/";
    let events = events(&Sysfs::server(), list);
    let names: Vec<_> = events.iter().map(|event| event.name.as_str()).collect();
    assert_eq!(
        names,
        ["cpu-clock", "faults:u", "cpu/event=0x3c,edge/k", "cycles/period=9/", "Mine"]
    );
    let kinds: Vec<_> = events.iter().map(|event| (event.is_clock, event.is_software)).collect();
    assert_eq!(kinds[..3], [(true, true), (false, true), (false, false)]);
    assert_eq!((events[2].rate, events[3].rate), (None, Some(Rate::Period(9))));
}

#[test]
fn terms_fill_the_bits_that_sysfs_gives_them() {
    let server = server_with_parameter();
    assert_eq!(codes(&server, "cpu/event=0x1c2,umask=3,inv,cmask=16/"), [(4, 0x1_1080_03c2)]);
    assert_eq!(codes(&server, "cpu/instructions,cmask=1/"), [(4, 0x100_00c0)]);
    assert_eq!(codes(&server, "cpu/per-core,umask=2/"), [(4, 0x201)]);
    assert_eq!(event(&server, "cpu/config=1,config2=0xf/").encodings[0].config, [1, 0, 15, 0]);
    let loads = event(&Sysfs::alder_lake(), "cpu_core/mem-loads,ldlat=4,freq=99/");
    assert_eq!(loads.encodings[0].config, [0x1cd, 4, 0, 0]);
    assert_eq!(loads.rate, Some(Rate::Frequency(99)));
}

#[test]
fn uncore_events_open_on_every_sibling() {
    let server = Sysfs::server();
    for name in ["cas_count_read", "uncore_imc/cas_count_read/", "imc/cas_count_read/"] {
        assert_eq!(codes(&server, name), [(20, 0x304), (21, 0x304)]);
    }
    let reads = event(&server, "uncore_imc_1/cas_count_read/");
    assert_eq!(reads.scale, Some((6.103515625e-5, "MiB".into())));
    assert_eq!(reads.encodings[0].cpus, Some("0,32".parse().unwrap()));
}

#[test]
fn modifiers_and_groups() {
    let events = events(&Sysfs::server(), "{cycles:pp, instructions}:u,cs:kHD,{faults:PI}");
    let summary: Vec<_> = events.iter().map(|event| (event.name.as_str(), event.group)).collect();
    let expected = [
        ("cycles:ppu", Some(0)),
        ("instructions:u", Some(0)),
        ("cs:kHD", None),
        ("faults:PI", Some(1)),
    ];
    assert_eq!(summary, expected);
    let (none, exclude_hv) = (Modifiers::default(), true);
    let expected = [
        Modifiers { exclude_kernel: true, exclude_hv, precise: 2, ..none },
        Modifiers { exclude_kernel: true, exclude_hv, ..none },
        Modifiers { exclude_user: true, exclude_hv, exclude_guest: true, pinned: true, ..none },
        Modifiers { max_precise: true, exclude_idle: true, ..none },
    ];
    assert!(events.iter().map(|event| event.modifiers).eq(expected));
}

#[test]
fn intel_hybrid_events_name_their_pmu_in_the_config() {
    let lake = Sysfs::alder_lake();
    assert_eq!(codes(&lake, "instructions"), [(0, 4 << 32 | 1), (0, 10 << 32 | 1)]);
    assert_eq!(codes(&lake, "LLC-loads"), [(3, 4 << 32 | 2), (3, 10 << 32 | 2)]);
    assert_eq!(codes(&lake, "mem-loads"), [(4, 0x1cd), (10, 0x5d0)]);
    assert_eq!(codes(&lake, "r3c"), [(4, 0x3c), (10, 0x3c)]);
    assert_eq!(event(&lake, "cycles").encodings[1].cpus, Some("16-23".parse().unwrap()));
    assert_eq!(codes(&Sysfs::arrow_lake(), "cycles"), [(0, 4 << 32), (0, 10 << 32), (0, 11 << 32)]);
}

#[test]
fn arm_hybrid_events_use_each_pmus_own_code() {
    let phone = Sysfs::phone();
    assert_eq!(codes(&phone, "cycles"), [(10, 0x11), (9, 0x11), (8, 0x11)]);
    assert_eq!(codes(&phone, "L1-dcache-load-misses"), [(10, 3), (9, 3), (8, 3)]);
    assert_eq!(codes(&phone, "armv8_cortex_a55/instructions/"), [(8, 8)]);
    assert_eq!(table_names(&phone, "branches"), "armv8_cortex_x1/branches/ - -");
}

#[test]
fn tables_have_perfs_names() {
    let lake = Sysfs::alder_lake();
    assert_eq!(table_names(&lake, "cycles:u"), "cpu_core/cycles/u cpu_atom/cycles/u");
    assert_eq!(table_names(&lake, "cpu_atom/cycles:P/"), "- cpu_atom/cycles/P");
    assert_eq!(table_names(&lake, "slots"), "cpu_core/slots/ -");
    assert_eq!(table_names(&lake, "cpu-clock"), "cpu-clock cpu-clock");
    assert_eq!(table_names(&lake, "cycles/name=c/"), "c c");
    assert_eq!(table_names(&Sysfs::server(), "cycles"), "cycles");
}

#[test]
fn one_event_spelt_for_each_pmu_is_one_event() {
    let lake = Sysfs::alder_lake();
    assert_eq!(events(&lake, "cpu_core/cycles/,cpu_atom/cycles/"), events(&lake, "cycles"));
    let groups = "{cpu_core/cycles/,cpu_core/branches/},{cpu_atom/cycles/,cpu_atom/branches/}";
    assert_eq!(events(&lake, groups), events(&lake, "{cycles,branches}"));
    assert_eq!(events(&lake, "cpu_core/cycles/u,cpu_atom/cycles/k").len(), 2);
}

#[test]
fn refusals_name_the_cause() {
    let sysfs = server_with_parameter();
    let machine = sysfs.read();
    for (list, cause) in [
        ("cylces", "did you mean cycles?"),
        ("cas_count_red", "did you mean cas_count_read?"),
        ("sched:sched_switch", "sched:sched_switch is a tracepoint"),
        ("tracepoint/config=1/", "is a tracepoint"),
        ("mem:0x1000", "breakpoint"),
        ("cycles:x", "'x' is not an event modifier"),
        ("cycles:pppp", "at most :ppp"),
        ("cpu/evnet=1/", "did you mean event?"),
        ("cpu/umask=256/", "the most is 0xff"),
        ("cpu/umask=x/", "needs a number"),
        ("cpu/per-core/", "needs a value for umask"),
        ("cpu/event=1", "lacks a closing /"),
        ("cpv/event=1/", "did you mean cpu?"),
        ("cs/umask=1/", "no term \"umask\""),
        ("cycles/period=0/", "positive"),
        ("{cycles", "lacks a closing }"),
        ("{cycles,{cs}}", "do not nest"),
        ("cycles,,cs", "a name is missing"),
        ("", "a name is missing"),
    ] {
        let message = refusal(machine.events(&[list.into()]));
        assert!(message.contains(cause), "{list}: {message}");
    }
}

#[test]
fn every_listed_event_resolves_on_the_listed_pmus() {
    for sysfs in [Sysfs::alder_lake(), Sysfs::phone(), Sysfs::server(), Sysfs::with_cpus("0")] {
        let machine = sysfs.read();
        let catalog = machine.catalog().unwrap();
        assert_eq!(catalog.iter().any(|listed| listed.name == "cycles"), machine.has_core_pmu());
        for listed in catalog.iter().filter(|listed| listed.kind != EventKind::Software) {
            for name in listed.aliases.iter().chain([&listed.name]) {
                let pmus = event(&sysfs, name).encodings.into_iter().map(|code| code.pmu);
                assert_eq!(pmus.collect::<Vec<_>>(), listed.pmus, "{name}");
            }
        }
    }
}

#[test]
fn any_text_gives_events_or_one_line() {
    let pieces = "cycles cs cpu cpu_core software imc slots l1d - r 1 0x event name period \
                  / / / , , : = { } ' u p é \n";
    let lists = vec(select(pieces.split(' ').collect::<Vec<_>>()), 0..9);
    for sysfs in [Sysfs::alder_lake(), Sysfs::server(), Sysfs::with_cpus("0")] {
        let machine = sysfs.read();
        let outcome = TestRunner::new(seeded(2000)).run(&lists, |pieces| {
            match machine.events(&[pieces.concat()]) {
                Ok(events) => assert!(events.iter().all(|event| !event.encodings.is_empty())),
                refused => drop(refusal(refused)),
            }
            Ok(())
        });
        outcome.unwrap();
    }
}
