//! Applies the kernel's records, in the order of time, to a profile.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;

use super::binaries::Binaries;
use super::events::Events;
use super::features::Features;
use super::locate::{Locator, Scene};
use super::record::{Mmap, Mode, Record};
use super::sample::Sample;
use super::threads::Threads;
use super::{Request, layout};
use crate::binaries::Store;
use crate::profile::{self, Callers, Count, Extra, Id, Layout, Name, Origin, Profile, Unit};

/// How much a recording may make rperf remember, copy and move: so many entries or mappings, and
/// so many more for each of its bytes. Only a compressed one can come near.
const ENTRIES: (u64, u64) = (1 << 20, 4);
const COPIED_MAPPINGS: (u64, u64) = (2 << 20, 16);
const MOVED_MAPPINGS: (u64, u64) = (32 << 20, 2048);
/// The entries that a thread, a file or a function of the kernel counts as, and a name's bytes for each.
const LARGE_ENTRY: usize = 16;
const NAME_BYTES_PER_ENTRY: u64 = 16;

pub struct Replay<'a> {
    pub events: Events,
    pub features: Features,
    /// Until the end, an origin's event is an index into `events`.
    pub profile: Profile,
    /// How much of the recording has been read.
    pub input_bytes: u64,
    request: &'a Request<'a>,
    threads: Threads,
    locator: Locator<'a>,
    cgroups: HashMap<u64, Id<Name>>,
    no_cgroup: Id<Name>,
    /// The last count of each counter that samples read, by id and thread.
    counts: HashMap<(u64, u32), u64>,
    /// The times of the first and the last sample.
    times: (u64, u64),
    /// The bytes of the records that may have left a name behind.
    pub named_bytes: u64,
    unreadable: u64,
    in_guests: u64,
}

impl<'a> Replay<'a> {
    pub fn new(
        events: Events,
        features: Features,
        written: SystemTime,
        request: &'a Request<'a>,
    ) -> Result<Self> {
        let binaries = Binaries::new(Store::new(request.symfs, written)?, request);
        let (mut profile, mut threads) = (Profile::new(Layout::default()), Threads::default());
        threads.name(0, 0, profile.name("swapper"));
        Ok(Self {
            events,
            features,
            no_cgroup: profile.name(""),
            profile,
            input_bytes: 0,
            request,
            threads,
            locator: Locator::new(binaries, request.detail.precision),
            cgroups: HashMap::default(),
            counts: HashMap::default(),
            times: (u64::MAX, 0),
            named_bytes: 0,
            unreadable: 0,
            in_guests: 0,
        })
    }

    /// Counts a record that cannot be understood.
    pub fn skip(&mut self, record: Record) {
        self.unreadable += u64::from(record.kind == abi::PERF_RECORD_SAMPLE);
    }

    #[inline]
    pub fn apply(&mut self, record: Record, event: u16) -> Result<()> {
        match record.kind {
            abi::PERF_RECORD_SAMPLE => self.sample(record, event),
            abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 => self.map(record)?,
            abi::PERF_RECORD_KSYMBOL => self.add_kernel_function(record)?,
            _ => _ = self.note_change(record, event),
        }
        self.check_size()
    }

    #[inline]
    fn allowed(&self, (free, per_byte): (u64, u64)) -> u64 {
        free + per_byte * self.input_bytes
    }

    #[inline]
    pub fn check_size(&self) -> Result<()> {
        let profile = &self.profile;
        let large = self.threads.len()
            + self.locator.binaries.len()
            + self.locator.kernel.space.mappings().len();
        let entries = profile.frames.len()
            + profile.samples().len()
            + profile.counts_of(Unit::Branches).len()
            + profile.counts_of(Unit::Loads).len()
            + self.counts.len()
            + profile.origins.len()
            + profile.locations.len()
            + self.cgroups.len()
            + LARGE_ENTRY * large;
        ensure!(
            entries as u64 + self.named_bytes / NAME_BYTES_PER_ENTRY <= self.allowed(ENTRIES),
            "it holds far more stacks and names than any real recording of its size"
        );
        ensure!(
            self.threads.copies <= self.allowed(COPIED_MAPPINGS)
                && self.threads.moves + self.locator.kernel.moves <= self.allowed(MOVED_MAPPINGS),
            "it holds far more mappings than any real recording of its size"
        );
        Ok(())
    }

