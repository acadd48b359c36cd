//! Which samples a view shows.

use foldhash::HashMap;

use super::keys::{Key, Value};
use crate::profile::{Profile, Sample};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    /// All must hold.
    pub conditions: Vec<Condition>,
    pub hide_kernel: bool,
    pub hide_user: bool,
    pub hide_idle: bool,
}

/// A key has one of some values.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub key: Key,
    pub values: Vec<String>,
}

impl Condition {
    /// Holds for the samples that agree with this one on `key`.
    pub fn like(key: Key, profile: &Profile, sample: Sample) -> Self {
        Self { key, values: vec![(key.value)(profile, sample).plain().into_owned()] }
    }

    fn accepts(&self, value: Value) -> bool {
        let shown = value.plain();
        self.values.iter().any(|wanted| match value {
            // A C++ function can be named without its parameters.
            Value::Function { name, .. } => {
                name.raw() == wanted
                    || shown
                        .strip_prefix(wanted.as_str())
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
            }
            _ => shown == *wanted,
        })
    }
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A test of samples that compares each distinct value only once.
    pub fn on<'a>(&'a self, profile: &'a Profile) -> impl FnMut(Sample) -> bool + 'a {
        let mut verdicts = vec![HashMap::<u64, bool>::default(); self.conditions.len()];
        let idle = profile.names.find("swapper").filter(|_| self.hide_idle);
        move |sample| {
            let is_hidden = || match profile.is_kernel(sample.location) {
                true => self.hide_kernel || Some(profile.origins[sample.origin].comm) == idle,
                false => self.hide_user,
            };
            let hides_any = self.hide_kernel || self.hide_user || self.hide_idle;
            !(hides_any && is_hidden())
                && self.conditions.iter().zip(&mut verdicts).all(|(condition, verdicts)| {
                    let key = condition.key;
                    *verdicts
                        .entry((key.code)(profile, sample))
                        .or_insert_with(|| condition.accepts((key.value)(profile, sample)))
                })
        }
    }
}
