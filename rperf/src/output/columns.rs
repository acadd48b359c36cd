//! The columns of a table and the text of their cells, for plain text and the TUI alike.

use super::units::{self, Measure};
use crate::profile::{Profile, Unit};
use crate::view::names::printable;
use crate::view::{Key, Options, Row, Table, Value, latency, load_keys};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Column {
    Children,
    Overhead,
    /// The period as a time or a size.
    Amount,
    /// The period less the negative one, in a profile that has both.
    Net,
    Samples,
    Period,
    /// Of a row's branches: how many were mispredicted, and which share of them.
    Mispredicted,
    MissRate,
    MeanLatency,
    TailLatency,
    /// The part of a merged row that is on one core type.
    Split(usize),
    Instructions,
    Ipc(usize),
    Key(Key),
    /// All keys in one column, each at its own depth.
    Hierarchy,
}

/// A table, with what is needed to show it.
#[derive(Clone, Copy)]
pub struct Sheet<'a> {
    pub profile: &'a Profile,
    pub options: &'a Options,
    pub table: &'a Table,
}

impl Column {
    pub fn is_name(self) -> bool {
        matches!(self, Self::Key(_) | Self::Hierarchy)
    }
}

impl Sheet<'_> {
    pub fn measure(&self) -> Measure {
        match self.options.unit {
            Unit::Samples => Measure::of(&self.profile.layout.events[self.table.event]),
            _ => Measure::Count,
        }
    }

    /// What the table's periods are in.
    pub fn unit(&self) -> &str {
        match self.options.unit {
            Unit::Samples => self.profile.layout.events[self.table.event].unit(),
            Unit::Branches => "count",
            Unit::Loads => "cycles",
        }
    }

    /// Whether a row holds accesses of several latencies.
    fn has_latency_spread(&self) -> bool {
        self.options.unit == Unit::Loads && !self.options.keys.contains(&&load_keys::LOCAL_WEIGHT)
    }

    pub fn columns(&self) -> Vec<Column> {
        let core_types = || self.table.by_core_type.iter().map(|(core_type, _)| *core_type);
        let has_ipc = self.profile.layout.events.len() > 1
            && self.table.rows.iter().any(|row| row.parts.iter().any(|part| part.ipc().is_some()));
        let has_spread = self.has_latency_spread();
        let is_ranked_by_misses = self.table.ranks_mispredictions(self.options);
        let is_foreign = self.profile.layout.events[self.table.event].unit.is_some();
        let optional = [
            (self.options.has_children(self.profile), Column::Children),
            (true, Column::Overhead),
            (self.measure() != Measure::Count || is_foreign, Column::Amount),
            (!self.table.net.is_empty(), Column::Net),
            (self.options.show_samples || has_spread, Column::Samples),
            (self.options.show_period, Column::Period),
            (is_ranked_by_misses, Column::Mispredicted),
            (is_ranked_by_misses, Column::MissRate),
            (has_spread, Column::MeanLatency),
            (has_spread, Column::TailLatency),
        ];
        let mut columns: Vec<Column> = optional
            .into_iter()
            .filter_map(|(is_shown, column)| is_shown.then_some(column))
            .collect();
        if self.table.is_merged() {
            columns.extend(core_types().map(Column::Split));
        }
        if has_ipc {
            columns.extend([Column::Instructions].into_iter().chain(core_types().map(Column::Ipc)));
        }
        match self.options.hierarchy {
            true => columns.push(Column::Hierarchy),
            false => columns.extend(self.options.keys.iter().copied().map(Column::Key)),
        }
        columns
    }

    pub fn header(&self, column: Column) -> String {
        let core_type = |index: usize| printable(&self.profile.layout.core_types[index].name);
        let header = |key: Key| key.header_on(&self.profile.layout.arch).unwrap_or(key.header);
        match column {
            Column::Children => "Children".into(),
            Column::Overhead if self.options.has_children(self.profile) => "Self".into(),
            Column::Overhead => "Overhead".into(),
            Column::Amount => match (self.measure(), self.unit()) {
                (Measure::CpuTime, _) => "CPU time".into(),
                (Measure::Time, _) => "Time".into(),
                (Measure::Bytes, _) => "Bytes".into(),
                (_, "count" | "") => "Count".into(),
                (_, unit) => printable(unit).into(),
            },
            Column::Net => "Net".into(),
            Column::Samples => "Samples".into(),
            Column::Period => "Period".into(),
            Column::Mispredicted => "Missed".into(),
            Column::MissRate => "Rate".into(),
            Column::MeanLatency => "Mean".into(),
            Column::TailLatency => "p99".into(),
            Column::Split(index) => core_type(index).into(),
            Column::Instructions => "Instr".into(),
            Column::Ipc(index) if self.table.is_merged() => {
                let name = core_type(index);
                format!("IPC {}", name.rsplit('_').next().unwrap_or(&name))
            }
            Column::Ipc(_) => "IPC".into(),
            Column::Key(key) => header(key).into(),
            Column::Hierarchy => {
                self.options.keys.iter().copied().map(header).collect::<Vec<_>>().join(" / ")
            }
        }
    }

    /// For [`Column::Hierarchy`], without the indent.
    pub fn cell(&self, column: Column, row: &Row) -> String {
        let percent = |period| format!("{:.2}%", self.table.share(period));
        let missed = || self.table.mispredicted.get(&row.codes).copied().unwrap_or(0);
        match column {
            Column::Children => percent(row.children.period),
            Column::Overhead => percent(row.own.period),
            Column::Amount => units::period(row.own.period, self.measure()),
            Column::Net => self
                .table
                .net
                .get(&row.codes)
                .map_or("-".into(), |&net| units::signed(net, self.measure())),
            Column::Samples => row.own.samples.to_string(),
            Column::Period => row.own.period.to_string(),
            Column::Mispredicted => missed().to_string(),
            Column::MissRate => {
                format!("{:.1}%", 100.0 * missed() as f64 / row.own.samples.max(1) as f64)
            }
            Column::MeanLatency => latency::mean(row.own).to_string(),
            Column::TailLatency => {
                self.table.latencies.get(&row.codes).map_or(0, |it| it.tail()).to_string()
            }
            Column::Split(index) => match row.parts[index].weight() {
                0 => "-".into(),
                period => percent(period),
            },
            Column::Instructions => units::count(
                row.parts.iter().map(|part| part.instructions.period).fold(0, u64::saturating_add),
            ),
            Column::Ipc(index) => {
                row.parts[index].ipc().map_or("-".into(), |ipc| format!("{ipc:.2}"))
            }
            Column::Key(key) => label(key.of_row(self.profile, row)),
            Column::Hierarchy => self.cell(Column::Key(self.options.keys[row.depth()]), row),
        }
    }
}

/// A value as perf prints it.
pub fn label(value: Value) -> String {
    match value {
        Value::Function { name, is_kernel, is_inlined } => {
            let mark = crate::view::names::inlined_mark(is_inlined);
            format!("[{}] {}{mark}", if is_kernel { 'k' } else { '.' }, printable(name.demangled()))
        }
        Value::Task(id, comm) => format!("{id}:{}", printable(comm)),
        _ => printable(&value.plain()).into_owned(),
    }
}
