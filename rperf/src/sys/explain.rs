//! Turns the kernel's refusals into a cause and a remedy.

use std::io;

use anyhow::{Error, anyhow};
use rustix::thread::{CapabilitySet, capabilities};

use crate::sys::process;

pub fn has_capability(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
}

/// The capabilities that sampling needs and rperf lacks.
pub fn missing_capabilities() -> Vec<&'static str> {
    let needed = [(CapabilitySet::PERFMON, "CAP_PERFMON"), (CapabilitySet::BPF, "CAP_BPF")];
    let lacks =
        |capability| !has_capability(capability) && !has_capability(CapabilitySet::SYS_ADMIN);
    needed.into_iter().filter(|&(capability, _)| lacks(capability)).map(|(_, name)| name).collect()
}

pub fn is_locked_down() -> bool {
    // A container often has no securityfs.
    let has = |path, text| std::fs::read_to_string(path).map(|all| all.contains(text));
    has("/sys/kernel/security/lockdown", "[confidentiality]")
        .or_else(|_| has("/proc/cmdline", "lockdown=confidentiality"))
        .unwrap_or(false)
}

pub fn sysctl(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// How to get all that rperf can do.
pub fn privileges_remedy() -> String {
    let program = std::env::current_exe().unwrap_or_else(|_| "rperf".into());
    format!(
        "grant CAP_PERFMON and CAP_BPF with `sudo setcap cap_perfmon,cap_bpf+ep {}`, or run with sudo",
        program.display()
    )
}

/// Why an ordinary user may not sample, with the narrowest remedy first. `owner` is the user of
/// the target's process, or `None` if the target is more than some processes.
pub fn forbidden(owner: Option<u32>) -> Error {
    let paranoia = sysctl("perf_event_paranoid").unwrap_or(2);
    let is_own = owner == Some(rustix::process::geteuid().as_raw());
    let narrowest = match owner {
        _ if is_own && paranoia > 2 => format!(
            "kernel.perf_event_paranoid={paranoia} forbids it: allow users their own processes with \
             `sudo sysctl kernel.perf_event_paranoid=2`"
        ),
        _ if is_own => {
            "a container, seccomp or a security module forbids perf_event_open: start the \
                        container with --cap-add PERFMON"
                .to_owned()
        }
        Some(_) => "the process is another user's: run rperf as that user".to_owned(),
        None => "that needs privileges: name a command or a process of your own, as in \
                 `rperf top -- ./app`"
            .to_owned(),
    };
    let subject = if owner.is_some() { "" } else { " other users' tasks" };
    anyhow!("cannot sample{subject}, as {narrowest}; or {}", privileges_remedy())
}

pub fn too_many_files(needed: usize) -> Error {
    let limit = process::file_limit();
    anyhow!(
        "the limit on open files is {limit}, and this run needs about {needed}: raise it with `ulimit -n {needed}`"
    )
}

/// Refuses a run whose events take more descriptors than it may have.
pub fn check_room(descriptors: usize) -> Result<(), Error> {
    /// For rperf's maps and programs, and the first files that it names.
    const SPARE: usize = 48;
    let needed = descriptors + SPARE;
    if needed as u64 > process::file_limit() { Err(too_many_files(needed)) } else { Ok(()) }
}

pub fn no_room_for_programs() -> String {
    let limit = process::file_limit();
    format!(
        "some programs have no names, as the limit on open files is {limit}: raise it with `ulimit -n {}`",
        2 * limit + 1024
    )
}

pub fn bpf(action: &str, error: &io::Error) -> Error {
    let cause = match error.raw_os_error() {
        _ if is_locked_down() => {
            "the kernel is locked down for confidentiality; boot with lockdown=integrity"
        }
        Some(libc::EPERM | libc::EACCES) => {
            "a container, seccomp or a security module forbids BPF; run rperf on the host or in a privileged container"
        }
        Some(libc::ENOSYS) => "this kernel was built without CONFIG_BPF_SYSCALL",
        Some(libc::EMFILE) => return too_many_files(process::file_limit() as usize + 64),
        _ => {
            return anyhow!(
                "cannot {action}: {error}; rperf needs Linux 6.1 or later (see `rperf doctor`)"
            );
        }
    };
    anyhow!("cannot {action}: {cause}")
}

/// Whether an error from `perf_event_open` means that the machine has no such event.
pub fn is_unsupported(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL | libc::ENODEV | libc::ENXIO)
    )
}

pub fn event(name: &str, error: &io::Error) -> Error {
    let cause = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            let paranoia = sysctl("perf_event_paranoid").unwrap_or(2);
            // Debian's kernels add a level at which CAP_PERFMON is not enough.
            let remedy = match paranoia {
                3.. => "run with sudo, or set it to 2 with sysctl and grant CAP_PERFMON",
                _ => "run with sudo or grant CAP_PERFMON",
            };
            &format!("not permitted with kernel.perf_event_paranoid={paranoia}; {remedy}")
        }
        Some(libc::ENOENT | libc::ENODEV | libc::ENXIO) => {
            "this machine does not have it (a VM often has no hardware events); try cpu-clock, or see `rperf list`"
        }
        Some(libc::EOPNOTSUPP | libc::EINVAL) => {
            "its PMU does not support it in this way; try without modifiers, or see `rperf list`"
        }
        Some(libc::EMFILE) => return too_many_files(2 * process::file_limit() as usize),
        Some(libc::EBUSY) => "another tool has its PMU to itself; try again when that has ended",
        Some(libc::ENODATA) => {
            "it needs mem-loads-aux as its leader; use --mem-mode without braces"
        }
        _ => "please report this, with the output of `rperf doctor --json`",
    };
    anyhow!("cannot open the event {name} ({error}): {cause}")
}

/// Older kernels pass the controller on only once the root's `cgroup.subtree_control` has changed.
pub fn cgroup_without_events() -> Error {
    anyhow!(
        "this cgroup lacks the perf_event controller; enable any controller, such as +pids, in the root's cgroup.subtree_control"
    )
}

pub fn hidden_kernel_names() -> String {
    match sysctl("kptr_restrict") {
        Some(2) => {
            "kernel names are hidden by kernel.kptr_restrict=2; set it to 1 to see them".to_owned()
        }
        _ => "kernel names are hidden; run with sudo or grant CAP_SYSLOG to see them".to_owned(),
    }
}

pub fn io(action: &str, error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::EMFILE) => too_many_files(process::file_limit() as usize + 64),
        _ => Error::new(error).context(format!("cannot {action}")),
    }
}
