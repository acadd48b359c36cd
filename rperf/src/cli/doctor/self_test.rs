//! The doctor's tests that sample rperf's own thread, while it does work whose answer is known.

use std::cmp::Reverse;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use rperf_common::branch::{BranchType, COUNTERS, Entry, classify};
use rperf_common::fold_log::{Kind, Record};
use rperf_common::unwind::Method;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::report::Logged;
use super::workloads::{self, Chase};
use crate::machine::Machine;
use crate::pipeline::Collector;
use crate::profile::{BranchStats, Count, Detail, Profile, Source, Unit};
use crate::sources::bpf::{self, SamplerLog, TestRun};
use crate::sources::{BranchFilter, Payload, Plan};
use crate::sys::process;
use crate::target::{Scope, Target};
use crate::view::data_source::DataSource;
use crate::view::{self, Options, Table, keys, latency, load_keys};

/// Enough for some hundred samples.
const WORK_TIME: Duration = Duration::from_millis(120);
const HERTZ: u64 = 3989;
const PLEASE_REPORT: &str = "please report this, with the output of `rperf doctor --json`";

pub struct Tester {
    machine: Machine,
    /// The one to run on.
    core_type: Option<usize>,
    /// How often the BPF programs have logged each line, if they are to log.
    log: Option<IndexMap<String, usize>>,
}

/// A table by function, of all core types.
fn by_function(profile: &Profile, unit: Unit) -> Table {
    let options = Options { unit, keys: vec![&keys::SYMBOL], merge: true, ..Options::default() };
    view::tables(profile, &options).remove(0)
}

impl Tester {
    pub fn new(machine: &Machine, core_type: Option<usize>, is_logged: bool) -> Self {
        Self { machine: machine.clone(), core_type, log: is_logged.then(IndexMap::new) }
    }

    pub fn into_log(self) -> Vec<Logged> {
        let lines = self.log.into_iter().flatten().map(|(line, count)| Logged { line, count });
        let mut lines = Vec::from_iter(lines);
        lines.sort_by_key(|it| Reverse(it.count));
        lines
    }

    fn start(
        &self,
        event: Option<&str>,
        payload: Payload,
        unwinding: Option<Method>,
    ) -> Result<(Collector, Profile)> {
        let scope = Scope::Tasks { pids: Vec::new(), tids: vec![std::process::id()] };
        Collector::start(Plan {
            machine: self.machine.clone(),
            events: self.machine.events(event.map(str::to_owned).as_slice())?,
            rate: None,
            default_hertz: Some(HERTZ),
            source: Source::Bpf,
            unwinding,
            payload,
            target: Target { scope, ..Target::default() },
            detail: Detail { inlined: false, ..Detail::EVERYTHING },
            logs_bpf: self.log.is_some(),
        })
    }

    fn sample(
        &mut self,
        (mut collector, mut profile): (Collector, Profile),
        mut work: impl FnMut(),
    ) -> Result<Profile> {
        let allowed = sched_getaffinity(None)?;
        if let Some(core_type) = self.core_type {
            let mut cpus = CpuSet::new();
            let own = self.machine.core_types[core_type].cpus.iter().map(|cpu| cpu as usize);
            own.filter(|&cpu| cpu < CpuSet::MAX_CPU).for_each(|cpu| cpus.set(cpu));
            sched_setaffinity(None, &cpus).context("rperf may not run on this core type")?;
        }
        let is_done = AtomicBool::new(false);
        let lines = thread::scope(|scope| {
            // Only this thread is sampled, so the reader's own work is not.
            let reader = collector.log.take().map(|log| scope.spawn(|| read_log(log, &is_done)));
            let end = process::cpu_time() + WORK_TIME;
            while process::cpu_time() < end {
                (0..8).for_each(|_| work());
            }
            let stopped = collector.stop(&mut profile);
            is_done.store(true, Relaxed);
            stopped.map(|_| reader.and_then(|it| it.join().ok()).unwrap_or_default())
        });
        sched_setaffinity(None, &allowed)?;
        for line in lines? {
            self.log.iter_mut().for_each(|log| *log.entry(line.clone()).or_default() += 1);
        }
        let name = &profile.layout.events[0].name;
        ensure!(
            profile.samples().len() > 0,
            "{name} opens but gives no samples; a hypervisor may hide its interrupts"
        );
        Ok(profile)
    }

    pub fn sampling(&mut self) -> Result<String> {
        let counter =
            if bpf::check().is_ok() { "the BPF program counted" } else { "perf's rings gave" };
        let profile = self.sample(
            self.start(Some("cpu-clock"), Payload::Nothing, None)?,
            workloads::three_to_one,
        )?;
        Ok(format!("{counter} {} samples of cpu-clock in a self-test", profile.totals()[0].samples))
    }

    pub fn stacks(&mut self) -> Result<String> {
        self.shares("cpu-clock", Some(Method::Rules))
    }

    pub fn cycles(&mut self) -> Result<String> {
        ensure!(
            self.machine.has_core_pmu(),
            "no PMU, as in most VMs, so the default event is cpu-clock; have the hypervisor pass the PMU through"
        );
        self.shares("cycles", None)
    }

    pub fn precise_cycles(&mut self) -> Result<String> {
        ensure!(self.machine.has_core_pmu(), "they need a PMU");
        self.shares("cycles:pp", Some(Method::Rules))
    }

