//! Why stacks do not reach their roots.

use std::cmp::Reverse;

use rperf_common::unwind::Cut;

use crate::profile::{CUT, Profile};

/// For each frame, why its stack was cut, if it was. Empty if no stack was.
pub(super) fn of_frames(profile: &Profile) -> Vec<Option<Cut>> {
    let Some(cut) = profile.names.find(CUT) else { return Vec::new() };
    let mut reasons = Vec::with_capacity(profile.frames.len());
    for (_, frame) in profile.frames.iter() {
        let mark = || Cut::from_mark(profile.locations[frame.location].offset);
        reasons.push(match frame.callers.frame() {
            Some(outer) => reasons[outer.index()],
            None => (profile.function_at(frame.location).name == cut)
                .then(|| mark().unwrap_or(Cut::Unexplained)),
        });
    }
    reasons
}

/// The samples that were cut for each reason.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cuts(Vec<(Cut, u64)>);

impl Cuts {
    pub fn add(&mut self, reason: Cut, samples: u64) {
        match self.0.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, sum)) => *sum = sum.saturating_add(samples),
            None => self.0.push((reason, samples)),
        }
    }

    pub fn samples(&self) -> u64 {
        self.0.iter().fold(0, |sum, (_, samples)| samples.saturating_add(sum))
    }

    /// The commonest first.
    pub fn ranked(&self) -> Vec<(Cut, u64)> {
        let mut ranked = self.0.clone();
        ranked.sort_by_key(|&(reason, samples)| (Reverse(samples), reason));
        ranked
    }
}

impl<'a> std::iter::Sum<&'a Self> for Cuts {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.flat_map(|part| &part.0).for_each(|&(reason, samples)| sum.add(reason, samples));
        sum
    }
}
