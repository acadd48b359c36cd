//! Adds up the branches and samples that fell in one build of a program, by its own addresses.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use rperf_common::branch::BranchType;

use crate::binaries::is_same_build;
use crate::ingest::branch_type;
use crate::profile::{Count, Dso, Extra, Id, Location, Profile, Unit};
use crate::symbols::{Elf, is_stamp, stamp_of_contents};

/// A branch, and the straight run of code after it. An end outside the program has no address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Trace {
    pub from: Option<u64>,
    pub to: Option<u64>,
    /// The next branch that was taken.
    pub end: Option<u64>,
    pub is_mispredicted: bool,
}

/// Branch stacks tell far more than samples do, so where there are any, only they are used.
pub enum Counts {
    Traces(BTreeMap<Trace, u64>),
    Samples { event: String, by_address: BTreeMap<u64, u64> },
}

/// What a user should know of the counts.
pub struct Evidence {
    pub summary: String,
    pub warnings: Vec<String>,
}

/// How a file of a profile relates to the program.
#[derive(Clone, Copy, PartialEq)]
enum Match {
    Same,
    /// It has the program's name, and nothing tells which build it was.
    Unproven,
    OtherBuild,
    Unrelated,
}

pub struct Gatherer {
    elf: Elf,
    name: String,
    identity: String,
    traces: HashMap<Trace, u64>,
    /// By event, in the order of their first samples.
    samples: Vec<(String, HashMap<u64, Count>)>,
    /// The samples of other builds, by their identities.
    other_builds: BTreeMap<String, u64>,
    /// The samples in profiles that keep only functions.
    without_instructions: u64,
    /// Whether a profile's branches were of no use, as they lack their ranges.
    lacks_ranges: bool,
    is_unproven: bool,
}

/// A compiler tells hot from cold poorly with fewer than these.
const ENOUGH_SAMPLES: u64 = 5_000;
const ENOUGH_BRANCHES: u64 = 50_000;

impl Gatherer {
    pub fn new(elf: Elf, name: String) -> Self {
        let (traces, samples, other_builds) = Default::default();
        let identity = elf.identity();
        Self {
            elf,
            name,
            identity,
            traces,
            samples,
            other_builds,
            without_instructions: 0,
            lacks_ranges: false,
            is_unproven: false,
        }
    }

    fn relation(&self, profile: &Profile, dso: &Dso) -> Match {
        let recorded = profile.names[dso.build_id].raw();
        let is_same = match is_stamp(recorded) {
            true => stamp_of_contents(recorded) == stamp_of_contents(&self.identity),
            false => is_same_build(recorded, &self.elf.build_id),
        };
        match profile.names[dso.name].raw() == self.name {
            _ if dso.is_kernel => Match::Unrelated,
            _ if is_same => Match::Same,
            false => Match::Unrelated,
            true if recorded.is_empty() => Match::Unproven,
            true => Match::OtherBuild,
        }
    }

    pub fn add(&mut self, profile: &Profile) {
        let relations =
            Vec::from_iter(profile.dsos.iter().map(|(_, it)| self.relation(profile, it)));
        let relation = |at: Id<Location>| relations[profile.function_at(at).dso.index()];
        let is_own = |at| matches!(relation(at), Match::Same | Match::Unproven);
        let is_kernel = |at| profile.dsos[profile.function_at(at).dso].is_kernel;
        let address = |at| is_own(at).then(|| self.elf.address_of(profile.locations[at].offset))?;

        self.lacks_ranges |= profile.layout.has_branches && !profile.layout.has_ranges;
        for (sample, count) in
            profile.counts_of(Unit::Branches).filter(|_| profile.layout.has_ranges)
        {
            let Extra::Branch(branch) = profile.extras[sample.extra] else { continue };
            // An interrupt is no branch of the program.
            if is_kernel(branch.source) || is_kernel(sample.location) {
                continue;
            }
            let (from, to) = (address(branch.source), address(sample.location));
            let end = to.zip(branch.range).and_then(|(to, bytes)| to.checked_add(bytes.into()));
            let trace = Trace {
                from,
                to,
                end: end.filter(|&end| self.elf.code_offset_of(end).is_some()),
                is_mispredicted: branch.is_mispredicted == Some(true),
            };
            if from.or(to).is_some() {
                let sum = self.traces.entry(trace).or_default();
                *sum = sum.saturating_add(count.samples);
                self.is_unproven |=
                    [branch.source, sample.location].map(relation).contains(&Match::Unproven);
            }
        }
        for (sample, count) in profile.samples() {
            if relation(sample.location) == Match::OtherBuild {
                let dso = &profile.dsos[profile.function_at(sample.location).dso];
                let sum =
                    self.other_builds.entry(profile.names[dso.build_id].raw().into()).or_default();
                *sum = sum.saturating_add(count.samples);
            } else if is_own(sample.location) && profile.layout.lacks_instructions {
                self.without_instructions = self.without_instructions.saturating_add(count.samples);
            } else if let Some(address) = address(sample.location) {
                let event =
                    &profile.layout.events[usize::from(profile.origins[sample.origin].event)].name;
                let index =
                    self.samples.iter().position(|(name, _)| name == event).unwrap_or_else(|| {
                        self.samples.push((event.clone(), HashMap::default()));
                        self.samples.len() - 1
                    });
                *self.samples[index].1.entry(address).or_default() += count;
                self.is_unproven |= relation(sample.location) == Match::Unproven;
            }
        }
    }

