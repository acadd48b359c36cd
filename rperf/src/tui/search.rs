//! Finds the rows that hold some text, a slice of time at a time, so that typing never waits for a
//! large table. Rows are examined heaviest first, which fills the screen in the first slice.

use std::time::{Duration, Instant};

use super::pane::values;
use crate::profile::{Epoch, Id, Profile};
use crate::view::{Options, Row, Value};

const SLICE: Duration = Duration::from_millis(15);
/// So many rows or names are taken between two looks at the clock.
const STRIDE: usize = 256;

/// Calls `step` with each index from `*next` up to `end`, until the slice is over.
fn for_a_slice(next: &mut usize, end: usize, mut step: impl FnMut(usize)) {
    let began = Instant::now();
    while *next < end && began.elapsed() < SLICE {
        let stride = *next..end.min(*next + STRIDE);
        *next = stride.end;
        stride.for_each(&mut step);
    }
}

/// The progress of a search through one table.
#[derive(Default)]
pub struct Search {
    lowercase: String,
    /// For each row that has been examined.
    verdicts: Vec<bool>,
}

impl Search {
    /// Goes on with the search for `text`, or begins it.
    pub fn advance(&mut self, text: &str, rows: &[Row], profile: &Profile, options: &Options) {
        let lowercase = text.to_lowercase();
        if lowercase != self.lowercase {
            *self = Self { lowercase, verdicts: Vec::new() };
        }
        if !self.lowercase.is_empty() {
            for_a_slice(&mut self.verdicts.len(), rows.len(), |row| {
                self.verdicts.push(row_has(&rows[row], profile, options, &self.lowercase))
            });
        }
    }

    pub fn has_found(&self, row: usize) -> bool {
        self.lowercase.is_empty() || self.verdicts.get(row) == Some(&true)
    }

    pub fn is_done(&self, rows: &[Row]) -> bool {
        self.lowercase.is_empty() || self.verdicts.len() == rows.len()
    }
}

pub fn row_has(row: &Row, profile: &Profile, options: &Options, lowercase: &str) -> bool {
    lowercase.is_empty()
        || values(row, profile, options).any(|value| shown_text_has(value, lowercase))
}

fn shown_text_has(value: Value, lowercase: &str) -> bool {
    let comm = if let Value::Task(_, comm) = value { comm } else { "" };
    value.plain().to_lowercase().contains(lowercase) || comm.to_lowercase().contains(lowercase)
}

/// Demangles names between keys, as the flame graph needs all of them at once.
#[derive(Default)]
pub struct Demangler {
    epoch: Option<Epoch>,
    /// How many of the profile's functions are done.
    done: usize,
}

impl Demangler {
    /// Fewer names than this are demangled when they are asked for, and most never are.
    const BACKLOG: usize = 8192;

    pub fn is_behind(&mut self, profile: &Profile) -> bool {
        if self.epoch.replace(profile.epoch()) != Some(profile.epoch()) {
            self.done = 0;
        }
        profile.functions.len() > self.done + Self::BACKLOG
    }

    pub fn advance(&mut self, profile: &Profile) {
        for_a_slice(&mut self.done, profile.functions.len(), |index| {
            profile.names[profile.functions[Id::from_index(index)].name].demangled();
        });
    }
}
