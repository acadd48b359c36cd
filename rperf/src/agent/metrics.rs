//! What `/metrics` shows. Labels come from the command line and the machine, never from a process.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use crate::profile::{Overhead, Profile};
use crate::sys::process;
use crate::view::{self, Options, keys};

type By<M> = Family<Vec<(&'static str, String)>, M>;
type Seconds = Counter<f64, AtomicU64>;

/// Something that went wrong and was survived.
#[derive(Clone, Copy)]
pub enum Fault {
    ClockStep,
    Delete,
    DiskFull,
    MissingFolder,
    SlowDisk,
    Write,
}

/// In the order of [`Fault`].
const FAULTS: [&str; 6] =
    ["clock_step", "delete", "disk_full", "missing_folder", "slow_disk", "write"];

pub struct Metrics {
    registry: Registry,
    samples: By<Counter>,
    lost: By<Counter>,
    whole_stacks: By<Counter>,
    sampled_seconds: By<Seconds>,
    sampled_events: By<Counter>,
    branches: By<Counter>,
    own_seconds: By<Seconds>,
    own_bytes: By<Gauge>,
    slowdown: Gauge,
    faults: By<Counter>,
    pub profiles_written: Counter,
    pub folder_bytes: Gauge,
}

fn new<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn labelled<M: Default + Clone>(family: &By<M>, key: &'static str, value: &str) -> M {
    family.get_or_create_owned(&vec![(key, value.to_owned())])
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("rperf");
        let all = &mut registry;
        let metrics = Self {
            samples: new(all, "samples", "Samples taken"),
            lost: new(all, "lost_samples", "Samples that found no room"),
            whole_stacks: new(all, "whole_stacks", "Samples whose stack reaches its root"),
            sampled_seconds: new(all, "sampled_seconds", "CPU time that clock samples stand for"),
            sampled_events: new(all, "sampled_events", "Events that other samples stand for"),
            branches: new(all, "branches", "Sampled branches of each type, with -b or -j"),
            own_seconds: new(all, "own_cpu_seconds", "CPU time of rperf and of its BPF program"),
            own_bytes: new(all, "own_memory_bytes", "Memory of rperf and of its maps and rings"),
            slowdown: new(all, "rate_divisor", "By how much --max-overhead has lowered the rate"),
            faults: new(all, "faults", "Troubles that the agent has survived"),
            profiles_written: new(all, "profiles_written", "Intervals stored in the folder"),
            folder_bytes: new(all, "folder_bytes", "Space that the stored intervals take"),
            registry,
        };
        // A counter that first appears at 1 has no increase to alert on.
        FAULTS.iter().for_each(|kind| _ = labelled(&metrics.faults, "kind", kind));
        metrics
    }

    pub fn count(&self, fault: Fault) {
        labelled(&self.faults, "kind", FAULTS[fault as usize]).inc();
    }

    pub fn add(&self, slice: &Profile, overhead: &Overhead, slowdown: u64) {
        let totals = Options { keys: vec![&keys::COMM], max_rows: Some(1), ..Options::default() };
        for table in view::tables(slice, &totals) {
            let event = &slice.layout.events[table.event];
            let core_type = table.by_core_type[0].0;
            let core_name = &slice.layout.core_types[core_type].name;
            let labels = vec![("event", escaped(&event.name)), ("core_type", escaped(core_name))];
            for (kind, count) in
                event.parts[core_type].iter().flat_map(|part| part.branches.by_type())
            {
                let labels = [&labels[..], &[("type", kind.to_owned())]].concat();
                self.branches.get_or_create(&labels).inc_by(count);
            }
            self.samples.get_or_create(&labels).inc_by(table.total.samples);
            self.lost.get_or_create(&labels).inc_by(table.lost);
            if let Some(whole) = table.whole_stacks {
                self.whole_stacks.get_or_create(&labels).inc_by(whole);
            }
            if event.is_clock {
                self.sampled_seconds.get_or_create(&labels).inc_by(table.total.period as f64 / 1e9);
            } else {
                self.sampled_events.get_or_create(&labels).inc_by(table.total.period);
            }
        }
        for (part, seconds) in [("process", overhead.cpu_seconds), ("bpf", overhead.bpf_seconds)] {
            let counter = labelled(&self.own_seconds, "part", part);
            counter.inc_by((seconds - counter.get()).max(0.0));
        }
        labelled(&self.own_bytes, "part", "process").set(process::resident_bytes() as i64);
        labelled(&self.own_bytes, "part", "kernel").set(overhead.kernel_bytes as i64);
        self.slowdown.set(slowdown as i64);
    }

    /// Prometheus's text format, which every scraper reads. It differs from the encoder's OpenMetrics
    /// in that the comments on a counter carry its whole name.
    pub fn text(&self) -> String {
        let mut encoded = String::new();
        text::encode_registry(&mut encoded, &self.registry).expect("a string takes any text");
        let counter = |line| {
            str::strip_prefix(line, "# TYPE ").and_then(|rest| rest.strip_suffix(" counter"))
        };
        encoded.lines().filter_map(counter).fold(encoded.clone(), |text, name| {
            text.replace(&format!(" {name} "), &format!(" {name}_total "))
        })
    }
}

/// The encoder writes a label's value as it is.
fn escaped(value: &str) -> String {
    value.replace(['"', '\\', '\n'], "_")
}
