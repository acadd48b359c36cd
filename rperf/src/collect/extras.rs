//! Reads the log's branches and memory accesses into the profile.

use foldhash::HashMap;
use rperf_common::branch::{BranchType, Entry, Flags};
use rperf_common::load::Load;

use super::locator::{Locator, Thread, is_kernel};
use super::procfs;
use crate::normalise::{Mapping, name_data};
use crate::profile::{
    Access, Branch, BranchStats, Callers, Count, Data, Extra, Id, Origin, Profile, Sample, Unit,
};

/// Each process's mappings of data, which the kernel is not asked to report. Read once a drain.
pub type DataMaps = HashMap<u32, Vec<Mapping>>;

/// Reads the records of one context.
pub struct Recorder<'a> {
    pub locator: &'a mut Locator,
    pub thread: &'a mut Thread,
    pub origin: Id<Origin>,
    pub profile: &'a mut Profile,
}

impl Recorder<'_> {
    fn stats(&mut self) -> Option<&mut BranchStats> {
        let Origin { event, core_type, .. } = self.profile.origins[self.origin];
        let parts = &mut self.profile.layout.events[usize::from(event)].parts;
        Some(&mut parts[usize::from(core_type)].as_mut()?.branches)
    }

    pub fn branch_counts(&mut self, counters: &[u32]) {
        if let Some(stats) = self.stats() {
            stats.add(counters.iter().map(|&count| count.into()));
        }
    }

    pub fn branch(&mut self, [from, to, flags]: Entry, samples: u64) {
        let source = self.locator.locate_or_unknown(self.thread, from, self.profile);
        let mut branch_type = Flags(flags).branch_type();
        if branch_type == BranchType::UNKNOWN
            && !is_kernel(from)
            && let Some((mapping, code)) = self.locator.mapping(self.thread, from)
        {
            branch_type = code.branch_type_at(mapping.offset_of(from));
            self.stats().into_iter().for_each(|it| it.retype(branch_type, from, to, samples));
        }
        let branch = Extra::Branch(Branch::new(source, branch_type, Flags(flags)));
        self.add(Unit::Branches, to, branch, Count { samples, period: samples });
    }

    /// `count` has the sum of the latencies. Without `maps`, what was accessed is not kept.
    pub fn load(&mut self, load: Load, count: Count, maps: Option<&mut DataMaps>) {
        // Opens the file, which most likely has the variable too.
        self.locator.locate(self.thread, load.code_address, self.profile);
        let data = maps.map(|maps| self.data(load.data_address, maps));
        self.add(Unit::Loads, load.code_address, Extra::Access(Access::new(load, data)), count);
    }

    fn data(&mut self, address: u64, maps: &mut DataMaps) -> Data {
        let seen = self.thread.seen;
        let all = maps.entry(seen.pid).or_insert_with(|| procfs::all_mappings(seen.tid));
        let mapped = all.get(all.partition_point(|mapping| mapping.end <= address));
        let mapped = mapped.filter(|mapping| mapping.start <= address).map(|it| &*it.file);
        name_data(address, self.locator.space(self.thread).0.mappings(), mapped, self.profile)
    }

    fn add(&mut self, unit: Unit, address: u64, extra: Extra, count: Count) {
        let location = self.locator.locate_or_unknown(self.thread, address, self.profile);
        let extra = self.profile.extras.intern(extra);
        let sample = Sample { origin: self.origin, location, callers: Callers::NONE, extra };
        self.profile.add_to(unit, sample, count);
    }
}
