//! The syntax of `-e` and of CPU lists, on a hybrid machine.

use std::fs;

use rperf::machine::{CpuSet, Machine};
use tempfile::TempDir;

thread_local! {
    static MACHINE: (Machine, TempDir) = hybrid();
}

fn hybrid() -> (Machine, TempDir) {
    let root = TempDir::new().unwrap();
    let write = |path: String, text: &str| {
        let path = root.path().join("sys").join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    };
    ["possible", "online"]
        .iter()
        .for_each(|list| write(format!("devices/system/cpu/{list}"), "0-3"));
    write("bus/event_source/devices/software/type".into(), "1");
    for (pmu, kind, cpus) in [("cpu_core", "4", "0-1"), ("cpu_atom", "10", "2-3")] {
        for (file, text) in [
            ("type", kind),
            ("cpus", cpus),
            ("format/event", "config:0-7,32-35"),
            ("format/inv", "config:23"),
            ("format/ldlat", "config1:0-63"),
            ("events/mem-loads", "event=0xcd,ldlat=3"),
        ] {
            write(format!("bus/event_source/devices/{pmu}/{file}"), text);
        }
    }
    (Machine::read(root.path()).unwrap(), root)
}

pub fn run(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes).into_owned();
    let cpus = text.parse::<CpuSet>();
    cpus.iter().for_each(|cpus| assert_eq!(cpus.to_string().parse::<CpuSet>().unwrap(), *cpus));
    match MACHINE.with(|(machine, _)| machine.events(&[text])) {
        Ok(events) => assert!(events.iter().all(|event| !event.encodings.is_empty())),
        Err(error) => {
            assert_eq!(format!("{error:#}").lines().count(), 1);
            return cpus.is_ok();
        }
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    [
        "cycles:ppu,page-faults,L1-dcache-load-misses",
        "{cycles,instructions}:k,r1a8",
        "cpu_core/event=0x3c,inv,name='a,b',period=1000/u",
        "mem-loads/ldlat=30,freq=99/,software/config=0/",
        "0-3,8,2-5",
    ]
    .map(Vec::from)
    .to_vec()
}