    fn map(&mut self, record: Record) -> Result<()> {
        let Some(mmap) = Mmap::parse(record) else { return Ok(()) };
        self.named_bytes += mmap.file.path.len() as u64;
        match record.mode() {
            Mode::Kernel => self.locator.kernel.map(&mmap, self.threads.next_version()),
            Mode::Guest => Ok(()),
            Mode::User | Mode::Other => {
                self.threads.map(mmap.pid, mmap.tid, self.locator.binaries.mapping(&mmap))
            }
        }
    }

    fn add_kernel_function(&mut self, record: Record) -> Result<()> {
        let mut fields = record.fields();
        self.named_bytes += record.body.len() as u64;
        // Code that is unloaded stays mapped until other code takes its place.
        let (Some(start), Some(length), Some(_kind), Some(0)) =
            (fields.u64(), fields.u32(), fields.u16(), fields.u16())
        else {
            return Ok(());
        };
        let range = start..start.saturating_add(length.into());
        self.locator.kernel.add_function(&fields.text(), range, self.threads.next_version())
    }

    fn note_change(&mut self, record: Record, event: u16) -> Option<()> {
        /// Marks samples that perf's own filter dropped on purpose.
        const FILTERED: u32 = 1 << 15;
        let mut fields = record.fields();
        match record.kind {
            abi::PERF_RECORD_COMM => {
                let (pid, tid) = (fields.u32()?, fields.u32()?);
                self.named_bytes += record.body.len() as u64;
                self.threads.name(pid, tid, self.profile.name(&fields.text()));
                if record.has(abi::PERF_RECORD_MISC_COMM_EXEC) {
                    self.threads.exec(pid, tid);
                }
            }
            abi::PERF_RECORD_FORK => {
                let (pid, parent) = (fields.u32()?, fields.u32()?);
                let (tid, parent_thread) = (fields.u32()?, fields.u32()?);
                let inherits = !record.has(abi::PERF_RECORD_MISC_FORK_EXEC);
                self.threads.fork((parent, parent_thread), (pid, tid), inherits);
            }
            // Samples of time off the CPU come at the very end, long after their threads.
            abi::PERF_RECORD_EXIT if !self.events.has_late_samples => {
                let (_pids, tid) = (fields.u64()?, fields.u32()?);
                self.threads.exit(tid);
            }
            abi::PERF_RECORD_CGROUP => {
                let id = fields.u64()?;
                self.named_bytes += record.body.len() as u64;
                self.cgroups.insert(id, self.profile.name(&fields.text()));
            }
            abi::PERF_RECORD_LOST => {
                let event = self.events.with_id(fields.u64()?).unwrap_or(event);
                let lost = &mut self.events.all[usize::from(event)].lost_records;
                *lost = lost.saturating_add(fields.u64()?);
            }
            abi::PERF_RECORD_LOST_SAMPLES if !record.has(FILTERED) => {
                let lost = &mut self.events.all[usize::from(event)].lost_samples;
                *lost = lost.saturating_add(fields.u64()?);
            }
            _ => {}
        }
        Some(())
    }

