//! The rows that every form prints, from the tallies of one or more runs.

use std::time::Duration;

use super::derived::{self, Figure, Style};
use super::plan::{ELAPSED, SYSTEM, Split, USER};
use super::tally::{Count, Mean};
use super::{Plan, Tally};
use crate::machine::topdown::CATEGORIES;
use crate::machine::{CoreType, Event, adds_up_across_core_types, generic_event_name};
use crate::profile::{Layout, Slice};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    NotSupported,
    NotCounted,
    Counted(Mean),
}

/// An event's count in some places.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measure {
    pub value: Value,
    /// Nanoseconds on a counter.
    pub running: u64,
    /// The share of the target's time in these places for which that was.
    pub percent_running: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub name: String,
    pub cgroup: Option<String>,
    pub cpu: Option<String>,
    pub core_type: Option<String>,
    pub unit: String,
    pub decimals: usize,
    pub measure: Measure,
    pub figure: Option<Figure>,
    /// A merged row's part on each core type.
    pub parts: Vec<(String, Measure)>,
}

/// The target's time on one core type.
#[derive(Clone, Debug, PartialEq)]
pub struct Stay {
    pub core_type: String,
    pub cgroup: Option<String>,
    pub seconds: f64,
    pub percent: f64,
}

/// What became of one core type's pipeline slots.
pub struct Breakdown {
    pub core_type: String,
    pub cgroup: Option<String>,
    /// In percent, for each of the first [`CATEGORIES`]; else the reason why there are none.
    pub shares: Result<Vec<f64>, Value>,
    /// Of the group of its events.
    pub measure: Measure,
}

pub struct Report {
    pub topdown: Vec<Breakdown>,
    pub runs: usize,
    pub rows: Vec<Row>,
    /// In seconds, as are the command's user and system time.
    pub elapsed: Mean,
    pub cpu_times: Option<[Duration; 2]>,
    pub stays: Vec<Stay>,
    /// What a reader must know to understand the rows.
    pub notes: Vec<String>,
}

/// One cgroup's part of the tallies.
struct Section<'a> {
    plan: &'a Plan,
    tallies: &'a [Tally],
    cgroup: usize,
    /// Each event's usual name, if it is a generic one.
    generic_names: &'a [Option<&'static str>],
    elapsed: Mean,
}

impl Report {
    /// Scripts know perf's rows, so those `for_scripts` split only what perf splits, unless the user
    /// has named core types.
    pub fn new(plan: &Plan, tallies: &[Tally], for_scripts: bool) -> Self {
        let elapsed =
            Mean::of(tallies.iter().map(|tally| tally.elapsed.as_secs_f64())).unwrap_or_default();
        let generic_names: Vec<_> =
            plan.events.iter().map(|event| generic_event_name(&event.name)).collect();
        let layout = plan.layout();
        let (mut rows, mut stays, mut topdown) = (Vec::new(), Vec::new(), Vec::new());
        let asked_for = plan.topdown.first().map_or(plan.events.len(), |group| group.events.start);
        for cgroup in 0..plan.cgroups.len().max(1) {
            let section = Section { plan, tallies, cgroup, generic_names: &generic_names, elapsed };
            rows.extend((0..asked_for).flat_map(|event| section.rows(&layout, event, for_scripts)));
            stays.extend(section.stays());
            let places = (0..plan.places.len()).filter(|_| !plan.topdown.is_empty());
            topdown.extend(places.map(|place| section.breakdown(place)));
        }
        let cpu_times = tallies.last().and_then(|tally| tally.cpu_times);
        let notes = notes(plan, &rows);
        if for_scripts {
            rows.extend(topdown.iter().flat_map(|it| it.rows(plan.places.len() > 1)));
        }
        Self { runs: tallies.len(), topdown, notes, rows, elapsed, cpu_times, stays }
    }
}

impl Breakdown {
    /// A row for each category, with the name of perf's metric as its figure's unit.
    fn rows(&self, is_hybrid: bool) -> impl Iterator<Item = Row> {
        const METRICS: [&str; CATEGORIES.len()] = [
            "%  tma_retiring",
            "%  tma_bad_speculation",
            "%  tma_frontend_bound",
            "%  tma_backend_bound",
            "%  smt_contention",
        ];
        (0..self.shares.as_ref().map_or(4, Vec::len)).map(move |index| {
            let (share, name) = (self.shares.as_ref().map(|all| all[index]), CATEGORIES[index]);
            let value =
                share.map_or_else(|why| *why, |value| Value::Counted(Mean { value, error: 0.0 }));
            Row {
                name: if is_hybrid {
                    format!("{}/{name}/", self.core_type)
                } else {
                    name.to_owned()
                },
                cgroup: self.cgroup.clone(),
                cpu: None,
                core_type: is_hybrid.then(|| self.core_type.clone()),
                unit: "%".to_owned(),
                decimals: 2,
                measure: Measure { value, ..self.measure },
                figure: share.ok().map(|value| Figure {
                    value,
                    unit: METRICS[index],
                    style: Style::Percent,
                }),
                parts: Vec::new(),
            }
        })
    }
}

