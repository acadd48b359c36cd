//! Reads one CPU's records into the profile.

use rperf_common::context::{Identity, Presence};
use rperf_common::fold_log::{ContextRef, Kind, Record, Records};
use rperf_common::load::Load;

use super::cgroups::CgroupPaths;
use super::extras::{DataMaps, Recorder};
use super::locator::{Locator, Thread};
use super::stacks::Stacks;
use super::tracker::Sighting;
use crate::normalise::Span;
use crate::profile::{Callers, Count, Detail, Extra, Id, Origin, Profile, Sample};

/// The CPU that some records are from.
#[derive(Clone, Copy)]
pub struct Place {
    pub cpu: u32,
    pub core_type: usize,
}

struct Context {
    at: ContextRef,
    /// `None` if its samples are duplicates.
    origin: Option<Id<Origin>>,
    thread: Thread,
}

pub struct Reader {
    pub locator: Locator,
    pub stacks: Option<Stacks>,
    cgroups: CgroupPaths,
    detail: Detail,
    pub records: u64,
    pub duplicates: u64,
}

impl Reader {
    pub fn new(locator: Locator, stacks: Option<Stacks>, detail: Detail) -> Self {
        Self { locator, stacks, cgroups: CgroupPaths::default(), detail, records: 0, duplicates: 0 }
    }

    pub fn read(
        &mut self,
        records: Records,
        place: Place,
        is_redundant: impl Fn(u64) -> bool,
        profile: &mut Profile,
    ) {
        let (mut contexts, mut last_with_stack) = (Vec::<Context>::new(), None);
        let mut data_maps = self.detail.extras.data_addresses.then(DataMaps::default);
        for record in records {
            self.records += 1;
            let (at, samples) = match record {
                Record::Context { at, identity, presence } => {
                    let mut context = self.context(at, identity, presence, place, profile);
                    context.origin.take_if(|_| is_redundant(identity.root_event));
                    contexts.push(context);
                    continue;
                }
                Record::Samples { context, count, .. } | Record::Stack { context, count, .. } => {
                    (context, u64::from(count))
                }
            };
            let Ok(index) = contexts.binary_search_by_key(&at.0, |context| context.at.0) else {
                continue;
            };
            let Context { origin: Some(origin), ref mut thread, .. } = contexts[index] else {
                let is_part = matches!(
                    record,
                    Record::Samples { kind: Kind::Branch | Kind::BranchCounts, .. }
                );
                self.duplicates += if is_part { 0 } else { samples };
                continue;
            };
            let (address, period, callers) = match (record, &mut self.stacks) {
                (
                    Record::Samples {
                        kind: Kind::Address, key: &[address], values: &[period], ..
                    },
                    _,
                ) => (address, period, Callers::NONE),
                (Record::Stack { stack, .. }, Some(stacks)) if !stack.addresses.is_empty() => {
                    if last_with_stack.replace(at) != Some(at) {
                        stacks.switch_thread();
                    }
                    (
                        stack.addresses[0],
                        stack.period,
                        stacks.callers(stack, thread, &mut self.locator, profile),
                    )
                }
                (Record::Samples { kind, key, values, .. }, _) => {
                    let mut recorder =
                        Recorder { locator: &mut self.locator, thread, origin, profile };
                    match (kind, key, values) {
                        (Kind::BranchCounts, ..) => {
                            recorder.branch_counts(bytemuck::cast_slice(values))
                        }
                        (Kind::Branch, &[from, to, flags], _) => {
                            recorder.branch([from, to, flags], samples)
                        }
                        (
                            Kind::Load,
                            &[code_address, source, weights, data_address],
                            &[_, period],
                        ) => {
                            let load = Load { code_address, source, weights, data_address };
                            recorder.load(load, Count { samples, period }, data_maps.as_mut());
                        }
                        _ => {}
                    }
                    // An access is a plain sample too.
                    let (Kind::Load, [address, ..], [period, _]) = (kind, key, values) else {
                        continue;
                    };
                    (*address, *period, Callers::NONE)
                }
                _ => continue,
            };
            self.locator.share_out(
                thread,
                address,
                Count { samples, period },
                profile,
                |location, count, profile| {
                    profile.add(Sample { origin, location, callers, extra: Extra::NONE }, count);
                },
            );
        }
    }

    fn context(
        &mut self,
        at: ContextRef,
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
        self.locator.tracker.secure(seen);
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
        Context { at, origin: Some(profile.origins.intern(origin)), thread: Thread::new(seen) }
    }
}
