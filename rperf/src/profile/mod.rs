//! The one model that every source fills and every view reads: counts by event, core type, thread
//! and location. Core types always stay apart here; merging them is a view.

pub mod cgroup_owner;
mod deferred;
mod detail;
mod extra;
mod frames;
mod layout;
mod merge;
mod module_info;
mod name;
mod overhead;
mod source;
mod table;

use std::iter::Sum;
use std::ops::AddAssign;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::Serialize;

pub use self::deferred::ThreadOnCpu;
pub use self::detail::{Detail, Extras, Precision};
pub use self::extra::{
    Access, Branch, BranchStats, Data, Extra, Unit, branch_type_name, branch_type_named,
};
pub use self::frames::Frames;
pub use self::layout::{CoreTypeInfo, EventInfo, EventPart, Layout, Slice};
pub use self::merge::Renames;
pub use self::module_info::{KERNEL, ModuleInfo};
pub use self::name::Name;
pub use self::overhead::{Overhead, Source};
pub use self::source::{Line, Sources};
pub use self::table::{Id, Table};
use crate::machine::Rate;

/// What perf calls a file or function that it cannot name.
pub const UNKNOWN: &str = "[unknown]";
/// The function of the outermost frame of a stack that was cut short.
pub const CUT: &str = "[cut]";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Count {
    pub samples: u64,
    pub period: u64,
}

impl AddAssign for Count {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.period = self.period.saturating_add(other.period);
    }
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        let mut total = Self::default();
        counts.for_each(|count| total += count);
        total
    }
}

impl Count {
    /// That many of the samples, with their share of the period.
    pub fn part(self, samples: u64) -> Self {
        let period =
            u128::from(self.period) * u128::from(samples) / u128::from(self.samples.max(1));
        Self { samples, period: period as u64 }
    }
}

/// A file of code, or something that stands in for one, such as the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dso {
    /// The short name, as perf prints it.
    pub name: Id<Name>,
    pub path: Id<Name>,
    /// In hexadecimal, or a stamp in its place. Empty if unknown.
    pub build_id: Id<Name>,
    pub is_kernel: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub dso: Id<Dso>,
    pub name: Id<Name>,
    pub is_inlined: bool,
}

/// An instruction. No address is kept, so nothing here tells where code was loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub function: Id<Function>,
    /// The offset in the file; for code without a file, the offset in the function.
    pub offset: u64,
}

/// A call site, and the frames that led to it. Stacks share their outer frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub location: Id<Location>,
    pub callers: Callers,
}

/// The innermost of a chain of frames, or none. Half the size of an `Option`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Callers(u32);

impl Callers {
    pub const NONE: Self = Self(u32::MAX);

    pub fn frame(self) -> Option<Id<Frame>> {
        (self != Self::NONE).then(|| Id::from_index(self.0 as usize))
    }
}

impl From<Id<Frame>> for Callers {
    fn from(frame: Id<Frame>) -> Self {
        Self(frame.index() as u32)
    }
}

/// Which event sampled which thread, and where. An id that is not known or not kept is -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub event: u16,
    pub core_type: u16,
    pub cpu: i32,
    pub pid: i32,
    pub tid: i32,
    pub comm: Id<Name>,
    pub cgroup: Id<Name>,
}

/// Everything by which samples are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sample {
    pub origin: Id<Origin>,
    pub location: Id<Location>,
    pub callers: Callers,
    pub extra: Id<Extra>,
}

/// Names the tables of one profile. Ids that a source remembers, except those of frames, are valid
/// while it stays the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(u64);

#[derive(Clone, Debug)]
pub struct Profile {
    pub layout: Layout,
    pub started: Option<SystemTime>,
    pub duration: Duration,
    /// What a reader should know to judge the counts.
    pub notes: Vec<String>,
    pub names: Table<Name>,
    pub dsos: Table<Dso>,
    pub functions: Table<Function>,
    pub locations: Table<Location>,
    pub frames: Frames,
    pub origins: Table<Origin>,
    pub sources: Sources,
    pub extras: Table<Extra>,
    /// For each [`Unit`].
    counts: [IndexMap<Sample, Count, RandomState>; 3],
    /// The detail that the counts lack, if they do.
    deferred: Option<Vec<deferred::Entry>>,
    epoch: Epoch,
    /// The sizes of the tables when they last held nothing unused.
    compact_code_size: usize,
    compact_frames: usize,
}

