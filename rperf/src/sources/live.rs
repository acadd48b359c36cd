//! Samples this machine, through BPF programs or perf's rings. It only moves bytes out of the
//! kernel, so it never waits for a file system or a symbol table.

use std::time::Instant;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use rperf_common::fold_log::Tally;
use rperf_common::unwind::Method;

use super::choose::Chosen;
use super::coverage::{Attachment, Coverage};
use super::events::{Counts, Events};
use super::hotplug::{CGROUP_CHANGED, CgroupWatch, DEVICE_CHANGED, Uevents};
use super::rate::AdaptiveRate;
use super::side_band::RECORDS_READY;
use super::unsampled::{self, Unsampled};
use super::{Decoder, Drained, Lost, Plan, SharedSideBand, Span, bpf, choose, ring};
use crate::machine::Rate;
use crate::profile::{Layout, Overhead, Source};
use crate::sys::poller::Poller;
use crate::sys::regions::SharedRules;
use crate::sys::{explain, process};
use crate::target::Scope;

/// Takes the index of an event, a CPU, and the totals of that event's samples there.
pub type Tell<'a> = &'a mut dyn FnMut(usize, u32, &Tally);

enum Sampler {
    Bpf(Box<bpf::Sampler>),
    Ring(Box<ring::Sampler>),
}

pub struct LiveSource {
    plan: Plan,
    poller: Poller,
    sampler: Sampler,
    events: Events,
    side_band: SharedSideBand,
    coverage: Coverage,
    uevents: Option<Uevents>,
    cgroup_watch: Option<CgroupWatch>,
    /// By event and CPU.
    accounts: HashMap<(usize, u32), Unsampled>,
    overhead: Overhead,
    /// What has been taken from the kernel and not yet handed on.
    held: Drained,
    drained_at: u64,
    /// Only if the user left the rate to rperf.
    adaptive_rate: Option<AdaptiveRate>,
    began: Instant,
}

/// A source that has begun to sample, and what the later stages need of it.
pub struct Started {
    pub source: LiveSource,
    pub layout: Layout,
    pub decoder: Decoder,
    pub side_band: SharedSideBand,
    pub rules: Option<SharedRules>,
    pub kernel_names: Option<bpf::KernelNames>,
    pub kernel_code: Option<bpf::KernelCode>,
    /// If the plan asks for one, and BPF is in use.
    pub log: Option<Result<bpf::SamplerLog>>,
    /// Whether time in the kernel comes as one total, without addresses.
    pub hides_kernel: bool,
    /// The target's processes that are running already.
    pub processes: Vec<u32>,
}

impl LiveSource {
    /// `poller` is the one that will be waited on for [`react`](Self::react).
    pub fn start(mut plan: Plan, poller: Poller) -> Result<Started> {
        let mut held = Drained::default();
        let no_bpf = if plan.source == Source::Bpf { bpf::check().err() } else { None };
        let ring = (plan.source == Source::Ring || no_bpf.is_some())
            .then(|| ring::Limits::find(&mut plan, no_bpf, &mut held.accounts))
            .transpose()?;
        if ring.is_none() && plan.unwinding.is_some() && !bpf::can_read_user_memory() {
            plan.unwinding = Some(Method::KernelHelper);
            held.accounts.note("stacks follow frame pointers only: this kernel has a bug that was fixed in 6.1.36 and 6.3.10");
        }
        let chosen = choose::choose(&plan, ring.as_ref(), &mut held.accounts)?;
        let layout = choose::layout(&plan, &chosen);

        let (side_band, events) = (SharedSideBand::new(poller.clone()), Events::new(chosen, &plan));
        check_room(&plan, &events, 1)?;
        let (mut rules, mut kernel_names, mut kernel_code, mut log) = (None, None, None, None);
        let (sampler, mut decoder) = match ring {
            Some(limits) => {
                let sampler = ring::Sampler::new(limits, &plan, poller.clone());
                let decoder = ring::RingDecoder::new(&plan, &events.chosen)?;
                (Sampler::Ring(sampler.into()), Decoder::new(None, Some(decoder)))
            }
            None => {
                let sampler = bpf::Sampler::load(&plan, &events.chosen, &poller)?;
                (rules, kernel_names) = (sampler.rules(&plan)?, sampler.kernel_names()?);
                kernel_code = sampler.kernel_code(&plan)?;
                log = plan.logs_bpf.then(|| sampler.log()).flatten();
                let decoder = Decoder::new(Some(bpf::LogDecoder::new(&plan)?), None);
                (Sampler::Bpf(sampler.into()), decoder)
            }
        };
        let is_on_cgroups = matches!(plan.target.scope, Scope::Cgroups(_));
        let is_adaptive =
            plan.default_hertz.is_none() && events.chosen.iter().any(Chosen::has_default_frequency);
        let mut source = Self {
            adaptive_rate: is_adaptive
                .then(|| AdaptiveRate::new(plan.first_hertz(), plan.cpus().len())),
            began: Instant::now(),
            uevents: Uevents::listen(&poller),
            cgroup_watch: is_on_cgroups.then(|| CgroupWatch::new(&poller)).flatten(),
            overhead: Overhead { source: plan.source, ..Overhead::default() },
            plan,
            poller,
            sampler,
            events,
            side_band: side_band.clone(),
            coverage: Coverage::default(),
            accounts: HashMap::default(),
            held,
            drained_at: 0,
        };
        let processes = source.attach()?;
        (source.drained_at, source.began) = (process::now(), Instant::now());
        let hides_kernel = ring.is_some_and(|ring| ring.hides_kernel);
        decoder.rings.iter_mut().for_each(|rings| rings.learn_names(&source.coverage));
        Ok(Started {
            source,
            layout,
            decoder,
            side_band,
            rules,
            kernel_names,
            kernel_code,
            log,
            hides_kernel,
            processes,
        })
    }