    /// Fails if nothing is of this build.
    pub fn finish(mut self) -> Result<(Elf, Counts, Evidence)> {
        let (name, mut warnings) = (&self.name, Vec::new());
        let build = |identity: &str| match is_stamp(identity) {
            true => "a build without an id".to_owned(),
            false => format!("build {identity}"),
        };
        let others =
            self.other_builds.iter().max_by_key(|(_, samples)| **samples).map(|(commonest, _)| {
                let samples = total(self.other_builds.values().copied());
                format!(
                    "{samples} samples are of another {name}, {}, while this is {}",
                    build(commonest),
                    build(&self.identity)
                )
            });
        let coarse = (self.without_instructions > 0).then(|| {
            format!(
                "{} samples keep only their functions; run the agent with -b or --instructions",
                self.without_instructions
            )
        });
        let filtered = self.lacks_ranges.then(|| {
            "branches that were recorded with a -j filter, or by rperf 0.2 or older; record with -b".to_owned()
        });
        // A compiler wants to know where the time went.
        let most_sampled = self.samples.iter().max_by_key(|(event, counts)| {
            let is_time = ["cycles", "-clock"].iter().any(|word| event.contains(word));
            (is_time, counts.values().copied().sum::<Count>().samples)
        });
        let mut other_events = None;
        let (counts, amount, enough, what) = match most_sampled {
            _ if !self.traces.is_empty() => {
                self.check_branches()?;
                let amount = total(self.traces.values().copied());
                (
                    Counts::Traces(self.traces.drain().collect()),
                    amount,
                    ENOUGH_BRANCHES,
                    "branches".to_owned(),
                )
            }
            Some((event, counts)) => {
                let rest = self.samples.iter().map(|(name, _)| &**name).filter(|it| it != event);
                let rest = Vec::from_iter(rest).join(", ");
                other_events =
                    (!rest.is_empty()).then(|| format!("the samples of {rest}; --event picks one"));
                // The rate may have changed, so each sample counts for its period.
                let all: Count = counts.values().copied().sum();
                let mean = all.period as f64 / all.samples.max(1) as f64;
                let weight = |count: &Count| ((count.period as f64 / mean).round() as u64).max(1);
                let by_address =
                    counts.iter().map(|(&address, count)| (address, weight(count))).collect();
                let what = format!("samples of {event}");
                (
                    Counts::Samples { event: event.clone(), by_address },
                    all.samples,
                    ENOUGH_SAMPLES,
                    what,
                )
            }
            None => match (others, coarse) {
                (Some(others), _) => bail!("{others}; give --binary the build that ran"),
                (_, Some(coarse)) => bail!("{coarse}"),
                _ => bail!("no sample is in {name}; `rperf report -s dso` shows where they are"),
            },
        };
        let left_out = [others, coarse, filtered, other_events].into_iter().flatten();
        warnings.extend(left_out.map(|why| format!("left out: {why}")));
        if self.is_unproven {
            warnings.push(format!("the recording has no build id for {name}, so only its name says that it is this build; record with --buildid-mmap"));
        }
        if amount < enough {
            warnings.push(format!("{amount} {what} are too few to tell hot code from cold; aim for {enough} or more, with a longer run or a higher -F"));
        }
        let summary = format!("{amount} {what} in {name}");
        Ok((self.elf, counts, Evidence { summary, warnings }))
    }

    /// In another build, few of the recorded sources would be branch instructions.
    fn check_branches(&self) -> Result<()> {
        const CHECKED: usize = 2000;
        let mut sources = Vec::from_iter(self.traces.keys().filter_map(|trace| trace.from));
        sources.sort_unstable();
        sources.dedup();
        let offsets = sources
            .iter()
            .step_by(sources.len() / CHECKED + 1)
            .map(|&it| self.elf.code_offset_of(it));
        let is_branch = |offset| branch_type(&self.elf, offset) != BranchType::UNKNOWN;
        let verdicts = Vec::from_iter(offsets.map(|offset| offset.is_some_and(is_branch)));
        let branches = verdicts.iter().filter(|is| **is).count();
        ensure!(
            !self.is_unproven || 2 * branches >= verdicts.len(),
            "this is not the {} that ran: most recorded branches are no branches in it; give --binary the build that ran",
            self.name
        );
        Ok(())
    }
}

pub fn total(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

/// Adds up the counts of the traces that `key` gives the same value.
pub fn sum_by<K: Ord>(
    traces: &BTreeMap<Trace, u64>,
    key: impl Fn(&Trace) -> Option<K>,
) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::<K, u64>::new();
    for (key, count) in traces.iter().filter_map(|(trace, count)| Some((key(trace)?, count))) {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(*count);
    }
    sums
}
