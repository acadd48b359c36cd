//! Finds the code at a live thread's addresses.

use std::rc::Rc;

use super::files::Holder;
use super::tracker::{Sighting, Tracker};
use crate::normalise::{AddressSpace, Code, CodeInfo, Mapping};
use crate::profile::{Count, Id, Location, Precision, Profile, UNKNOWN};

/// With time to spare: Linux ticks at 100 Hz or more.
const LONGEST_TICK: u64 = 50_000_000;

/// A thread during one of the log's contexts.
pub struct Thread {
    pub seen: Sighting,
    /// Fetched with its first user address.
    space: Option<(AddressSpace, Holder)>,
}

impl Thread {
    pub fn new(seen: Sighting) -> Self {
        Self { seen, space: None }
    }

    /// Whether one address can have held different code for different samples of the thread.
    pub fn has_replaced_code(&self) -> bool {
        self.space.as_ref().is_some_and(|(space, _)| space.has_replaced_since(self.seen.span.first))
    }
}

pub struct Locator {
    pub tracker: Tracker,
    pub kernel: Rc<Code>,
    unknown: Rc<Code>,
    pub precision: Precision,
    pub has_kernel_samples: bool,
}

/// On every supported architecture the kernel lives in the upper half.
pub fn is_kernel(address: u64) -> bool {
    address >> 63 == 1
}

impl Locator {
    pub fn new(tracker: Tracker, kernel: Rc<Code>, precision: Precision) -> Self {
        Self {
            tracker,
            kernel,
            unknown: Code::nameless(CodeInfo::named(UNKNOWN)),
            precision,
            has_kernel_samples: false,
        }
    }

    #[inline]
    pub fn space<'a>(&mut self, thread: &'a mut Thread) -> &'a mut (AddressSpace, Holder) {
        thread.space.get_or_insert_with(|| self.tracker.space(thread.seen))
    }

    /// The mapping that was at a user address for most of the thread's time, with its file opened.
    #[inline]
    pub fn mapping<'a>(
        &mut self,
        thread: &'a mut Thread,
        address: u64,
    ) -> Option<(&'a Mapping, &'a Rc<Code>)> {
        let seen = thread.seen;
        let (space, holder) = self.space(thread);
        let mut latest = space.index_of(address);
        if latest.is_none() && self.tracker.look_again(seen) {
            *space = self.tracker.space(seen).0;
            latest = space.index_of(address);
        }
        let mapping = match latest.map(|index| &space.mappings()[index]) {
            Some(mapping) if mapping.since <= seen.span.first => mapping,
            latest => match space.find_during(address, seen.span).into_iter().max_by_key(|it| it.1)
            {
                Some((mapping, _)) => mapping,
                // Another thread may have mapped it within the context's last tick.
                None => latest.filter(|mapping| mapping.since <= seen.span.last + LONGEST_TICK)?,
            },
        };
        Some((mapping, self.tracker.files.code(mapping, *holder)))
    }

    /// The code at an address, the offset in it, and for how many bytes it goes on.
    #[inline]
    pub fn code_at<'a>(
        &'a mut self,
        thread: &'a mut Thread,
        address: u64,
    ) -> Option<(&'a Rc<Code>, u64, u64)> {
        if is_kernel(address) {
            self.has_kernel_samples = true;
            return Some((&self.kernel, address, u64::MAX));
        }
        let (mapping, code) = self.mapping(thread, address)?;
        Some((code, mapping.offset_of(address), mapping.end - address))
    }

    /// `None` if no code is known to have been there.
    #[inline]
    pub fn locate(
        &mut self,
        thread: &mut Thread,
        address: u64,
        profile: &mut Profile,
    ) -> Option<Id<Location>> {
        let precision = self.precision;
        self.code_at(thread, address)
            .map(|(code, offset, _)| code.locate(offset, precision, profile))
    }

    pub fn locate_or_unknown(
        &mut self,
        thread: &mut Thread,
        address: u64,
        profile: &mut Profile,
    ) -> Id<Location> {
        self.locate(thread, address, profile)
            .unwrap_or_else(|| self.unknown.locate(0, self.precision, profile))
    }

    /// Tells `found` where `address` lies, and how much of `count` fell there.
    ///
    /// That is all of it, unless a thread on another CPU replaced the mapping meanwhile. Then each
    /// mapping gets its share of the time.
    #[inline]
    pub fn share_out(
        &mut self,
        thread: &mut Thread,
        address: u64,
        mut count: Count,
        profile: &mut Profile,
        mut found: impl FnMut(Id<Location>, Count, &mut Profile),
    ) {
        let (location, span) = (self.locate_or_unknown(thread, address, profile), thread.seen.span);
        if let Some((space, holder)) = thread.space.as_ref().filter(|_| thread.has_replaced_code())
        {
            let mut mappings = space.find_during(address, span);
            let whole: u64 = mappings.iter().map(|(_, time)| time).sum();
            mappings.sort_by_key(|(_, time)| *time);
            mappings.pop();
            let all = count;
            for (mapping, time) in mappings {
                let part = all
                    .part((u128::from(all.samples) * u128::from(time) / u128::from(whole)) as u64);
                if part.samples > 0 {
                    count = Count {
                        samples: count.samples - part.samples,
                        period: count.period - part.period,
                    };
                    let code = self.tracker.files.code(mapping, *holder);
                    found(
                        code.locate(mapping.offset_of(address), self.precision, profile),
                        part,
                        profile,
                    );
                }
            }
        }
        found(location, count, profile);
    }
}
