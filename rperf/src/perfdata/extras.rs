//! Counts a sample's branches and its memory access.

use perf_event_open_sys::bindings as abi;
use rperf_common::branch::{self, BranchType, Flags};
use rperf_common::load::Load;

use super::Attr;
use super::locate::{Locator, Scene};
use super::sample::Sample;
use crate::normalise::name_data;
use crate::profile::{self, Access, Branch, BranchStats, Callers, Count, Extra, Extras, Unit};

impl Attr {
    /// With `--call-graph lbr`, the branch stack holds callers instead.
    pub fn has_branches(&self) -> bool {
        self.samples(abi::PERF_SAMPLE_BRANCH_STACK)
            && !self.branches(abi::PERF_SAMPLE_BRANCH_CALL_STACK)
    }

    pub fn has_loads(&self) -> bool {
        let weights = abi::PERF_SAMPLE_WEIGHT | abi::PERF_SAMPLE_WEIGHT_STRUCT;
        self.samples(abi::PERF_SAMPLE_DATA_SRC | weights)
    }
}

impl Locator<'_> {
    /// `plain` is how the sample itself was counted.
    pub fn count_branches(
        &mut self,
        sample: &Sample,
        plain: profile::Sample,
        extras: Extras,
        stats: &mut BranchStats,
        scene: &mut Scene,
    ) {
        for entry in sample.branches.entries {
            let entry @ [from, to, flags] = entry.map(u64::from_le_bytes);
            branch::classify(entry, |counter| stats.0[counter] += 1);
            let flags = Flags(flags & Flags::mask(extras.cycles));
            let source = self.locate_anywhere(from, scene);
            let location = self.locate_anywhere(to, scene);
            let mut branch_type = flags.branch_type();
            if branch_type == BranchType::UNKNOWN && from != 0 {
                branch_type = self.decode(from, scene);
                stats.retype(branch_type, from, to, 1);
            }
            let branch = Branch::new(source, branch_type, flags);
            let extra = scene.profile.extras.intern(Extra::Branch(branch));
            let key = profile::Sample { location, extra, callers: Callers::NONE, ..plain };
            scene.profile.add_to(Unit::Branches, key, Count { samples: 1, period: 1 });
        }
    }

    /// Call once the address has been located, which opens its file.
    fn decode(&self, address: u64, scene: &Scene) -> BranchType {
        let decoded = scene.space.find(address).and_then(|mapping| {
            Some(mapping.file.code.get()?.branch_type_at(mapping.offset_of(address)))
        });
        decoded.unwrap_or_default()
    }

    pub fn count_load(
        &mut self,
        sample: &Sample,
        plain: profile::Sample,
        extras: Extras,
        scene: &mut Scene,
    ) {
        let [latency, second, third] = sample.weights;
        let load = Load {
            code_address: sample.ip,
            source: sample.data_source,
            weights: latency.min(u32::MAX.into()) | second << 32 | third << 48,
            data_address: sample.address,
        };
        let data = extras.data_addresses.then(|| {
            // As in perf, the kernel's accesses are not looked up in the process.
            let is_user = !scene.profile.is_kernel(plain.location);
            let mappings = if is_user { scene.space.mappings() } else { &[] };
            let mapped =
                scene.space.find(sample.address).filter(|_| is_user).map(|mapping| &*mapping.file);
            name_data(sample.address, mappings, mapped, scene.profile)
        });
        let access = Access::new(load.reduced(extras.weights, false), data);
        let extra = scene.profile.extras.intern(Extra::Access(access));
        let key = profile::Sample { extra, callers: Callers::NONE, ..plain };
        scene.profile.add_to(Unit::Loads, key, Count { samples: 1, period: load.cost() });
    }
}