    /// Opens the events, and gives the target's processes that are running.
    fn attach(&mut self) -> Result<Vec<u32>> {
        if let Sampler::Ring(_) = self.sampler {
            return self.attach_to_threads();
        }
        let scope = self.plan.target.scope.clone();
        // Records begin before the list is made, so that no child falls between the two.
        if let Scope::Tasks { pids, .. } = &scope {
            self.find_coverage(pids);
            self.side_band.lock().cover(&self.coverage.watched, &self.plan.machine.online)?;
        }
        let processes = match &mut self.sampler {
            Sampler::Bpf(sampler) => sampler.follow(&scope)?,
            Sampler::Ring(_) => Vec::new(),
        };
        self.find_coverage(&processes);
        self.open().map(|()| processes)
    }

    /// Nothing shows whether a thread that is born meanwhile has inherited the events, so then this
    /// starts over, a few times.
    fn attach_to_threads(&mut self) -> Result<Vec<u32>> {
        const ATTEMPTS: usize = 4;
        let scope = self.plan.target.scope.clone();
        let mut processes = ring::processes(&scope)?;
        for _ in 0..ATTEMPTS {
            self.close()?;
            self.side_band.lock().cover(&[], &self.plan.machine.online)?;
            self.find_coverage(&processes);
            self.open()?;
            processes = ring::processes(&scope).unwrap_or_default();
            let known: HashSet<&Attachment> = self.coverage.watched.iter().collect();
            let is_known = |thread| known.contains(thread);
            if processes.is_empty()
                || ring::coverage(&scope, &processes).watched.iter().all(is_known)
            {
                break;
            }
        }
        Ok(processes)
    }

    /// `processes` are those of the target that the coverage may lack.
    fn find_coverage(&mut self, processes: &[u32]) {
        self.coverage = match (&self.plan.target.scope, &mut self.sampler) {
            (Scope::Machine, _) => Coverage::of(vec![Attachment::Everyone]),
            (Scope::Cgroups(folders), _) => {
                self.cgroup_watch.iter().for_each(|watch| watch.renew(folders));
                Coverage::of(folders.iter().filter_map(|it| Attachment::cgroup(it)).collect())
            }
            (_, Sampler::Bpf(sampler)) => sampler.coverage(&self.plan, processes),
            (scope, Sampler::Ring(_)) => ring::coverage(scope, processes),
        };
    }

    /// Brings the open events in line with the coverage.
    fn open(&mut self) -> Result<()> {
        let Self { plan, events, coverage, sampler, .. } = self;
        check_room(plan, events, coverage.sampled.len().max(coverage.watched.len()))?;
        let mut side_band = self.side_band.lock();
        side_band.cover(&coverage.watched, &plan.machine.online)?;
        match sampler {
            Sampler::Bpf(sampler) => {
                sampler.watch_side_band(&side_band.rings)?;
                events.cover(&coverage.sampled, &plan.cpus(), &mut |event, index, _, on| {
                    sampler.connect(event, index, on)
                })
            }
            Sampler::Ring(sampler) => {
                events.cover(&coverage.sampled, &plan.cpus(), &mut |event, index, cpu, _| {
                    sampler.connect(event, index, cpu)
                })
            }
        }
    }

    /// Stops sampling. The last samples are still to be drained.
    pub fn close(&mut self) -> Result<()> {
        self.read_cpu_times();
        self.events.cover(&[], &self.plan.cpus(), &mut |_, _, _, _| Ok(()))
    }

