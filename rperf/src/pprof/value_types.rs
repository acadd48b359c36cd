//! How events map to pprof's columns of values.

use anyhow::{Result, ensure};

use super::container::Tables;
use super::limits::{Budget, Resource};
use crate::profile::{Count, EventInfo, EventPart, Profile};

const COUNT: &str = "count";
const NANOSECONDS: &str = "nanoseconds";
const BYTES: &str = "bytes";
const MAX_FOREIGN_TYPES: usize = 512;

/// The names that pprof knows for each unit of time and size, with the unit that it becomes here.
const UNITS: [(&[&str], &str, u64); 11] = [
    (&["ns", "nanosecond"], NANOSECONDS, 1),
    (&["us", "μs", "microsecond"], NANOSECONDS, 1_000),
    (&["ms", "millisecond"], NANOSECONDS, 1_000_000),
    (&["s", "sec", "second"], NANOSECONDS, 1_000_000_000),
    (&["hr", "hour"], NANOSECONDS, 3_600_000_000_000),
    (&["b", "byte"], BYTES, 1),
    (&["kb", "kbyte", "kilobyte"], BYTES, 1 << 10),
    (&["mb", "mbyte", "megabyte"], BYTES, 1 << 20),
    (&["gb", "gbyte", "gigabyte"], BYTES, 1 << 30),
    (&["tb", "tbyte", "terabyte"], BYTES, 1 << 40),
    (&["pb", "pbyte", "petabyte"], BYTES, 1 << 50),
];

/// The name and unit of the two values of event number `index`: its samples, and its period.
///
/// A first event that is a clock gets Go's names, by which profile stores recognise a CPU profile.
pub fn of_event(index: usize, event: &EventInfo) -> [(String, &str); 2] {
    let samples = match &event.samples_name {
        Some(name) => name.clone(),
        None if index == 0 && event.name != "samples" => "samples".to_owned(),
        None => format!("{}_samples", event.name),
    };
    let period = if index == 0 && event.is_clock { "cpu" } else { &event.name };
    [(samples, COUNT), (period.to_owned(), event.unit())]
}

/// Pyroscope refuses a profile whose type has a hyphen. The metadata keeps the event's own name.
pub fn storable(name: &str) -> String {
    name.replace('-', "_")
}

/// Where an event's counts are among a sample's values.
#[derive(Clone, Copy)]
pub struct Columns {
    /// `None` if each entry stands for one sample.
    samples: Option<usize>,
    period: usize,
    /// Turns a value into the event's unit.
    scale: u64,
    /// The event that holds the negative values, once there has been one.
    negative: Option<usize>,
}

impl Columns {
    pub fn of_event(index: usize) -> Self {
        Self { samples: Some(2 * index), period: 2 * index + 1, scale: 1, negative: None }
    }

    /// A sample's count without its sign, and whether that is negative.
    #[inline]
    pub fn count(self, values: &[i64]) -> (Count, bool) {
        let value = |column: usize| values.get(column).copied().unwrap_or(0);
        let period = value(self.period);
        let samples = self.samples.map_or(period.signum(), value);
        let is_negative = period < 0 || period == 0 && samples < 0;
        let period = period.unsigned_abs().saturating_mul(self.scale);
        (Count { samples: samples.unsigned_abs(), period }, is_negative)
    }

    /// The index of the event for the negative values of `event`, which the first call adds.
    pub fn negative_event(&mut self, event: usize, profile: &mut Profile) -> usize {
        *self.negative.get_or_insert_with(|| {
            profile.note("the profile has negative values, as a difference does: they have a table of their own, and Net is a row's sum of both");
            let positive = &profile.layout.events[event];
            let renamed = |name: &String| format!("{name} (negative)");
            let part = |part: &EventPart| EventPart { name: renamed(&part.name), ..EventPart::default() };
            let negative = EventInfo {
                name: renamed(&positive.name),
                samples_name: positive.samples_name.as_ref().map(renamed),
                negative_of: Some(positive.name.clone()),
                parts: positive.parts.iter().map(|it| it.as_ref().map(part)).collect(),
                ..positive.clone()
            };
            profile.layout.events.push(negative);
            profile.layout.events.len() - 1
        })
    }
}

fn foreign_event(
    types: &[(&str, &str)],
    samples: Option<usize>,
    period: usize,
) -> (EventInfo, Columns) {
    let (name, unit) = types[period];
    let lower = unit.to_lowercase();
    let singular =
        lower.strip_suffix('s').filter(|rest| rest.len() > 1 && *rest != "μ").unwrap_or(&lower);
    let known = UNITS.iter().find(|(names, ..)| names.contains(&singular));
    let (unit, scale) = known.map_or((unit, 1), |&(_, unit, scale)| (unit, scale));
    let event = EventInfo {
        name: name.to_owned(),
        is_clock: unit == NANOSECONDS
            && ["cpu", "task-clock"].iter().any(|it| name.to_lowercase().starts_with(it)),
        unit: Some(unit.to_owned()),
        samples_name: samples.filter(|&column| column != period).map(|it| types[it].0.to_owned()),
        parts: vec![Some(EventPart { name: name.to_owned(), ..EventPart::default() })],
        ..EventInfo::default()
    };
    (event, Columns { samples, period, scale, negative: None })
}

/// The events of another tool's profile, first the one that pprof shows by default. A count and the
/// quantity after it, such as Go's `samples` and `cpu` or `alloc_objects` and `alloc_space`, are one.
pub fn foreign_events(tables: &Tables, budget: &mut Budget) -> Result<Vec<(EventInfo, Columns)>> {
    let types =
        tables.sample_types.iter().map(|it| (tables.string(it.name), tables.string(it.unit)));
    let types: Vec<_> = types.collect();
    ensure!(types.len() <= MAX_FOREIGN_TYPES, "it has over {MAX_FOREIGN_TYPES} kinds of value");
    // An event holds its names several times.
    types.iter().try_for_each(|(name, unit)| {
        budget.spend(Resource::TextBytes, 4 * (name.len() + unit.len()))
    })?;
    let named = Some(tables.string(tables.header.default_sample_type)).filter(|it| !it.is_empty());
    let default =
        types.iter().position(|(name, _)| Some(*name) == named).unwrap_or(types.len() - 1);
    let (mut events, mut column) = (Vec::new(), 0);
    while let Some(&(name, unit)) = types.get(column) {
        let is_pair = unit == COUNT
            && column != default
            && types
                .get(column + 1)
                .is_some_and(|next| name.ends_with("samples") || next.1 != COUNT);
        let period = column + usize::from(is_pair);
        let event = foreign_event(&types, (unit == COUNT).then_some(column), period);
        events.insert(if period == default { 0 } else { events.len() }, event);
        column = period + 1;
    }
    Ok(events)
}
