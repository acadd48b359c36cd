//! The first process of a QEMU guest: prepares the machine, runs the tests and prints a verdict.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::mount::{MountFlags, mount};
use rustix::net::{AddressFamily, SocketType};
use rustix::system::{RebootCommand, finit_module, reboot};

const FILE_SYSTEMS: [(&str, &str); 6] = [
    ("proc", "/proc"),
    ("sysfs", "/sys"),
    ("securityfs", "/sys/kernel/security"),
    ("devtmpfs", "/dev"),
    ("tmpfs", "/tmp"),
    ("cgroup2", "/sys/fs/cgroup"),
];

fn main() -> Result<()> {
    ensure!(std::process::id() == 1, "this is a guest's init; run `cargo xtask vm`");
    match prepare().and_then(|()| run_tests()) {
        Ok(()) => println!("\nguest verdict: passed"),
        Err(error) => println!("\nguest verdict: {error:#}"),
    }
    rustix::termios::tcdrain(std::io::stdout())?;
    Ok(reboot(RebootCommand::PowerOff)?)
}

fn prepare() -> Result<()> {
    for (kind, place) in FILE_SYSTEMS {
        fs::create_dir_all(place)?;
        mount(kind, place, kind, MountFlags::empty(), None).context(place)?;
    }
    raise_loopback()?;
    let modules = fs::read_dir("/modules")?.map(|entry| entry.map(|entry| entry.path()));
    let mut modules = modules.collect::<Result<Vec<_>, _>>()?;
    modules.sort();
    for module in modules {
        finit_module(File::open(&module)?, c"", 0).with_context(|| format!("{module:?}"))?;
    }
    // A slow emulated interrupt makes the kernel lower the sample rate in the middle of a test.
    fs::write("/proc/sys/kernel/perf_cpu_time_max_percent", "100")?;
    // As any init does. Until then, older kernels give new cgroups no perf_event controller.
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+pids")?;
    // The first reader may have to gather entropy, which no test should pay for.
    File::open("/dev/random")?.read_exact(&mut [0])?;
    println!("Linux {}", rustix::system::uname().version().to_string_lossy());
    Ok(())
}

/// The guest has no other network.
fn raise_loopback() -> Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid request, and the call only reads it.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request)
    };
    ensure!(result == 0, std::io::Error::last_os_error());
    Ok(())
}

fn run_tests() -> Result<()> {
    let mut failed = Vec::new();
    let filters = fs::read_to_string("/filters")?;
    for filter in filters.lines() {
        let tests = || {
            let mut tests = Command::new("/e2e");
            tests
                .args([filter, "--color=never"])
                .env("RPERF_BIN", "/rperf")
                .env("RPERF_GUEST", "1");
            tests
        };
        ensure!(!tests().arg("--list").output()?.stdout.is_empty(), "no test matches {filter}");
        if !tests().status()?.success() {
            failed.push(filter);
        }
    }
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(" "));
    Ok(())
}
