//! Reads a perf.data file into a profile.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};

use anyhow::{Result, ensure};

use super::recorded_host::RecordedHost;
use crate::binaries::Debuginfod;
use crate::ingest::{Batch, Ingest};
use crate::profile::{Detail, Layout, Origin, Profile, Unit};
use crate::sources::perfdata::{self, Input, Progress, Summary};
use crate::symbolize::{Resolver, Symbolizer};

/// How much a recording may make rperf remember, copy and move: so many entries or mappings, and
/// so many more for each of its bytes. Only a compressed one can come near.
const ENTRIES: (u64, u64) = (1 << 20, 4);
const COPIED_MAPPINGS: (u64, u64) = (2 << 20, 16);
const MOVED_MAPPINGS: (u64, u64) = (32 << 20, 2048);
/// The entries that a thread, a file or a function of the kernel counts as, and a name's bytes for each.
const LARGE_ENTRY: usize = 16;
const NAME_BYTES_PER_ENTRY: u64 = 16;
/// Twice what the kernel allows by default.
const MAX_MAPPINGS: usize = 128 * 1024;
/// A batch of this size has many samples of each hot function, and still fits the processor's cache.
const BATCH_ENTRIES: usize = 48 * 1024;
/// So many even out the stretches in which one thread has more to do than the other.
const WAITING_BATCHES: usize = 3;
/// A process is still sampled for a moment after its exit, so it is kept for this many records.
const LINGERING_RECORDS: u64 = 8 * 1024;

pub struct Request<'a> {
    pub detail: Detail,
    /// A folder that stands for the root of the recorded machine.
    pub symfs: Option<&'a Path>,
    pub debuginfod: Option<Arc<Debuginfod>>,
    /// Is told how many bytes have been read so far.
    pub progress: &'a dyn Fn(u64),
    /// Is given one line for each thing that the profile lacks.
    pub warn: &'a dyn Fn(&str),
}

enum Work {
    Batch { batch: Batch, has_stacks: bool },
    End(Summary),
}

/// The last stage, which has a thread of its own, and its profile. Until the end, an origin's event is an index into the recording's.
struct Naming {
    symbolizer: Symbolizer,
    profile: Profile,
    branches: Vec<(u16, crate::profile::BranchStats)>,
}

impl Naming {
    /// Runs until the batches end. `entries` is told how much the profile holds.
    fn run(batches: Receiver<Work>, detail: Detail, entries: &AtomicUsize) -> Option<Profile> {
        let (symbolizer, profile) =
            (Symbolizer::new(detail, false), Profile::new(Layout::default()));
        let mut naming = Self { symbolizer, profile, branches: Vec::new() };
        loop {
            match batches.recv().ok()? {
                Work::Batch { batch, has_stacks } => {
                    naming.profile.layout.has_stacks = has_stacks;
                    entries.store(naming.add(batch), Relaxed);
                }
                Work::End(summary) => {
                    let detail = detail.settled(summary.layout.has_branches);
                    let mut resolver = Resolver::new(detail, &naming.symbolizer.held);
                    let mut profile = naming.finish(summary);
                    resolver.finish(&mut profile);
                    return Some(profile);
                }
            }
        }
    }

    fn add(&mut self, mut batch: Batch) -> usize {
        let profile = &mut self.profile;
        for ((event, _), stats) in batch.branch_stats.drain() {
            match self.branches.iter_mut().find(|(known, _)| *known == event) {
                Some((_, sum)) => sum.add(stats.0),
                None => self.branches.push((event, stats)),
            }
        }
        self.symbolizer.add(batch, profile);
        let counts = Unit::ALL.map(|unit| profile.counts_of(unit).len());
        let places = profile.frames.len() + profile.origins.len() + profile.locations.len();
        places + counts.iter().sum::<usize>()
    }

