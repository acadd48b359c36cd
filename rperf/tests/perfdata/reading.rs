//! Runs the reader, and gives what it found in forms that are easy to compare.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use rperf::pipeline::{self, Input, Request};
use rperf::profile::{Detail, Id, Location, Precision, Profile};

pub const FILES: Detail = Detail { precision: Precision::File, ..Detail::EVERYTHING };

pub struct Reading {
    pub profile: Profile,
    pub warnings: Vec<String>,
}

/// Samples and period by event, comm and dso.
pub type Rows = BTreeMap<[String; 3], (u64, u64)>;

pub fn read_input(input: Input, detail: Detail, symfs: Option<&Path>) -> Result<Reading> {
    let warnings = RefCell::new(Vec::new());
    let warn = |line: &str| warnings.borrow_mut().push(line.to_owned());
    let profile = pipeline::read_perf_data(
        input,
        &Request { detail, symfs, debuginfod: None, progress: &|_| {}, warn: &warn },
    )?;
    Ok(Reading { profile, warnings: warnings.into_inner() })
}

pub fn read_with(bytes: &[u8], detail: Detail, symfs: Option<&Path>) -> Result<Reading> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    read_input(Input::File(&file), detail, symfs)
}

pub fn read(bytes: &[u8]) -> Reading {
    read_with(bytes, FILES, None).unwrap()
}

pub fn refusal(bytes: &[u8]) -> String {
    format!("{:#}", read_with(bytes, FILES, None).err().expect("it was read"))
}

impl Reading {
    pub fn rows(&self) -> Rows {
        let (profile, mut rows) = (&self.profile, Rows::new());
        for (sample, count) in profile.samples() {
            let origin = profile.origins[sample.origin];
            let parts = &profile.layout.events[usize::from(origin.event)].parts;
            let event = &parts[usize::from(origin.core_type)].as_ref().unwrap().name;
            let key = [event, profile.names[origin.comm].raw(), self.dso(sample.location)];
            let row = rows.entry(key.map(str::to_owned)).or_default();
            *row = (row.0 + count.samples, row.1.saturating_add(count.period));
        }
        rows
    }

    /// Each row as `event comm dso samples period`.
    pub fn lines(&self) -> Vec<String> {
        let line = |(key, (samples, period)): ([String; 3], _)| {
            format!("{} {samples} {period}", key.join(" "))
        };
        self.rows().into_iter().map(line).collect()
    }

    pub fn total(&self) -> u64 {
        self.profile.samples().map(|(_, count)| count.samples).sum()
    }

    pub fn dso(&self, location: Id<Location>) -> &str {
        let profile = &self.profile;
        profile.names[profile.dsos[profile.function_at(location).dso].name].raw()
    }

    /// Each distinct stack, innermost first, with `describe` applied to its frames.
    pub fn stacks(&self, describe: impl Fn(Id<Location>) -> String) -> Vec<String> {
        let stacks = self.profile.samples().map(|(sample, _)| {
            let frames =
                [sample.location].into_iter().chain(self.profile.call_sites(sample.callers));
            frames.map(&describe).collect::<Vec<_>>().join(" ")
        });
        stacks.collect()
    }

    pub fn functions(&self) -> Vec<String> {
        self.stacks(|at| self.profile.names[self.profile.function_at(at).name].raw().to_owned())
    }
}
