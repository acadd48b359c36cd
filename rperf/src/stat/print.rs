//! Writes reports in the chosen form.

use std::io::{self, Write};
use std::time::Duration;

use super::text::{self, Digits};
use super::{Plan, Report, Tally, script};

pub enum Form {
    /// With thousands separated as the locale does it, or not at all.
    Text {
        group_digits: bool,
    },
    /// With this separator.
    Csv(String),
    Json,
}

pub struct Printer {
    out: Box<dyn Write>,
    form: Form,
    /// What is counted, for the heading.
    title: String,
    digits: Digits,
    /// Several runs were asked for, so scripts expect the spread even if only one took place.
    has_spread: bool,
    intervals: usize,
}

impl Printer {
    pub fn new(out: Box<dyn Write>, form: Form, title: String, has_spread: bool) -> Self {
        let digits = match form {
            Form::Text { group_digits: true } => Digits::of_locale(),
            _ => Digits::default(),
        };
        Self { out, form, title, digits, has_spread, intervals: 0 }
    }

    /// Prints the runs' totals or, with the time `at` which it ended, one interval.
    pub fn print(
        &mut self,
        plan: &Plan,
        tallies: &[Tally],
        at: Option<Duration>,
    ) -> io::Result<()> {
        const INTERVALS_PER_HEADING: usize = 25;
        let report = Report::new(plan, tallies, !matches!(self.form, Form::Text { .. }));
        let rows = report.rows.iter();
        let lines: Vec<String> = match (&self.form, at) {
            (Form::Csv(separator), _) => {
                rows.map(|row| script::csv(row, at, self.has_spread).join(separator)).collect()
            }
            (Form::Json, _) => rows.map(|row| script::json(row, at, self.has_spread)).collect(),
            (Form::Text { .. }, None) => text::totals(&report, &self.title, &self.digits),
            (Form::Text { .. }, Some(at)) => {
                let has_heading = self.intervals.is_multiple_of(INTERVALS_PER_HEADING);
                self.intervals += 1;
                text::interval(&report, at, has_heading, &self.digits)
            }
        };
        // One write, so that the command's own output does not land inside a line.
        let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
        self.out.write_all(text.as_bytes())
    }
}
