//! Gives (module, offset) its function, its inlined frames and its source line, and adds the samples
//! to a [`Profile`]. It runs apart from draining, so a large symbol table costs no samples.

mod jit;
mod module_names;
mod order;
mod ranges;
mod resolver;
mod unnamed;

use std::time::{Duration, Instant};

use foldhash::HashMap;

pub use self::jit::advice_for;
use self::module_names::ModuleNames;
pub use self::module_names::OVERWRITTEN;
pub use self::resolver::Resolver;
use crate::binaries::HeldFiles;
use crate::ingest::{Batch, CallSite, ExtraKey, Frame, Labels, ModuleId, Payload};
use crate::profile::{
    self, Access, Branch, CUT, Callers, Count, Data, Detail, Extra, Id, Location, ModuleInfo,
    Origin, Precision, Profile, Sample, ThreadOnCpu, UNKNOWN, Unit,
};

const UNPLACED: &str = "samples in [lost mappings] have no names: rperf missed which code was where, as \
                        it was stopped or overloaded, or as a process entered a new cgroup";
/// How often the maps of generated code are read while samples come.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

pub struct Symbolizer {
    pub held: HeldFiles,
    precision: Precision,
    /// For the ends of branches.
    branch_precision: Precision,
    /// By [`ModuleId`].
    modules: Vec<Option<ModuleNames>>,
    /// The advice that runtimes which have gone were in need of.
    owed_advice: Vec<&'static str>,
    /// Whether maps of generated code may still be growing.
    is_live: bool,
    followed_at: Instant,
}

impl Symbolizer {
    pub fn new(detail: Detail, is_live: bool) -> Self {
        Self {
            is_live,
            held: HeldFiles::default(),
            precision: detail.precision,
            branch_precision: if detail.extras.ranges || detail.extras.branch_lines {
                Precision::Instruction
            } else {
                detail.precision
            },
            modules: Vec::new(),
            owed_advice: Vec::new(),
            followed_at: Instant::now(),
        }
    }

    pub fn add(&mut self, mut batch: Batch, profile: &mut Profile) {
        for (ModuleId(id), info, names) in batch.opened.drain(..) {
            self.modules.resize_with(self.modules.len().max(id as usize + 1), || None);
            self.modules[id as usize] = Some(ModuleNames::new(info, names, &self.held));
        }
        for (ModuleId(id), file) in batch.jitdumps.drain(..) {
            self.modules[id as usize].iter().for_each(|module| module.add_jitdump(&file));
        }
        if self.is_live && self.followed_at.elapsed() > FOLLOW_INTERVAL {
            self.follow_jits();
        }
        if batch.has_unplaced {
            profile.note(UNPLACED);
        }

        let origins = origins(&batch.labels, profile);
        let stacks = self.add_call_sites(&batch.call_sites, profile);
        if profile.defers_detail() {
            self.add_deferred(&batch, &origins, profile);
        } else {
            self.add_samples(&batch, (&origins, &stacks), profile);
        }
        for (key, count) in batch.extras {
            let (origin, callers) = (origins[key.labels as usize], stack(&stacks, key.callers));
            self.add_extra((origin, callers), key, count, profile);
        }

        let mut named = HashMap::default();
        for ModuleId(id) in batch.closed {
            if let Some(mut module) = self.modules[id as usize].take() {
                module.follow_map(true);
                named.extend(module.name_late(self.precision, profile));
                self.owed_advice
                    .extend(module.advice().filter(|it| !self.owed_advice.contains(it)));
            }
        }
        profile.replace_locations(&named);
    }

    /// Gives the stack that ends in each call site.
    fn add_call_sites(&mut self, sites: &[CallSite], profile: &mut Profile) -> Vec<Callers> {
        let (mut locations, mut last) = (vec![Id::from_index(0); sites.len()], None);
        for index in order::by_offset(sites.iter().map(|site| site.frame)) {
            locations[index] = self.locate_next(sites[index].frame, &mut last, profile);
        }
        let mut stacks: Vec<Callers> = Vec::with_capacity(sites.len());
        for (site, location) in sites.iter().zip(locations) {
            let frame = profile::Frame { location, callers: stack(&stacks, site.callers) };
            stacks.push(profile.frames.intern(frame).into());
        }
        stacks
    }

    fn add_samples(
        &mut self,
        batch: &Batch,
        (origins, stacks): (&[Id<Origin>], &[Callers]),
        profile: &mut Profile,
    ) {
        let mut last = None;
        for index in order::by_offset(batch.samples.iter().map(|counted| counted.leaf)) {
            let counted = &batch.samples[index];
            let sample = Sample {
                origin: origins[counted.labels as usize],
                location: self.locate_next(counted.leaf, &mut last, profile),
                callers: stack(stacks, counted.callers),
                extra: Extra::NONE,
            };
            profile.add(sample, counted.count);
        }
    }

