//! The live source: perf events, their BPF programs, and the drain that fills a [`Profile`].

mod attach;
mod backlog;
mod branch_filter;
mod btf;
pub mod cgroups;
mod choose;
mod drain;
mod events;
pub use crate::sys::explain;
mod extras;
mod files;
mod hotplug;
mod jits;
mod locator;
mod object;
mod pacing;
mod plan;
pub mod procfs;
mod programs;
mod queries;
mod reader;
mod rule_feed;
mod side_band;
mod stacks;
mod tracker;
mod twin;
mod unsampled;
pub mod watch;

use std::fs::File;
use std::future::poll_fn;
use std::os::fd::{AsFd, OwnedFd};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rperf_common::unwind::Method;
use tokio::io::unix::AsyncFd;

use self::attach::Attacher;
pub use self::branch_filter::BranchFilter;
use self::events::{Events, Reach};
use self::hotplug::Announcements;
use self::locator::Locator;
use self::pacing::Pacing;
pub use self::plan::{Payload, Plan, Scope, Target};
use self::programs::Logs;
pub use self::queries::KernelNames;
use self::reader::Reader;
use self::side_band::SideBand;
use self::tracker::Tracker;
pub use self::twin::Twin;
use self::unsampled::Unsampled;
use self::watch::Watch;
use crate::machine::Rate;
use crate::normalise::{Code, CodeInfo, KERNEL};
use crate::profile::{Overhead, Precision, Profile, Unit};
use crate::symbolize::Resolver;
use crate::sys::doorbell::Doorbell;
use crate::sys::perf::Subject;
use crate::sys::{alarm, process};

pub struct Collector {
    /// The doorbell and the side-band rings.
    alarms: Vec<AsyncFd<OwnedFd>>,
    doorbell: Doorbell,
    announcements: Announcements,
    /// Without its command.
    plan: Plan,
    events: Events,
    logs: Logs,
    reader: Reader,
    resolver: Resolver,
    attacher: Attacher,
    pub watch: Watch,
    pacing: Pacing,
    unsampled: Vec<Unsampled>,
    overhead: Overhead,
    are_kernel_names_hidden: bool,
    drained_at: u64,
    swept_at: u64,
    /// When maps and DWARF were last looked at.
    named_at: u64,
    /// Whether the profile is about to be shown, so that the next drain must put nothing off.
    is_wanted: bool,
    is_stopped: bool,
}

impl Collector {
    /// Starts sampling, and gives the empty profile to collect into. Needs a tokio runtime.
    pub fn start(mut plan: Plan) -> Result<(Self, Profile)> {
        let missing = explain::missing_capabilities();
        if !missing.is_empty() {
            return Err(explain::no_privileges(&missing));
        }
        let mut notes = Vec::new();
        if plan.unwinding.is_some() && !stacks::can_read_user_memory() {
            plan.unwinding = Some(Method::KernelHelper);
            notes.push("stacks follow frame pointers only: this kernel has a bug that was fixed in 6.1.36 and 6.3.10".to_owned());
        }
        let chosen = choose::choose(&plan, &mut notes)?;
        let mut profile = Profile::new(choose::layout(&plan.machine, &chosen));
        profile.layout.has_stacks = plan.unwinding.is_some();
        profile.layout.has_unchecked_stacks = plan.unwinding == Some(Method::KernelHelper);
        profile.layout.has_branches = plan.payload.unit() == Unit::Branches;
        profile.layout.has_loads = plan.payload.unit() == Unit::Loads;
        profile.layout.lacks_instructions = plan.detail.precision < Precision::Instruction;
        notes.iter().for_each(|note| profile.note(note));

        let folders =
            if let Scope::Cgroups(folders) = &plan.target.scope { &folders[..] } else { &[] };
        let open = |folder: &std::path::PathBuf| {
            File::open(folder).with_context(|| format!("cannot open {}", folder.display()))
        };
        let cgroups = folders.iter().map(open).collect::<Result<Vec<File>>>()?;
        let subject = match (&plan.target.scope, &cgroups[..]) {
            (Scope::Command, _) => Subject::Thread(0),
            (_, [cgroup]) => Subject::Cgroup(cgroup.as_fd()),
            // Following running threads would take a descriptor for each thread and CPU.
            _ => Subject::Everyone,
        };
        let per_cpu = match plan.target.scope {
            Scope::Machine | Scope::Cgroups(_) => chosen.len() * cgroups.len().max(1),
            Scope::Command | Scope::Tasks { .. } => 0,
        };
        explain::check_room((SideBand::DESCRIPTORS_EACH + per_cpu) * plan.machine.online.len())?;
        let side_band = SideBand::open(subject, plan.machine.online.iter())?;
        let loaded = programs::load(&plan, &chosen, &side_band)?;
        loaded.logs.allow_copies(true);
        let descriptors = side_band.rings().map(|(_, ring)| ring).chain([loaded.doorbell.as_fd()]);
        let alarms =
            descriptors.map(|fd| alarm(fd.try_clone_to_owned()?)).collect::<Result<_, _>>();
        let alarms = alarms.map_err(|error| explain::io("watch the rings", error))?;

        let kept_plan = plan.clone();
        let Plan { machine, target, detail, .. } = plan;
        let unsampled = vec![Unsampled::new(machine.core_types.len()); chosen.len()];
        let mut events = Events::new(chosen, loaded.samplers, target.cpus);
        let kernel_bytes = (loaded.logs.map_bytes + side_band.kernel_bytes()) as u64;
        let mut tracker = Tracker::new(side_band);
        let mut attacher = Attacher::default();
        let drained_at = process::now();
        profile.started = Some(SystemTime::now());
        match &target.scope {
            Scope::Machine => events.attach(&machine, Subject::Everyone, Reach::Alone)?,
            Scope::Command => events.attach(&machine, Subject::Thread(0), Reach::Command)?,
            Scope::Tasks { pids, tids } => {
                attacher = Attacher::start(&mut events, &machine, &mut tracker, pids, tids)?;
            }
            Scope::Cgroups(_) => {
                cgroups.iter().try_for_each(|folder| {
                    events.attach(&machine, Subject::Cgroup(folder.as_fd()), Reach::Alone)
                })?;
            }
        }
        let are_kernel_names_hidden = loaded.kernel.is_none();
        let kernel = loaded.kernel.unwrap_or_else(|| Code::nameless(CodeInfo::kernel(KERNEL)));
        let collector = Self {
            alarms,
            doorbell: loaded.doorbell,
            announcements: Announcements::listen(),
            plan: kept_plan,
            events,
            logs: loaded.logs,
            reader: Reader::new(
                Locator::new(tracker, kernel, detail.precision),
                loaded.stacks,
                detail,
            ),
            resolver: Resolver::new(detail),
            attacher,
            watch: Watch::start(target.scope, target.command, target.duration)?,
            pacing: Pacing::default(),
            unsampled,
            overhead: Overhead { kernel_bytes, ..Overhead::default() },
            are_kernel_names_hidden,
            drained_at,
            swept_at: drained_at,
            named_at: 0,
            is_wanted: false,
            is_stopped: false,
        };
        if collector.reader.stacks.is_some() && !choose::are_slow(&collector.events.chosen) {
            // Stacks that wait for rules fill the log within milliseconds. The command has been
            // started, so it does not inherit this; without the privilege, more of them are cut.
            rustix::process::setpriority_process(None, -10).ok();
        }
        Ok((collector, profile))
    }

