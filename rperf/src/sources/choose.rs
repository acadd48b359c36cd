//! Settles which events are sampled, in which form and how often, by asking the kernel.

use anyhow::{Result, anyhow};
use rperf_common::config::MAX_EVENTS;
use rperf_common::unwind::Method;

use super::plan::{Payload, Plan};
use super::{Accounts, rate, ring};
use crate::machine::{Encoding, Event, Modifiers, Rate};
use crate::profile::{Layout, Precision, Unit};
use crate::sys::explain;
use crate::sys::perf::{self, Attr, PerfEvent, Subject, abi};
use crate::usage;

/// The kernel's clock events fire no more often than this, whatever period they report.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;

/// AMD's IBS counts in sixteens.
const IBS_PERIOD_STEP: u64 = 16;

/// An event as it will be opened.
#[derive(Clone)]
pub struct Chosen {
    pub event: Event,
    pub(super) rate: Rate,
    fixed_period: Option<u64>,
    /// The PMU takes only periods that are multiples of this.
    period_step: u64,
    /// The kernel's limit when the run began.
    max_hertz: u64,
    /// If the user left the frequency to rperf: the number of events that share the default one.
    sharers: Option<u64>,
    /// For each encoding: its attributes but for the rate, and an event that is opened only to lead it.
    accepted: Vec<(Attr, Option<Attr>)>,
}

impl Chosen {
    /// `None` if the kernel varies it to reach a frequency.
    pub fn fixed_period(&self) -> Option<u64> {
        self.fixed_period
    }

    /// Whether it can come near the kernel's limit on the rate.
    pub fn may_be_throttled(&self) -> bool {
        /// More than any core counts of anything in a second.
        const MOST_EVENTS: u64 = 50_000_000_000;
        match (self.fixed_period, self.rate) {
            (Some(period), _) if self.event.is_clock => {
                2 * (1_000_000_000 / period) > self.max_hertz
            }
            _ if self.event.is_software => false,
            (Some(period), _) => MOST_EVENTS / period > self.max_hertz,
            (None, Rate::Frequency(hertz) | Rate::Period(hertz)) => 2 * hertz > self.max_hertz,
        }
    }

    /// Attributes that count all that `attr` is to sample, if throttling could stop its own counter.
    pub fn counting_attr(&self, mut attr: Attr) -> Option<Attr> {
        (attr.sample_period, attr.sample_type, attr.branch_sample_type) = (0, 0, 0);
        (attr.sample_regs_user, attr.sample_stack_user) = (0, 0);
        [Attr::set_freq, Attr::set_precise_ip, Attr::set_pinned]
            .iter()
            .for_each(|set| set(&mut attr, 0));
        (!self.event.is_software && self.may_be_throttled()).then_some(attr)
    }

    pub fn set_rate(&mut self, rate: Rate) {
        self.rate = rate;
        self.fixed_period = match rate {
            Rate::Period(period) => Some(period.next_multiple_of(self.period_step)),
            Rate::Frequency(_) if !self.event.is_clock => None,
            Rate::Frequency(hertz) if self.sharers.is_some() => {
                Some(rate::period_out_of_step(hertz))
            }
            Rate::Frequency(hertz) => Some(1_000_000_000 / hertz),
        };
    }

    fn effective_rate(&self) -> Rate {
        match (self.rate, self.fixed_period) {
            (Rate::Period(_), Some(period)) => Rate::Period(period),
            (rate, _) => rate,
        }
    }

    pub fn has_default_frequency(&self) -> bool {
        self.sharers.is_some()
    }

    /// Its rate when the default one is `hertz`.
    pub fn rate_at(&self, hertz: u64) -> Rate {
        let share = |sharers: u64| rate::prime_below((hertz / sharers).min(self.max_hertz));
        self.sharers.map(share).map_or(self.rate, Rate::Frequency)
    }

    pub fn attrs(&self) -> impl Iterator<Item = (Attr, Option<Attr>)> {
        self.accepted.iter().map(|&(attr, leader)| (self.with_rate(attr), leader))
    }

    fn with_rate(&self, mut attr: Attr) -> Attr {
        let (Rate::Frequency(number) | Rate::Period(number), period) =
            (self.rate, self.fixed_period());
        attr.set_freq(period.is_none().into());
        attr.sample_period = period.unwrap_or(number);
        attr
    }
}

