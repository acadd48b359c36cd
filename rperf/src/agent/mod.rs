//! Always-on profiling. This thread names the samples and cuts their counts into slices, which it
//! adds to the open interval and to each request. Other threads encode, write and serve them.

mod folder;
mod governor;
mod listener;
mod metrics;
mod routes;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use self::folder::Folder;
pub use self::folder::Limits;
use self::governor::Governor;
pub use self::listener::Address;
use self::listener::Listener;
use self::metrics::{Fault, Metrics};
pub use self::routes::bare_token;
use self::writer::Writer;
use crate::machine::Rate;
use crate::pipeline::Collector;
use crate::profile::{Layout, Profile};
use crate::sources::Plan;
use crate::view::names::printable;

/// The longest time between two looks at rperf's own cost.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// Metrics that are younger than this are served as they are.
const FRESH: Duration = Duration::from_millis(250);
/// The wall clock has stepped if it gains or loses this much within one slice.
const CLOCK_STEP: Duration = Duration::from_secs(1);
/// The names of gone programs are dropped when there are as many as this many intervals bring.
const KEPT_INTERVALS: usize = 3;

pub struct Settings {
    pub folder: Option<PathBuf>,
    pub limits: Limits,
    pub interval: Duration,
    /// In percent of one CPU.
    pub max_overhead: f64,
    pub listen: Option<Address>,
    pub token: Option<String>,
}

/// What the server asks of the collecting thread.
enum Request {
    Profile(Duration, oneshot::Sender<Profile>),
    Metrics(oneshot::Sender<()>),
    Health(oneshot::Sender<()>),
}

/// A profile that a client is waiting for.
struct Order {
    sum: Profile,
    due: Instant,
    reply: oneshot::Sender<Profile>,
}

struct Agent {
    collector: Collector,
    /// What has been counted since the last cut.
    slice: Profile,
    /// What the slice's tables grew to in the first interval after they were emptied.
    size_of_one_interval: Option<usize>,
    cut_at: (Instant, SystemTime),
    /// The slices of the open interval.
    open: Profile,
    orders: Vec<Order>,
    writer: Option<Writer>,
    governor: Governor,
    metrics: Arc<Metrics>,
    logged_notes: usize,
}

/// Runs until `interrupt` completes or the target has gone. Gives the command's status, if it has one.
pub async fn run(
    mut plan: Plan,
    settings: Settings,
    interrupt: impl Future<Output = ()>,
) -> Result<u8> {
    let metrics = Arc::new(Metrics::new());
    let folder = settings.folder.map(|path| Folder::claim(path, settings.limits)).transpose()?;
    let listener = settings.listen.as_ref().map(Listener::bind).transpose()?;
    plan.target.awaits_cgroups = true;
    let (collector, slice) = Collector::start(plan)?;
    let (requests, inbox) = mpsc::channel(listener::MAX_CONNECTIONS);
    let serve = |listener: Listener| {
        listener.serve(routes::router(
            requests,
            Arc::clone(&metrics),
            settings.token,
            &settings.listen,
        ))
    };
    let _server = listener.map(serve).transpose()?;
    let rates = slice.layout.events.iter().filter_map(|event| event.rate).collect();
    let mut agent = Agent {
        collector,
        slice,
        size_of_one_interval: None,
        cut_at: (Instant::now(), SystemTime::now()),
        open: nothing(),
        orders: Vec::new(),
        writer: folder.map(|folder| Writer::start(folder, Arc::clone(&metrics))).transpose()?,
        governor: Governor::new(rates, settings.max_overhead / 100.0),
        metrics,
        logged_notes: 0,
    };
    info!(interval = ?settings.interval, max_overhead_percent = settings.max_overhead, "sampling");
    let ending = agent.work(settings.interval, inbox, interrupt).await;
    // What was counted is saved even if the run ended in an error.
    let stopped = agent.collector.stop(&mut agent.slice).and(agent.cut());
    agent.close_interval();
    let status = agent.collector.watch.end_command().await;
    let written = agent.writer.map_or(Ok(()), Writer::finish);
    ending.and(stopped).and(written)?;
    info!("stopped");
    Ok(status.unwrap_or(0))
}

fn nothing() -> Profile {
    Profile::new(Layout::default())
}

/// pprof stores multiply samples by the one period in the header. If the rate changed, that is the mean.
fn with_one_rate(mut profile: Profile) -> Profile {
    let totals = profile.totals();
    for (event, total) in profile.layout.events.iter_mut().zip(totals) {
        event.rate = event.rate.or(total.period.checked_div(total.samples).map(Rate::Period));
    }
    profile
}