    /// Samples two functions that split their time three to one.
    fn shares(&mut self, event: &str, unwinding: Option<Method>) -> Result<String> {
        let profile = self.sample(
            self.start(Some(event), Payload::Nothing, unwinding)?,
            workloads::three_to_one,
        )?;
        let table = by_function(&profile, Unit::Samples);
        let share = |row: usize| table.rows.get(row).map_or(0.0, |row| table.share(row.own.period));
        let (first, both, samples) = (share(0), share(0) + share(1), table.total.samples);
        let split = 100.0 * first / both;
        // Four standard errors, and a little for the skid.
        let tolerance = 3.0 + 400.0 * (0.75 * 0.25 / samples as f64).sqrt();
        let whole = table.whole_stacks.map(|whole| 100 * whole / samples);
        let stacks = whole.map(|whole| format!(", with {whole}% whole stacks")).unwrap_or_default();
        let found =
            format!("{samples} samples of {event} give {split:.0}% to code that takes 75%{stacks}");
        let is_right =
            both > 50.0 && (split - 75.0).abs() < tolerance && whole.is_none_or(|it| it >= 90);
        verdict(is_right, found)
    }

    pub fn branches(&mut self) -> Result<String> {
        let mut profile = self.sample(
            self.start(None, Payload::Branches(BranchFilter::ANY), None)?,
            workloads::calls,
        )?;
        let stats: BranchStats = profile.layout.parts_mut().map(|part| &part.branches).sum();
        ensure!(stats.total() > 0, "branch stacks come empty; a hypervisor may hide them");
        let share = |it: BranchType| 100 * stats.0[usize::from(it.0)] / stats.total();
        let [calls, returns] = [BranchType::CALL, BranchType::RET].map(share);
        let found = format!(
            "{} branches are {calls}% calls and {returns}% returns, where each is 40%",
            stats.total()
        );
        verdict([calls, returns].iter().all(|share| (33..=45).contains(share)), found)
    }

    pub fn loads(&mut self) -> Result<String> {
        /// No cache but the last takes as many cycles.
        const SLOW: u64 = 30;
        // The memory is only worth filling if the PMU has the event.
        drop(self.start(None, Payload::Load, None)?);
        let mut chase = Chase::new();
        let profile = self.sample(self.start(None, Payload::Load, None)?, || chase.run())?;
        let accesses =
            profile.counts_of(Unit::Loads).map(|(it, _)| load_keys::access(&profile, it));
        let slowest =
            accesses.max_by_key(|access| access.weights[0]).filter(|it| it.weights[0] > 0);
        let slowest =
            DataSource(slowest.context("no load has a latency; a hypervisor may hide it")?.source);
        let table = by_function(&profile, Unit::Loads);
        let own: Count = table.rows[0].own;
        let (share, mean) = (table.share(own.period), latency::mean(own));
        let found = format!(
            "a chase through memory has {share:.0}% of the latency, at {mean} cycles a load; slowest: {}",
            slowest.memory()
        );
        verdict(share > 50.0 && mean > SLOW, found)
    }

    /// A software event's accesses have no weight and no source, unless they are read from the wrong place.
    pub fn load_sampler(&mut self) -> Result<String> {
        bpf::check()?;
        let started = self.start(Some("cpu-clock"), Payload::Load, None)?;
        software_accesses(&self.sample(started, workloads::three_to_one)?)
    }
}

/// The ring holds only some hundred lines, so it is read while the work goes on.
fn read_log(log: Result<SamplerLog>, is_done: &AtomicBool) -> Vec<String> {
    let read = |mut log: SamplerLog| {
        let mut lines = Vec::new();
        while !is_done.load(Relaxed) {
            thread::sleep(Duration::from_millis(10));
            lines.extend(log.take_lines());
        }
        [lines, log.take_lines()].concat()
    };
    log.map_or_else(|error| vec![format!("{error:#}")], read)
}

fn verdict(is_right: bool, found: String) -> Result<String> {
    ensure!(is_right, "wrong: {found}; {PLEASE_REPORT}");
    Ok(format!("right: {found}"))
}

/// The BPF code for branches gives the right counts for a made-up stack, with or without a PMU.
pub fn branch_sampler() -> Result<String> {
    let entry = |index: u64| [0x1000 + index, index << 17, (index % 15) << 20 | (index % 3)];
    let entries: Vec<Entry> = (0..32).map(entry).collect();
    let mut expected = [0u32; COUNTERS];
    entries.iter().for_each(|&entry| classify(entry, |counter| expected[counter] += 1));
    let mut program = TestRun::load(Detail::EVERYTHING.extras)?;
    program.sample_branches(&entries)?;
    let is_right = |record: Record| {
        matches!(record, Record::Samples { kind: Kind::BranchCounts, values, .. }
            if bytemuck::cast_slice::<_, u32>(values) == expected)
    };
    ensure!(program.drain(|log| log.records().any(is_right)), "it miscounts; please report this");
    let calls = expected[usize::from(BranchType::CALL.0)];
    Ok(format!("the BPF program found the {calls} calls among {} made-up branches", entries.len()))
}

fn software_accesses(profile: &Profile) -> Result<String> {
    /// "Not available" in the first five fields of a data source.
    const NOT_AVAILABLE: u32 = 0x0508_0021;
    let mut accesses = profile.counts_of(Unit::Loads).map(|(it, _)| load_keys::access(profile, it));
    let first = accesses.next().context("it counts nothing; please report this")?;
    ensure!(
        accesses.all(|access| access == first)
            && first.weights == [0; 3]
            && [0, NOT_AVAILABLE].contains(&(first.source as u32)),
        "it misreads this kernel's samples; please report this"
    );
    Ok(match first.source {
        0 => "the BPF program runs; this kernel gives cpu-clock no data source to check".to_owned(),
        source => {
            format!("the BPF program read cpu-clock's data source, {source:#x}, as it should")
        }
    })
}
