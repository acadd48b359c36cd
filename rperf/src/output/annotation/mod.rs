//! The columns and lines of an annotated function, for text, JSON and the TUI alike.

pub mod json;
pub mod text;

use super::units;
use crate::annotate::{Counts, Flow, Listing, SourceLine, Tally};
use crate::profile::{Count, Profile, Slice, Unit};
use crate::view::Options;
use crate::view::names::{bare, fit, printable};

/// What a share is of, and what it counts, by perf's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum PercentType {
    #[default]
    LocalPeriod,
    LocalHits,
    GlobalPeriod,
    GlobalHits,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub percent_type: PercentType,
    pub hide_source: bool,
    pub show_bytes: bool,
    pub full_paths: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Own,
    Children,
    Samples,
    Period,
    Taken,
    Mispredicted,
}

pub struct Column {
    pub header: String,
    pub measure: Measure,
    pub width: usize,
    /// It adds to another column, and is the first to go from a narrow screen.
    pub is_minor: bool,
    core_types: Vec<usize>,
    /// What is 100%.
    whole: Count,
}

/// A listing and its counts, with what is needed to show them.
#[derive(Clone, Copy)]
pub struct Page<'a> {
    pub profile: &'a Profile,
    pub options: &'a Options,
    pub listing: &'a Listing,
    pub counts: &'a Counts,
    pub style: Style,
}

fn on(tallies: &[Tally], core_types: &[usize]) -> Tally {
    core_types.iter().filter_map(|&core_type| tallies.get(core_type)).copied().sum()
}