impl Agent {
    async fn work(
        &mut self,
        interval: Duration,
        mut inbox: mpsc::Receiver<Request>,
        interrupt: impl Future<Output = ()>,
    ) -> Result<()> {
        let mut interrupt = std::pin::pin!(interrupt);
        // Checks fall on the ends of intervals, which saves a wake-up.
        let checks_per_interval = interval.div_duration_f64(CHECK_INTERVAL).ceil() as u32;
        let check = interval / checks_per_interval;
        let (mut next_check, mut checks) = (Instant::now() + check, 0);
        // Logs the collector's notes, and gives every metric its first value.
        self.cut()?;
        loop {
            let due = self.orders.iter().map(|order| order.due).fold(next_check, Instant::min);
            tokio::select! {
                () = &mut interrupt => return Ok(()),
                ending = self.collector.run(&mut self.slice) => {
                    ending?.inspect(|how| info!("{}", printable(how)));
                    return Ok(());
                }
                Some(request) = inbox.recv() => self.answer(request)?,
                () = sleep_until(due) => {
                    self.cut()?;
                    let now = Instant::now();
                    if now >= next_check {
                        // After a stall, missed checks are not made up for.
                        next_check = (next_check + check).max(now + check / 2);
                        checks = (checks + 1) % checks_per_interval;
                        if checks == 0 {
                            self.close_interval();
                        }
                        self.govern();
                    }
                }
            }
        }
    }

    fn answer(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Profile(length, reply) => {
                self.cut()?;
                self.orders.push(Order { sum: nothing(), due: self.cut_at.0 + length, reply });
            }
            Request::Metrics(reply) => {
                if self.cut_at.0.elapsed() > FRESH {
                    self.cut()?;
                }
                reply.send(()).ok();
            }
            Request::Health(reply) => _ = reply.send(()),
        }
        Ok(())
    }

    /// Hands the samples since the last cut to everyone who is waiting for them.
    fn cut(&mut self) -> Result<()> {
        // The slice ends as the drain begins, however long that then takes.
        let (now, wall) = (Instant::now(), SystemTime::now());
        let drained = self.collector.update(&mut self.slice);
        let expected = self.cut_at.1 + (now - self.cut_at.0);
        self.cut_at = (now, wall);
        let step = wall.duration_since(expected).unwrap_or_else(|behind| behind.duration());
        if step > CLOCK_STEP {
            warn!(by = ?step, forward = wall > expected, "the clock stepped");
            self.metrics.count(Fault::ClockStep);
            self.writer.iter_mut().for_each(Writer::doubt_clock);
            // No file spans both sides of the step.
            self.close_interval();
        }
        self.slice.started = wall.checked_sub(self.slice.duration);
        for note in self.slice.notes.iter().skip(self.logged_notes) {
            warn!("{}", printable(note));
        }
        self.logged_notes = self.slice.notes.len();
        self.metrics.add(&self.slice, &self.collector.overhead(), self.governor.slowdown());
        if self.writer.is_some() {
            self.open.merge(&self.slice);
        }
        self.orders.retain(|order| !order.reply.is_closed());
        self.orders.iter_mut().for_each(|order| order.sum.merge(&self.slice));
        for order in self.orders.extract_if(.., |order| order.due <= now) {
            order.reply.send(with_one_rate(order.sum)).ok();
        }
        self.slice.zero();
        drained
    }

    fn close_interval(&mut self) {
        // Left to itself, a profile forgets gone programs only once it has tens of thousands. Forgetting
        // in every interval would mean looking every name up again.
        let size = self.slice.code_size();
        if size > KEPT_INTERVALS * *self.size_of_one_interval.get_or_insert(size) {
            (self.slice, self.size_of_one_interval) = (self.slice.compacted(), None);
        }
        let profile = std::mem::replace(&mut self.open, nothing());
        if let Some(writer) = self.writer.as_mut().filter(|_| !profile.duration.is_zero()) {
            writer.submit(with_one_rate(profile));
        }
    }

    fn govern(&mut self) {
        let overhead = self.collector.overhead();
        let spent = overhead.cpu_seconds + overhead.bpf_seconds;
        if let Some(cost) = self.governor.check(Instant::now().into_std(), spent) {
            let rates = self.governor.rates();
            info!(?rates, cost_percent = format_args!("{:.2}", 100.0 * cost), "changing the rate");
            self.collector.set_rates(rates);
        }
    }
}
