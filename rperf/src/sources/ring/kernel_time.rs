//! Makes the time of an ordinary user's tasks add up.
//!
//! A clock counts all of a task's time, but gives that user no sample in the kernel. Nor does it give
//! any for the end of a task's life, as each task starts a period anew. The kernel's own account of
//! user and system time tells the two apart.

use std::time::Duration;

use foldhash::HashMap;

use crate::profile::Count;
use crate::sources::choose::Chosen;
use crate::sources::events::Counts;
use crate::sources::{Drained, Plan, unsampled};
use crate::sys::{process, procfs};
use crate::target::Scope;

const SHORT_TASKS: &str = "some time is unsampled: without BPF, tasks that live for less than a period \
                           give no samples; run with sudo, or raise the rate with -F";
const PRIVILEGED: &str = "some time is unsampled: the kernel stops sampling a program that gains or \
                          mixes privileges, as a setuid one does; run with sudo";

/// More than it takes to make a process and to end it.
const TASK_NANOSECONDS: u64 = 1_000_000;

/// The longest that Linux has.
const TICK_NANOSECONDS: u64 = 10_000_000;

pub struct KernelTime {
    hides_kernel: bool,
    is_command: bool,
    /// User and system time in nanoseconds: before the run, and the most that has been seen since.
    before: [u64; 2],
    used: [u64; 2],
    /// By event: the time that has been reported as the kernel's, and as unsampled.
    reported: HashMap<usize, (u64, u64)>,
}

/// The user and system time of the target and of all that it has started.
fn cpu_times(scope: &Scope, is_command: bool) -> [u64; 2] {
    let roots = if let Scope::Tasks { pids, .. } = scope { &pids[..] } else { &[] };
    // rperf is the parent of the command, and of its orphans.
    let mut times = if is_command { process::children_cpu_times() } else { [Duration::ZERO; 2] };
    let own = [std::process::id()];
    let family = procfs::with_descendants(if is_command { &own } else { roots });
    for stat in family.into_iter().filter(|pid| !own.contains(pid)).filter_map(procfs::Stat::of) {
        times = [0, 1].map(|kind| times[kind] + stat.cpu_times()[kind]);
    }
    times.map(|time| time.as_nanos() as u64)
}

impl KernelTime {
    pub fn new(plan: &Plan, hides_kernel: bool) -> Self {
        let is_command = plan.target.scope == Scope::Command;
        let before = match &plan.target.scope {
            scope @ Scope::Tasks { .. } => cpu_times(scope, false),
            _ => process::children_cpu_times().map(|time| time.as_nanos() as u64),
        };
        Self { hides_kernel, is_command, before, used: [0; 2], reported: HashMap::default() }
    }

    pub fn read_cpu_times(&mut self, scope: &Scope) {
        if let Scope::Tasks { .. } = scope {
            let now = cpu_times(scope, self.is_command);
            self.used =
                [0, 1].map(|kind| self.used[kind].max(now[kind].saturating_sub(self.before[kind])));
        }
    }

    /// Accounts for the clocks of a target of tasks, and takes them out of `counts`.
    pub fn settle(
        &mut self,
        plan: &Plan,
        chosen: &[Chosen],
        counts: &mut Counts,
        seen: impl Fn(usize, u32) -> u64,
        forks: u64,
        drained: &mut Drained,
    ) {
        let is_whole_clock = |chosen: &Chosen| {
            let modifiers = chosen.event.modifiers;
            chosen.event.is_clock && !modifiers.exclude_user && !modifiers.exclude_kernel
        };
        if !matches!(plan.target.scope, Scope::Tasks { .. }) || !chosen.iter().any(is_whole_clock) {
            return;
        }
        let [user, system] = self.used;
        for (event, chosen) in chosen.iter().enumerate().filter(|(_, it)| is_whole_clock(it)) {
            let (mut counted, mut missing, mut descriptors, mut busiest) = (0, 0, 0, (0, 0));
            for ((_, cpu), count) in counts.extract_if(|key, _| key.0 == event) {
                let unseen = count.count.saturating_sub(seen(event, cpu));
                (counted, missing) = (counted + count.count, missing + unseen);
                (descriptors, busiest) =
                    (descriptors + count.descriptors, busiest.max((unseen, cpu)));
            }
            let period = chosen.fixed_period().unwrap_or(1);
            // A task can leave a period unfinished on each CPU.
            let unfinished = period * (descriptors + forks * plan.machine.online.len() as u64);
            // The kernel's own account is a sample too, with one reading for each tick.
            let at_most =
                system + 4 * (TICK_NANOSECONDS + system.isqrt() * TICK_NANOSECONDS.isqrt());
            let is_accounted =
                matches!(&plan.target.scope, Scope::Tasks { tids, .. } if tids.is_empty());
            let at_most = if is_accounted { at_most } else { u64::MAX };
            let in_kernel = missing.min(missing.saturating_sub(unfinished).clamp(system, at_most));
            let in_kernel = if self.hides_kernel { in_kernel } else { 0 };
            // The account in `/proc` is in hundredths of a second.
            let uncounted = (user + system).saturating_sub(counted);
            let is_real = plan.target.cpus.is_none() && uncounted > counted / 50 + 20_000_000;
            let unsampled = missing - in_kernel + if is_real { uncounted } else { 0 };
            // A clock also misses the first and the last moments of each task, but no more.
            let is_privileged = is_real && uncounted > TASK_NANOSECONDS * forks;

            let (reported, core_type) =
                (self.reported.entry(event).or_default(), plan.machine.core_type_of(busiest.1));
            let samples = in_kernel.saturating_sub(reported.0) / period;
            if samples > 0 {
                reported.0 += samples * period;
                let count = Count { samples, period: samples * period };
                drained.kernel_time.push(((event as u16, core_type as u16), count));
            }
            let fresh = unsampled.saturating_sub(reported.1);
            if fresh > period * descriptors + counted / 100 {
                reported.1 += fresh;
                drained.accounts.part(event, core_type).unsampled += fresh;
                drained.accounts.note(match () {
                    () if is_privileged => PRIVILEGED,
                    () if forks > 0 => SHORT_TASKS,
                    () => unsampled::why(true),
                });
            }
        }
    }
}
