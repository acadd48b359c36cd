//! Finds the names in a filter that neither side has.

use std::collections::BTreeSet;

use super::Diff;
use crate::error::nearest;
use crate::profile::Sample;
use crate::view::{Condition, Filter, keys};

impl Diff {
    /// A sentence for each name that matches nothing, with the nearest name that would.
    pub fn unmatched_filters(&self) -> Vec<String> {
        let profile = &self.profile;
        let Some((any, _)) = profile.samples().next() else { return Vec::new() };
        let places = || {
            let origins = profile.origins.iter().map(move |(origin, _)| Sample { origin, ..any });
            origins.chain(
                profile.locations.iter().map(move |(location, _)| Sample { location, ..any }),
            )
        };
        let mut sentences = Vec::new();
        for &Condition { key, ref values } in &self.options.filter.conditions {
            for value in values {
                let conditions = vec![Condition { key, values: vec![value.clone()] }];
                if places().any(Filter { conditions, ..Filter::default() }.on(profile)) {
                    continue;
                }
                let kinds = [(&keys::COMM, "command"), (&keys::DSO, "file")];
                let kind = kinds.iter().find(|it| it.0 == key).map_or("function", |it| it.1);
                let known: BTreeSet<_> =
                    places().map(|it| (key.value)(profile, it).plain()).collect();
                let remedy = match nearest(value, known.iter().map(|name| &**name)) {
                    Some(meant) => format!("did you mean '{meant}'?"),
                    None => format!("-s {} without the filter lists them", key.name),
                };
                sentences.push(format!("neither side has a {kind} '{value}' to compare; {remedy}"));
            }
        }
        sentences
    }
}
