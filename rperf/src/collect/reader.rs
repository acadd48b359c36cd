//! Reads one CPU's records into the profile.

use std::rc::Rc;

use rperf_common::context::{Identity, Presence};
use rperf_common::fold_log::{ContextRef, Kind, Record, Records};
use rperf_common::load::Load;

use super::backlog::{Backlog, Hit, can_wait, count_sorted};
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
    /// Its samples without stacks, which are located together.
    hits: Vec<Hit>,
}

pub struct Reader {
    pub locator: Locator,
    pub stacks: Option<Stacks>,
    pub backlog: Backlog,
    cgroups: CgroupPaths,
    detail: Detail,
    pub records: u64,
    pub duplicates: u64,
}

impl Reader {
    pub fn new(locator: Locator, stacks: Option<Stacks>, detail: Detail) -> Self {
        Self {
            locator,
            stacks,
            backlog: Backlog::default(),
            cgroups: CgroupPaths::default(),
            detail,
            records: 0,
            duplicates: 0,
        }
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
            let Context { origin: Some(origin), ref mut thread, ref mut hits, .. } =
                contexts[index]
            else {
                let is_part = matches!(
                    record,
                    Record::Samples { kind: Kind::Branch | Kind::BranchCounts, .. }
                );
                self.duplicates += if is_part { 0 } else { samples };
                continue;
            };
            match (record, &mut self.stacks) {
                (
                    Record::Samples {
                        kind: Kind::Address, key: &[address], values: &[period], ..
                    },
                    _,
                ) => hits.push(Hit { at: address, count: Count { samples, period } }),
                (Record::Stack { stack, .. }, Some(stacks)) if !stack.addresses.is_empty() => {
                    if last_with_stack.replace(at) != Some(at) {
                        stacks.switch_thread();
                    }
                    let callers = stacks.callers(stack, thread, &mut self.locator, profile);
                    let count = Count { samples, period: stack.period };
                    let hit = Hit { at: stack.addresses[0], count };
                    self.count_one(thread, hit, origin, callers, profile);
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
                            // An access is a plain sample too.
                            let count = Count { samples, period: values[0] };
                            hits.push(Hit { at: code_address, count });
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        contexts.into_iter().for_each(|context| self.place_hits(context, profile));
    }

    fn count_one(
        &mut self,
        thread: &mut Thread,
        hit: Hit,
        origin: Id<Origin>,
        callers: Callers,
        profile: &mut Profile,
    ) {
        self.locator.share_out(thread, hit.at, hit.count, profile, |location, count, profile| {
            profile.add(Sample { origin, location, callers, extra: Extra::NONE }, count);
        });
    }

    /// Finds the files that a thread's samples fell in, while those can still be opened.
    fn place_hits(&mut self, context: Context, profile: &mut Profile) {
        let Context { origin: Some(origin), mut thread, mut hits, .. } = context else { return };
        hits.sort_unstable_by_key(|hit| hit.at);
        let (mut rest, mut enrolled, precision) = (&mut hits[..], None, self.locator.precision);
        while let Some(&Hit { at: address, count }) = rest.first() {
            let found = self.locator.code_at(&mut thread, address);
            let found = found.map(|(code, offset, bytes)| (Rc::clone(code), offset, bytes));
            let Some((code, offset, bytes)) = found.filter(|_| !thread.has_replaced_code()) else {
                self.count_one(
                    &mut thread,
                    Hit { at: address, count },
                    origin,
                    Callers::NONE,
                    profile,
                );
                rest = &mut rest[1..];
                continue;
            };
            // A damaged mapping's offsets could wrap around.
            let bytes = bytes.min(u64::MAX - offset).max(1);
            let same;
            (same, rest) = rest.split_at_mut(rest.partition_point(|hit| hit.at - address < bytes));
            same.iter_mut().for_each(|hit| hit.at = offset + (hit.at - address));
            code.records.update(|records| records + same.len());
            if !can_wait(&code) {
                count_sorted(same, &code, origin, precision, profile);
            } else {
                let origin = *enrolled.get_or_insert_with(|| self.backlog.enrol(origin, profile));
                self.backlog.add(origin, &code, same);
            }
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
        let origin = Some(profile.origins.intern(origin));
        Context { at, origin, thread: Thread::new(seen), hits: Vec::new() }
    }
}
