//! Going between plain samples and their branches or memory accesses.

use super::app::App;
use crate::profile::{Profile, Unit};
use crate::view::{Key, keys};

impl App {
    pub fn menu_keys(&self, profile: &Profile) -> Vec<Key> {
        let applies = |key: &Key| {
            !key.about.is_empty()
                && [Unit::Samples, self.options.unit].contains(&key.unit())
                && key.header_on(&profile.layout.arch).is_some()
        };
        keys::of_every_unit().filter(applies).collect()
    }

    /// Tells whether there is another unit to go to.
    pub(super) fn switch_unit(&mut self, profile: &Profile) -> bool {
        let is_other = |&unit: &Unit| unit != self.options.unit && profile.layout.has(unit);
        let Some(unit) = Unit::ALL.into_iter().find(is_other) else {
            self.message = Some("these samples have no branch stacks; sample with -b".to_owned());
            return false;
        };
        let fits = |key: Key| [Unit::Samples, unit].contains(&key.unit());
        let known = self.other_keys.take().filter(|keys| keys.iter().copied().all(fits));
        let keys = known.unwrap_or_else(|| keys::live_order(unit).to_vec());
        self.other_keys = Some(std::mem::replace(&mut self.options.keys, keys));
        self.options.filter.conditions.retain(|condition| fits(condition.key));
        self.options.unit = unit;
        true
    }
}
