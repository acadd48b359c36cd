//! Builds the sysfs of machines that tests cannot borrow.

use std::fs;

use tempfile::TempDir;

use super::{CpuSet, Machine, sysfs};

const X86_FORMAT: [(&str, &str); 6] = [
    ("event", "config:0-7"),
    ("umask", "config:8-15"),
    ("edge", "config:18"),
    ("inv", "config:23"),
    ("cmask", "config:24-31"),
    ("ldlat", "config1:0-15"),
];
const X86_EVENTS: [(&str, &str); 4] = [
    ("cpu-cycles", "event=0x3c"),
    ("instructions", "event=0xc0"),
    ("branch-instructions", "event=0xc4"),
    ("branch-misses", "event=0xc5"),
];
const ARM_EVENTS: [(&str, &str); 4] = [
    ("cpu_cycles", "event=0x0011"),
    ("inst_retired", "event=0x0008"),
    ("l1d_cache_refill", "event=0x0003"),
    ("br_mis_pred", "event=0x0010"),
];

pub struct Sysfs(TempDir);

impl Sysfs {
    /// A machine with these CPUs and no hardware PMU.
    pub fn with_cpus(cpus: &str) -> Self {
        let sysfs = Self(TempDir::new().unwrap()).cpu_file("possible", cpus);
        sysfs.cpu_file("online", cpus).pmu("software", 1).pmu("tracepoint", 2)
    }

    pub fn alder_lake() -> Self {
        let big =
            [("slots", "event=0x00,umask=0x4"), ("mem-loads", "event=0xcd,umask=0x1,ldlat=3")];
        Self::with_cpus("0-23")
            .x86_pmu("cpu_atom", 10, "16-23")
            .files("cpu_atom/events", &[("mem-loads", "event=0xd0,umask=0x5,ldlat=3")])
            .x86_pmu("cpu_core", 4, "0-15")
            .files("cpu_core/events", &big)
    }

    /// With the events for loads and for the top-down method too.
    pub fn whole_alder_lake() -> Self {
        let names =
            ["topdown-retiring", "topdown-bad-spec", "topdown-fe-bound", "topdown-be-bound"];
        let events = names.into_iter().zip([0xc2, 0x73, 0x71, 0x74]).zip(0x80..);
        let lake = Self::alder_lake()
            .files("cpu_core/events", &[("mem-loads-aux", "event=0x03,umask=0x82")]);
        events.fold(lake, |lake, ((name, code), umask)| {
            lake.files("cpu_core/events", &[(name, &format!("event=0,umask={umask}"))])
                .files("cpu_atom/events", &[(name, &format!("event={code}"))])
        })
    }

    pub fn zen(family: u32, model: u32) -> Self {
        let id = format!("vendor_id\t: AuthenticAMD\ncpu family\t: {family}\nmodel\t\t: {model}");
        Self::server().pmu("ibs_op", 11).write("proc/cpuinfo", &id)
    }

    pub fn neoverse(midr: u64, slots: u32) -> Self {
        let events = [
            ("op_retired", "event=0x003a"),
            ("op_spec", "event=0x003b"),
            ("stall_slot_backend", "event=0x003d"),
            ("stall_slot_frontend", "event=0x003e"),
        ];
        Self::with_cpus("0-3")
            .arm_pmu("armv8_pmuv3_0", 8, "0-3")
            .files("armv8_pmuv3_0/events", &events)
            .files("armv8_pmuv3_0/caps", &[("slots", &format!("{slots:#010x}"))])
            .cpu_file("cpu0/regs/identification/midr_el1", &format!("{midr:#018x}"))
    }

    pub fn apple() -> Self {
        let pmu = |sysfs: Self, name: &str, kind, cpus| {
            let files = [("cpus", cpus), ("format/event", "config:0-7")];
            let events = [("cycles", "event=0x02"), ("instructions", "event=0x8c")];
            sysfs.pmu(name, kind).files(name, &files).files(&format!("{name}/events"), &events)
        };
        pmu(
            pmu(Self::with_cpus("0-7"), "apple_icestorm_pmu", 8, "0-3"),
            "apple_firestorm_pmu",
            9,
            "4-7",
        )
    }