impl Page<'_> {
    pub fn slices(&self) -> Vec<Slice> {
        let layout = &self.profile.layout;
        let event = layout.events.get(self.counts.event);
        event.map(|event| layout.slices(event, self.options.merge)).unwrap_or_default()
    }

    fn tally(&self, index: usize, core_types: &[usize]) -> Tally {
        self.counts.instructions.get(&index).map(|it| on(it, core_types)).unwrap_or_default()
    }

    fn all_on(&self, core_types: &[usize]) -> Count {
        core_types.iter().filter_map(|&core_type| self.counts.all.get(core_type)).copied().sum()
    }

    fn has_callees(&self) -> bool {
        let total = self.counts.total();
        self.options.children && total.children != total.own
    }

    fn whole(&self, measure: Measure, core_types: &[usize]) -> Count {
        match self.style.percent_type {
            PercentType::GlobalPeriod | PercentType::GlobalHits => self.all_on(core_types),
            _ if measure == Measure::Children => on(&self.counts.function, core_types).children,
            _ => on(&self.counts.function, core_types).own,
        }
    }

    fn percent(&self, part: Count, whole: Count) -> f64 {
        let (part, whole) = match self.style.percent_type {
            PercentType::LocalHits | PercentType::GlobalHits => (part.samples, whole.samples),
            PercentType::LocalPeriod | PercentType::GlobalPeriod => (part.period, whole.period),
        };
        100.0 * part as f64 / whole.max(1) as f64
    }

    pub fn columns(&self) -> Vec<Column> {
        let (slices, mut columns) = (self.slices(), Vec::new());
        let all: Vec<usize> = slices.iter().flat_map(|it| it.core_types.clone()).collect();
        let name = |core_type: usize| printable(&self.profile.layout.core_types[core_type].name);
        let mut add = |header: &str, measure, core_types: &[usize], of: &[usize], is_minor| {
            let total = on(&self.counts.function, core_types);
            let widest = match measure {
                Measure::Own | Measure::Children => "100.00".to_owned(),
                _ => cell(measure, total, 0.0),
            };
            columns.push(Column {
                header: header.to_owned(),
                measure,
                width: widest.len().max(unicode_width::UnicodeWidthStr::width(header)),
                is_minor,
                core_types: core_types.to_vec(),
                whole: self.whole(measure, of),
            });
        };
        let has_callees = self.has_callees();
        for Slice { core_type, core_types, .. } in &slices {
            if has_callees {
                let header = core_type.map_or("Children".into(), |it| format!("{}+", name(it)));
                add(&header, Measure::Children, core_types, core_types, false);
            }
            let plain = if has_callees { "Self" } else { "Percent" };
            add(
                &core_type.map_or(plain.into(), name),
                Measure::Own,
                core_types,
                core_types,
                has_callees,
            );
            for &part in core_types.iter().filter(|_| core_types.len() > 1) {
                add(&name(part), Measure::Own, &[part], core_types, true);
            }
        }
        let has_branches = self.counts.total().taken > 0;
        let period = if self.options.unit == Unit::Loads { "Weight" } else { "Period" };
        for (is_shown, header, measure) in [
            (self.options.show_samples, "Samples", Measure::Samples),
            (self.options.show_period, period, Measure::Period),
            (has_branches, "Taken", Measure::Taken),
            (self.counts.has_predictions, "Mispred", Measure::Mispredicted),
        ] {
            if is_shown {
                add(header, measure, &all, &all, true);
            }
        }
        columns
    }

    /// 0 in a column that is not of shares.
    pub fn share(&self, column: &Column, index: usize) -> f64 {
        let tally = self.tally(index, &column.core_types);
        match column.measure {
            Measure::Own => self.percent(tally.own, column.whole),
            Measure::Children => self.percent(tally.children, column.whole),
            _ => 0.0,
        }
    }

    /// The instruction's largest share.
    pub fn heat(&self, columns: &[Column], index: usize) -> f64 {
        columns.iter().map(|column| self.share(column, index)).fold(0.0, f64::max)
    }

    pub fn cell(&self, column: &Column, index: usize) -> String {
        let tally = self.tally(index, &column.core_types);
        format!("{:>1$}", cell(column.measure, tally, self.share(column, index)), column.width)
    }

    /// For each table, the function's samples and their share of all.
    pub fn summaries(&self) -> impl Iterator<Item = String> {
        self.slices().into_iter().map(|Slice { name, core_type, core_types }| {
            let (total, all) = (on(&self.counts.function, &core_types), self.all_on(&core_types));
            let share = |count: Count| 100.0 * count.period as f64 / all.period.max(1) as f64;
            let (samples, own) = (units::count(total.own.samples), share(total.own));
            let callees =
                self.has_callees().then(|| format!(", {:.2}% with callees", share(total.children)));
            let place = core_type.map(|it| &self.profile.layout.core_types[it].name);
            let place = place.filter(|place| !name.starts_with(&format!("{place}/")));
            let event = place.map_or(name.clone(), |place| format!("{name} on {place}"));
            let plural = if total.own.samples == 1 { "" } else { "s" };
            format!(
                "{samples} sample{plural}, {own:.2}% of {}{}",
                printable(&event),
                callees.unwrap_or_default()
            )
        })
    }

    /// Which of several functions that read alike holds the instruction.
    pub fn instance(&self, index: usize) -> Option<String> {
        self.listing.instance(index).map(|(number, count)| format!("instance {number} of {count}"))
    }

    pub fn address_header(&self) -> &'static str {
        let is_offset = self.listing.instructions.iter().all(|it| it.address == it.offset);
        if self.listing.gap.is_some() && is_offset { "Offset" } else { "Address" }
    }

    pub fn address_width(&self) -> usize {
        let last = self.listing.instructions.last().map_or(0, |it| it.address);
        format!("{last:x}").len()
    }

    /// Where the instruction leads.
    pub fn arrow(&self, index: usize) -> char {
        let instruction = &self.listing.instructions[index];
        match (instruction.jump, instruction.flow) {
            (Some(to), _) if to <= index => '↑',
            (Some(_), _) => '↓',
            (_, Flow::Jump | Flow::Call) => '→',
            (_, Flow::Return) => '←',
            (_, Flow::Next) => ' ',
        }
    }

    pub fn bytes(&self, index: usize) -> String {
        let bytes = self.listing.instructions[index].bytes.iter();
        bytes.map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
    }

    /// What follows the instruction's text: the name of what it refers to, in `room` columns.
    pub fn reference(&self, index: usize, room: usize) -> String {
        let Some(reference) = &self.listing.instructions[index].reference else {
            return String::new();
        };
        let lead = match (reference.is_operand, &reference.name) {
            (true, None) => return format!("  # {:x}", reference.address),
            (false, None) => return String::new(),
            (true, _) => "  # ",
            (false, _) => " ",
        };
        let (name, within) = reference.name.as_ref().expect("it has just been matched");
        let tail = match within {
            0 if reference.is_pointer => "@got".to_owned(),
            0 => String::new(),
            within => format!("+{within:#x}"),
        };
        let room = room.saturating_sub(lead.len() + tail.len() + 2).max(8);
        format!("{lead}<{}{tail}>", fit(&printable(name.demangled()), room))
    }

    /// `file:line`.
    pub fn place(&self, line: SourceLine) -> String {
        let short = line.path.rsplit('/').next().filter(|_| !self.style.full_paths);
        format!("{}:{}", printable(short.unwrap_or(line.path)), line.number)
    }

    /// The place of the instruction's line, its text, and how it came to be in this function.
    pub fn source(&self, index: usize) -> Option<[String; 3]> {
        let source = Some(&self.listing.source).filter(|_| !self.style.hide_source)?;
        let (outer, line) = source.lines(index).next().zip(source.line(index))?;
        let inlined = source.lines(index).next_back()?.inlined.map(|name| {
            let call = Some(outer).filter(|outer| outer.inlined.is_none() && *outer != line);
            let call = call.map(|call| format!(" at {}", self.place(call))).unwrap_or_default();
            format!("({}, inlined{call})", fit(&printable(&bare(name.demangled())), 60))
        });
        let text = printable(line.text.unwrap_or_default()).into_owned();
        Some([self.place(line), text, inlined.unwrap_or_default()])
    }
}

/// Nothing is shown as a blank, so that the eye finds the rest.
fn cell(measure: Measure, tally: Tally, share: f64) -> String {
    let number = |number: u64| if number == 0 { String::new() } else { number.to_string() };
    match measure {
        Measure::Own if tally.own.samples > 0 || share > 0.0 => format!("{share:.2}"),
        Measure::Children if tally.children.samples > 0 || share > 0.0 => format!("{share:.2}"),
        Measure::Own | Measure::Children => String::new(),
        Measure::Samples => number(tally.own.samples),
        Measure::Period => number(tally.own.period),
        Measure::Taken => number(tally.taken),
        Measure::Mispredicted => number(tally.mispredicted),
    }
}
