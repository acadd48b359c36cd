//! The live source: perf events, their BPF programs, and the drain that fills a [`Profile`].

mod attach;
mod btf;
pub mod cgroups;
mod choose;
mod events;
pub mod explain;
mod files;
mod object;
mod pacing;
mod plan;
pub mod procfs;
mod programs;
mod queries;
mod reader;
mod side_band;
mod tracker;
mod unsampled;
pub mod watch;

use std::fs::File;
use std::future::poll_fn;
use std::os::fd::{AsFd, OwnedFd};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tokio::io::unix::AsyncFd;

use self::attach::Attacher;
use self::events::{Events, Reach};
use self::pacing::Pacing;
pub use self::plan::{Plan, Scope, Target};
use self::programs::Logs;
pub use self::queries::KernelNames;
use self::reader::Reader;
use self::side_band::SideBand;
use self::tracker::Tracker;
use self::unsampled::Unsampled;
use self::watch::Watch;
use crate::machine::{Machine, Rate};
use crate::normalise::{Code, CodeInfo, KERNEL};
use crate::profile::{Overhead, Profile};
use crate::sys::doorbell::Doorbell;
use crate::sys::perf::Subject;
use crate::sys::{alarm, process};

const SWEEP_INTERVAL: u64 = 2_000_000_000;

pub struct Collector {
    /// The doorbell and the side-band rings.
    alarms: Vec<AsyncFd<OwnedFd>>,
    doorbell: Doorbell,
    machine: Machine,
    events: Events,
    logs: Logs,
    reader: Reader,
    attacher: Attacher,
    watch: Watch,
    pacing: Pacing,
    unsampled: Vec<Unsampled>,
    overhead: Overhead,
    are_kernel_names_hidden: bool,
    drained_at: u64,
    swept_at: u64,
    is_stopped: bool,
}

impl Collector {
    /// Starts sampling, and gives the empty profile to collect into. Needs a tokio runtime.
    pub fn start(plan: Plan) -> Result<(Self, Profile)> {
        let missing = explain::missing_capabilities();
        if !missing.is_empty() {
            return Err(explain::no_privileges(&missing));
        }
        let mut notes = Vec::new();
        let chosen = choose::choose(&plan, &mut notes)?;
        let mut profile = Profile::new(choose::layout(&plan.machine, &chosen));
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
        let side_band = SideBand::open(subject, plan.machine.online.iter())?;
        let loaded = programs::load(&plan, chosen.len(), &side_band)?;
        let descriptors = side_band.rings().map(|(_, ring)| ring).chain([loaded.doorbell.as_fd()]);
        let alarms =
            descriptors.map(|fd| alarm(fd.try_clone_to_owned()?)).collect::<Result<_, _>>();
        let alarms = alarms.map_err(|error| explain::io("watch the rings", error))?;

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
            machine,
            events,
            logs: loaded.logs,
            reader: Reader::new(tracker, kernel, detail),
            attacher,
            watch: Watch::start(target.scope, target.command, target.duration)?,
            pacing: Pacing::default(),
            unsampled,
            overhead: Overhead { kernel_bytes, ..Overhead::default() },
            are_kernel_names_hidden,
            drained_at,
            swept_at: drained_at,
            is_stopped: false,
        };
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
        self.drain(profile)?;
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
        self.is_stopped = true;
        Ok(())
    }

    /// Ends the command if it still runs. Gives its status only if it had ended by itself.
    pub async fn end_command(&mut self) -> Option<u8> {
        self.watch.end_command().await
    }

    pub fn overhead(&self) -> Overhead {
        Overhead {
            records: self.reader.records,
            filtered: self.overhead.filtered + self.reader.duplicates,
            processes: self.reader.tracker.processes.len() as u64,
            cpu_seconds: process::cpu_time().as_secs_f64(),
            ..self.overhead
        }
    }

    fn drain(&mut self, profile: &mut Profile) -> Result<()> {
        let Logs { regions, places, .. } = &mut self.logs;
        self.doorbell.silence();
        // Every sample that stays in the kernel is newer than `began`; every one taken is older than `cutoff`.
        let began = process::now();
        for slot in 0..places.len() {
            regions.state(slot).quiet_until.set(u64::MAX);
            regions.state(slot).take_half();
        }
        let cutoff = process::now();
        let tracker = &mut self.reader.tracker;
        tracker.side_band.read(|cpu, position| {
            if let Ok(slot) = places.binary_search_by_key(&cpu, |place| place.cpu) {
                regions.state(slot).side_band_read.set(position);
            }
        });
        let (discoveries, mut attached) = (tracker.files.discoveries, Ok(()));
        tracker.catch_up(cutoff, |parent_thread, tid, time| {
            if attached.is_ok() {
                attached = self.attacher.on_fork(
                    &mut self.events,
                    &self.machine,
                    parent_thread,
                    tid,
                    time,
                );
            }
        });

        let mut was_woken_by_news = false;
        for (slot, &place) in places.iter().enumerate() {
            let mut log = regions.idle_half(slot);
            if log.head.tallies[..self.unsampled.len()].iter().all(|tally| tally.runs == 0) {
                continue;
            }
            self.attacher.close_duplicates(&mut self.events, log.records());
            self.reader.read(
                log.records(),
                place,
                |root| self.attacher.is_redundant(root),
                profile,
            );
            let accounts = self.unsampled.iter_mut().zip(&mut profile.layout.events);
            for (tally, (unsampled, event)) in log.head.tallies.iter().zip(accounts) {
                unsampled.saw(place.core_type, tally.runs, tally.period);
                event.parts[place.core_type].iter_mut().for_each(|part| part.lost += tally.lost);
                self.overhead.runs += tally.runs;
                self.overhead.filtered += tally.filtered;
            }
            self.overhead.bpf_seconds += log.head.run_nanoseconds as f64 / 1e9;
            was_woken_by_news |= log.head.woken_for & rperf_common::fold_log::WOKEN_FOR_NEWS != 0;
            log.clear();
        }

        let tracker = &mut self.reader.tracker;
        tracker.processes.forget_before(began);
        if was_woken_by_news {
            self.pacing.charge(cutoff, tracker.files.discoveries > discoveries);
        }
        (0..places.len())
            .for_each(|slot| regions.state(slot).quiet_until.set(self.pacing.quiet_until(cutoff)));
        if cutoff > self.swept_at + SWEEP_INTERVAL {
            tracker.sweep(process::now());
            self.reader.kernel.forget_transient();
            self.swept_at = cutoff;
        }
        if self.are_kernel_names_hidden && self.reader.has_kernel_samples {
            profile.note(&explain::hidden_kernel_names());
        }
        profile.duration +=
            Duration::from_nanos(cutoff - std::mem::replace(&mut self.drained_at, cutoff));
        attached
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
