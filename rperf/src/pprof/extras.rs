//! Branches and memory accesses as pprof samples: their values and labels, in both directions.
//!
//! They have values of their own, after the events', so that no tool adds them to plain samples.

use anyhow::{Context, Result};

use super::labels::Value;
use crate::profile::{
    Access, Branch, Count, Data, Extra, Extras, Id, Layout, Location, Profile, Unit,
    branch_type_name, branch_type_named,
};

const BRANCH_TYPE: &str = "branch_type";
const MISPREDICTED: &str = "mispredicted";
const CYCLES: &str = "cycles";
const RANGE: &str = "range";
const DATA_SOURCE: &str = "data_source";
const WEIGHTS: [&str; 3] = ["weight", "weight2", "weight3"];
const DATA_OBJECT: &str = "data_object";
const DATA_SYMBOL: &str = "data_symbol";

/// The name and unit of each value that follows the events' own.
pub fn value_types(layout: &Layout) -> Vec<(String, &'static str)> {
    let events = || layout.events.iter().map(|event| &event.name);
    let branches = events().filter(|_| layout.has_branches);
    let loads = events().filter(|_| layout.has_loads).flat_map(|name| {
        [(format!("{name}_loads"), "count"), (format!("{name}_latency"), "cycles")]
    });
    branches.map(|name| (format!("{name}_branches"), "count")).chain(loads).collect()
}

/// Which values hold an event's samples and period, if the file has this unit.
pub fn columns(layout: &Layout, unit: Unit, event: usize) -> Option<[usize; 2]> {
    let events = layout.events.len();
    let loads = (2 + usize::from(layout.has_branches)) * events + 2 * event;
    layout.has(unit).then_some(match unit {
        Unit::Samples => [2 * event, 2 * event + 1],
        Unit::Branches => [2 * events + event; 2],
        Unit::Loads => [loads, loads + 1],
    })
}

/// The unit, event and count of a sample that is not a plain one.
pub fn count(layout: &Layout, values: &[i64]) -> Result<Option<(Unit, usize, Count)>> {
    for unit in [Unit::Branches, Unit::Loads].into_iter().filter(|&unit| layout.has(unit)) {
        for event in 0..layout.events.len() {
            let value = |column: usize| u64::try_from(*values.get(column)?).ok();
            let pair = columns(layout, unit, event).and_then(|[a, b]| value(a).zip(value(b)));
            let (samples, period) = pair.context("a sample has a negative or missing value")?;
            if samples > 0 {
                return Ok(Some((unit, event, Count { samples, period })));
            }
        }
    }
    Ok(None)
}

pub fn labels(profile: &Profile, extra: Extra) -> Vec<(&'static str, Value<'_>)> {
    let number = |key, number: u64| (number != 0).then_some((key, Value::Number(number as i64)));
    let labels = match extra {
        Extra::None => Vec::new(),
        Extra::Branch(Branch { branch_type, is_mispredicted, cycles, range, .. }) => vec![
            Some((BRANCH_TYPE, Value::Text(branch_type_name(branch_type)))),
            is_mispredicted.map(|is| (MISPREDICTED, Value::Text(if is { "Y" } else { "N" }))),
            number(CYCLES, cycles.into()),
            range.map(|bytes| (RANGE, Value::Number(bytes.into()))),
        ],
        Extra::Access(Access { source, weights, data }) => {
            let text = |key, name: Id<_>| {
                (key, Value::Text(crate::profile::Name::raw(&profile.names[name])))
            };
            let weights = WEIGHTS.into_iter().zip(weights).map(|(key, it)| number(key, it.into()));
            let others = [
                number(DATA_SOURCE, source),
                data.map(|data| text(DATA_OBJECT, data.object)),
                data.map(|data| text(DATA_SYMBOL, data.symbol)),
            ];
            weights.chain(others).collect()
        }
    };
    labels.into_iter().flatten().collect()
}

/// `source` is the sample's second location.
pub fn from_labels<'a>(
    unit: Unit,
    labels: impl Iterator<Item = (&'a str, Value<'a>)> + Clone,
    source: Id<Location>,
    kept: Extras,
    profile: &mut Profile,
) -> Extra {
    let find = |key| labels.clone().find(|(known, _)| *known == key).map(|(_, value)| value);
    let number = |key| if let Some(Value::Number(number)) = find(key) { number as u64 } else { 0 };
    let text = |key| if let Some(Value::Text(text)) = find(key) { Some(text) } else { None };
    match unit {
        Unit::Samples => Extra::None,
        Unit::Branches => Extra::Branch(Branch {
            source,
            branch_type: branch_type_named(text(BRANCH_TYPE).unwrap_or_default()),
            is_mispredicted: text(MISPREDICTED).map(|answer| answer == "Y"),
            cycles: if kept.cycles { number(CYCLES) as u16 } else { 0 },
            range: find(RANGE).filter(|_| kept.ranges).map(|_| number(RANGE) as u32),
        }),
        Unit::Loads => Extra::Access(Access {
            source: number(DATA_SOURCE),
            weights: WEIGHTS.map(|key| number(key) as u32),
            data: text(DATA_OBJECT).zip(text(DATA_SYMBOL)).map(|(object, symbol)| Data {
                object: profile.name(object),
                symbol: profile.name(symbol),
            }),
        }),
    }
}
