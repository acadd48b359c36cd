//! What a test needs of the machine.

use std::{env, fs};

use libtest_mimic::{Completion, Trial};

#[derive(Clone, Copy)]
pub enum Need {
    Root,
    /// The test watches or changes the whole machine.
    Guest,
    Program(&'static str),
    /// It may run on the CPUs numbered below this.
    Cpus(usize),
    /// A guest that has so many CPUs, of which only the first are online.
    SpareCpus(usize),
    /// The perf that [`peer_perf`] names.
    Perf,
    HybridPmu,
    BranchStacks,
    OneCoreType,
    NoPmu,
    /// An ordinary user may sample their own processes.
    UserSampling,
    /// Not emulated, so that times and rates are real.
    RealSpeed,
    FileSystem(&'static str),
}

pub fn is_guest() -> bool {
    env::var_os("RPERF_GUEST").is_some()
}

pub fn peer_perf() -> String {
    env::var("RPERF_PEER_PERF").unwrap_or_else(|_| "perf".into())
}

impl Need {
    fn check(self) -> Result<(), String> {
        let pmus = || super::core_pmus().len();
        let (is_met, what) = match self {
            Self::Root => (rustix::process::geteuid().is_root(), "root".into()),
            Self::Guest => (is_guest(), "a guest: cargo xtask vm".into()),
            Self::Program(name) => {
                let path = env::var_os("PATH").unwrap_or_default();
                (env::split_paths(&path).any(|folder| folder.join(name).is_file()), name.into())
            }
            Self::Perf => {
                let version = super::command(&peer_perf()).arg("--version").output();
                let is_known =
                    version.is_ok_and(|version| version.stdout.starts_with(b"perf version 6.12"));
                (is_known, "perf 6.12: set RPERF_PEER_PERF".into())
            }
            Self::Cpus(count) => {
                let allowed = rustix::thread::sched_getaffinity(None).unwrap();
                ((0..count).all(|cpu| allowed.is_set(cpu)), format!("{count} CPUs"))
            }
            Self::SpareCpus(count) => (
                fs::exists(format!("/sys/devices/system/cpu/cpu{}", count - 1)).unwrap(),
                format!("{count} CPUs: cargo xtask vm arm64-wide"),
            ),
            // A guest that should have two PMUs and does not must fail, not skip.
            Self::HybridPmu => (
                pmus() > 1 || env::var_os("RPERF_GUEST_HYBRID").is_some(),
                "two core PMUs: cargo xtask vm".into(),
            ),
            Self::BranchStacks => (
                env::var_os("RPERF_GUEST_BRANCHES").is_some()
                    || fs::exists("/sys/devices/cpu/caps/branches").unwrap(),
                "branch stacks: cargo xtask vm power10".into(),
            ),
            Self::OneCoreType => (pmus() <= 1, "a machine with one core type".into()),
            Self::UserSampling => {
                ["setpriv", "prlimit"].map(Self::Program).into_iter().try_for_each(Self::check)?;
                let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
                (
                    paranoia.trim().parse::<i32>().unwrap() <= 2,
                    "perf_event_paranoid of 2 or less".into(),
                )
            }
            Self::RealSpeed => (!is_guest(), "a machine that is not emulated".into()),
            Self::NoPmu => (pmus() == 0, "a machine without a PMU".into()),
            Self::FileSystem(name) => {
                let known = fs::read_to_string("/proc/filesystems").unwrap();
                (known.split_whitespace().any(|word| word == name), format!("{name} support"))
            }
        };
        if is_met { Ok(()) } else { Err(format!("needs {what}")) }
    }
}

pub fn trial(name: String, needs: Vec<Need>, test: fn()) -> Trial {
    Trial::ignorable_test(name, move || {
        if let Err(reason) = needs.into_iter().try_for_each(Need::check) {
            return Ok(Completion::ignored_with(reason));
        }
        test();
        Ok(Completion::Completed)
    })
}