    /// Call before the events are read or closed, or the target would seem to have run without them.
    fn read_cpu_times(&mut self) {
        if let Sampler::Ring(sampler) = &mut self.sampler
            && self.events.is_open()
        {
            sampler.kernel_time.read_cpu_times(&self.plan.target.scope);
        }
    }

    pub fn command_started(&mut self, pid: u32) {
        match &mut self.sampler {
            _ if self.plan.target.scope != Scope::Command => {}
            Sampler::Bpf(sampler) => sampler.stop_following_own_children(),
            // If events have to be opened again, the command is a process like any other.
            Sampler::Ring(_) => {
                self.plan.target.scope = Scope::Tasks { pids: vec![pid], tids: Vec::new() }
            }
        }
    }

    /// Follows whatever has changed on the machine. `ready` is from the poller.
    pub fn react(&mut self, ready: u64, has_room: bool) -> Result<()> {
        let moved = match &self.sampler {
            Sampler::Bpf(sampler) => sampler.take_moved(),
            Sampler::Ring(_) => Vec::new(),
        };
        if ready & CGROUP_CHANGED != 0 || !moved.is_empty() {
            let before = self.coverage.watched.clone();
            self.find_coverage(&moved);
            self.open()?;
            let (mut side_band, until) = (self.side_band.lock(), process::now());
            for pid in moved.into_iter().filter(|_| self.coverage.watched != before) {
                side_band.lose(Lost::OfProcess { pid, until });
            }
        }
        if ready & DEVICE_CHANGED != 0 && self.uevents.as_ref().is_some_and(Uevents::has_new_cpu) {
            self.include_new_cpus(has_room)?;
        }
        Ok(())
    }

    fn include_new_cpus(&mut self, has_room: bool) -> Result<()> {
        self.close()?;
        self.take_samples(has_room);
        let first = self.held.began;
        self.plan.machine.refresh_online()?;
        {
            let mut side_band = self.side_band.lock();
            side_band.cover(&[], &self.plan.machine.online)?;
            side_band.read(|_, _| ());
            side_band.rings.by_cpu.clear();
        }
        match &mut self.sampler {
            _ if self.plan.cpus().is_empty() => return Ok(()),
            Sampler::Bpf(sampler) => sampler.resize(&self.plan, &self.events.chosen)?,
            Sampler::Ring(sampler) => sampler.close_rings(),
        }
        self.reopen()?;
        self.side_band.lock().lose(Lost::Between(Span { first, last: process::now() }));
        self.held.accounts.note("a CPU came online; sampling paused for a moment to include it");
        Ok(())
    }

    fn reopen(&mut self) -> Result<()> {
        if let Sampler::Ring(_) = self.sampler {
            self.find_coverage(&ring::processes(&self.plan.target.scope).unwrap_or_default());
        }
        self.open()
    }

    /// The events are opened anew: after the kernel's own call for this, a clock goes on reporting
    /// its old period.
    pub fn set_rates(&mut self, rates: &[Rate]) -> Result<()> {
        self.close()?;
        self.events.chosen.iter_mut().zip(rates).for_each(|(chosen, rate)| chosen.set_rate(*rate));
        self.held.accounts.rates = Some(rates.to_vec());
        self.reopen()
    }

    /// Tells whether a wake-up needs a drain. One for side-band records alone is dealt with here.
    pub fn needs_drain(&self, ready: u64) -> bool {
        match ready & !Poller::WOKEN {
            0 => ready == 0,
            RECORDS_READY => {
                let mut side_band = self.side_band.lock();
                side_band.read(|_, _| ());
                !side_band.can_wait()
            }
            _ => true,
        }
    }

    /// Call after a drain.
    pub fn adapt_rate(&mut self) -> Result<()> {
        let hertz = self.adaptive_rate.as_mut().and_then(|rate| rate.check(self.began.elapsed()));
        let Some(hertz) = hertz else { return Ok(()) };
        self.set_rates(&Vec::from_iter(self.events.chosen.iter().map(|it| it.rate_at(hertz))))
    }

    /// Empties the kernel's buffers. Without room for them, samples are only counted as lost.
    pub fn take_samples(&mut self, has_room: bool) {
        self.drain(has_room, &Counts::default());
    }

