//! The thread that stores profiles, so that a slow disk never delays a drain.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Instant, SystemTime};

use anyhow::{Result, ensure};
use tracing::{debug, error, warn};

use super::folder::Folder;
use super::metrics::{Fault, Metrics};
use crate::history::Span;
use crate::pprof;
use crate::profile::Profile;
use crate::view::names::printable;

/// Beyond this many, intervals are dropped, so that a hung disk cannot fill the memory.
const MAX_WAITING: usize = 4;

pub struct Writer {
    /// Each profile comes with the moment at which the clock last stepped.
    queue: SyncSender<(Profile, Option<Instant>)>,
    /// Tells whether the last profile was stored.
    thread: JoinHandle<bool>,
    metrics: Arc<Metrics>,
    stepped_at: Option<Instant>,
}

impl Writer {
    pub fn start(mut folder: Folder, metrics: Arc<Metrics>) -> Result<Self> {
        let (queue, waiting) = sync_channel(MAX_WAITING);
        let counted = Arc::clone(&metrics);
        let work = move || {
            let mut is_stored = true;
            for (profile, stepped_at) in waiting {
                let stored = store(&mut folder, &profile, stepped_at, &counted);
                is_stored = stored.inspect_err(|error| report_loss(error, &counted)).is_ok();
                counted.folder_bytes.set(folder.bytes() as i64);
            }
            is_stored
        };
        let thread = thread::Builder::new().name("rperf-writer".to_owned()).spawn(work)?;
        Ok(Self { queue, thread, metrics, stepped_at: None })
    }

    pub fn submit(&mut self, profile: Profile) {
        if self.queue.try_send((profile, self.stepped_at)).is_err() {
            error!("an interval is lost: the disk has not taken the earlier ones yet");
            self.metrics.count(Fault::SlowDisk);
        }
    }

    /// A clock that jumps ahead must not make the whole history look expired.
    pub fn doubt_clock(&mut self) {
        self.stepped_at = Some(Instant::now());
    }

    /// Waits until all is written.
    pub fn finish(self) -> Result<()> {
        drop(self.queue);
        ensure!(self.thread.join().unwrap_or(false), "the last interval could not be written");
        Ok(())
    }
}

fn store(
    folder: &mut Folder,
    profile: &Profile,
    stepped_at: Option<Instant>,
    metrics: &Metrics,
) -> Result<()> {
    let Some(span) = Span::of(profile) else { return Ok(()) };
    let mut bytes = Vec::new();
    pprof::write(&mut bytes, profile)?;
    if !folder.is_in_place() {
        warn!("the folder has gone; making it again");
        metrics.count(Fault::MissingFolder);
        folder.reclaim()?;
    }
    let (now, age) = (SystemTime::now(), folder.limits.age);
    // The clock may have jumped ahead since the profile ended.
    let expiry = now
        .min(span.end)
        .checked_sub(age)
        .filter(|_| stepped_at.is_none_or(|at| at.elapsed() > age));
    if let Err(error) = folder.prune(now, expiry, bytes.len() as u64) {
        warn!(%error, "cannot delete old profiles");
        metrics.count(Fault::Delete);
    }
    folder.write(span, &bytes)?;
    debug!(file = span.file_name(), bytes = bytes.len(), "wrote");
    metrics.profiles_written.inc();
    Ok(())
}

fn report_loss(error: &anyhow::Error, metrics: &Metrics) {
    error!("an interval is lost: {}", printable(&format!("{error:#}")));
    metrics.count(match error.downcast_ref().map(std::io::Error::kind) {
        Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Fault::DiskFull,
        _ => Fault::Write,
    });
}
