//! Bounds the memory and the time that a file can take. `docs/limits.md` lists the bounds.
//!
//! A few bytes can name a long stack or a long text, so a file is allowed a fixed amount of each
//! resource, more for each byte that it has on disk, and never more than a ceiling. A real profile
//! can be as dense as a crafted one, so the writer pads its files to the size that their
//! [`Cost`] calls for, and a user can lift the limits.

use anyhow::{Result, ensure};

use super::used::Used;
use crate::profile::{Name, Profile, UNKNOWN, Unit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limits {
    Usual,
    /// For files that the user trusts.
    Lifted,
    /// Without the fixed amounts, so that small files put the padding to the test.
    #[cfg(test)]
    BySizeAlone,
}

#[derive(Clone, Copy)]
pub enum Resource {
    UnpackedBytes,
    /// The size of the longest sample, location or string.
    MessageBytes,
    /// Strings, mappings, functions, locations and comments.
    Names,
    /// Each function and each kind of value counts its name again.
    TextBytes,
    /// The frames, labels and values of all samples.
    Steps,
    /// The distinct frames.
    Frames,
    /// The distinct locations, threads and samples.
    Entries,
}

struct Bound {
    fixed: u64,
    per_byte: u64,
    ceiling: u64,
    what: &'static str,
}

/// In the order of [`Resource`].
const BOUNDS: [Bound; 7] = [
    Bound { fixed: 128 << 20, per_byte: 50, ceiling: 4 << 30, what: "bytes when unpacked" },
    Bound { fixed: 1 << 20, per_byte: 4, ceiling: 256 << 20, what: "bytes in one entry" },
    Bound { fixed: 1 << 18, per_byte: 1, ceiling: 16 << 20, what: "names and locations" },
    Bound { fixed: 16 << 20, per_byte: 50, ceiling: 2 << 30, what: "bytes of text" },
    Bound { fixed: 16 << 20, per_byte: 128, ceiling: 8 << 30, what: "frames, labels and values" },
    Bound { fixed: 2 << 20, per_byte: 32, ceiling: 128 << 20, what: "distinct frames" },
    Bound { fixed: 1 << 20, per_byte: 4, ceiling: 32 << 20, what: "distinct samples and threads" },
];

pub const MAX_FILE_BYTES: u64 = 1 << 30;
pub const REMEDY: &str = "if you trust it, give --no-limits";
/// Views take time for each level of a stack, so frames outside these are cut off.
pub const MAX_DEPTH: usize = 4096;
/// Looking up this much of a name counts as a step.
pub const BYTES_PER_STEP: usize = 32;

/// The steps of decoding a sample of this length.
pub fn steps_to_decode(bytes: usize) -> usize {
    8 + bytes / 2
}

impl Limits {
    fn fixed(self, bound: &Bound) -> u64 {
        match self {
            Self::Usual | Self::Lifted => bound.fixed,
            #[cfg(test)]
            Self::BySizeAlone => 0,
        }
    }

    pub(super) fn allowance(self, resource: Resource, file_bytes: usize) -> u64 {
        let bound = &BOUNDS[resource as usize];
        match self {
            Self::Lifted => u64::MAX,
            _ => bound.ceiling.min(self.fixed(bound) + bound.per_byte * file_bytes as u64),
        }
    }
}

/// How much of each resource a file takes.
#[derive(Default)]
pub struct Cost([u64; BOUNDS.len()]);

impl Cost {
    pub fn add(&mut self, resource: Resource, amount: usize) {
        self.0[resource as usize] += amount as u64;
    }

    pub fn raise(&mut self, resource: Resource, amount: usize) {
        self.0[resource as usize] = self.0[resource as usize].max(amount as u64);
    }

    /// Adds what a reader takes for a profile's own tables, beyond the fields of its file.
    pub fn add_model(&mut self, profile: &Profile, used: &Used) {
        // The header's fields, and the reader's own `[unknown]` and `[cut]`.
        const FIXTURES: usize = 8;
        let length = |name| Name::raw(&profile.names[name]).len();
        self.add(Resource::Names, FIXTURES);
        let unused = (profile.locations.len() - used.locations.len())
            + (profile.origins.len() - used.origins)
            + (profile.extras.len() - used.extras);
        self.add(Resource::Entries, FIXTURES + entries(profile) - unused);
        self.add(Resource::Frames, used.frames);
        self.add(Resource::Steps, profile.layout.events.len().pow(2));
        for dso in used.dsos.iter().map(|&id| &profile.dsos[id]) {
            self.add(Resource::Steps, (length(dso.path) + length(dso.build_id)) / BYTES_PER_STEP);
        }
        for function in used.functions.iter().map(|&id| &profile.functions[id]) {
            self.add(Resource::TextBytes, length(function.name).max(UNKNOWN.len()));
        }
        for &id in &used.locations {
            let file = profile.sources.lines.get(&id).map_or(0, |line| length(line.file));
            let name = length(profile.function_at(id).name);
            self.add(Resource::Steps, 1 + (name + file) / BYTES_PER_STEP);
        }
    }

    /// The least size on disk that is allowed all of it. `None` if it passes a ceiling.
    pub fn least_file_bytes(&self, limits: Limits) -> Option<u64> {
        self.0.iter().zip(&BOUNDS).try_fold(0, |least, (&amount, bound)| {
            let bytes = amount.saturating_sub(limits.fixed(bound)).div_ceil(bound.per_byte);
            (amount <= bound.ceiling).then_some(bytes.max(least))
        })
    }
}

/// The [`Resource::Entries`] of a profile.
pub fn entries(profile: &Profile) -> usize {
    // A table's row has a part for each core type.
    let rows = profile.samples().len() * profile.layout.core_types.len().div_ceil(4);
    let others = [Unit::Branches, Unit::Loads].map(|unit| profile.counts_of(unit).len());
    profile.locations.len()
        + profile.origins.len()
        + profile.extras.len()
        + rows
        + others[0]
        + others[1]
}

/// What a file that is being read has taken so far.
pub struct Budget {
    limits: Limits,
    file_bytes: usize,
    spent: Cost,
}

impl Budget {
    pub fn new(limits: Limits, file_bytes: usize) -> Self {
        Self { limits, file_bytes, spent: Cost::default() }
    }

    pub fn allowance(&self, resource: Resource) -> u64 {
        self.limits.allowance(resource, self.file_bytes)
    }

    #[inline]
    pub fn check(&self, resource: Resource, amount: u64) -> Result<()> {
        let (allowed, what) = (self.allowance(resource), BOUNDS[resource as usize].what);
        ensure!(
            amount <= allowed,
            "it has over {allowed} {what}, the limit for a file of its size; {REMEDY}"
        );
        Ok(())
    }

    #[inline]
    pub fn spend(&mut self, resource: Resource, amount: usize) -> Result<()> {
        self.spent.add(resource, amount);
        self.check(resource, self.spent.0[resource as usize])
    }

    /// Spends steps, and checks the size of the profile that they have led to.
    #[inline]
    pub fn advance(&mut self, steps: usize, profile: &Profile) -> Result<()> {
        self.check(Resource::Frames, profile.frames.len() as u64)?;
        self.check(Resource::Entries, entries(profile) as u64)?;
        self.spend(Resource::Steps, steps)
    }
}
