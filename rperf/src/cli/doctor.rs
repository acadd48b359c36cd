//! `rperf doctor`: what works on this machine, and the cause and remedy of what does not.

use std::io::{self, Write};

use anyhow::{Result, anyhow, ensure};
use rustix::thread::CapabilitySet;

use super::self_test;
use crate::machine::Machine;
use crate::profile::Profile;
use crate::sources::Payload;
use crate::sources::bpf::{self, KernelNames};
use crate::sys::explain::{self, has_capability};
use crate::sys::procfs;
use crate::target::cgroups;
use crate::view::names::printable;

const OLDEST_KERNEL: (u32, u32) = (6, 1);

pub async fn run() -> Result<u8> {
    let machine = super::this_machine()?;
    let essentials = [("Kernel", kernel()), ("Sampling", sampling(&machine))];
    let needs = |capability, name: &str, gain: &str| match has_capability(capability) {
        true => Ok(format!("{name} gives {gain}")),
        false => Err(anyhow!("run with sudo, or grant {name} to get {gain}")),
    };
    let admin_or = |capability| {
        if has_capability(CapabilitySet::SYS_ADMIN) { CapabilitySet::SYS_ADMIN } else { capability }
    };
    let extras = [
        ("Privileges", privileges()),
        ("BPF", bpf::check().map(|()| "usable, with BTF".to_owned())),
        ("Hardware events", hardware_events(&machine)),
        ("Branches", self_test::branches(&machine)),
        ("Branch sampler", bpf::check().and_then(|()| self_test::branch_sampler())),
        ("Memory latency", self_test::loads(&machine)),
        ("Memory sampler", bpf::check().and_then(|()| self_test::load_sampler(&machine))),
        ("Core types", Ok(core_types(&machine))),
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
    ];
    let mut out = io::stdout().lock();
    for (checks, failure) in [(&essentials[..], "FAIL"), (&extras[..], "no")] {
        for (name, result) in checks {
            let (mark, words) = result.as_ref().map_or_else(
                |error| (failure, format!("{error:#}")),
                |words| ("ok", words.clone()),
            );
            writeln!(out, "{mark:<4}  {name:<17}  {}", printable(&words))?;
        }
    }
    Ok(essentials.iter().any(|(_, result)| result.is_err()).into())
}

fn kernel() -> Result<String> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    ensure!(version >= OLDEST_KERNEL, "Linux {release} is too old; rperf needs 6.1 or later");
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

/// Samples rperf's own thread while it works.
fn profile_self(machine: &Machine, event: &str) -> Result<Profile> {
    let profile = self_test::sample_self(machine, &[event.to_owned()], Payload::Nothing)?;
    ensure!(
        profile.samples().len() > 0,
        "{event} opens but gives no samples; a hypervisor may hide its interrupts"
    );
    Ok(profile)
}

fn sample_count(profile: &Profile) -> u64 {
    profile.samples().map(|(_, count)| count.samples).sum()
}

fn sampling(machine: &Machine) -> Result<String> {
    let counter =
        if bpf::check().is_ok() { "the BPF program counted" } else { "perf's rings gave" };
    let samples = sample_count(&profile_self(machine, "cpu-clock")?);
    Ok(format!("{counter} {samples} samples of cpu-clock in a self-test"))
}

fn hardware_events(machine: &Machine) -> Result<String> {
    ensure!(
        machine.has_core_pmu(),
        "no PMU, as in most VMs, so the default event is cpu-clock; have the hypervisor pass the PMU through"
    );
    let samples = sample_count(&profile_self(machine, "cycles")?);
    Ok(format!(
        "{}: {samples} samples of cycles in a self-test",
        machine.core_pmu_names().join(", ")
    ))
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