/// `ring` is for a run without BPF.
pub fn choose(
    plan: &Plan,
    ring: Option<&ring::Limits>,
    accounts: &mut Accounts,
) -> Result<Vec<Chosen>> {
    // A ring has room for only a few copies of a stack.
    let has_dumps = ring.is_some() && plan.unwinding == Some(Method::Rules);
    let bursty_period = if has_dumps { 509 } else { 1 };
    let first_hertz = plan.first_hertz();
    let max_hertz =
        explain::sysctl("perf_event_max_sample_rate").map_or(u64::MAX, |limit| limit as u64);
    let with_rate = |events: Vec<Event>, sharers, accounts: &mut Accounts| -> Result<Vec<Chosen>> {
        let each = |event: Event| {
            // To reach a frequency, the kernel guesses each period from the events before. Page faults
            // and context switches come in bursts that make it guess wildly, and are few enough to count.
            let is_bursty = event.is_software && !event.is_clock;
            let asked =
                event.rate.or(plan.rate).or(is_bursty.then_some(Rate::Period(bursty_period)));
            let wanted = asked.unwrap_or(Rate::Frequency(first_hertz));
            let rate = allowed_rate(&event, wanted, max_hertz, accounts);
            let (sharers, accepted) = (asked.is_none().then_some(sharers), Vec::new());
            let mut chosen = Chosen {
                event,
                rate,
                fixed_period: None,
                period_step: 1,
                max_hertz,
                sharers,
                accepted,
            };
            chosen.set_rate(chosen.rate_at(first_hertz));
            try_periods(chosen, plan, ring)
        };
        events.into_iter().map(each).collect()
    };
    if plan.events.len() > MAX_EVENTS {
        return Err(usage!(
            "{} events are too many; rperf samples at most {MAX_EVENTS} at once",
            plan.events.len()
        ));
    }
    if !plan.events.is_empty() {
        return with_rate(plan.events.clone(), 1, accounts);
    }
    let named = |names: &str| plan.machine.events(&[names.to_owned()]);
    match plan.payload {
        // Only a clock can tell how much time went to a kernel that cannot be sampled.
        Payload::Nothing if ring.is_some_and(|ring| ring.hides_kernel) => {
            return with_rate(named("cpu-clock")?, 1, accounts);
        }
        Payload::Nothing => {}
        Payload::Load => return with_rate(plan.machine.load_events()?, 1, accounts),
        Payload::Branches(filter) if !plan.machine.has_core_pmu() => {
            return Err(filter.refusal(&plan.machine, "cycles", None));
        }
        Payload::Branches(_) => {
            return with_rate(plan.machine.branch_events(plan.rate)?, 1, accounts);
        }
    }
    // Cycles alone cannot tell a slow loop from a loop on a slow core.
    let (names, sharers) = match plan.machine.core_types.len() {
        1 => ("cycles", 1),
        _ => ("cycles,instructions", 2),
    };
    match plan.machine.has_core_pmu().then(|| with_rate(named(names)?, sharers, accounts)) {
        Some(Ok(hardware)) => return Ok(hardware),
        Some(Err(why)) => accounts.note(&format!("sampling cpu-clock, not cycles: {why:#}")),
        None => accounts.note("no hardware PMU: sampling cpu-clock, not cycles"),
    }
    with_rate(named("cpu-clock")?, 1, accounts)
}

fn allowed_rate(event: &Event, rate: Rate, limit: u64, accounts: &mut Accounts) -> Rate {
    match rate {
        Rate::Frequency(hertz) if hertz > limit => {
            accounts.note(&format!(
                "sampling at {limit} Hz, the most that kernel.perf_event_max_sample_rate allows"
            ));
            Rate::Frequency(limit)
        }
        Rate::Period(period) if event.is_clock && period < SHORTEST_CLOCK_PERIOD => {
            accounts.note(&format!(
                "sampling {} every {SHORTEST_CLOCK_PERIOD} ns, its shortest period",
                event.name
            ));
            Rate::Period(SHORTEST_CLOCK_PERIOD)
        }
        _ => rate,
    }
}

/// On AMD a precise event is sampled by IBS, which refuses most periods.
fn try_periods(chosen: Chosen, plan: &Plan, ring: Option<&ring::Limits>) -> Result<Chosen> {
    let mut rounded = Chosen { period_step: IBS_PERIOD_STEP, ..chosen.clone() };
    rounded.set_rate(chosen.rate);
    if rounded.fixed_period == chosen.fixed_period || chosen.event.is_software {
        return try_encodings(chosen, plan, ring);
    }
    let precision = |it: &Chosen| it.attrs().map(|(attr, _)| attr.precise_ip()).max();
    match (try_encodings(chosen, plan, ring), try_encodings(rounded, plan, ring)) {
        (Ok(exact), Ok(rounded)) if precision(&rounded) > precision(&exact) => Ok(rounded),
        (Err(_), Ok(rounded)) => Ok(rounded),
        (exact, _) => exact,
    }
}

