//! Bounds the work and the memory that a file causes. A few bytes can name a long stack or a long
//! text, and pack to almost nothing, so each bound is some amount and more for each byte on disk.

use anyhow::{Context, Result};

use crate::profile::{Profile, Unit};

/// Strings, mappings, functions, locations and comments.
const TABLE_ENTRIES: (usize, usize) = (1 << 18, 1);
/// Each function and each kind of value counts its name again.
const TEXT_BYTES: (usize, usize) = (16 << 20, 50);
/// The frames, labels and values of all samples.
const STEPS: (usize, usize) = (16 << 20, 128);
const STEPS_PER_SAMPLE: usize = 8;
/// The distinct frames, locations, threads and samples.
const ENTRIES: (usize, usize) = (1 << 20, 4);
/// Looking up this much of a name counts as a step.
pub const BYTES_PER_STEP: usize = 32;

pub struct Budget {
    table_entries: usize,
    text_bytes: usize,
    steps: usize,
    entries: usize,
}

fn take(left: &mut usize, amount: usize, what: &str) -> Result<()> {
    let complaint = || format!("it holds far more {what} than any real profile of its size");
    *left = left.checked_sub(amount).with_context(complaint)?;
    Ok(())
}

impl Budget {
    pub fn new(file_bytes: usize) -> Self {
        let [table_entries, text_bytes, steps, entries] =
            [TABLE_ENTRIES, TEXT_BYTES, STEPS, ENTRIES]
                .map(|(free, per_byte)| free + per_byte * file_bytes);
        Self { table_entries, text_bytes, steps, entries }
    }

    pub fn add_table_entries(&mut self, count: usize) -> Result<()> {
        take(&mut self.table_entries, count, "names and locations")
    }

    /// Call before any sample is decoded, so that millions of them are refused at once.
    pub fn add_sample(&mut self, bytes: usize) -> Result<()> {
        take(&mut self.steps, STEPS_PER_SAMPLE + bytes / 2, "stacks")
    }

    pub fn add_text(&mut self, text: &str) -> Result<()> {
        take(&mut self.text_bytes, text.len(), "text")
    }

    pub fn spend(&mut self, steps: usize, profile: &Profile) -> Result<()> {
        // A table's row has a part for each core type.
        let rows = profile.samples().len() * profile.layout.core_types.len().div_ceil(4);
        let entries = profile.frames.len()
            + profile.locations.len()
            + profile.origins.len()
            + profile.extras.len()
            + profile.counts_of(Unit::Branches).len()
            + profile.counts_of(Unit::Loads).len()
            + rows;
        take(&mut { self.entries }, entries, "stacks")?;
        take(&mut self.steps, steps, "stacks")
    }
}
