//! The flags that say whom to watch, and for how long.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use super::parse;
use crate::machine::{CpuSet, Machine};
use crate::target::{Scope, Target, cgroups};
use crate::usage;

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// The whole machine, also while a command runs
    #[arg(short, long)]
    all_cpus: bool,
    /// Only these CPUs, such as 0-3,8
    #[arg(short = 'C', long = "cpu", value_name = "CPULIST")]
    cpus: Option<CpuSet>,
    /// These processes, with their threads and children
    #[arg(short, long = "pid", value_name = "PID,...", value_parser = parse::ids)]
    pids: Vec<std::vec::Vec<u32>>,
    /// These threads alone
    #[arg(short, long = "tid", value_name = "TID,...", value_parser = parse::ids)]
    tids: Vec<std::vec::Vec<u32>>,
    /// Only this user's tasks
    #[arg(short, long = "uid", value_name = "USER", value_parser = parse::user)]
    uid: Option<u32>,
    /// These cgroups, as paths below the cgroup root
    #[arg(short = 'G', long = "cgroup", value_name = "PATH,...", conflicts_with_all = ["pids", "tids"])]
    cgroups: Vec<String>,
    /// Stop after this long, such as 90, 1.5s or 10m
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    pub duration: Option<Duration>,
    /// A command to run and profile. With another target, it only sets the length of the run
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl TargetArgs {
    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn cgroup_names(&self) -> Vec<String> {
        parse::items(&self.cgroups).map(str::to_owned).collect()
    }

    pub fn target(&self, machine: &Machine) -> Result<Target> {
        let (pids, tids) = (self.pids.concat(), self.tids.concat());
        let names = self.cgroup_names();
        let scope = if !pids.is_empty() || !tids.is_empty() {
            Scope::Tasks { pids, tids }
        } else if !names.is_empty() {
            Scope::Cgroups(cgroups::folders(&names)?)
        } else if !self.cgroups.is_empty() {
            return Err(usage!("-G was given an empty path; name a cgroup, or / for all of them"));
        } else if self.has_command() && !self.all_cpus && self.cpus.is_none() && self.uid.is_none()
        {
            Scope::Command
        } else {
            Scope::Machine
        };
        let command = self.command.split_first().map(|(program, arguments)| {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        });
        Ok(Target {
            scope,
            cpus: self.cpus.as_ref().map(|cpus| machine.check_cpus(cpus)).transpose()?,
            uid: self.uid,
            command,
            duration: self.duration,
            awaits_cgroups: false,
        })
    }

    /// The target in a few words.
    pub fn describe(&self) -> String {
        let list = |kind: &str, ids: Vec<u32>| {
            (!ids.is_empty()).then(|| {
                format!("{kind} {}", ids.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
            })
        };
        let command: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        let words = [
            self.all_cpus.then(|| "all CPUs".to_owned()),
            list("pid", self.pids.concat()),
            list("tid", self.tids.concat()),
            (!self.cgroups.is_empty()).then(|| format!("cgroup {}", self.cgroups.join(","))),
            self.uid.map(|uid| format!("uid {uid}")),
            self.cpus.as_ref().map(|cpus| format!("CPU {cpus}")),
            self.has_command().then(|| command.join(" ")),
        ];
        let words: Vec<String> = words.into_iter().flatten().collect();
        if words.is_empty() { "all CPUs".to_owned() } else { words.join(", ") }
    }
}