    fn add_deferred(&mut self, batch: &Batch, origins: &[Id<Origin>], profile: &mut Profile) {
        for index in order::by_offset(batch.samples.iter().map(|counted| counted.leaf)) {
            let counted = &batch.samples[index];
            let Labels { pid, tid, cpu, .. } = batch.labels[counted.labels as usize];
            let place = match counted.leaf {
                Frame::Code { module, offset } => opened(&mut self.modules, module)
                    .locate_function(offset, self.precision, profile),
                cut => (self.locate(cut, self.precision, profile), None),
            };
            let thread = (origins[counted.labels as usize], ThreadOnCpu { pid, tid, cpu });
            profile.add_deferred(thread, place, counted.count);
        }
    }

    fn add_extra(
        &mut self,
        (origin, callers): (Id<Origin>, Callers),
        key: ExtraKey,
        count: Count,
        profile: &mut Profile,
    ) {
        let is_branch = matches!(key.payload, Payload::Branch { .. });
        let precision = if is_branch { self.branch_precision } else { self.precision };
        let (unit, extra) = match key.payload {
            Payload::Branch { source, branch_type, flags } => {
                let source = self.locate(source, precision, profile);
                (Unit::Branches, Extra::Branch(Branch::new(source, branch_type, flags)))
            }
            Payload::Load { load, data } => {
                let data = data.map(|data| Data {
                    object: profile.name(&data.object),
                    symbol: profile.name(&data.symbol),
                });
                (Unit::Loads, Extra::Access(Access::new(load, data)))
            }
        };
        let (location, extra) =
            (self.locate(key.leaf, precision, profile), profile.extras.intern(extra));
        profile.add_to(unit, Sample { origin, location, callers, extra }, count);
    }

    /// For frames that come in order, most of which are the same as the `last`.
    #[inline]
    fn locate_next(
        &mut self,
        frame: Frame,
        last: &mut Option<(Frame, Id<Location>)>,
        profile: &mut Profile,
    ) -> Id<Location> {
        last.take_if(|(known, _)| *known != frame);
        last.get_or_insert_with(|| (frame, self.locate(frame, self.precision, profile))).1
    }

    #[inline]
    fn locate(
        &mut self,
        frame: Frame,
        precision: Precision,
        profile: &mut Profile,
    ) -> Id<Location> {
        match frame {
            Frame::Code { module, offset } => {
                opened(&mut self.modules, module).locate(offset, precision, profile)
            }
            Frame::Cut(reason) => {
                let function = ModuleInfo::named(UNKNOWN).function(CUT, profile);
                profile.locations.intern(Location { function, offset: reason.mark() })
            }
        }
    }

    /// Reads what has been added to the maps of generated code.
    pub fn follow_jits(&mut self) {
        self.followed_at = Instant::now();
        self.modules.iter_mut().flatten().for_each(|module| module.follow_map(false));
    }

    pub fn has_jit_names(&self) -> bool {
        self.modules.iter().flatten().any(ModuleNames::has_jit_names)
    }

    /// Names the samples that came before their maps named them. Call before a profile is shown.
    pub fn settle(&mut self, is_final: bool, profile: &mut Profile) {
        let mut named = HashMap::default();
        for module in self.modules.iter_mut().flatten() {
            if is_final {
                module.follow_map(true);
            }
            named.extend(module.name_late(self.precision, profile));
        }
        profile.replace_locations(&named);

        profile.notes.retain(|note| !jit::is_advice(note));
        let advice = self.modules.iter().flatten().filter_map(ModuleNames::advice);
        advice.chain(self.owed_advice.iter().copied()).for_each(|advice| profile.note(advice));
    }

    /// Forgets where the kernel's modules and BPF programs were, as they may have been unloaded.
    pub fn forget_transient(&mut self) {
        self.modules.iter_mut().flatten().for_each(ModuleNames::forget_transient);
    }
}

#[inline]
fn stack(stacks: &[Callers], index: Option<u32>) -> Callers {
    index.map_or(Callers::NONE, |index| stacks[index as usize])
}

#[inline]
fn opened(modules: &mut [Option<ModuleNames>], ModuleId(id): ModuleId) -> &mut ModuleNames {
    modules[id as usize].as_mut().expect("a batch opens a module before it refers to it")
}

fn origins(labels: &[Labels], profile: &mut Profile) -> Vec<Id<Origin>> {
    let mut last: Option<(&Labels, Origin)> = None;
    let origin = |labels| {
        let &Labels { event, core_type, cpu, pid, tid, ref comm, ref cgroup } = labels;
        // Neighbours are mostly threads of one program.
        let (comm, cgroup) =
            match last.filter(|(last, _)| last.comm == *comm && last.cgroup == *cgroup) {
                Some((_, known)) => (known.comm, known.cgroup),
                None => (profile.name(&String::from_utf8_lossy(comm)), profile.name(cgroup)),
            };
        let [cpu, pid, tid] = if profile.defers_detail() { [-1; 3] } else { [cpu, pid, tid] };
        let origin = Origin { event, core_type, cpu, pid, tid, comm, cgroup };
        last = Some((labels, origin));
        profile.origins.intern(origin)
    };
    labels.iter().map(origin).collect()
}
