//! A live run, as the thread that names and shows its samples sees it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};

use super::live_host::LiveHost;
use super::threads::{self, Order, Shared, Update};
use crate::binaries::HeldFiles;
use crate::ingest::Ingest;
use crate::machine::Rate;
use crate::perf::TaskId;
use crate::profile::{Overhead, Profile};
use crate::sources::bpf::SamplerLog;
use crate::sources::{LiveSource, Plan, Started};
use crate::symbolize::{Resolver, Symbolizer};
use crate::sys::poller::Poller;
use crate::sys::{explain, process, procfs};
use crate::target::{Target, Watch};

/// Batches that may wait for their names. Each has a bounded number of entries.
const MAX_WAITING_UPDATES: usize = 64;
/// How long a refresh, and the end of a run, wait for any sign of life from ingest.
const REFRESH_PATIENCE: Duration = Duration::from_secs(2);
const FINAL_PATIENCE: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

pub struct Collector {
    pub watch: Watch,
    /// What the BPF programs have seen, if the plan asks for that.
    pub log: Option<Result<SamplerLog>>,
    orders: Sender<Order>,
    poller: Poller,
    updates: Receiver<Update>,
    shared: Arc<Shared>,
    symbolizer: Symbolizer,
    resolver: Resolver,
    overhead: Overhead,
    /// The number of the last order that asked for samples.
    asked: u64,
    swept_at: Instant,
    is_stopped: bool,
    /// Each event's rate, once that has changed.
    rates: Option<Vec<Rate>>,
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    spawned.map(drop).map_err(|error| explain::io("start a thread", error))
}

impl Collector {
    /// Starts sampling, and gives the empty profile to collect into. Needs a tokio runtime.
    pub fn start(mut plan: Plan) -> Result<(Self, Profile)> {
        let (detail, target) = (plan.detail, &mut plan.target);
        let (scope, command) = (target.scope.clone(), target.command.take());
        let watched = Target { scope, command, cpus: None, ..*target };
        let poller = Poller::new().map_err(|error| explain::io("start", error))?;
        let Started {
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
        } = LiveSource::start(plan, poller.clone())?;
        let mut profile = Profile::new(layout);
        profile.started = Some(SystemTime::now());

        let ((orders, taken_orders), (drains, taken_drains)) = (mpsc::channel(), mpsc::channel());
        let (sent_updates, updates) = mpsc::sync_channel(MAX_WAITING_UPDATES);
        let shared = Arc::new(Shared::default());
        let (for_drain, for_ingest) = (Arc::clone(&shared), Arc::clone(&shared));
        // On a busy machine, a command could fill the log before these threads had run at all.
        let (drain_is_ready, await_threads) = mpsc::channel::<()>();
        let ingest_is_ready = drain_is_ready.clone();
        spawn("rperf-drain", move || {
            process::run_thread_promptly();
            drop(drain_is_ready);
            threads::drain(source, &taken_orders, &drains, &for_drain);
        })?;
        spawn("rperf-ingest", move || {
            // It must open the files of a process before that has gone, and stacks that wait for
            // its rules are copied whole. The command inherits nothing from this thread.
            rustix::process::setpriority_process(None, -10).ok();
            drop(ingest_is_ready);
            let host = LiveHost::new(side_band.clone(), kernel_names, kernel_code, hides_kernel);
            let mut ingest = Ingest::new(host, detail, rules);
            for pid in processes {
                let tid = procfs::running_thread(pid).unwrap_or(pid);
                ingest.seed(TaskId { pid, tid }, process::now());
            }
            threads::ingest(ingest, decoder, &side_band, taken_drains, &sent_updates, &for_ingest);
        })?;
        let symbolizer = Symbolizer::new(detail, true);
        let mut collector = Self {
            watch: Watch::default(),
            log,
            orders,
            poller,
            updates,
            shared,
            resolver: Resolver::new(detail, &symbolizer.held),
            symbolizer,
            overhead: Overhead::default(),
            asked: 0,
            swept_at: Instant::now(),
            is_stopped: false,
            rates: None,
        };
        await_threads.recv().ok();
        collector.watch = Watch::start(watched)?;
        collector.watch.command_pid().inspect(|&pid| collector.order(Order::CommandStarted(pid)));
        Ok((collector, profile))
    }

