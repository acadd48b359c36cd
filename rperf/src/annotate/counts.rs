//! What a profile has counted at each instruction of a function.

use std::collections::BTreeMap;
use std::iter::Sum;

use super::{Listing, Subject};
use crate::profile::{Callers, Count, Extra, Id, Location, Profile, Sample, Unit};
use crate::view::keys::Needs;
use crate::view::{Filter, Options, keys};

/// The counts of an instruction or of a function, on one core type or on several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub own: Count,
    /// With all that it called.
    pub children: Count,
    /// Entries of branch stacks that start here.
    pub taken: u64,
    pub mispredicted: u64,
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |mut sum, tally| {
            sum.own += tally.own;
            sum.children += tally.children;
            sum.taken = sum.taken.saturating_add(tally.taken);
            sum.mispredicted = sum.mispredicted.saturating_add(tally.mispredicted);
            sum
        })
    }
}

/// Each list has an entry for each core type.
pub struct Counts {
    pub event: usize,
    /// By the instruction's index in the listing. Those without counts are left out.
    pub instructions: BTreeMap<usize, Vec<Tally>>,
    pub function: Vec<Tally>,
    /// Of the event, in every function.
    pub all: Vec<Count>,
    /// Whether the processor reported mispredictions at all.
    pub has_predictions: bool,
    /// Whether some counts are at offsets that the listing lacks.
    pub has_strays: bool,
}

impl Counts {
    pub fn new(listing: &Listing, profile: &Profile, options: &Options, event: usize) -> Self {
        let zeros = vec![Tally::default(); profile.layout.core_types.len()];
        let mut counts = Self {
            event,
            instructions: BTreeMap::new(),
            function: zeros.clone(),
            all: vec![Count::default(); zeros.len()],
            has_predictions: false,
            has_strays: false,
        };
        let weighed = if options.unit == Unit::Loads { Unit::Loads } else { Unit::Samples };
        let (places, filter) =
            (SubjectOffsets::new(&listing.subject, profile), by_origin(&options.filter));
        let mut passes = filter.on(profile);
        let samples =
            |unit| profile.counts_of(unit).map(move |(sample, count)| (unit, sample, count));
        for (unit, sample, count) in samples(weighed).chain(samples(Unit::Branches)) {
            let origin = &profile.origins[sample.origin];
            let core_type = usize::from(origin.core_type);
            if usize::from(origin.event) != event {
                continue;
            }
            if unit == weighed {
                counts.all[core_type] += count;
            }
            let Some((offset, is_own)) = places.of(sample).filter(|_| passes(sample)) else {
                continue;
            };
            let Some(index) = listing.index_of(offset) else {
                counts.has_strays = true;
                continue;
            };
            let new = match profile.extras[sample.extra] {
                Extra::Branch(branch) => {
                    counts.has_predictions |= branch.is_mispredicted.is_some();
                    let mispredicted =
                        count.samples * u64::from(branch.is_mispredicted == Some(true));
                    Tally { taken: count.samples, mispredicted, ..Tally::default() }
                }
                _ if is_own => Tally { own: count, children: count, ..Tally::default() },
                _ => Tally { children: count, ..Tally::default() },
            };
            let instruction = counts.instructions.entry(index).or_insert_with(|| zeros.clone());
            for tally in [&mut instruction[core_type], &mut counts.function[core_type]] {
                *tally = [*tally, new].into_iter().sum();
            }
        }
        counts
    }

    pub fn total(&self) -> Tally {
        self.function.iter().copied().sum()
    }

    /// The indices of the instructions that have counts, hottest first.
    pub fn ranked(&self) -> Vec<usize> {
        let mut ranked = Vec::from_iter(self.instructions.keys().copied());
        ranked.sort_by_cached_key(|index| {
            let tally: Tally = self.instructions[index].iter().copied().sum();
            std::cmp::Reverse((tally.children.period, tally.children.samples, tally.taken))
        });
        ranked
    }
}

/// Keeps the filters on threads, commands and CPUs. Those on files and symbols only led to this function.
pub fn by_origin(filter: &Filter) -> Filter {
    let mut conditions = filter.conditions.clone();
    conditions.retain(|condition| {
        matches!(condition.key.needs, Needs::Threads | Needs::Cpus | Needs::Cgroups)
            || [&keys::COMM, &keys::CORE_TYPE].contains(&condition.key)
    });
    Filter { conditions, ..Filter::default() }
}

/// Finds where a sample passes through a function. Of a recursion, the innermost call counts.
pub(super) struct SubjectOffsets<'a> {
    profile: &'a Profile,
    is_subject: Vec<bool>,
    /// For each frame, the innermost of it and its callers that is in the function.
    nearest: Vec<Callers>,
}

impl<'a> SubjectOffsets<'a> {
    pub fn new(subject: &Subject, profile: &'a Profile) -> Self {
        let nearest = Vec::with_capacity(profile.frames.len());
        let mut places = Self { profile, is_subject: subject.mask(profile), nearest };
        // A frame's callers come before it in the table.
        for (id, frame) in profile.frames.iter() {
            let own = places.offset(frame.location).map(|_| id.into());
            places.nearest.push(own.unwrap_or_else(|| places.outward(frame.callers)));
        }
        places
    }

    fn outward(&self, callers: Callers) -> Callers {
        callers.frame().map_or(Callers::NONE, |frame| self.nearest[frame.index()])
    }

    pub fn offset(&self, location: Id<Location>) -> Option<u64> {
        let Location { function, offset } = self.profile.locations[location];
        self.is_subject[function.index()].then_some(offset)
    }

    /// The offset, and whether the sample is the instruction's own and not a callee's. Only then
    /// is the offset known to be that of its first byte.
    pub fn of(&self, sample: Sample) -> Option<(u64, bool)> {
        let profile = self.profile;
        if let Extra::Branch(branch) = profile.extras[sample.extra] {
            return Some((self.offset(branch.source)?, true));
        }
        if let Some(offset) = self.offset(sample.location) {
            return Some((offset, true));
        }
        let call = profile.frames[self.outward(sample.callers).frame()?].location;
        let mut stack = [sample.location].into_iter().chain(profile.call_sites(sample.callers));
        let running = stack.find(|&location| !profile.function_at(location).is_inlined);
        Some((self.offset(call)?, running == Some(call)))
    }

    /// Every offset that has counts of any kind, and whether an instruction is known to start there.
    pub fn sampled(&self) -> BTreeMap<u64, bool> {
        let mut offsets = BTreeMap::new();
        for (sample, _) in Unit::ALL.into_iter().flat_map(|unit| self.profile.counts_of(unit)) {
            let target = self.offset(sample.location).map(|offset| (offset, true));
            for (offset, is_start) in self.of(sample).into_iter().chain(target) {
                *offsets.entry(offset).or_default() |= is_start;
            }
        }
        offsets
    }
}
