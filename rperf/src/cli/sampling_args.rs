//! The flags that say what to sample and how often.

use anyhow::Result;
use rperf_common::unwind::Method;

use super::parse;
use crate::machine::{CoreType, Machine, Rate};
use crate::profile::{Detail, Source};
use crate::sources::{BranchFilter, Payload, Plan};
use crate::sys::explain;
use crate::target::Target;
use crate::usage;

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// Events to sample, as `rperf list` shows them [default: cycles, or cpu-clock without a PMU]
    #[arg(short, long = "event", value_name = "EVENT,...")]
    events: Vec<String>,
    /// Samples a second on each CPU, or `max` [default: 907; less on many busy CPUs, and more as a command starts]
    #[arg(short = 'F', long = "freq", value_name = "HZ", value_parser = frequency)]
    frequency: Option<u64>,
    /// Take one sample every N events
    #[arg(short, long, value_name = "N", value_parser = parse::count, conflicts_with = "frequency")]
    count: Option<u64>,
    /// Count whole call stacks, with or without frame pointers
    #[arg(short = 'g')]
    stacks: bool,
    /// How to find callers: `dwarf`, by unwind data (as -g does), or `fp`, by frame pointers alone
    #[arg(long, value_name = "METHOD", value_parser = unwinding)]
    call_graph: Option<Method>,
    /// Count the branches that led to each sample, by type
    #[arg(short, long)]
    branch_any: bool,
    /// Like -b, for only some branches: any_call, any_ret, ind_call, ind_jmp, call, cond, u, k...
    #[arg(short = 'j', long, value_name = "FILTER,...")]
    branch_filter: Option<BranchFilter>,
    /// Sample memory loads, with their latency and where they were served
    #[arg(long, conflicts_with_all = ["branch_any", "branch_filter"])]
    mem_mode: bool,
    /// Read samples from perf's rings, as rperf does by itself without privileges
    #[arg(long)]
    no_bpf: bool,
    #[command(flatten)]
    core_types: CoreTypeArgs,
}

#[derive(clap::Args)]
pub struct CoreTypeArgs {
    /// Name a core type that the kernel does not tell apart (repeatable)
    #[arg(long = "core-type", value_name = "NAME=CPULIST")]
    core_types: Vec<CoreType>,
}

impl CoreTypeArgs {
    pub fn are_named(&self) -> bool {
        !self.core_types.is_empty()
    }

    pub fn machine(&self) -> Result<Machine> {
        let mut machine = super::this_machine()?;
        machine.name_core_types(&self.core_types)?;
        Ok(machine)
    }
}

fn frequency(text: &str) -> Result<u64> {
    let limit = || {
        explain::sysctl("perf_event_max_sample_rate").filter(|_| text.eq_ignore_ascii_case("max"))
    };
    limit().map_or_else(
        || parse::count(text.to_lowercase().trim_end_matches("hz")),
        |limit| Ok(limit as u64),
    )
}

/// perf's `dwarf,SIZE` is taken too, as rperf's stacks have no such size.
fn unwinding(text: &str) -> Result<Method> {
    let text = text.trim().to_lowercase();
    let (method, size) = text.split_once(',').unwrap_or((&text, "0"));
    match (method, size.trim().parse::<u32>()) {
        ("dwarf", Ok(_)) => Ok(Method::Rules),
        ("fp", Ok(0)) => Ok(Method::FramePointers),
        _ => anyhow::bail!("rperf finds callers by `dwarf` or `fp`"),
    }
}

impl SamplingArgs {
    pub fn payload(&self) -> Payload {
        match self.branch_filter.or(self.branch_any.then_some(BranchFilter::ANY)) {
            Some(filter) => Payload::Branches(filter),
            None if self.mem_mode => Payload::Load,
            None => Payload::Nothing,
        }
    }

    pub fn has_stacks(&self) -> bool {
        self.stacks || self.call_graph.is_some()
    }

    pub fn plan(
        &self,
        target: impl FnOnce(&Machine) -> Result<Target>,
        mut detail: Detail,
    ) -> Result<Plan> {
        let machine = self.core_types.machine()?;
        if self.has_stacks() && self.branch_filter.is_some_and(|filter| !filter.has_all_calls()) {
            return Err(usage!(
                "a branch's callers follow from the calls and returns since, which this -j leaves out; use -b with -g"
            ));
        }
        detail.extras.ranges &= self.branch_filter.is_none_or(BranchFilter::has_all_branches);
        Ok(Plan {
            events: if self.events.is_empty() {
                Vec::new()
            } else {
                machine.events(&self.events)?
            },
            rate: self.count.map(Rate::Period).or(self.frequency.map(Rate::Frequency)),
            unwinding: self.call_graph.or(self.stacks.then_some(Method::Rules)),
            default_hertz: None,
            source: if self.no_bpf { Source::Ring } else { Source::Bpf },
            payload: self.payload(),
            target: target(&machine)?,
            machine,
            detail,
            logs_bpf: false,
        })
    }
}
