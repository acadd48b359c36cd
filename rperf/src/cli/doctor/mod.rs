//! `rperf doctor`: what works on this machine, and the cause and remedy of what does not.

mod report;
mod self_test;
mod workloads;

use anyhow::{Result, anyhow, ensure};
use rustix::thread::CapabilitySet;

use self::report::Check;
use self::self_test::Tester;
use crate::machine::Machine;
use crate::sources::bpf::{self, KernelNames};
use crate::sys::explain::{self, has_capability};
use crate::sys::procfs;
use crate::target::cgroups;

const OLDEST_KERNEL: (u32, u32) = (6, 1);

#[derive(clap::Args)]
pub struct Args {
    /// Also show what the BPF programs saw in each test
    #[arg(short, long)]
    verbose: bool,
    /// Print all of it, with the facts of the machine, as one JSON document to attach to a report
    #[arg(long)]
    json: bool,
}

type Test = fn(&mut Tester) -> Result<String>;

pub async fn run(args: Args) -> Result<u8> {
    let machine = super::this_machine()?;
    let test = |name, test: Test, core_type: Option<usize>| {
        let mut tester = Tester::new(&machine, core_type, args.verbose || args.json);
        let result = test(&mut tester);
        let core_type = core_type.filter(|_| machine.core_types.len() > 1);
        let core_type = core_type.map(|index| machine.core_types[index].name.clone());
        Check { core_type, bpf_log: tester.into_log(), ..Check::new(name, result) }
    };
    let mut checks = vec![
        Check::new("Kernel", kernel()),
        // Distributions backport features, so only this test tells whether rperf can work.
        Check { is_essential: true, ..test("Sampling", Tester::sampling, None) },
        Check::new("Privileges", privileges()),
        Check::new("BPF", bpf::check().map(|()| "usable, with BTF".to_owned())),
        test("Call stacks", Tester::stacks, None),
    ];
    let on_each_core_type: [(_, Test); 4] = [
        ("Hardware events", Tester::cycles),
        ("Precise events", Tester::precise_cycles),
        ("Branches", Tester::branches),
        ("Memory latency", Tester::loads),
    ];
    for (name, run) in on_each_core_type {
        let core_types = if machine.has_core_pmu() { machine.core_types.len() } else { 1 };
        checks.extend((0..core_types).map(|core_type| test(name, run, Some(core_type))));
    }
    checks.push(Check::new(
        "Branch sampler",
        bpf::check().and_then(|()| self_test::branch_sampler()),
    ));
    checks.push(test("Memory sampler", Tester::load_sampler, None));
    checks.extend(settings(&machine).map(|(name, result)| Check::new(name, result)));
    match args.json {
        true => report::write_json(&machine, &checks)?,
        false => report::write_text(&checks)?,
    }
    Ok(checks.iter().any(|check| check.is_essential && !check.ok).into())
}

fn settings(machine: &Machine) -> impl Iterator<Item = (&'static str, Result<String>)> {
    let needs = |capability, name: &str, gain: &str| match has_capability(capability) {
        true => Ok(format!("{name} gives {gain}")),
        false => Err(anyhow!("run with sudo, or grant {name} to get {gain}")),
    };
    let admin_or = |capability| {
        if has_capability(CapabilitySet::SYS_ADMIN) { CapabilitySet::SYS_ADMIN } else { capability }
    };
    [
        ("Core types", Ok(core_types(machine))),
        ("Sample rate", sample_rate()),
        ("Kernel names", kernel_names()),
        (
            "Other users' code",
            needs(
                CapabilitySet::SYS_PTRACE,
                "CAP_SYS_PTRACE",
                "names in other users' processes and in containers",
            ),
        ),
        (
            "Private files",
            needs(
                CapabilitySet::DAC_READ_SEARCH,
                "CAP_DAC_READ_SEARCH",
                "names in files that only their owner may read",
            ),
        ),
        (
            "Deleted files",
            needs(
                admin_or(CapabilitySet::CHECKPOINT_RESTORE),
                "CAP_CHECKPOINT_RESTORE",
                "names in deleted libraries",
            ),
        ),
        ("/proc", proc_mount()),
        ("Cgroups", cgroup_mount()),
    ]
    .into_iter()
}

fn kernel() -> Result<String> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    ensure!(
        version >= OLDEST_KERNEL,
        "Linux {release} is older than 6.1, so rperf has only what its distribution has backported"
    );
    Ok(format!("Linux {release} on {}", system.machine().to_string_lossy()))
}

fn privileges() -> Result<String> {
    match &explain::missing_capabilities()[..] {
        [] => Ok("CAP_PERFMON and CAP_BPF allow sampling".to_owned()),
        missing => Err(anyhow!(
            "without {}, only your own processes can be sampled; {}",
            missing.join(" and "),
            explain::privileges_remedy()
        )),
    }
}

fn core_types(machine: &Machine) -> String {
    let each = machine.core_types.iter().map(|core_type| {
        format!("{} on CPU {}", core_type.name, core_type.cpus.intersection(&machine.online))
    });
    each.collect::<Vec<_>>().join("; ")
}

fn sample_rate() -> Result<String> {
    let limit = explain::sysctl("perf_event_max_sample_rate")
        .ok_or_else(|| anyhow!("this kernel lacks CONFIG_PERF_EVENTS"))?;
    ensure!(
        limit >= 1000,
        "limited to {limit} Hz; raise kernel.perf_event_max_sample_rate to 1000 or more"
    );
    Ok(format!("up to {limit} Hz"))
}

fn kernel_names() -> Result<String> {
    ensure!(KernelNames::are_allowed(), explain::hidden_kernel_names());
    Ok("CAP_SYSLOG gives names in the kernel, modules and BPF programs".to_owned())
}

fn proc_mount() -> Result<String> {
    ensure!(
        procfs::is_ours(),
        "it shows another pid namespace, so running processes get no names; mount this one's"
    );
    Ok("shows this pid namespace".to_owned())
}

fn cgroup_mount() -> Result<String> {
    let root = cgroups::event_root()
        .ok_or_else(|| anyhow!("none is mounted, so -G cannot work; mount cgroup2"))?;
    Ok(format!("-G takes paths below {}", root.display()))
}
