//! perf stat's `-x` and `--json` lines, field for field.

use std::time::Duration;

use super::report::{Measure, Row};
use crate::view::names::printable;

pub fn csv(row: &Row, at: Option<Duration>, has_spread: bool) -> Vec<String> {
    let Measure { value, running, percent_running } = row.measure;
    let fields = [
        at.map(|at| format!("{:.9}", at.as_secs_f64())),
        row.cpu.as_ref().map(|cpu| format!("CPU{cpu}")),
        Some(value.words(|value| format!("{value:.0$}", row.decimals))),
        Some(row.unit.clone()),
        Some(printable(&row.name).into_owned()),
        row.cgroup.as_ref().map(|cgroup| printable(cgroup).into_owned()),
        has_spread.then(|| format!("{:.2}%", value.mean().error_percent())),
        Some(running.to_string()),
        Some(format!("{percent_running:.2}")),
        Some(row.figure.map(|figure| figure.digits()).unwrap_or_default()),
        Some(row.figure.map_or("", |figure| figure.unit).to_owned()),
    ];
    fields.into_iter().flatten().collect()
}

/// Some scripts match perf's lines with patterns, so the spacing and the digits are perf's too.
pub fn json(row: &Row, at: Option<Duration>, has_spread: bool) -> String {
    let [value, running, percent_running] = measure_fields(&row.measure);
    let parts =
        row.parts.iter().map(|(name, part)| (name.as_str(), Some(object(measure_fields(part)))));
    object([
        ("interval", at.map(|at| format!("{:.9}", at.as_secs_f64()))),
        ("cpu", row.cpu.as_deref().map(quoted)),
        value,
        ("unit", Some(quoted(&row.unit))),
        ("event", Some(quoted(&row.name))),
        ("cgroup", row.cgroup.as_deref().map(quoted)),
        (
            "variance",
            has_spread.then(|| format!("{:.2}", row.measure.value.mean().error_percent())),
        ),
        running,
        percent_running,
        ("metric-value", Some(format!("\"{:.6}\"", row.figure.map_or(0.0, |figure| figure.value)))),
        ("metric-unit", Some(quoted(row.figure.map_or("", |figure| figure.unit)))),
        ("core_type", row.core_type.as_deref().map(quoted)),
        ("by_core_type", (!row.parts.is_empty()).then(|| object(parts))),
    ])
}

fn measure_fields(measure: &Measure) -> [(&'static str, Option<String>); 3] {
    [
        ("counter-value", Some(quoted(&measure.value.words(|value| format!("{value:.6}"))))),
        ("event-runtime", Some(measure.running.to_string())),
        ("pcnt-running", Some(format!("{:.2}", measure.percent_running))),
    ]
}

fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let present =
        fields.into_iter().filter_map(|(key, value)| Some(format!("{} : {}", quoted(key), value?)));
    format!("{{{}}}", present.collect::<Vec<_>>().join(", "))
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
