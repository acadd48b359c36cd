//! The source that counts in the kernel: a BPF program on each event folds samples into a log.

mod btf;
mod decode;
mod log;
mod members;
mod object;
mod pacing;
mod programs;
mod queries;
mod test_run;

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Result, bail, ensure};
use rperf_common::fold_log::{NEW_PROGRAM, WOKEN_FOR_PROCESSES};
use rperf_common::unwind::Method;

pub(super) use self::decode::{Half, LogDecoder};
pub use self::log::SamplerLog;
use self::members::Followed;
use self::pacing::Pacing;
use self::programs::Programs;
pub use self::queries::{KernelCode, KernelNames};
pub use self::test_run::TestRun;
use super::choose::Chosen;
use super::coverage::{Attachment, Coverage};
use super::live::Tell;
use super::side_band::{Rings, SAMPLES_READY, SideBand};
use super::{Drained, Payload, Plan};
use crate::sys::doorbell::Doorbell;
use crate::sys::perf::PerfEvent;
use crate::sys::poller::Poller;
use crate::sys::regions::SharedRules;
use crate::sys::{bpf, explain, process};
use crate::target::Scope;

/// Says why BPF cannot be used here, if it cannot.
pub fn check() -> Result<()> {
    let missing = explain::missing_capabilities();
    if !missing.is_empty() {
        bail!("BPF needs {}", missing.join(" and "));
    }
    ensure!(
        !explain::is_locked_down(),
        "the kernel is locked down for confidentiality; boot with lockdown=integrity"
    );
    ensure!(std::fs::exists(btf::PATH)?, "no BTF; use a kernel built with CONFIG_DEBUG_INFO_BTF");
    match bpf::probe() {
        // The error that follows names the limit.
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => Ok(()),
        probed => probed.map_err(|error| explain::bpf("use BPF", &error)),
    }
}

/// On some kernels, reading user memory from an interrupt can hang the machine.
pub(super) fn can_read_user_memory() -> bool {
    let system = rustix::system::uname();
    is_safe_kernel(&system.release().to_string_lossy(), &system.version().to_string_lossy())
}

fn is_safe_kernel(release: &str, version: &str) -> bool {
    // Debian's release says 6.1.0 whatever it is; the true number is in its version.
    let release = version.split_once("Debian ").map_or(release, |(_, number)| number);
    let numbers: Vec<u32> =
        release.split(['.', '-', '+', ' ']).map_while(|number| number.parse().ok()).collect();
    !matches!(numbers[..], [5, 19, ..] | [6, 0 | 2, ..] | [6, 1, ..=35, ..] | [6, 3, ..=9, ..])
}

pub(super) struct Sampler {
    programs: Programs,
    doorbell: Doorbell,
    followed: Option<Followed>,
    pacing: Pacing,
    run_nanoseconds: u64,
    unfinished_walks: u64,
}

impl Sampler {
    pub fn load(plan: &Plan, events: &[Chosen], poller: &Poller) -> Result<Self> {
        let programs = Programs::load(plan, events)?;
        let doorbell = Doorbell::new(programs.object.map("DOORBELL").try_clone_to_owned()?)?;
        poller.add(&doorbell, SAMPLES_READY)?;
        let followed = plan.has_members().then(|| Followed::new(&programs)).transpose()?;
        let (pacing, run_nanoseconds, unfinished_walks) = Default::default();
        Ok(Self { programs, doorbell, followed, pacing, run_nanoseconds, unfinished_walks })
    }

    /// For another set of CPUs. The rule cache and the set of processes stay.
    pub fn resize(&mut self, plan: &Plan, events: &[Chosen]) -> Result<()> {
        self.programs.resize(plan, events)
    }

    pub fn rules(&self, plan: &Plan) -> Result<Option<SharedRules>> {
        let map = || SharedRules::new(self.programs.object.map("RULES"));
        Ok((plan.unwinding == Some(Method::Rules)).then(map).transpose()?)
    }

    /// `None` if kernel names are hidden from this user.
    pub fn kernel_names(&self) -> Result<Option<KernelNames>> {
        KernelNames::are_allowed().then(|| KernelNames::load(&self.programs.object)).transpose()
    }

    /// For the types of the kernel's branches, where the PMU tells none.
    pub fn kernel_code(&self, plan: &Plan) -> Result<Option<KernelCode>> {
        let has_branches = matches!(plan.payload, Payload::Branches(_));
        has_branches.then(|| KernelCode::load(&self.programs.object)).transpose()
    }

    /// All the samplers write to one log.
    pub fn log(&self) -> Option<Result<SamplerLog>> {
        let Programs { for_cpus, for_threads, .. } = &self.programs;
        for_cpus.iter().chain(for_threads).next().map(|program| SamplerLog::of(program.as_fd()))
    }

