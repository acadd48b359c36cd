//! The real `pmu-events` tree, installed by the documented command, gives libpfm4's encodings.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use libtest_mimic::{Arguments, Completion, Trial};
use rperf::machine::Machine;

const LINUX: &str = "/usr/src/linux-source-6.12.tar.xz";
const ENCODER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/pfm_encode.c");

const FORMAT: &str = "event config:0-7, umask config:8-15, edge config:18, any config:21, \
    inv config:23, cmask config:24-31, ldlat config1:0-15, frontend config1:0-23, offcore_rsp config1:0-63";

/// libpfm4's names of Skylake, Ice Lake and Sapphire Rapids, with their model numbers.
const CORES: [(&str, u32); 3] = [("skl", 94), ("icx", 106), ("spr", 143)];

fn main() {
    let trial = Trial::ignorable_test("encodings_equal_libpfms", || {
        if !Path::new(LINUX).exists() || !Path::new("/usr/include/perfmon").exists() {
            return Ok(Completion::ignored_with("needs linux-source-6.12 and libpfm4-dev"));
        }
        let root = tempfile::tempdir().unwrap();
        install(root.path());
        CORES.iter().for_each(|&(name, model)| compare(root.path(), name, model));
        Ok(Completion::Completed)
    });
    libtest_mimic::run(&Arguments::from_args(), vec![trial]).exit();
}

/// Runs the command of `rperf list --help`, below `root`.
fn install(root: &Path) {
    let help = Command::new(env!("CARGO_BIN_EXE_rperf")).args(["list", "--help"]).output().unwrap();
    let help = String::from_utf8(help.stdout).unwrap();
    let command = help.split_once("sudo ").unwrap().1.split_once("\nRPERF").unwrap().0;
    let command = command
        .replace("sudo ", "")
        .replace("/usr/local", &format!("{}/usr/local", root.display()));
    let script =
        format!("{} && gcc {ENCODER} -lpfm -o encode", command.replace("linux-*.tar.xz", LINUX));
    assert!(Command::new("sh").args(["-c", &script]).current_dir(root).status().unwrap().success());
}

fn machine(root: &Path, model: u32) -> Machine {
    let write = |path: &str, text: &str| {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    };
    let pmu = "sys/bus/event_source/devices/cpu";
    write("proc/cpuinfo", &format!("vendor_id: GenuineIntel\ncpu family: 6\nmodel: {model}"));
    write("sys/devices/system/cpu/online", "0");
    write("sys/devices/system/cpu/possible", "0");
    write(&format!("{pmu}/type"), "4");
    for (field, bits) in FORMAT.split(", ").map(|it| it.split_once(' ').unwrap()) {
        write(&format!("{pmu}/format/{field}"), bits);
    }
    Machine::read(root).unwrap()
}

fn compare(root: &Path, libpfm_name: &str, model: u32) {
    let machine = machine(root, model);
    let names = machine.catalog().unwrap().into_iter().map(|it| it.name + "\n");
    fs::write(root.join("names"), String::from_iter(names)).unwrap();
    let mut encode = Command::new(root.join("encode"));
    encode.env("LIBPFM_FORCE_PMU", libpfm_name).stdin(File::open(root.join("names")).unwrap());
    let (mut same, mut different) = (0, Vec::new());
    for line in String::from_utf8(encode.output().unwrap().stdout).unwrap().lines() {
        let [name, config, config1] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        if !name.contains('.') {
            continue;
        }
        let expected: [u64; 2] = [config, config1].map(|it| it.parse().unwrap());
        let found = machine.events(&[name.to_owned()]).unwrap()[0].encodings[0].config;
        match found[..2] == expected {
            true => same += 1,
            false => different.push(format!("{name} {:x?} {expected:x?}", &found[..2])),
        }
    }
    // The two projects' tables differ in a few events.
    assert!(same > 200 && different.len() <= same / 20, "{libpfm_name}: {same}, {different:#?}");
}
