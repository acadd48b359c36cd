//! Reads one CPU's records into the profile.

use std::rc::Rc;

use rperf_common::context::{Identity, Presence};
use rperf_common::fold_log::{Kind, Record, Records};

use super::cgroups::CgroupPaths;
use super::files::Holder;
use super::tracker::{Sighting, Tracker};
use crate::normalise::{AddressSpace, Code, CodeInfo, Span};
use crate::profile::{Callers, Count, Detail, Id, Location, Origin, Profile, Sample, UNKNOWN};

/// The CPU that some records are from.
#[derive(Clone, Copy)]
pub struct Place {
    pub cpu: u32,
    pub core_type: usize,
}

struct Context {
    /// `None` if its samples are duplicates.
    origin: Option<Id<Origin>>,
    seen: Sighting,
    /// Fetched with the first user-mode sample.
    space: Option<(AddressSpace, Holder)>,
}

pub struct Reader {
    pub tracker: Tracker,
    pub kernel: Rc<Code>,
    unknown: Rc<Code>,
    cgroups: CgroupPaths,
    detail: Detail,
    contexts: Vec<Context>,
    /// The log position of each of `contexts`, ascending.
    positions: Vec<u16>,
    pub records: u64,
    pub duplicates: u64,
    pub has_kernel_samples: bool,
}

impl Reader {
    pub fn new(tracker: Tracker, kernel: Rc<Code>, detail: Detail) -> Self {
        Self {
            tracker,
            kernel,
            unknown: Code::nameless(CodeInfo::named(UNKNOWN)),
            cgroups: CgroupPaths::default(),
            detail,
            contexts: Vec::new(),
            positions: Vec::new(),
            records: 0,
            duplicates: 0,
            has_kernel_samples: false,
        }
    }

    pub fn read(
        &mut self,
        records: Records,
        place: Place,
        is_redundant: impl Fn(u64) -> bool,
        profile: &mut Profile,
    ) {
        let mut contexts = std::mem::take(&mut self.contexts);
        for record in records {
            self.records += 1;
            match record {
                Record::Context { at, identity, presence } => {
                    let mut context = self.context(identity, presence, place, profile);
                    context.origin.take_if(|_| is_redundant(identity.root_event));
                    contexts.push(context);
                    self.positions.push(at.0);
                }
                Record::Samples { kind, context, count, values, key } => {
                    let Ok(index) = self.positions.binary_search(&context.0) else { continue };
                    let context = &mut contexts[index];
                    match (context.origin, kind, key, values) {
                        (None, ..) => self.duplicates += u64::from(count),
                        (Some(origin), Kind::Address, &[address], &[period]) => {
                            let count = Count { samples: count.into(), period };
                            self.locate(
                                context,
                                address,
                                count,
                                profile,
                                |location, count, profile| {
                                    profile.add(
                                        Sample { origin, location, callers: Callers::NONE },
                                        count,
                                    );
                                },
                            );
                        }
                        _ => {}
                    }
                }
            }
        }
        contexts.clear();
        self.contexts = contexts;
        self.positions.clear();
    }

    fn context(
        &mut self,
        identity: &Identity,
        presence: &Presence,
        place: Place,
        profile: &mut Profile,
    ) -> Context {
        let span = Span { first: presence.first, last: presence.last };
        let seen = Sighting {
            pid: presence.task.pid,
            tid: presence.task.tid,
            image: presence.task.image,
            span,
        };
        if seen.pid != 0 {
            self.tracker.secure(seen);
        }
        let comm =
            bytemuck::bytes_of(&identity.comm).split(|&byte| byte == 0).next().unwrap_or_default();
        // Each CPU's idle task has a name of its own; perf shows them as one.
        let comm =
            if identity.global_tid == 0 { "swapper".into() } else { String::from_utf8_lossy(comm) };
        let cgroup = if self.detail.cgroups {
            self.cgroups.path(identity.cgroup, seen.tid, span.last)
        } else {
            ""
        };
        let kept = |is_kept: bool, id: u32| if is_kept { id as i32 } else { -1 };
        let origin = Origin {
            event: identity.event as u16,
            core_type: place.core_type as u16,
            cpu: kept(self.detail.cpus, place.cpu),
            pid: kept(self.detail.threads, seen.pid),
            tid: kept(self.detail.threads, seen.tid),
            comm: profile.name(&comm),
            cgroup: profile.name(cgroup),
        };
        Context { origin: Some(profile.origins.intern(origin)), seen, space: None }
    }

    /// Tells `found` where `address` lies, and how much of `count` fell there.
    ///
    /// That is all of it, unless a thread on another CPU replaced the mapping meanwhile. Then each
    /// mapping gets its share of the time.
    #[inline]
    fn locate(
        &mut self,
        context: &mut Context,
        address: u64,
        mut count: Count,
        profile: &mut Profile,
        mut found: impl FnMut(Id<Location>, Count, &mut Profile),
    ) {
        let (precision, seen) = (self.detail.precision, context.seen);
        if is_kernel(address) {
            self.has_kernel_samples = true;
            return found(self.kernel.locate(address, precision, profile), count, profile);
        }
        if seen.pid == 0 {
            return found(self.unknown.locate(0, precision, profile), count, profile);
        }
        let (space, holder) = context.space.get_or_insert_with(|| self.tracker.space(seen));
        if let Some(mapping) =
            space.find(address).filter(|mapping| mapping.since <= seen.span.first)
        {
            let code = self.tracker.files.code(mapping, *holder);
            return found(
                code.locate(mapping.offset_of(address), precision, profile),
                count,
                profile,
            );
        }
        if space.find(address).is_none() && self.tracker.look_again(seen) {
            *space = self.tracker.space(seen).0;
        }
        let mappings = space.find_during(address, seen.span);
        let mut time_left: u64 = mappings.iter().map(|(_, time)| time).sum();
        for (mapping, time) in mappings {
            let part = count.part(
                (u128::from(count.samples) * u128::from(time) / u128::from(time_left)) as u64,
            );
            (count.samples, count.period, time_left) =
                (count.samples - part.samples, count.period - part.period, time_left - time);
            if part.samples > 0 {
                let code = self.tracker.files.code(mapping, *holder);
                found(code.locate(mapping.offset_of(address), precision, profile), part, profile);
            }
        }
        if count.samples > 0 {
            found(self.unknown.locate(0, precision, profile), count, profile);
        }
    }
}

/// On every supported architecture the kernel lives in the upper half.
fn is_kernel(address: u64) -> bool {
    address >> 63 == 1
}
