//! Settles which events are sampled, in which form and how often, by asking the kernel.

use anyhow::Result;
use rperf_common::config::MAX_EVENTS;

use super::explain;
use super::plan::{Payload, Plan, Scope};
use crate::machine::{Encoding, Event, Machine, Modifiers, Rate};
use crate::profile::Layout;
use crate::sys::perf::{self, Attr, PerfEvent, Subject, abi};
use crate::usage;

const DEFAULT_HERTZ: u64 = 4000;
/// The kernel's clock events fire no more often than this, whatever period they report.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;

/// An event as it will be opened: one set of attributes for each of its encodings.
pub struct Chosen {
    pub event: Event,
    pub rate: Rate,
    pub attrs: Vec<Attr>,
    /// For each encoding, an event that is opened only to lead it.
    pub leaders: Vec<Option<Attr>>,
}

/// Whether samples come so rarely that rperf need not hurry to finish their stacks.
pub fn are_slow(events: &[Chosen]) -> bool {
    events.iter().all(|chosen| matches!(chosen.rate, Rate::Frequency(..=100)))
}

pub fn choose(plan: &Plan, notes: &mut Vec<String>) -> Result<Vec<Chosen>> {
    let with_rate = |events: Vec<Event>, hertz, notes: &mut Vec<String>| -> Result<Vec<Chosen>> {
        let each = |event: Event| {
            let rate = allowed_rate(
                &event,
                event.rate.or(plan.rate).unwrap_or(Rate::Frequency(hertz)),
                notes,
            );
            try_encodings(event, rate, plan)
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
        return with_rate(plan.events.clone(), DEFAULT_HERTZ, notes);
    }
    let named = |names: &str| plan.machine.events(&[names.to_owned()]);
    match plan.payload {
        Payload::Nothing => {}
        Payload::Load => return with_rate(plan.machine.load_events()?, DEFAULT_HERTZ, notes),
        Payload::Branches(filter) if !plan.machine.has_core_pmu() => {
            return Err(filter.refusal(&plan.machine, "cycles", false));
        }
        Payload::Branches(_) => return with_rate(named("cycles")?, DEFAULT_HERTZ, notes),
    }
    // Cycles alone cannot tell a slow loop from a loop on a slow core.
    let (names, hertz) = if plan.machine.core_types.len() > 1 {
        ("cycles,instructions", DEFAULT_HERTZ / 2)
    } else {
        ("cycles", DEFAULT_HERTZ)
    };
    let hardware = plan.machine.has_core_pmu().then(|| with_rate(named(names)?, hertz, notes));
    hardware.and_then(Result::ok).map(Ok).unwrap_or_else(|| {
        notes.push("no hardware PMU: sampling cpu-clock, not cycles".to_owned());
        with_rate(named("cpu-clock")?, DEFAULT_HERTZ, notes)
    })
}

fn allowed_rate(event: &Event, rate: Rate, notes: &mut Vec<String>) -> Rate {
    let limit =
        explain::sysctl("perf_event_max_sample_rate").map_or(u64::MAX, |limit| limit as u64);
    match rate {
        Rate::Frequency(hertz) if hertz > limit => {
            notes.push(format!(
                "sampling at {limit} Hz, the most that kernel.perf_event_max_sample_rate allows"
            ));
            Rate::Frequency(limit)
        }
        Rate::Period(period) if event.is_clock && period < SHORTEST_CLOCK_PERIOD => {
            notes.push(format!(
                "sampling {} every {SHORTEST_CLOCK_PERIOD} ns, its shortest period",
                event.name
            ));
            Rate::Period(SHORTEST_CLOCK_PERIOD)
        }
        _ => rate,
    }
}

/// Keeps the encodings that the kernel accepts: a generic event can be missing on one core type.
fn try_encodings(mut event: Event, rate: Rate, plan: &Plan) -> Result<Chosen> {
    let filter = if let Payload::Branches(filter) = plan.payload { Some(filter) } else { None };
    if let Some(filter) = filter.filter(|_| event.is_software) {
        return Err(filter.refusal(&plan.machine, &event.name, true));
    }
    let (mut attrs, mut leaders, mut refusal) = (Vec::new(), Vec::new(), None);
    for encoding in std::mem::take(&mut event.encodings) {
        let needs_leader = plan.payload == Payload::Load && event.group.is_none();
        let leader = needs_leader.then(|| plan.machine.auxiliary_leader(&encoding)).flatten();
        let modifiers = Modifiers { max_precise: false, precise: 0, ..event.modifiers };
        let leader = leader.map(|leader| perf::attr(&leader, &modifiers));
        match accepted_attr(&event, &encoding, leader, rate, plan) {
            Ok(attr) => {
                attrs.push(attr);
                leaders.push(leader);
                event.encodings.push(encoding);
            }
            Err(error) if explain::is_unsupported(&error) => refusal = Some(error),
            Err(error) => return Err(explain::event(&event.name, &error)),
        }
    }
    match refusal {
        Some(error) if attrs.is_empty() => Err(match filter {
            Some(filter) => filter.refusal(&plan.machine, &event.name, false),
            None => explain::event(&event.name, &error),
        }),
        _ => Ok(Chosen { event, rate, attrs, leaders }),
    }
}

fn accepted_attr(
    event: &Event,
    encoding: &Encoding,
    leader: Option<Attr>,
    rate: Rate,
    plan: &Plan,
) -> std::io::Result<Attr> {
    let mut attr = perf::attr(encoding, &event.modifiers);
    match rate {
        Rate::Period(period) => attr.sample_period = period,
        Rate::Frequency(hertz) => {
            attr.set_freq(1);
            attr.sample_freq = hertz;
        }
    }
    // Keeps Intel's large PEBS off, which would deliver samples without running the program.
    attr.wakeup_events = 1;
    if plan.unwinding.is_some() && attr.precise_ip() > 0 {
        // Without this, a program that asks for the kernel's stack cannot attach to a precise event.
        attr.sample_type |= u64::from(perf::abi::PERF_SAMPLE_CALLCHAIN);
    }
    let with_types = u64::from(abi::PERF_SAMPLE_BRANCH_TYPE_SAVE);
    attr.sample_type |= u64::from(match plan.payload {
        Payload::Nothing => 0,
        Payload::Branches(filter) => {
            attr.branch_sample_type = filter.0 | with_types;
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
    let follows_tasks = matches!(plan.target.scope, Scope::Command | Scope::Tasks { .. });
    let subject = if follows_tasks { Subject::Thread(0) } else { Subject::Everyone };
    let leader = leader.map(|leader| PerfEvent::open(&leader, subject, cpu, None)).transpose()?;
    loop {
        match PerfEvent::open(&attr, subject, cpu, leader.as_ref()) {
            Err(_) if event.modifiers.max_precise && attr.precise_ip() > 0 => {
                attr.set_precise_ip(attr.precise_ip() - 1)
            }
            // POWER and AMD's BRS refuse to tell types.
            Err(_) if attr.branch_sample_type & with_types != 0 => {
                attr.branch_sample_type ^= with_types
            }
            result => return result.map(|_| attr),
        }
    }
}

pub fn layout(machine: &Machine, chosen: &[Chosen]) -> Layout {
    let events = chosen.iter().map(|chosen| (&chosen.event, Some(chosen.rate)));
    Layout::live(&machine.core_types, &machine.online, events)
}
