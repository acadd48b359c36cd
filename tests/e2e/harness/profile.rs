//! rperf's JSON, and questions about it. Fields without a default are required.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Deserialize;
use serde_json::Value;

use super::{Output, assert_near};

#[derive(Deserialize)]
pub struct Document {
    version: u32,
    notes: Vec<String>,
    pub tables: Vec<Table>,
    /// Files have none.
    #[serde(default)]
    pub collector: Collector,
}

#[derive(Default, Deserialize)]
pub struct Collector {
    pub source: String,
    pub records: u64,
    pub kernel_bytes: u64,
    pub cpu_seconds: f64,
    pub runs: u64,
    pub filtered: u64,
    pub processes: u64,
}

#[derive(Deserialize)]
pub struct Table {
    pub event: String,
    pub core_type: Option<String>,
    pub samples: u64,
    pub period: u64,
    pub lost: u64,
    pub lost_period: u64,
    pub unsampled: u64,
    pub by_core_type: BTreeMap<String, Count>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub struct Count {
    pub samples: u64,
    pub period: u64,
    pub ipc: Option<f64>,
}

#[derive(Deserialize)]
pub struct Row {
    pub samples: u64,
    pub period: u64,
    #[serde(default)]
    pub by_core_type: BTreeMap<String, Count>,
    #[serde(flatten)]
    pub keys: BTreeMap<String, Value>,
}

/// All the documents of one run.
pub struct Profile {
    pub documents: Vec<Document>,
    pub output: Output,
}

impl Profile {
    /// Also asserts what holds for every successful run.
    #[track_caller]
    pub fn parse(output: Output) -> Self {
        let output = output.success();
        let parse =
            |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {output}"));
        let documents: Vec<Document> = output.stdout.lines().map(parse).collect();
        assert!(!documents.is_empty(), "no document: {output}");
        for document in &documents {
            assert_eq!(document.version, 1);
            for table in &document.tables {
                let is_sorted = table.rows.is_sorted_by(|a, b| a.period >= b.period);
                assert!(is_sorted, "the heaviest row is not first: {output}");
                let parts: u64 = table.by_core_type.values().map(|part| part.samples).sum();
                assert_eq!(parts, table.samples, "core types do not add up: {output}");
            }
        }
        Self { documents, output }
    }

    /// What the header says about the run.
    pub fn notes(&self) -> String {
        self.documents[self.documents.len() - 1].notes.join("\n")
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.documents.iter().flat_map(|document| &document.tables)
    }

    /// The sum of a field over all tables.
    pub fn total(&self, field: impl Fn(&Table) -> u64) -> u64 {
        self.tables().map(field).sum()
    }

    pub fn rows(&self) -> Rows<'_> {
        self.rows_of(|_| true)
    }

    pub fn rows_of(&self, is_wanted: impl Fn(&Table) -> bool) -> Rows<'_> {
        Rows(self.tables().filter(|table| is_wanted(table)).flat_map(|table| &table.rows).collect())
    }

    /// The rows of one function.
    pub fn sym(&self, name: &str) -> Rows<'_> {
        self.rows().with("sym", name)
    }

    /// Asserts that each run of the BPF program is in a row, lost or filtered.
    #[track_caller]
    pub fn assert_balanced(&self) {
        // The collector's figures are of the whole run so far.
        let mut counted = 0;
        for Document { tables, collector, .. } in &self.documents {
            counted += tables.iter().map(|table| table.samples + table.lost).sum::<u64>();
            assert_eq!(counted + collector.filtered, collector.runs, "{self}");
        }
        assert_eq!(self.rows().samples(), self.total(|table| table.samples), "{self}");
    }

    /// Asserts that a clock event found about so much CPU time in `rows`.
    #[track_caller]
    pub fn assert_time(&self, rows: Rows, milliseconds: f64) {
        assert_near(rows.period() as f64 / 1e6, milliseconds, milliseconds * 0.3, self);
    }

    /// Asserts that the time shown, lost and unsampled is within 5% of what the workload's `account`
    /// step wrote to `file`.
    #[track_caller]
    pub fn assert_adds_up(&self, file: &str) {
        let charged = std::fs::read_to_string(file).unwrap().parse::<f64>().unwrap() / 1e6;
        let total = self.total(|table| table.period + table.lost_period + table.unsampled);
        assert_near(total as f64 / 1e6, charged, charged * 0.05, self);
    }

    /// The percentage of the time that is in `rows`.
    pub fn share(&self, rows: Rows) -> f64 {
        100.0 * rows.period() as f64 / self.total(|table| table.period) as f64
    }

    /// Asserts each function's share of the whole, within 3 points.
    #[track_caller]
    pub fn assert_shares(&self, shares: &[(&str, f64)]) {
        for &(name, share) in shares {
            let actual = self.share(self.sym(name));
            assert_near(actual, share, 3.0, format_args!("{name} in {self}"));
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}\n{}", self.output.description, self.output.stderr)?;
        let busy = self.tables().filter(|table| table.samples + table.lost + table.unsampled > 0);
        for Table { event, core_type, samples, lost, unsampled, rows, .. } in busy.take(10) {
            write!(formatter, "{event} on {core_type:?}: {samples} samples, ")?;
            writeln!(formatter, "{lost} lost, {unsampled} unsampled")?;
            for Row { samples, period, keys, .. } in rows.iter().take(6) {
                writeln!(formatter, "{samples:8} {period:12} {}", serde_json::json!(keys))?;
            }
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Rows<'a>(pub Vec<&'a Row>);

impl Rows<'_> {
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        self.0.retain(|row| row.keys[key] == value);
        self
    }

    pub fn containing(mut self, key: &str, part: &str) -> Self {
        self.0.retain(|row| row.keys[key].as_str().unwrap().contains(part));
        self
    }

    pub fn samples(&self) -> u64 {
        self.0.iter().map(|row| row.samples).sum()
    }

    pub fn period(&self) -> u64 {
        self.0.iter().map(|row| row.period).sum()
    }

    /// The distinct values of a key that is a name, in order.
    pub fn names(&self, key: &str) -> Vec<String> {
        let names = self.0.iter().map(|row| row.keys[key].as_str().unwrap().to_owned());
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// The first percentage in the first line of `text` that has `name` and a percentage.
#[track_caller]
pub fn percent_in_text(text: &str, name: &str) -> f64 {
    let words = text.lines().filter(|line| line.contains(name)).flat_map(str::split_whitespace);
    let mut percentages = words.filter_map(|word| word.strip_suffix('%')?.parse().ok());
    percentages.next().unwrap_or_else(|| panic!("no share for {name} in:\n{text}"))
}