    pub fn power10() -> Self {
        let files = [("format/event", "config:0-59"), ("events/mem-loads", "event=0x35340401e0")];
        Self::with_cpus("0-7").pmu("cpu", 4).files("cpu", &files)
    }

    pub fn arrow_lake() -> Self {
        Self::with_cpus("0-15")
            .x86_pmu("cpu_core", 4, "0-5")
            .x86_pmu("cpu_atom", 10, "6-13")
            .x86_pmu("cpu_lowpower", 11, "14-15")
    }

    pub fn phone_without_pmus() -> Self {
        Self::with_cpus("0-7").capacity("0-3", 325).capacity("4-6", 828).capacity("7", 1024)
    }

    pub fn phone() -> Self {
        Self::phone_without_pmus()
            .arm_pmu("armv8_cortex_a55", 8, "0-3")
            .arm_pmu("armv8_cortex_a78", 9, "4-6")
            .arm_pmu("armv8_cortex_x1", 10, "7")
            .files("armv8_cortex_x1/events", &[("br_retired", "event=0x0021")])
    }

    pub fn server() -> Self {
        let mut server = Self::with_cpus("0-63")
            .capacity("0-63", 1024)
            .pmu("cpu", 4)
            .files("cpu/format", &X86_FORMAT)
            .files("cpu/format", &[("event", "config:0-7,32-35")])
            .files("cpu/events", &X86_EVENTS);
        for (name, kind) in [("uncore_imc_0", 20), ("uncore_imc_1", 21)] {
            let events = [
                ("cas_count_read", "event=0x04,umask=0x03"),
                ("cas_count_read.scale", "6.103515625e-5"),
                ("cas_count_read.unit", "MiB"),
            ];
            server = server
                .pmu(name, kind)
                .files(name, &[("cpumask", "0,32")])
                .files(&format!("{name}/format"), &X86_FORMAT)
                .files(&format!("{name}/events"), &events);
        }
        server
    }

    pub fn read(&self) -> Machine {
        Machine::read(self.0.path()).unwrap()
    }

    pub fn cpu_file(self, name: &str, text: &str) -> Self {
        self.write(&format!("{}/{name}", sysfs::CPUS), text)
    }

    pub fn capacity(self, cpus: &str, capacity: u32) -> Self {
        cpus.parse::<CpuSet>().unwrap().iter().fold(self, |sysfs, cpu| {
            sysfs.cpu_file(&format!("cpu{cpu}/cpu_capacity"), &capacity.to_string())
        })
    }

    pub fn arm_pmu(self, name: &str, kind: u32, cpus: &str) -> Self {
        self.pmu(name, kind)
            .files(name, &[("cpus", cpus), ("format/event", "config:0-15")])
            .files(&format!("{name}/events"), &ARM_EVENTS)
    }

    /// Writes files into a folder below the PMUs'.
    pub fn files(self, folder: &str, files: &[(&str, &str)]) -> Self {
        files.iter().fold(self, |sysfs, (name, text)| {
            sysfs.write(&format!("{}/{folder}/{name}", sysfs::PMUS), text)
        })
    }

    fn x86_pmu(self, name: &str, kind: u32, cpus: &str) -> Self {
        self.pmu(name, kind)
            .files(name, &[("cpus", cpus)])
            .files(&format!("{name}/format"), &X86_FORMAT)
            .files(&format!("{name}/events"), &X86_EVENTS)
    }

    fn pmu(self, name: &str, kind: u32) -> Self {
        self.files(name, &[("type", &kind.to_string())])
    }

    pub fn write(self, path: &str, text: &str) -> Self {
        let file = self.0.path().join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, format!("{text}\n")).unwrap();
        self
    }
}
