//! A file's `drop_frames` and `keep_frames`: functions, such as an allocator's own, that are cut
//! off each stack with all that they call.

use anyhow::Result;
use regex_lite::{Regex, RegexBuilder};

use super::container::Tables;
use super::limits::{BYTES_PER_STEP, Budget, Resource};
use crate::profile::{Id, Location, Profile};

const MAX_PATTERN_BYTES: usize = 256 << 10;
/// The states of a pattern of that size, which a few counted repetitions are enough to reach.
const MAX_STATES: usize = 8 << 10;

/// For each function of the profile, whether it is dropped. Empty if the file asks for none.
pub struct Pruning(Vec<bool>);

/// A name without its parameters, which is what the patterns are written for.
fn without_parameters(name: &str) -> &str {
    let name = name.strip_prefix('.').unwrap_or(name);
    let is_part_of_name = |at: usize| {
        name[at..].starts_with("(anonymous namespace)")
            || name[..at].ends_with("operator") && name[at..].starts_with("()")
    };
    name.match_indices('(')
        .find(|(at, _)| !is_part_of_name(*at))
        .map_or(name, |(at, _)| &name[..at])
}

impl Pruning {
    pub fn new(tables: &Tables, profile: &mut Profile, budget: &mut Budget) -> Result<Self> {
        let patterns =
            [tables.header.drop_frames, tables.header.keep_frames].map(|it| tables.string(it));
        if patterns[0].is_empty() {
            return Ok(Self(Vec::new()));
        }
        let compile = |pattern: &str| -> Option<Regex> {
            let whole = (pattern.len() < MAX_PATTERN_BYTES).then(|| format!("^({pattern})$"))?;
            RegexBuilder::new(&whole).size_limit(MAX_PATTERN_BYTES).build().ok()
        };
        let [Some(drop), Some(keep)] = patterns.map(compile) else {
            profile
                .note("the file's drop_frames or keep_frames cannot be used; all frames are shown");
            return Ok(Self(Vec::new()));
        };
        let states = |pattern: &str| if pattern.contains('{') { MAX_STATES } else { pattern.len() };
        let states = states(patterns[0]) + states(patterns[1]);
        let verdicts = profile.functions.iter().map(|(_, function)| {
            let name = without_parameters(profile.names[function.name].demangled());
            // Matching takes time for each letter and each state, though most states end at once.
            budget.spend(Resource::Steps, name.len() * states / (4 * BYTES_PER_STEP))?;
            Ok(drop.is_match(name) && (patterns[1].is_empty() || !keep.is_match(name)))
        });
        verdicts.collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `stack` is innermost first. Dropped functions at its root stay, or nothing would be left.
    pub fn apply(&self, stack: &mut Vec<Id<Location>>, profile: &Profile) {
        if self.is_empty() {
            return;
        }
        let is_dropped = |&location: &Id<Location>| {
            self.0.get(profile.locations[location].function.index()) == Some(&true)
        };
        let kept = stack.iter().rposition(|location| !is_dropped(location)).unwrap_or(0);
        if let Some(outermost) = stack[..kept].iter().rposition(is_dropped) {
            stack.drain(..=outermost);
        }
    }
}