fn notes(plan: &Plan, rows: &[Row]) -> Vec<String> {
    let mut notes = Vec::new();
    if plan.is_user_code_only {
        notes.push(
            "`:u` leaves out the kernel, where tasks switch and migrate; sudo counts it too."
                .to_owned(),
        );
    }
    for row in rows.iter().filter(|row| row.cgroup.as_ref() == plan.cgroups.first()) {
        let names: Vec<&str> = row.parts.iter().map(|(name, _)| name.as_str()).collect();
        if (1..plan.places.len()).contains(&names.len()) {
            notes.push(format!("{} is counted only on {}.", row.name, names.join(" and ")));
        }
        if names.len() > 1 && !adds_up_across_core_types(&row.name) {
            notes.push(format!(
                "{} means different things on each core type; its total mixes them.",
                row.name
            ));
        }
    }
    notes
}

impl Section<'_> {
    fn rows(&self, layout: &Layout, index: usize, for_scripts: bool) -> Vec<Row> {
        let Plan { events, split, merge, .. } = self.plan;
        let event = &events[index];
        let is_whole_in_perf = for_scripts && !event.is_named_by_pmu && *split == Split::CoreTypes;
        let merge =
            *split != Split::Cpus && (*merge || is_whole_in_perf || self.plan.is_uncore(event));
        let mut slices = layout.slices(&layout.events[index], merge);
        if slices.is_empty() {
            slices.push(Slice {
                name: event.name.clone(),
                core_type: None,
                core_types: Vec::new(),
            });
        }
        let rows = slices.into_iter().map(|slice| self.row(index, slice));
        let is_optional = self.plan.is_optional(event);
        rows.filter(|row| !is_optional || row.measure.value != Value::NotSupported).collect()
    }

    fn row(&self, index: usize, Slice { name, core_type, core_types: places }: Slice) -> Row {
        let event = &self.plan.events[index];
        let (factor, unit) = match &event.scale {
            Some((factor, unit)) => (*factor, unit.as_str()),
            None if event.is_clock => (1e-6, "msec"),
            None => (1.0, if event.encodings.is_empty() { "ns" } else { "" }),
        };
        let in_unit = |places: &[usize]| match self.measure(index, places) {
            measure @ Measure { value: Value::Counted(mean), .. } => {
                Measure { value: Value::Counted(mean.times(factor)), ..measure }
            }
            measure => measure,
        };
        let name_of = |place: usize| self.plan.places[place].name.clone();
        let is_per_cpu = self.plan.split == Split::Cpus;
        let is_uncore = self.plan.is_uncore(event);
        let is_merged = core_type.is_none() && self.plan.places.len() > 1 && !is_uncore;
        let parts =
            places.iter().filter(|_| is_merged).map(|&place| (name_of(place), in_unit(&[place])));
        let core_type = core_type.filter(|_| !is_per_cpu).map(name_of);
        Row {
            name: match &core_type {
                Some(core_type) => self.name_on(event, name, core_type),
                None => name,
            },
            cgroup: self.plan.cgroups.get(self.cgroup).cloned(),
            cpu: is_per_cpu.then(|| name_of(places.first().copied().unwrap_or(0))),
            core_type,
            unit: unit.to_owned(),
            decimals: if factor.fract() == 0.0 { 0 } else { 2 },
            measure: in_unit(&places),
            figure: if is_uncore { None } else { self.figure(index, &places) },
            parts: parts.filter(|(_, part)| part.value != Value::NotSupported).collect(),
        }
    }

    /// perf's name for a row, unless that would not tell it from the event's other rows.
    fn name_on(&self, event: &Event, perfs: String, core_type: &str) -> String {
        if event.is_named_by_pmu && self.plan.split == Split::CoreTypes {
            perfs
        } else if event.name.contains('/') {
            format!("{} [{core_type}]", event.name)
        } else {
            event.name_within(core_type)
        }
    }

    fn count(&self, tally: &Tally, event: usize, places: &[usize]) -> Option<Count> {
        if self.plan.events[event].encodings.is_empty() {
            let time = match self.plan.events[event].name.as_str() {
                ELAPSED => Some(tally.elapsed),
                USER => tally.cpu_times.map(|[user, _]| user),
                SYSTEM => tally.cpu_times.map(|[_, system]| system),
                _ => None,
            };
            let nanoseconds = time?.as_nanos() as u64;
            return Some(Count {
                value: nanoseconds as f64,
                running: nanoseconds,
                wanted: nanoseconds,
            });
        }
        let counts = &tally.counts[self.cgroup][event];
        places.iter().filter_map(|&place| counts[place]).reduce(|sum, count| sum + count)
    }

    fn measure(&self, event: usize, places: &[usize]) -> Measure {
        let counts = || self.tallies.iter().filter_map(|tally| self.count(tally, event, places));
        let total = counts().fold(Count::default(), |sum, count| sum + count);
        let value =
            match Mean::of(counts().filter(|count| !count.is_missed()).map(|count| count.value)) {
                Some(mean) => Value::Counted(mean),
                None if total.is_missed() || self.plan.events[event].encodings.is_empty() => {
                    Value::NotCounted
                }
                None if places.is_empty() => Value::NotCounted,
                None => Value::NotSupported,
            };
        let share =
            if total.wanted == 0 { 1.0 } else { total.running as f64 / total.wanted as f64 };
        let running = total.running / self.tallies.len().max(1) as u64;
        Measure { value, running, percent_running: 100.0 * share }
    }

    /// Divides only counts from the same places: those in which this event was counted.
    fn figure(&self, index: usize, places: &[usize]) -> Option<Figure> {
        let count = |event, places: &[usize]| match self.measure(event, places).value {
            Value::Counted(mean) => Some(mean.value),
            _ => None,
        };
        let places: Vec<usize> =
            places.iter().copied().filter(|&place| count(index, &[place]).is_some()).collect();
        if places.is_empty() {
            return None;
        }
        let rings = |event: &Event| (event.modifiers.exclude_user, event.modifiers.exclude_kernel);
        let events = &self.plan.events;
        let count_of = |name: &str| {
            let named = (0..events.len()).filter(|&other| self.generic_names[other] == Some(name));
            let alike = named.filter(|&other| {
                events[other].is_clock || rings(&events[other]) == rings(&events[index])
            });
            let complete =
                alike.filter(|&other| places.iter().all(|&place| count(other, &[place]).is_some()));
            // Members of one group were on the counters at the same moments.
            count(
                complete.min_by_key(|&other| events[other].group != events[index].group)?,
                &places,
            )
        };
        derived::figure(
            self.generic_names[index],
            count(index, &places)?,
            self.elapsed.value * 1e9,
            count_of,
        )
    }

    fn breakdown(&self, place: usize) -> Breakdown {
        let CoreType { name, cpus } = &self.plan.places[place];
        let group = self.plan.topdown.iter().find(|it| !it.cpus.intersection(cpus).is_empty());
        let events = group.into_iter().flat_map(|group| group.events.clone());
        let measures = Vec::from_iter(events.map(|event| self.measure(event, &[place])));
        let count = |measure: &Measure| match measure.value {
            Value::Counted(mean) => Ok(mean.value),
            why => Err(why),
        };
        let shares = || {
            let formula = group.ok_or(Value::NotSupported)?.formula;
            let counts = measures.iter().map(count).collect::<Result<Vec<_>, _>>()?;
            let shares = formula.shares(&counts).ok_or(Value::NotCounted)?;
            Ok(shares.into_iter().map(|share| 100.0 * share).collect())
        };
        let absent = Measure { value: Value::NotSupported, running: 0, percent_running: 100.0 };
        Breakdown {
            core_type: name.clone(),
            cgroup: self.plan.cgroups.get(self.cgroup).cloned(),
            shares: shares(),
            measure: measures.first().copied().unwrap_or(absent),
        }
    }

    fn stays(&self) -> Vec<Stay> {
        if self.plan.split == Split::Cpus || self.plan.places.len() < 2 {
            return Vec::new();
        }
        let seconds_in = |place: usize| {
            let times = self.tallies.iter().filter_map(|tally| tally.times.get(self.cgroup));
            Mean::of(times.map(|times| times[place] as f64 / 1e9)).map(|mean| mean.value)
        };
        let seconds: Vec<f64> = (0..self.plan.places.len()).filter_map(seconds_in).collect();
        let total = seconds.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let stays = self.plan.places.iter().zip(seconds).map(|(place, seconds)| Stay {
            core_type: place.name.clone(),
            cgroup: self.plan.cgroups.get(self.cgroup).cloned(),
            seconds,
            percent: 100.0 * (seconds / total),
        });
        stays.collect()
    }
}

impl Value {
    /// The number as `digits` writes it, or why there is none.
    pub fn words(self, digits: impl FnOnce(f64) -> String) -> String {
        match self {
            Self::NotSupported => "<not supported>".to_owned(),
            Self::NotCounted => "<not counted>".to_owned(),
            Self::Counted(mean) => digits(mean.value),
        }
    }

    pub fn mean(self) -> Mean {
        if let Self::Counted(mean) = self { mean } else { Mean::default() }
    }
}
