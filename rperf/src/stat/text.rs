//! The form for people, in perf stat's columns.

use std::time::Duration;

use super::Report;
use super::derived::Style;
use super::report::{Breakdown, Row};
use crate::sys::process;
use crate::view::names::printable;

const NAME_WIDTH: usize = 32;
const FIGURE_WIDTH: usize = 38;

/// How counts are punctuated.
pub struct Digits {
    pub thousands: String,
    pub point: String,
}

impl Default for Digits {
    fn default() -> Self {
        Self { thousands: String::new(), point: ".".to_owned() }
    }
}

impl Digits {
    pub fn of_locale() -> Self {
        let [thousands, point] = process::number_punctuation();
        Self { thousands, point }
    }

    fn write(&self, value: f64, decimals: usize) -> String {
        let plain = format!("{value:.decimals$}");
        let mut text = plain.replace('.', &self.point);
        let whole_digits = plain.find('.').unwrap_or(plain.len());
        for at in (1..whole_digits.saturating_sub(2)).rev().step_by(3) {
            text.insert_str(at, &self.thousands);
        }
        text
    }
}

pub fn totals(report: &Report, title: &str, digits: &Digits) -> Vec<String> {
    let runs = if report.runs > 1 { format!(" ({} runs)", report.runs) } else { String::new() };
    let mut heading = vec![format!(" Performance counter stats for {}{runs}:", printable(title))];
    heading.extend(report.notes.iter().map(|note| format!(" {}", printable(note))));
    let elapsed = match report.elapsed {
        mean if report.runs > 1 => {
            // Three digits of the error, and as many places of the mean.
            let places = (2.0 - mean.error.log10().floor()).clamp(2.0, 9.0) as usize;
            let (value, error, percent) = (mean.value, mean.error, mean.error_percent());
            format!(
                "{value:18.places$} +- {error:.places$} seconds time elapsed  ( +-{percent:6.2}% )"
            )
        }
        mean => format!("{:18.9} seconds time elapsed", mean.value),
    };
    let cpu_times = report.cpu_times.filter(|_| report.runs == 1).into_iter().flatten();
    let cpu_times = cpu_times
        .zip(["user", "sys"])
        .map(|(time, kind)| format!("{:18.9} seconds {kind}", time.as_secs_f64()));
    let paragraphs = [
        heading,
        rows(report, digits),
        topdown(report),
        vec![elapsed],
        cpu_times.collect(),
        stays(report),
    ];
    let mut lines = vec![String::new()];
    for paragraph in paragraphs.into_iter().filter(|paragraph| !paragraph.is_empty()) {
        lines.extend(paragraph);
        lines.push(String::new());
    }
    lines
}

pub fn interval(report: &Report, at: Duration, has_heading: bool, digits: &Digits) -> Vec<String> {
    let mut lines = Vec::new();
    if has_heading {
        let cpu = if report.rows.iter().any(|row| row.cpu.is_some()) { "cpu    " } else { "" };
        lines.extend(report.notes.iter().map(|note| format!("# {}", printable(note))));
        lines.push(format!("#{:>15} {cpu}{:>18} unit events", "time", "counts"));
    }
    let body = rows(report, digits).into_iter().chain(topdown(report)).chain(stays(report));
    lines.extend(body.map(|line| format!("{:16.9} {line}", at.as_secs_f64())));
    lines
}

/// A column for each core type.
fn topdown(report: &Report) -> Vec<String> {
    const LABELS: [&str; 5] =
        ["retiring", "bad speculation", "front end", "back end", "the core's other thread"];
    let mut lines = Vec::new();
    for columns in report.topdown.chunk_by(|a, b| a.cgroup == b.cgroup) {
        let mut line = |label: &str, cell: &dyn Fn(&Breakdown) -> String| {
            let width = |it: &Breakdown| it.core_type.chars().count().max(15) + 2;
            let cells = columns.iter().map(|it| format!("{:>1$}", cell(it), width(it)));
            lines
                .push(printable(&format!("  {label:24}{}", String::from_iter(cells))).into_owned());
        };
        line(columns[0].cgroup.as_deref().unwrap_or("Pipeline slots"), &|it| it.core_type.clone());
        let categories = columns.iter().flat_map(|it| &it.shares).map(Vec::len).max().unwrap_or(4);
        for (index, label) in LABELS.into_iter().enumerate().take(categories) {
            line(label, &|it| match &it.shares {
                Ok(shares) => shares.get(index).map_or(String::new(), |it| format!("{it:.1}%")),
                Err(why) => why.words(|_| String::new()),
            });
        }
        if columns.iter().any(|it| it.measure.percent_running < 100.0) {
            line("time on the counters", &|it| format!("({:.2}%)", it.measure.percent_running));
        }
    }
    lines
}

fn stays(report: &Report) -> Vec<String> {
    let lines = report.stays.iter().map(|stay| {
        let cgroup = stay.cgroup.as_ref().map(|cgroup| format!(" in {cgroup}")).unwrap_or_default();
        let line = format!(
            "{:18.9} seconds on {}{cgroup} ({:.1}%)",
            stay.seconds, stay.core_type, stay.percent
        );
        printable(&line).into_owned()
    });
    lines.collect()
}

fn rows(report: &Report, digits: &Digits) -> Vec<String> {
    let widest = |text: fn(&Row) -> &str, least: usize| {
        report.rows.iter().map(|row| text(row).chars().count()).fold(least, usize::max)
    };
    let (unit_width, name_width) =
        (widest(|row| &row.unit, 4), widest(|row| &row.name, NAME_WIDTH));
    let line = |row: &Row| {
        let cpu = row.cpu.as_ref().map(|cpu| format!("CPU{cpu:<3} ")).unwrap_or_default();
        let value = row.measure.value.words(|value| digits.write(value, row.decimals));
        let cgroup = row.cgroup.as_ref().map(|cgroup| format!(" {cgroup:16}")).unwrap_or_default();
        let (unit, name, figure, remarks) = (&row.unit, &row.name, figure(row), remarks(row));
        let line = format!(
            "{cpu}{value:>18} {unit:unit_width$} {name:name_width$}{cgroup}{figure:FIGURE_WIDTH$}{remarks}"
        );
        printable(line.trim_end()).into_owned()
    };
    report.rows.iter().map(line).collect()
}

fn figure(row: &Row) -> String {
    let Some(figure) = row.figure else { return String::new() };
    let mark = match figure.style {
        Style::Rate => "",
        Style::Ratio => " ",
        Style::Percent => "%",
    };
    format!(" # {:>8} {}", figure.digits() + mark, figure.unit)
}

/// The spread, the share of the time on a counter, and a merged row's split.
fn remarks(row: &Row) -> String {
    let mut remarks = String::new();
    let total = row.measure.value.mean();
    if total.error > 0.0 {
        remarks += &format!("  ( +-{:6.2}% )", total.error_percent());
    }
    if row.measure.percent_running < 100.0 {
        remarks += &format!("  ({:.2}%)", row.measure.percent_running);
    }
    let shares: Vec<String> = (row.parts.iter())
        .map(|(name, part)| {
            format!(
                "{name} {}",
                part.value.words(|value| format!("{:.1}%", 100.0 * value / total.value))
            )
        })
        .collect();
    if !shares.is_empty() && total.value > 0.0 {
        remarks += &format!("  [{}]", shares.join(", "));
    }
    remarks
}