    fn sample(&mut self, record: Record, event: u16) {
        let (attr, mode) = (self.events.all[usize::from(event)].attr, record.mode());
        let Some(sample) = Sample::parse(record.body, &attr) else { return self.skip(record) };
        if mode == Mode::Guest {
            self.in_guests += 1;
            return;
        }
        if sample.time != 0 && !attr.is_bpf_output() {
            self.times = (self.times.0.min(sample.time), self.times.1.max(sample.time));
        }
        let (detail, profile) = (self.request.detail, &mut self.profile);
        let thread = self.threads.get(sample.pid, sample.tid);
        let kept = |is_kept: bool, id: u32| if is_kept { id as i32 } else { -1 };
        let cgroup = detail.cgroups.then(|| self.cgroups.get(&sample.cgroup).copied());
        let origin = Origin {
            event,
            core_type: 0,
            cpu: kept(detail.cpus, sample.cpu),
            pid: kept(detail.threads, sample.pid),
            tid: kept(detail.threads, sample.tid),
            comm: thread.comm(sample.tid, profile),
            cgroup: cgroup.flatten().unwrap_or(self.no_cgroup),
        };
        let space = thread.space.borrow();
        profile.layout.has_stacks |= detail.stacks && attr.samples(abi::PERF_SAMPLE_CALLCHAIN);
        let mut scene = Scene { space: &space, features: &self.features, profile };
        let has_branches = detail.extras.branches && attr.has_branches();
        let has_loads = detail.extras.loads && attr.has_loads();
        self.locator.binaries.wants_code |= has_branches;
        let location = self.locator.locate(sample.ip, mode, &mut scene);
        let callers = match detail.stacks {
            true => self.locator.callers(&sample, mode, &attr, &mut scene),
            false => Callers::NONE,
        };
        if has_branches || has_loads {
            let origin = scene.profile.origins.intern(origin);
            let plain = profile::Sample { origin, location, callers, extra: Extra::NONE };
            let event = &mut self.events.all[usize::from(event)];
            event.has_samples = true;
            if has_branches {
                self.locator.count_branches(
                    &sample,
                    plain,
                    detail.extras,
                    &mut event.branches,
                    &mut scene,
                );
            }
            if has_loads {
                self.locator.count_load(&sample, plain, detail.extras, &mut scene);
            }
        }
        let mut count = |events: &mut Events, event: u16, period| {
            let origin = Origin { event, ..origin };
            let id = match thread.last_origin {
                Some((last, id)) if last == origin => id,
                _ => thread.last_origin.insert((origin, profile.origins.intern(origin))).1,
            };
            events.all[usize::from(event)].has_samples = true;
            let key = profile::Sample { origin: id, location, callers, extra: Extra::NONE };
            profile.add(key, Count { samples: 1, period });
        };
        let Some(counters) = sample.counters.by_id() else {
            return count(&mut self.events, event, sample.period);
        };
        // A sample that reads counters stands for a sample of each one that has advanced.
        let owner = if attr.counts_by_thread() { sample.tid } else { 0 };
        for (id, value) in counters {
            let Some(event) = self.events.with_id(id) else { continue };
            let last = self.counts.insert((id, owner), value).unwrap_or(0);
            if value != last {
                count(&mut self.events, event, value.checked_sub(last).unwrap_or(value));
            }
        }
    }

    pub fn finish(self) -> Profile {
        let Self { mut profile, events, features, threads, request, times, .. } = self;
        let (layout, places) = layout::describe(&events, &features, request.detail);
        profile.layout = layout;
        profile.relabel(|origin| {
            let (event, core_type) = places[usize::from(origin.event)]?;
            let comm = threads.late_names.get(&origin.comm).copied().unwrap_or(origin.comm);
            Some(Origin { event, core_type, comm, ..origin })
        });
        profile.duration = Duration::from_nanos(times.1.saturating_sub(times.0));
        profile.started = features.date_of(times.0);

        let unsampled = events.all.iter().zip(&places).filter(|(_, place)| place.is_none());
        let lost = unsampled.fold(0_u64, |sum, (event, _)| sum.saturating_add(event.lost()));
        if lost > 0 {
            profile.note(&format!("perf lost {lost} other records, so some names may be wrong"));
        }
        if self.in_guests > 0 {
            profile.note(&format!("samples of virtual machines left out: {}", self.in_guests));
        }
        if self.unreadable > 0 {
            (request.warn)(&format!("damaged samples left out: {}", self.unreadable));
        }
        if profile.layout.events.is_empty() {
            (request.warn)("the recording has no samples");
        }
        profile
    }
}
