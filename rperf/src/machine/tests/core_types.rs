use anyhow::Result;

use super::refusal;
use crate::machine::fixture::Sysfs;
use crate::machine::{CoreType, Machine};

fn types(machine: &Machine) -> String {
    let types = machine.core_types.iter().map(|CoreType { name, cpus }| format!("{name}={cpus}"));
    types.collect::<Vec<_>>().join(" ")
}

fn renamed(sysfs: &Sysfs, flags: &[&str]) -> Result<String> {
    let mut machine = sysfs.read();
    machine.name_core_types(&flags.iter().map(|flag| flag.parse()).collect::<Result<Vec<_>>>()?)?;
    Ok(types(&machine))
}

#[test]
fn pmus_give_the_types_biggest_first() {
    assert_eq!(types(&Sysfs::alder_lake().read()), "cpu_core=0-15 cpu_atom=16-23");
    let arrow_lake = Sysfs::arrow_lake().read();
    assert_eq!(types(&arrow_lake), "cpu_core=0-5 cpu_atom=6-13 cpu_lowpower=14-15");
    assert_eq!([5, 6, 15].map(|cpu| arrow_lake.core_type_of(cpu)), [0, 1, 2]);
    let phone = types(&Sysfs::phone().read());
    assert_eq!(phone, "armv8_cortex_x1=7 armv8_cortex_a78=4-6 armv8_cortex_a55=0-3");
}

#[test]
fn capacity_gives_the_types_where_pmus_do_not() {
    let phone = Sysfs::phone_without_pmus();
    assert_eq!(types(&phone.read()), "big=7 mid=4-6 little=0-3");
    let one_pmu = phone.arm_pmu("armv8_pmuv3", 8, "0-7").capacity("0-1", 160);
    assert_eq!(types(&one_pmu.read()), "big=7 mid1=4-6 mid2=2-3 little=0-1");
}

#[test]
fn uniform_machines_have_one_type() {
    let favoured_cores = Sysfs::server().capacity("2-63", 985).read();
    assert_eq!((types(&favoured_cores), favoured_cores.has_core_pmu()), ("cpu=0-63".into(), true));
    let guest = Sysfs::with_cpus("0-1").read();
    assert_eq!((types(&guest), guest.has_core_pmu()), ("cpu=0-1".into(), false));
}

#[test]
fn offline_cpus_keep_a_type() {
    let sysfs = Sysfs::alder_lake()
        .cpu_file("online", "0-3,6-14,16-21")
        .files("cpu_core", &[("cpus", "0-3,6-14")])
        .files("cpu_atom", &[("cpus", "16-21")]);
    let mut machine = sysfs.read();
    assert_eq!(types(&machine), "cpu_core=0-15 cpu_atom=16-23");

    let check = |list: &str| machine.check_cpus(&list.parse().unwrap());
    assert_eq!(check("3-6").unwrap().to_string(), "3,6");
    assert!(refusal(check("4-5")).starts_with("CPU 4-5 is offline"));
    assert!(refusal(check("0,24")).starts_with("CPU 24 does not exist"));

    assert!(!machine.refresh_online().unwrap());
    let _sysfs = sysfs.cpu_file("online", "0-23");
    assert!(machine.refresh_online().unwrap());
    assert_eq!(machine.online.len(), 24);
}

#[test]
fn a_pmu_with_no_cpu_online_is_no_type() {
    let sysfs = Sysfs::alder_lake().cpu_file("online", "0-15").files("cpu_atom", &[("cpus", "")]);
    let machine = sysfs.read();
    assert_eq!(types(&machine), "cpu=0-23");
    assert!(refusal(machine.events(&["cpu_atom/cycles/".into()])).contains("offline"));
}

#[test]
fn the_user_can_name_types() {
    let server = Sysfs::server();
    assert_eq!(renamed(&server, &[]).unwrap(), "cpu=0-63");
    assert_eq!(renamed(&server, &["zen5=0-15"]).unwrap(), "zen5=0-15 other=16-63");
    assert_eq!(renamed(&server, &["a=0-15", "b=16-63"]).unwrap(), "a=0-15 b=16-63");
    let favoured = renamed(&Sysfs::alder_lake(), &["best=0-3"]).unwrap();
    assert_eq!(favoured, "best=0-3 cpu_core=4-15 cpu_atom=16-23");
    let room_to_grow = Sysfs::with_cpus("0-7").cpu_file("online", "0-1");
    assert_eq!(renamed(&room_to_grow, &["a=0", "b=1"]).unwrap(), "a=0 b=1-7");
}

#[test]
fn bad_types_are_refused() {
    let guest = Sysfs::with_cpus("0-3");
    assert!(refusal(renamed(&guest, &["a=0-1", "b=1-2"])).contains("repeats CPU 1"));
    assert!(refusal(renamed(&guest, &["a=0", "a=1"])).contains("twice"));
    assert!(refusal(renamed(&guest, &["a=3-4"])).contains("CPU 4 does not exist"));
    for flag in ["a", "=0", "a=", "a\x1b=0"] {
        refusal(renamed(&guest, &[flag]));
    }
}
