//! How events map to pprof's columns of values.

use anyhow::{Result, ensure};

use crate::profile::{Count, EventInfo, EventPart};

const COUNT: &str = "count";
const NANOSECONDS: &str = "nanoseconds";

/// The name and unit of the two values of event number `index`: its samples, and its period.
///
/// A first event that is a clock gets Go's names, by which profile stores recognise a CPU profile.
pub fn of_event(index: usize, event: &EventInfo) -> [(String, &'static str); 2] {
    let samples = if index == 0 { "samples".to_owned() } else { format!("{}_samples", event.name) };
    let period = if index == 0 && event.is_clock { "cpu" } else { &event.name };
    [(samples, COUNT), (period.to_owned(), if event.is_clock { NANOSECONDS } else { COUNT })]
}

/// Where an event's counts are among a sample's values.
#[derive(Clone, Copy)]
pub struct Columns {
    /// `None` if each entry stands for one sample.
    samples: Option<usize>,
    period: usize,
}

impl Columns {
    pub fn of_event(index: usize) -> Self {
        Self { samples: Some(2 * index), period: 2 * index + 1 }
    }

    pub fn count(self, values: &[i64]) -> Result<Count> {
        let value = |column: usize| values.get(column).copied().unwrap_or(0);
        let period = value(self.period);
        let samples = self.samples.map_or((period != 0).into(), value);
        ensure!(
            samples >= 0 && period >= 0,
            "it has negative values, as a difference of profiles does; give the profiles themselves"
        );
        Ok(Count { samples: samples as u64, period: period as u64 })
    }
}

/// The events of another tool's profile. A count and the quantity after it, such as Go's
/// `samples` and `cpu` or `alloc_objects` and `alloc_space`, are one event.
pub fn foreign_events(types: &[(&str, &str)]) -> Vec<(EventInfo, Columns)> {
    let mut events = Vec::new();
    let mut column = 0;
    while let Some(&(name, unit)) = types.get(column) {
        let is_pair = unit == COUNT
            && types
                .get(column + 1)
                .is_some_and(|next| name.ends_with("samples") || next.1 != COUNT);
        let period = column + usize::from(is_pair);
        let columns = Columns { samples: (unit == COUNT).then_some(column), period };
        let (name, unit) = types[period];
        let parts = vec![Some(EventPart { name: name.to_owned(), ..EventPart::default() })];
        events.push((
            EventInfo {
                name: name.to_owned(),
                is_clock: unit == NANOSECONDS,
                parts,
                ..EventInfo::default()
            },
            columns,
        ));
        column = period + 1;
    }
    events
}