    fn drain(&mut self, has_room: bool, counts: &Counts) {
        let Self { plan, accounts, overhead, held, events, adaptive_rate, .. } = self;
        let mut parts = std::mem::take(&mut held.accounts);
        let mut tell = |event: usize, cpu: u32, tally: &Tally| {
            accounts.entry((event, cpu)).or_default().saw(tally);
            let part = parts.part(event, plan.machine.core_type_of(cpu));
            part.lost += if has_room { tally.lost } else { tally.runs - tally.filtered };
            part.lost_period +=
                if has_room { tally.lost_period } else { tally.period - tally.filtered_period };
            if let Some(rate) = adaptive_rate
                && events.chosen[event].has_default_frequency()
            {
                rate.saw(tally.runs - tally.filtered, tally.runs);
            }
            overhead.runs += tally.runs;
            overhead.filtered += tally.filtered;
        };
        let mut side_band = self.side_band.lock();
        // If records have been lost, this ends the gap before any later sample is taken.
        side_band.read(|_, _| ());
        held.began = process::now();
        let bytes = match &mut self.sampler {
            Sampler::Bpf(sampler) => sampler.drain(held, &mut side_band, has_room, &mut tell),
            Sampler::Ring(sampler) => {
                sampler.count_losses(counts, &events.chosen, &mut tell);
                sampler.drain(held, &mut side_band, has_room, &events.chosen, &mut tell)
            }
        };
        overhead.kernel_bytes = (bytes + side_band.rings.kernel_bytes()) as u64;
        if let Sampler::Bpf(sampler) = &self.sampler {
            (overhead.bpf_seconds, overhead.unfinished_walks) = sampler.cost();
        }
        let since = std::mem::replace(&mut self.drained_at, held.cutoff);
        parts.duration += std::time::Duration::from_nanos(held.cutoff.saturating_sub(since));
        held.accounts = parts;
    }

    /// Like [`take_samples`](Self::take_samples), and also finds what was counted but not sampled.
    pub fn settle(&mut self, has_room: bool) {
        self.read_cpu_times();
        let mut counts = self.events.counts();
        self.drain(has_room, &counts);
        if let Sampler::Ring(sampler) = &mut self.sampler {
            let seen = |event, cpu| self.accounts.get(&(event, cpu)).map_or(0, |it| it.seen);
            if counts.values().any(|counted| counted.lost > 0) {
                self.held.accounts.note(ring::OVERFLOW);
            }
            let forks = self.side_band.lock().forks;
            sampler.kernel_time.settle(
                &self.plan,
                &self.events.chosen,
                &mut counts,
                seen,
                forks,
                &mut self.held,
            );
        }
        for ((event, cpu), counted) in counts {
            let chosen = &self.events.chosen[event];
            // A clock goes on counting in the modes that it does not sample.
            let modifiers = chosen.event.modifiers;
            if chosen.event.is_clock && (modifiers.exclude_user || modifiers.exclude_kernel) {
                continue;
            }
            let is_filtered = self.plan.is_filtered() || modifiers.exclude_idle;
            let account = self.accounts.entry((event, cpu)).or_default();
            let unsampled = account.check(counted, chosen.fixed_period(), is_filtered);
            self.held.accounts.part(event, self.plan.machine.core_type_of(cpu)).unsampled +=
                unsampled;
            if counted.is_starved {
                self.held.accounts.note(&unsampled::starved(&chosen.event.name));
            } else if unsampled > 0 {
                self.held.accounts.note(unsampled::why(chosen.event.is_software));
            }
        }
    }

    /// Whether what has been taken from the kernel can wait for more. The later stages wake with
    /// cold caches, so one large drain costs them far less than several small ones.
    pub fn can_hold(&self) -> bool {
        const MAX_HELD_BYTES: usize = 1 << 20;
        matches!(self.sampler, Sampler::Bpf(_))
            && !self.held.is_pressing
            && self.held.bytes() < MAX_HELD_BYTES
            && self.side_band.lock().is_empty()
    }

    /// Hands on all that has been taken from the kernel.
    pub fn hand_over(&mut self) -> Drained {
        let (records, lost) = self.side_band.lock().take();
        self.held.records.append(records);
        self.held.accounts.overhead = Some(self.overhead);
        Drained { lost, ..std::mem::take(&mut self.held) }
    }

    /// Tells the source how the later stages fare.
    pub fn pace(&mut self, waiting_bytes: usize, missed_files: u64) {
        if let Sampler::Bpf(sampler) = &mut self.sampler {
            sampler.pace(self.drained_at, waiting_bytes, missed_files);
        }
    }

    pub fn wait(&self) -> u64 {
        let due = self.adaptive_rate.as_ref().and_then(AdaptiveRate::due);
        self.poller.wait(due.map(|due| due.saturating_sub(self.began.elapsed())))
    }
}

fn check_room(plan: &Plan, events: &Events, attachments: usize) -> Result<()> {
    // On each CPU, an attachment has its side-band event too, and there are up to two rings.
    let each_cpu = attachments * (events.descriptors_each() + 1) + 2;
    explain::check_room(each_cpu * plan.machine.online.len())
}