    fn order(&self, order: Order) {
        // If the thread has failed, waiting for its answer says so.
        self.orders.send(order).ok();
        self.poller.wake();
    }

    /// Names samples as they come, until the run ends. Says how if the target has gone. Safe to cancel.
    pub async fn run(&mut self, profile: &mut Profile) -> Result<Option<String>> {
        if self.is_stopped {
            std::future::pending::<()>().await;
        }
        loop {
            while let Ok(update) = self.updates.try_recv() {
                self.apply(update, profile)?;
            }
            tokio::select! {
                ending = self.watch.end() => return self.stop(profile).map(|()| ending),
                () = self.shared.has_update.notified() => {}
            }
        }
    }

    fn apply(&mut self, update: Update, profile: &mut Profile) -> Result<()> {
        let Update { batch, accounts, answers, result } = update;
        if answers.is_some() {
            self.symbolizer.follow_jits();
        }
        self.symbolizer.add(batch, profile);
        self.shared.has_jit_names.store(self.symbolizer.has_jit_names(), Relaxed);
        self.resolver.gather(profile);
        accounts.add_to(profile);
        self.overhead = accounts.overhead.unwrap_or(self.overhead);
        self.rates = accounts.rates.or(self.rates.take());
        if self.swept_at.elapsed() > SWEEP_INTERVAL {
            self.symbolizer.settle(false, profile);
            self.symbolizer.forget_transient();
            self.symbolizer.held.release(profile);
            self.swept_at = Instant::now();
        }
        result
    }

    /// Applies all up to the answer to an order. Tells whether that came.
    fn ask(
        &mut self,
        order: fn(u64) -> Order,
        patience: Duration,
        profile: &mut Profile,
    ) -> Result<bool> {
        self.asked += 1;
        self.order(order(self.asked));
        loop {
            let update = match self.updates.recv_timeout(patience) {
                Ok(update) => update,
                Err(RecvTimeoutError::Timeout) => return Ok(false),
                Err(RecvTimeoutError::Disconnected) => {
                    bail!("sampling has failed; please report this")
                }
            };
            let is_answer = update.answers == Some(self.asked);
            self.apply(update, profile)?;
            if is_answer {
                return Ok(true);
            }
        }
    }

    /// Brings the profile up to this moment. Samples that a slow file system holds up come later.
    pub fn update(&mut self, profile: &mut Profile) -> Result<()> {
        if !self.is_stopped {
            self.ask(Order::Update, REFRESH_PATIENCE, profile)?;
            self.symbolizer.settle(false, profile);
            self.resolver.refresh(profile);
            profile.expand_inlined();
            self.rates.iter().for_each(|rates| profile.set_rates(rates));
        }
        Ok(())
    }

    /// Stops sampling, and reads the last samples.
    pub fn stop(&mut self, profile: &mut Profile) -> Result<()> {
        if std::mem::replace(&mut self.is_stopped, true) {
            return Ok(());
        }
        let is_whole = self.ask(Order::Stop, FINAL_PATIENCE, profile);
        self.symbolizer.settle(true, profile);
        self.resolver.finish(profile);
        self.rates.iter().for_each(|rates| profile.set_rates(rates));
        if !is_whole? {
            const HUNG: &str =
                "the last samples are missing: a program's file system does not answer";
            profile.note(HUNG);
            bail!(HUNG);
        }
        Ok(())
    }

    /// Gives each event a new rate. All that is known of processes and symbols stays.
    pub fn set_rates(&self, rates: Vec<Rate>) {
        self.order(Order::SetRates(rates));
    }

    /// Stops as for Ctrl-C, which the command may be handling too.
    pub async fn interrupt(&mut self, profile: &mut Profile) -> Result<()> {
        self.stop(profile)?;
        self.watch.await_interrupted_command().await;
        Ok(())
    }

    pub fn held_files(&self) -> &HeldFiles {
        &self.symbolizer.held
    }

    pub fn overhead(&self) -> Overhead {
        Overhead { cpu_seconds: process::cpu_time().as_secs_f64(), ..self.overhead }
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.order(Order::Stop(0));
    }
}