    fn finish(self, summary: Summary) -> Profile {
        let Self { mut profile, branches, .. } = self;
        let Summary { layout, indices, late_names, started, duration, notes, .. } = summary;
        (profile.layout, profile.started, profile.duration) = (layout, started, duration);
        notes.iter().for_each(|note| profile.note(note));
        for (event, stats) in branches {
            if let Some((event, core_type)) = indices[usize::from(event)] {
                let parts = &mut profile.layout.events[usize::from(event)].parts;
                parts[usize::from(core_type)]
                    .iter_mut()
                    .for_each(|part| part.branches.add(stats.0));
            }
        }
        let rename = |(stand_in, name): (&_, &_)| {
            let [stand_in, name] =
                [stand_in, name].map(|it: &crate::sources::Comm| String::from_utf8_lossy(it));
            Some((profile.names.find(&*stand_in)?, profile.name(&name)))
        };
        let late_names: foldhash::HashMap<_, _> = late_names.iter().filter_map(rename).collect();
        profile.relabel(|origin| {
            let (event, core_type) = indices[usize::from(origin.event)]?;
            let comm = late_names.get(&origin.comm).copied().unwrap_or(origin.comm);
            Some(Origin { event, core_type, comm, ..origin })
        });
        profile
    }
}

/// A recording that is cut short or damaged gives its intact samples and a warning.
pub fn read_perf_data(input: Input, request: &Request) -> Result<Profile> {
    let ((work, batches), detail) = (mpsc::sync_channel(WAITING_BATCHES), request.detail);
    let entries = &AtomicUsize::new(0);
    std::thread::scope(|scope| {
        let naming = std::thread::Builder::new().name("rperf-names".to_owned());
        let naming = naming.spawn_scoped(scope, move || Naming::run(batches, detail, entries))?;
        let ingested = ingest(input, request, work, entries);
        let profile = naming.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        ingested.map(|()| profile.expect("all of a recording that could be read has been sent"))
    })
}

/// Sending fails only after a panic of the other thread, which the caller passes on.
fn ingest(
    input: Input,
    request: &Request,
    work: SyncSender<Work>,
    entries: &AtomicUsize,
) -> Result<()> {
    let recording = perfdata::open(input)?;
    let host = RecordedHost::new(request, recording.features.clone(), recording.written)?;
    let mut ingest = Ingest::new(host, request.detail, None);
    let (mut reported_bytes, mut cleaned_at, mut has_stacks) = (0, 0, false);
    let summary = recording.replay(request.detail, &mut ingest, &mut |ingest, progress| {
        has_stacks = progress.has_stacks;
        if ingest.batch().entries() > BATCH_ENTRIES {
            work.send(Work::Batch { batch: ingest.take_batch(), has_stacks }).ok();
        }
        if progress.records > cleaned_at + LINGERING_RECORDS {
            ingest.forget_before(std::mem::replace(&mut cleaned_at, progress.records));
        }
        if std::mem::replace(&mut reported_bytes, progress.input_bytes) != progress.input_bytes {
            (request.progress)(progress.input_bytes);
        }
        check_size(ingest, entries.load(Relaxed), progress)
    })?;
    summary.warnings.iter().for_each(|warning| (request.warn)(warning));
    work.send(Work::Batch { batch: ingest.take_batch(), has_stacks }).ok();
    work.send(Work::End(summary)).ok();
    Ok(())
}

#[inline]
fn check_size(ingest: &Ingest<RecordedHost>, entries: usize, progress: &Progress) -> Result<()> {
    let allowed = |(free, per_byte): (u64, u64)| free + per_byte * progress.input_bytes;
    let (host, processes) = (&ingest.host, &ingest.processes);
    let large = progress.threads.max(processes.count())
        + host.files.len()
        + host.kernel.space.mappings().len();
    let entries = entries + progress.counters + host.cgroups.len() + LARGE_ENTRY * large;
    ensure!(
        entries as u64 + progress.named_bytes / NAME_BYTES_PER_ENTRY <= allowed(ENTRIES),
        "it holds far more stacks and names than rperf allows a recording of its size"
    );
    ensure!(
        processes.copies <= allowed(COPIED_MAPPINGS)
            && processes.moves + host.kernel.moves <= allowed(MOVED_MAPPINGS),
        "it holds far more mappings than rperf allows a recording of its size"
    );
    ensure!(
        processes.most_mappings.max(host.kernel.space.mappings().len()) <= MAX_MAPPINGS,
        "it gives one process more than {MAX_MAPPINGS} mappings"
    );
    Ok(())
}
