//! The two threads behind a live run: one drains the kernel's buffers, and one ingests what it took.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, SyncSender};

use anyhow::Result;
use tokio::sync::Notify;

use super::live_host::LiveHost;
use crate::ingest::{Batch, Ingest, Names};
use crate::machine::Rate;
use crate::sources::{Accounts, Decoder, Drained, LiveSource, SharedSideBand};
use crate::sys::process;

/// Drains that find this much waiting for ingest count their samples as lost.
const MAX_WAITING_BYTES: usize = 128 << 20;
/// Samples wait for their names until they are to be shown, as many together are cheaper to look up.
/// Beyond these they wait no longer: they take memory, and keep their files open.
const MAX_BATCH_ENTRIES: usize = 32 * 1024;
const MAX_BATCH_NANOSECONDS: u64 = 3_000_000_000;
/// A runtime may give an address a new name, so samples in generated code wait less.
const MAX_JIT_NANOSECONDS: u64 = 500_000_000;
const SWEEP_NANOSECONDS: u64 = 2_000_000_000;

pub enum Order {
    CommandStarted(u32),
    SetRates(Vec<Rate>),
    /// Asks for all samples so far. The answer has the same number.
    Update(u64),
    /// The same, and ends the run.
    Stop(u64),
}

/// What the stages tell one another apart from their queues.
#[derive(Default)]
pub struct Shared {
    waiting_bytes: AtomicUsize,
    /// Files that had gone by the time they were wanted.
    missed_files: AtomicU64,
    /// Whether any runtime names its generated code.
    pub has_jit_names: AtomicBool,
    /// Tells the last stage that an [`Update`] has come which it did not ask for.
    pub has_update: Notify,
}

pub struct Drain {
    drained: Drained,
    answers: Option<u64>,
    result: Result<()>,
}

pub struct Update {
    pub batch: Batch,
    pub accounts: Accounts,
    pub answers: Option<u64>,
    pub result: Result<()>,
}

/// Runs until it is told to stop, or until nobody gives orders or takes drains any more.
pub fn drain(
    mut source: LiveSource,
    orders: &Receiver<Order>,
    drains: &Sender<Drain>,
    shared: &Shared,
) {
    loop {
        let ready = source.wait();
        let has_room = shared.waiting_bytes.load(Relaxed) < MAX_WAITING_BYTES;
        let (mut result, mut answers, mut is_last) = (source.react(ready, has_room), None, false);
        for order in orders.try_iter() {
            match order {
                Order::CommandStarted(pid) => source.command_started(pid),
                Order::SetRates(rates) => result = result.and(source.set_rates(&rates)),
                Order::Update(number) => answers = Some(number),
                Order::Stop(number) => {
                    (answers, is_last) = (Some(number), true);
                    result = result.and(source.close());
                }
            }
        }
        match answers {
            Some(_) => source.settle(has_room),
            None if !source.needs_drain(ready) && result.is_ok() => continue,
            None => source.take_samples(has_room),
        }
        if !is_last {
            result = result.and(source.adapt_rate());
        }
        let is_held = source.can_hold() && !shared.has_jit_names.load(Relaxed);
        if (has_room && !is_held) || answers.is_some() || result.is_err() {
            let drained = source.hand_over();
            shared.waiting_bytes.fetch_add(drained.bytes(), Relaxed);
            is_last |= drains.send(Drain { drained, answers, result }).is_err();
        }
        if is_last {
            return;
        }
        source.pace(shared.waiting_bytes.load(Relaxed), shared.missed_files.load(Relaxed));
    }
}

/// Runs until the drains end. While `updates` is full it waits, and drains pile up in its place.
pub fn ingest(
    mut ingest: Ingest<LiveHost>,
    mut decoder: Decoder,
    side_band: &SharedSideBand,
    drains: Receiver<Drain>,
    updates: &SyncSender<Update>,
    shared: &Arc<Shared>,
) {
    let (mut accounts, mut sent_at, mut swept_at) = (Accounts::default(), process::now(), 0);
    for Drain { drained, answers, result } in drains {
        let (began, cutoff, bytes) = (drained.began, drained.cutoff, drained.bytes());
        ingest.begin_drain(began, cutoff);
        accounts.add(decoder.decode(drained, &mut ingest));
        shared.waiting_bytes.fetch_sub(bytes, Relaxed);
        shared.missed_files.store(ingest.host.files.missed, Relaxed);
        ingest.forget_before(began);
        side_band.forget_before(began);
        ingest.host.end_drain(&mut accounts);
        if cutoff > swept_at + SWEEP_NANOSECONDS {
            ingest.sweep(process::now());
            ingest.host.files.evict(cutoff);
            swept_at = cutoff;
        }

        let batch = ingest.batch();
        let is_new = || batch.opened.iter().any(|(.., names)| matches!(names, Names::Generated(_)));
        let may_be_renamed =
            batch.has_generated_code && (shared.has_jit_names.load(Relaxed) || is_new());
        let patience = if may_be_renamed { MAX_JIT_NANOSECONDS } else { MAX_BATCH_NANOSECONDS };
        let is_due =
            batch.is_urgent || batch.entries() > MAX_BATCH_ENTRIES || cutoff > sent_at + patience;
        if !is_due && answers.is_none() && result.is_ok() {
            continue;
        }
        let mut batch = ingest.take_batch();
        for ((event, core_type), stats) in batch.branch_stats.drain() {
            accounts.part(event.into(), core_type.into()).branches.add(stats.0);
        }
        if let Some(overhead) = &mut accounts.overhead {
            (overhead.records, overhead.processes) =
                (decoder.records, ingest.processes.count() as u64);
        }
        let accounts = std::mem::take(&mut accounts);
        if updates.send(Update { batch, accounts, answers, result }).is_err() {
            return;
        }
        shared.has_update.notify_one();
        sent_at = cutoff;
    }
}
