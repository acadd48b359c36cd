//! Decides which functions the flags ask for, or says why there are none.

use anyhow::{Error, Result, anyhow, ensure};

use super::Args;
use crate::annotate::{Candidates, File, Finder, Match};
use crate::binaries::UNNAMED_NOTE;
use crate::cli::parse;
use crate::error::nearest;
use crate::profile::{Detail, Profile};
use crate::symbolize::Resolver;
use crate::usage;
use crate::view::Filter;

pub struct Search<'a> {
    pub args: &'a Args,
    pub finder: &'a Finder,
    pub filter: &'a Filter,
    /// What the profile was read from.
    pub source: &'a str,
}

impl Search<'_> {
    /// Never none. With them comes a remark if a hotter function may have been meant.
    pub fn run(&self, profile: &mut Profile) -> Result<(Vec<Match>, Option<String>)> {
        let (source, files) = (self.source, self.files(profile)?);
        let candidates = Candidates::new(profile, self.filter, &files);
        if candidates.is_empty() {
            return Err(self.no_samples(profile));
        }
        let Some(typed) = self.args.symbol() else {
            let is_lost = |file: &File| self.finder.why_missing(file, profile).is_some();
            let hottest =
                candidates.hottest(self.args.percent_limit.unwrap_or(f64::INFINITY), is_lost);
            ensure!(
                !hottest.is_empty(),
                "no function in {source} has a name; give --symfs a folder with its programs"
            );
            return Ok((hottest, None));
        };
        let mut named = candidates.named(typed);
        if named.matches.is_empty() {
            self.add_inlined_frames(profile);
            let candidates = Candidates::new(profile, self.filter, &files);
            named = candidates.named(typed);
            if named.matches.is_empty() {
                return Err(self.no_match(typed, &candidates, profile));
            }
        }
        let remark = named.hotter.map(|Match { subject, share, .. }| {
            format!(
                "a hotter match, at {share:.2}%, is {} in {}",
                subject.title(),
                subject.file.name
            )
        });
        Ok((named.matches, remark))
    }

    /// For each of the profile's files, whether `-d` admits it.
    fn files(&self, profile: &Profile) -> Result<Vec<bool>> {
        let files: Vec<File> = profile.dsos.iter().map(|(dso, _)| File::of(profile, dso)).collect();
        let mut admitted = vec![parse::items(&self.args.dsos).next().is_none(); files.len()];
        for typed in parse::items(&self.args.dsos) {
            let is_named = File::named_by(typed);
            if !files.iter().any(&is_named) {
                let name = typed.rsplit('/').next().unwrap_or(typed);
                let remedy = match nearest(name, files.iter().map(|file| file.name.as_str())) {
                    Some(meant) => format!("did you mean {meant}?"),
                    None => "`rperf report -s dso` lists them".into(),
                };
                return Err(usage!("{} has no file '{typed}'; {remedy}", self.source));
            }
            admitted.iter_mut().zip(&files).for_each(|(is, file)| *is |= is_named(file));
        }
        Ok(admitted)
    }

    /// This reads the DWARF of all that was sampled, so it waits until no other name has matched.
    fn add_inlined_frames(&self, profile: &mut Profile) {
        self.finder.store.open_dwarf(profile);
        profile.sources.lines.clear();
        let had_stacks = std::mem::replace(&mut profile.layout.has_stacks, true);
        Resolver::new(Detail::EVERYTHING, &self.finder.store.held).finish(profile);
        profile.layout.has_stacks = had_stacks;
    }

    fn no_samples(&self, profile: &Profile) -> Error {
        let (source, flags) = (self.source, self.args.filter_flags());
        if flags.is_empty() || profile.samples().next().is_none() {
            anyhow!("{source} has no samples")
        } else if flags.contains(&"--cpu") && profile.origins.iter().all(|(_, it)| it.cpu < 0) {
            anyhow!("--cpu needs each sample's CPU; record with rperf, or with perf's --sample-cpu")
        } else {
            anyhow!("no sample of {source} passes {}", flags.join(" and "))
        }
    }

    fn no_match(&self, typed: &str, candidates: &Candidates, profile: &Profile) -> Error {
        let (source, files) = (self.source, candidates.files());
        if let Some(function) = candidates.unsampled(typed, self.finder) {
            let remedy = match self.args.filter_flags()[..] {
                [] | ["--dsos"] if profile.layout.has_stacks => {
                    "; `rperf report` lists the functions that have".into()
                }
                [] | ["--dsos"] => "; record with -g to count what it calls".into(),
                ref flags => format!(" that pass {}", flags.join(" and ")),
            };
            return anyhow!("{function} has no samples{remedy}");
        }
        let mut nameless = files.iter().filter(|(_, has_names)| !has_names);
        let lost = nameless.find_map(|(file, _)| self.finder.why_missing(file, profile));
        let unmatched = format!("no sampled function matches '{typed}'");
        match (lost, candidates.suggestion(typed)) {
            (Some(why), None) => anyhow!("{unmatched}, and {why}"),
            (Some(why), Some(meant)) => anyhow!("{unmatched} ({meant} is close), and {why}"),
            (None, Some(meant)) => usage!("{unmatched}; did you mean {meant}?"),
            (None, None) => match profile.notes.iter().find(|it| it.starts_with(UNNAMED_NOTE)) {
                Some(note) => usage!("{unmatched}, and there are {note}"),
                None => usage!("{unmatched}; `rperf report` lists those of {source}"),
            },
        }
    }
}
