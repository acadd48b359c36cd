//! Turns the addresses of a stack into frames of the profile.

use super::CodeInfo;
use crate::profile::{CUT, Callers, Frame, Id, Location, Profile, UNKNOWN};

/// Remembers the last stack, as the next one of the same thread shares most of its outer frames.
#[derive(Clone, Default)]
pub struct CallerChain<Site = u64> {
    /// Outermost first.
    last: Vec<(Site, Callers)>,
}

impl<Site: Copy + PartialEq> CallerChain<Site> {
    /// Call when addresses, or the profile's ids, may have changed their meaning.
    pub fn forget(&mut self) {
        self.last.clear();
    }

    /// `call_sites` are innermost first. The stack is cut at each that `locate` finds no code for.
    #[inline]
    pub fn callers(
        &mut self,
        call_sites: &[Site],
        profile: &mut Profile,
        mut locate: impl FnMut(Site, &mut Profile) -> Option<Id<Location>>,
    ) -> Callers {
        let shared = call_sites
            .iter()
            .rev()
            .zip(&self.last)
            .take_while(|(address, (last, _))| *address == last)
            .count();
        self.last.truncate(shared);
        let mut callers = self.last.last().map_or(Callers::NONE, |(_, callers)| *callers);
        for &address in call_sites.iter().rev().skip(shared) {
            let frame = match locate(address, profile) {
                Some(location) => Frame { location, callers },
                None => Frame { location: cut_mark(profile), callers: Callers::NONE },
            };
            callers = profile.frames.intern(frame).into();
            self.last.push((address, callers));
        }
        callers
    }
}

/// The outermost frame of a stack that does not reach its root.
fn cut_mark(profile: &mut Profile) -> Id<Location> {
    let function = CodeInfo::named(UNKNOWN).function(CUT, profile);
    profile.locations.intern(Location { function, offset: 0 })
}