    /// Begins to follow the target's processes, and gives those that are running.
    pub fn follow(&mut self, scope: &Scope) -> Result<Vec<u32>> {
        members::start(self.followed.as_ref(), scope)
    }

    pub fn stop_following_own_children(&self) {
        self.followed.iter().for_each(|followed| followed.members.set(std::process::id(), false));
    }

    /// The followed processes that have entered another cgroup.
    pub fn take_moved(&self) -> Vec<u32> {
        self.followed.iter().flat_map(|followed| followed.members.take_moved()).collect()
    }

    pub fn coverage(&mut self, plan: &Plan, processes: &[u32]) -> Coverage {
        members::coverage(self.followed.as_mut(), plan, processes)
    }

    /// Tells the programs where the side-band rings keep their positions.
    pub fn watch_side_band(&mut self, rings: &Rings) -> Result<()> {
        let Programs { cpus, regions, reader, .. } = &mut self.programs;
        for (cpu, state) in cpus.iter().zip(regions.states()) {
            if let Some(ring) = rings.by_cpu.get(&cpu.number)
                && state.side_band_address.get() == 0
            {
                state.side_band_address.set(reader.ring_position(ring.event().as_raw_fd())?);
            }
        }
        Ok(())
    }

    pub fn connect(&self, event: &PerfEvent, index: usize, on: &Attachment) -> Result<()> {
        let programs = match on {
            Attachment::Thread { .. } => &self.programs.for_threads,
            _ => &self.programs.for_cpus,
        };
        event
            .set_program(programs[index].as_fd())
            .map_err(|it| explain::bpf("attach the BPF program", &it))
    }

    /// Switches the halves of every log and copies the old ones. Gives the size of its maps.
    pub fn drain(
        &mut self,
        drained: &mut Drained,
        side_band: &mut SideBand,
        has_room: bool,
        tell: Tell,
    ) -> usize {
        let Programs { cpus, regions, object, .. } = &mut self.programs;
        self.doorbell.silence();
        for state in regions.states() {
            state.quiet_until.set(u64::MAX);
            state.urgent_from.set(u64::MAX);
            state.take_half();
        }
        drained.cutoff = process::now();
        side_band.read(|cpu, position| {
            if let Ok(slot) = cpus.binary_search_by_key(&cpu, |cpu| cpu.number) {
                regions.state(slot).side_band_read.set(position);
            }
        });
        for (slot, &cpu) in cpus.iter().enumerate() {
            let mut log = regions.idle_half(slot);
            if log.head.tallies.iter().all(|tally| tally.runs == 0) {
                continue;
            }
            let tallies = log.head.tallies.iter().enumerate().filter(|(_, tally)| tally.runs > 0);
            tallies.for_each(|(event, tally)| tell(event, cpu.number, tally));
            drained.halves.extend(has_room.then(|| Half { cpu, words: log.used().to_vec() }));
            drained.is_pressing |= log.head.process_changes != 0 || log.head.misses > 0;
            self.run_nanoseconds += log.head.run_nanoseconds;
            self.unfinished_walks += u64::from(log.head.misses);
            self.pacing.was_woken |= log.head.woken_for & WOKEN_FOR_PROCESSES != 0;
            self.pacing.has_new_program |= log.head.process_changes & NEW_PROGRAM != 0;
            self.pacing.copied_bytes += 8 * u64::from(log.head.copied_words);
            log.clear();
        }
        object.map_bytes()
    }

    /// Says when the programs may next wake rperf, and whether they may copy stacks.
    pub fn pace(&mut self, now: u64, waiting_bytes: usize, missed_files: u64) {
        let regions = &self.programs.regions;
        let pace = self.pacing.next(now, self.programs.cpus.len(), waiting_bytes, missed_files);
        // A quarter of each half stays free for the stacks that are cut once copies have filled the rest.
        let words = if pace.may_copy { regions.log_words() * 3 / 4 } else { 0 };
        for state in regions.states() {
            state.quiet_until.set(pace.quiet_until);
            state.urgent_from.set(pace.urgent_from);
            state.copy_allowance.set(words as u64);
        }
    }

    /// The programs' run time in seconds, and the walks that they left to user space.
    pub fn cost(&self) -> (f64, u64) {
        (self.run_nanoseconds as f64 / 1e9, self.unfinished_walks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_the_kernels_that_can_hang() {
        let debian = |number| format!("#1 SMP PREEMPT_DYNAMIC Debian {number} (2023-05-08)");
        assert!(!is_safe_kernel("6.1.0-9-amd64", &debian("6.1.27-1")));
        assert!(is_safe_kernel("6.1.0-37-amd64", &debian("6.1.140-1")));
        assert_eq!(
            ["6.2.0-39", "6.3.9", "6.3.10", "6.12.3+"].map(|release| is_safe_kernel(release, "#1")),
            [false, false, true, true]
        );
    }
}