    /// Drains whenever the kernel asks, until the run ends. Says how if the target has gone. Safe to cancel.
    pub async fn run(&mut self, profile: &mut Profile) -> Result<Option<String>> {
        if self.is_stopped {
            std::future::pending::<()>().await;
        }
        loop {
            let next_look = self.attacher.next_look(process::now());
            tokio::select! {
                ending = self.watch.end() => return self.stop(profile).map(|()| ending),
                () = tokio::time::sleep(Duration::from_nanos(next_look.unwrap_or(0))), if next_look.is_some() => self.drain(profile)?,
                () = self.announcements.cpu_online() => self.reopen(profile)?,
                () = any_ready(&self.alarms) => self.drain(profile)?,
            }
        }
    }

    /// Brings the profile up to this moment.
    pub fn update(&mut self, profile: &mut Profile) -> Result<()> {
        if self.is_stopped {
            return Ok(());
        }
        let counted = self.events.counted();
        self.is_wanted = true;
        self.drain(profile)?;
        let locator = &mut self.reader.locator;
        locator.tracker.files.jits.settle(locator.precision, profile);
        self.resolver.refresh(profile);
        profile.expand_inlined();
        for (index, chosen) in self.events.chosen.iter().enumerate() {
            let (event, modifiers) = (&chosen.event, &chosen.event.modifiers);
            // A clock goes on counting in the modes that it does not sample.
            if event.is_clock
                && (modifiers.exclude_user || modifiers.exclude_kernel || modifiers.exclude_idle)
            {
                continue;
            }
            let period = match chosen.rate {
                Rate::Period(period) => Some(period),
                Rate::Frequency(hertz) => event.is_clock.then(|| 1_000_000_000 / hertz),
            };
            let amounts = self.unsampled[index].check(&counted[index], period);
            for (part, amount) in profile.layout.events[index].parts.iter_mut().zip(amounts) {
                part.iter_mut().for_each(|part| part.unsampled += amount);
            }
        }
        Ok(())
    }

    /// Stops sampling, and reads the last samples.
    pub fn stop(&mut self, profile: &mut Profile) -> Result<()> {
        self.events.stop();
        self.update(profile)?;
        self.resolver.finish(profile);
        self.is_stopped = true;
        Ok(())
    }

    /// Ends the command if it still runs. Gives its status only if it had ended by itself.
    pub async fn end_command(&mut self) -> Option<u8> {
        self.watch.end_command().await
    }

    /// Stops as for Ctrl-C, which the command may be handling too.
    pub async fn interrupt(&mut self, profile: &mut Profile) -> Result<()> {
        self.stop(profile)?;
        self.watch.await_interrupted_command().await;
        Ok(())
    }

    pub fn overhead(&self) -> Overhead {
        Overhead {
            records: self.overhead.records + self.reader.records,
            filtered: self.overhead.filtered + self.reader.duplicates,
            processes: self.reader.locator.tracker.processes.len() as u64,
            cpu_seconds: process::cpu_time().as_secs_f64(),
            ..self.overhead
        }
    }
}

async fn any_ready(alarms: &[AsyncFd<OwnedFd>]) {
    poll_fn(|context| {
        let mut any = Poll::Pending;
        for alarm in alarms {
            if let Poll::Ready(Ok(mut ready)) = alarm.poll_read_ready(context) {
                // A closed descriptor stays ready for ever, and has nothing more to say.
                if !ready.ready().is_read_closed() {
                    any = Poll::Ready(());
                }
                ready.clear_ready();
            }
        }
        any
    })
    .await;
}