/// Keeps the encodings that the kernel accepts: a generic event can be missing on one core type.
fn try_encodings(mut chosen: Chosen, plan: &Plan, ring: Option<&ring::Limits>) -> Result<Chosen> {
    ring.map(|ring| ring.restrict(&mut chosen.event)).transpose()?;
    let (event, encodings) = (chosen.event.clone(), std::mem::take(&mut chosen.event.encodings));
    let filter = if let Payload::Branches(filter) = plan.payload { Some(filter) } else { None };
    if let Some(filter) = filter.filter(|_| event.is_software) {
        return Err(filter.refusal(&plan.machine, &event.name, None));
    }
    let mut refusal = None;
    for encoding in encodings {
        let needs_leader = plan.payload == Payload::Load && event.group.is_none();
        let leader = needs_leader.then(|| plan.machine.auxiliary_leader(&encoding)).flatten();
        let modifiers = Modifiers { max_precise: false, precise: 0, ..event.modifiers };
        let leader = leader.map(|leader| perf::attr(&leader, &modifiers));
        match accepted_attr(&chosen, &encoding, leader, plan, ring) {
            Ok(attr) => {
                chosen.accepted.push((attr, leader));
                chosen.event.encodings.push(encoding);
            }
            Err(error) if explain::is_unsupported(&error) => refusal = Some(error),
            Err(error) => return Err(explain::event(&event.name, &error)),
        }
    }
    match refusal {
        Some(error) if chosen.accepted.is_empty() => Err(match filter {
            Some(filter) => filter.refusal(&plan.machine, &event.name, Some(&error)),
            None if event.samples_every_op() && plan.follows_threads() => anyhow!(
                "cannot open the event {} ({error}): before Linux 6.2 IBS cannot follow a thread; sample a process or a cgroup, with BPF",
                event.name
            ),
            None => explain::event(&event.name, &error),
        }),
        _ => Ok(chosen),
    }
}

fn accepted_attr(
    chosen: &Chosen,
    encoding: &Encoding,
    leader: Option<Attr>,
    plan: &Plan,
    ring: Option<&ring::Limits>,
) -> std::io::Result<Attr> {
    let event = &chosen.event;
    let mut attr = chosen.with_rate(perf::attr(encoding, &event.modifiers));
    if let Some(ring) = ring {
        ring.ask_for_samples(&mut attr, chosen, plan);
    } else {
        // The program leaves out the idle task itself, so that its samples can be accounted for.
        attr.set_exclude_idle(0);
        // Keeps Intel's large PEBS off, which would deliver samples without running the program.
        attr.wakeup_events = 1;
        if plan.unwinding.is_some() && attr.precise_ip() > 0 {
            // Without this, a program that asks for the kernel's stack cannot attach to a precise event.
            attr.sample_type |= u64::from(abi::PERF_SAMPLE_CALLCHAIN);
        }
        if cfg!(target_arch = "powerpc64") {
            // Only then does the kernel read the sampled instruction's address from the PMU.
            attr.sample_type |= u64::from(abi::PERF_SAMPLE_IP);
        }
    }
    attr.sample_type |= u64::from(match plan.payload {
        Payload::Nothing => 0,
        Payload::Branches(filter) => {
            attr.branch_sample_type = filter.0 | u64::from(abi::PERF_SAMPLE_BRANCH_TYPE_SAVE);
            abi::PERF_SAMPLE_BRANCH_STACK
        }
        Payload::Load => {
            abi::PERF_SAMPLE_DATA_SRC | abi::PERF_SAMPLE_WEIGHT_STRUCT | abi::PERF_SAMPLE_ADDR
        }
    });
    let cpu = plan
        .machine
        .online
        .iter()
        .find(|&cpu| encoding.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu)));
    if event.is_software || cpu.is_none() {
        return Ok(attr);
    }
    let subject = if plan.follows_threads() { Subject::Thread(0) } else { Subject::Everyone };
    let leader = leader.map(|leader| PerfEvent::open(&leader, subject, cpu, None)).transpose()?;
    let open = |attr: &Attr| PerfEvent::open(attr, subject, cpu, leader.as_ref());
    perf::open_best(attr, &event.modifiers, open).map(|(attr, _)| attr)
}

pub fn layout(plan: &Plan, chosen: &[Chosen]) -> Layout {
    let events = chosen.iter().map(|chosen| (&chosen.event, Some(chosen.effective_rate())));
    Layout {
        has_stacks: plan.unwinding.is_some(),
        has_unchecked_stacks: plan.unwinding == Some(Method::KernelHelper),
        has_branches: plan.payload.unit() == Unit::Branches,
        has_ranges: plan.payload.unit() == Unit::Branches && plan.detail.extras.ranges,
        has_extra_stacks: plan.unwinding.is_some()
            && plan.payload != Payload::Nothing
            && plan.detail.extras.callers,
        has_loads: plan.payload.unit() == Unit::Loads,
        has_instructions: plan.detail.precision == Precision::Instruction,
        lacks_instructions: plan.detail.precision < Precision::Instruction,
        ..Layout::live(&plan.machine.core_types, &plan.machine.online, events)
    }
}
