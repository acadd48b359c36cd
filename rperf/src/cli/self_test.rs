//! The doctor's tests that sample rperf's own thread.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rperf_common::branch::{BranchType, COUNTERS, Entry, classify};
use rperf_common::fold_log::{Kind, Record};

use crate::machine::Machine;
use crate::pipeline::Collector;
use crate::profile::{BranchStats, Detail, Profile, Source, Unit};
use crate::sources::bpf::TestRun;
use crate::sources::{BranchFilter, Payload, Plan};
use crate::sys::process;
use crate::target::{Scope, Target};
use crate::view::data_source::DataSource;
use crate::view::{latency, load_keys};

/// Without `events`, the default ones.
pub fn sample_self(machine: &Machine, events: &[String], payload: Payload) -> Result<Profile> {
    let scope = Scope::Tasks { pids: Vec::new(), tids: vec![std::process::id()] };
    let (mut collector, mut profile) = Collector::start(Plan {
        machine: machine.clone(),
        events: machine.events(events)?,
        rate: None,
        default_hertz: None,
        source: Source::Bpf,
        unwinding: None,
        payload,
        target: Target { scope, ..Target::default() },
        detail: Detail::EVERYTHING,
    })?;
    // A PMU samples only slow loads, so its test needs more memory than the caches hold.
    let memory =
        vec![1u8; if payload == Payload::Load && events.is_empty() { 64 << 20 } else { 1 }];
    let load = |step: usize| memory[step.wrapping_mul(0x9e37_79b9) % memory.len()];
    let (end, mut steps) = (process::cpu_time() + Duration::from_millis(50), 0..);
    while process::cpu_time() < end {
        steps.by_ref().take(10_000).for_each(|step| _ = black_box(load(black_box(step))));
    }
    collector.stop(&mut profile)?;
    Ok(profile)
}

pub fn branches(machine: &Machine) -> Result<String> {
    let mut profile = sample_self(machine, &[], Payload::Branches(BranchFilter::ANY))?;
    let stats: BranchStats = profile.layout.parts_mut().map(|part| &part.branches).sum();
    let (total, typed, mispredicted) = (stats.total(), stats.typed(), stats.mispredicted());
    ensure!(total > 0, "branch stacks come empty; a hypervisor may hide them");
    ensure!(typed > 0, "none of {total} branches has a type; please report this");
    Ok(format!("{total} branches in a self-test, {typed} with a type, {mispredicted} mispredicted"))
}

pub fn loads(machine: &Machine) -> Result<String> {
    let profile = sample_self(machine, &[], Payload::Load)?;
    let timed = || {
        let loads = profile.counts_of(Unit::Loads);
        let accesses = loads.map(|(sample, count)| (load_keys::access(&profile, sample), count));
        accesses.filter(|(access, _)| access.weights[0] > 0)
    };
    let slowest = timed().map(|(access, _)| access).max_by_key(|access| access.weights[0]);
    let slowest = slowest.context("no load has a latency; a hypervisor may hide it")?;
    let total = timed().map(|(_, count)| count).sum();
    let (mean, slowest) = (latency::mean(total), DataSource(slowest.source).memory());
    Ok(format!(
        "{} loads in a self-test, {mean} cycles on average; slowest: {slowest}",
        total.samples
    ))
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

/// A software event's accesses have no weight and no source, unless they are read from the wrong place.
pub fn load_sampler(machine: &Machine) -> Result<String> {
    /// "Not available" in the first five fields of a data source.
    const NOT_AVAILABLE: u32 = 0x0508_0021;
    let profile = sample_self(machine, &["cpu-clock".to_owned()], Payload::Load)?;
    let mut accesses =
        profile.counts_of(Unit::Loads).map(|(it, _)| load_keys::access(&profile, it));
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