impl Profile {
    pub fn new(layout: Layout) -> Self {
        static EPOCHS: AtomicU64 = AtomicU64::new(0);
        let mut extras = Table::default();
        extras.intern(Extra::None);
        Self {
            layout,
            started: None,
            duration: Duration::ZERO,
            notes: Vec::new(),
            names: Table::default(),
            dsos: Table::default(),
            functions: Table::default(),
            locations: Table::default(),
            frames: Frames::default(),
            origins: Table::default(),
            sources: Sources::default(),
            extras,
            counts: Default::default(),
            deferred: None,
            epoch: Epoch(EPOCHS.fetch_add(1, Ordering::Relaxed)),
            compact_code_size: 0,
            compact_frames: 0,
        }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn name(&mut self, raw: &str) -> Id<Name> {
        self.names.find(raw).unwrap_or_else(|| self.names.intern(Name::new(raw)))
    }

    pub fn note(&mut self, note: &str) {
        if !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.to_owned());
        }
    }

    #[inline]
    pub fn add(&mut self, sample: Sample, count: Count) {
        self.add_to(Unit::Samples, sample, count);
    }

    #[inline]
    pub fn add_to(&mut self, unit: Unit, sample: Sample, count: Count) {
        *self.counts[unit as usize].entry(sample).or_default() += count;
    }

    pub fn samples(&self) -> impl ExactSizeIterator<Item = (Sample, Count)> + '_ {
        self.counts_of(Unit::Samples)
    }

    pub fn counts_of(&self, unit: Unit) -> impl ExactSizeIterator<Item = (Sample, Count)> + '_ {
        self.counts[unit as usize].iter().map(|(sample, count)| (*sample, *count))
    }

    /// The one at this position of [`counts_of`](Self::counts_of).
    #[inline]
    pub fn count_at(&self, unit: Unit, index: usize) -> (Sample, Count) {
        let (sample, count) = self.counts[unit as usize].get_index(index).expect("it is in range");
        (*sample, *count)
    }

    /// The samples of each event.
    pub fn totals(&self) -> Vec<Count> {
        let mut totals = vec![Count::default(); self.layout.events.len()];
        for (sample, count) in self.samples() {
            totals[usize::from(self.origins[sample.origin].event)] += count;
        }
        totals
    }

    /// Notes each event's present rate. A clock whose samples are from other rates too gets their mean.
    pub fn set_rates(&mut self, rates: &[Rate]) {
        for (event, total) in self.totals().into_iter().enumerate() {
            let (info, mean) =
                (&mut self.layout.events[event], 1e9 * total.samples as f64 / total.period as f64);
            info.rate = Some(match rates[event] {
                Rate::Frequency(hertz)
                    if info.is_clock && (mean / hertz as f64 - 1.0).abs() > 0.02 =>
                {
                    Rate::Frequency(mean.round() as u64)
                }
                rate => rate,
            });
        }
    }

    /// Replaces every origin, and drops the samples of those that get no replacement.
    pub fn relabel(&mut self, replace: impl Fn(Origin) -> Option<Origin>) {
        let old = std::mem::take(&mut self.origins);
        let new: Vec<_> =
            old.iter().map(|(_, origin)| Some(self.origins.intern(replace(*origin)?))).collect();
        if old.iter().all(|(id, _)| new[id.index()] == Some(id)) {
            return;
        }
        for (unit, counts) in Unit::ALL.into_iter().zip(std::mem::take(&mut self.counts)) {
            for (sample, count) in counts {
                if let Some(origin) = new[sample.origin.index()] {
                    self.add_to(unit, Sample { origin, ..sample }, count);
                }
            }
        }
    }

    pub fn function_at(&self, location: Id<Location>) -> Function {
        self.functions[self.locations[location].function]
    }

    pub fn is_kernel(&self, location: Id<Location>) -> bool {
        self.dsos[self.function_at(location).dso].is_kernel
    }

    /// The call sites, innermost first.
    pub fn call_sites(&self, callers: Callers) -> impl Iterator<Item = Id<Location>> + '_ {
        let frame = |callers: Callers| callers.frame().map(|frame| self.frames[frame]);
        std::iter::successors(frame(callers), move |inner| frame(inner.callers))
            .map(|frame| frame.location)
    }

    /// Starts counting afresh.
    pub fn zero(&mut self) {
        self.counts.iter_mut().for_each(IndexMap::clear);
        self.deferred.iter_mut().for_each(Vec::clear);
        self.started = self.started.map(|started| started + self.duration);
        self.duration = Duration::ZERO;
        self.layout.parts_mut().for_each(EventPart::zero);
        self.compact_if_grown();
    }

    /// Drops an eighth of the samples, as perf top does at each refresh.
    ///
    /// Rounding is dithered. Rounding down would wipe out the many single samples of a large
    /// function and spare the few hot instructions of a small one.
    pub fn decay(&mut self) {
        let mut dither = self.duration.as_nanos() as u64;
        let mut decayed = |count: Count| {
            dither = dither.wrapping_add(0x9e37_79b9_7f4a_7c15);
            match (count.samples + (dither >> 61)) / 8 {
                0 => count,
                dropped => count.part(count.samples - dropped),
            }
        };
        if self.defers_detail() {
            self.decay_deferred(decayed);
        } else {
            for counts in &mut self.counts {
                counts.retain(|_, count| {
                    *count = decayed(*count);
                    count.samples > 0
                });
            }
        }
        for EventPart { lost, lost_period, unsampled, branches, .. } in self.layout.parts_mut() {
            let counters = [lost, lost_period, unsampled].into_iter().chain(&mut branches.0);
            counters.for_each(|count| *count -= count.div_ceil(8));
        }
        self.compact_if_grown();
    }

    /// The number of entries that only [`compacted`](Self::compacted) lets go of.
    pub fn code_size(&self) -> usize {
        self.names.len() + self.locations.len() + self.origins.len() + self.extras.len()
    }

    /// Keeps memory flat while processes come and go, at a constant cost for each entry.
    ///
    /// Stacks turn over far faster than code, and are dropped on their own: a new epoch makes the
    /// sources look every name up again.
    fn compact_if_grown(&mut self) {
        const SLACK: usize = 32 * 1024;
        if self.code_size() > 2 * self.compact_code_size + 2 * SLACK {
            *self = self.compacted();
            self.compact_code_size = self.code_size();
        } else if self.samples().len() == 0 || self.frames.len() > 2 * self.compact_frames + SLACK {
            self.drop_unused_frames();
        } else {
            return;
        }
        self.compact_frames = self.frames.len();
    }

    fn drop_unused_frames(&mut self) {
        let mut is_used = vec![false; self.frames.len()];
        for sample in self.counts.iter().flat_map(IndexMap::keys) {
            let mut callers = sample.callers;
            while let Some(frame) = callers
                .frame()
                .filter(|frame| !std::mem::replace(&mut is_used[frame.index()], true))
            {
                callers = self.frames[frame].callers;
            }
        }
        // A frame's callers come before it in the table.
        let mut moved = vec![Callers::NONE; is_used.len()];
        let new_callers = |callers: Callers, moved: &[Callers]| {
            callers.frame().map_or(callers, |frame| moved[frame.index()])
        };
        let used: Vec<(Id<Frame>, Frame)> = self
            .frames
            .iter()
            .filter(|(id, _)| is_used[id.index()])
            .map(|(id, frame)| (id, *frame))
            .collect();
        self.frames.clear();
        for (id, frame) in used {
            moved[id.index()] = self
                .frames
                .intern(Frame { callers: new_callers(frame.callers, &moved), ..frame })
                .into();
        }
        for counts in &mut self.counts {
            let old: Vec<_> = counts.drain(..).collect();
            counts.extend(old.into_iter().map(|(sample, count)| {
                (Sample { callers: new_callers(sample.callers, &moved), ..sample }, count)
            }));
        }
    }
}

#[cfg(test)]
pub mod example;
