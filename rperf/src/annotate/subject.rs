//! Which function is annotated, in terms that outlive a profile's tables.

use std::cmp::Reverse;
use std::path::{self, Path};

use foldhash::HashMap;

use crate::profile::{Count, Dso, Function, Id, Location, Name, Profile, Sample, UNKNOWN, Unit};
use crate::symbols::is_stamp;

/// A [`Dso`], by its names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub name: String,
    pub path: String,
    pub build_id: String,
    pub is_kernel: bool,
}

impl File {
    pub fn of(profile: &Profile, dso: Id<Dso>) -> Self {
        let Dso { name, path, build_id, is_kernel } = profile.dsos[dso];
        let [name, path, build_id] =
            [name, path, build_id].map(|id| profile.names[id].raw().into());
        Self { name, path, build_id, is_kernel }
    }

    /// Empty if it has none.
    pub fn gnu_build_id(&self) -> &str {
        if is_stamp(&self.build_id) { "" } else { &self.build_id }
    }

    /// Whether a file is meant by what was typed: its name, its path or the start of its build id.
    pub fn named_by(typed: &str) -> impl Fn(&Self) -> bool {
        let here = [path::absolute(typed), Path::new(typed).canonicalize()];
        move |file| {
            [&file.name, &file.path].iter().any(|it| *it == typed)
                || typed.len() >= 4 && file.build_id.starts_with(typed)
                || typed.contains('/')
                    && here.iter().flatten().any(|path| path == Path::new(&file.path))
        }
    }

    pub fn id_in(&self, profile: &Profile) -> Option<Id<Dso>> {
        let find = |name: &str| profile.names.find(name);
        profile.dsos.find(&Dso {
            name: find(&self.name)?,
            path: find(&self.path)?,
            build_id: find(&self.build_id)?,
            is_kernel: self.is_kernel,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub file: File,
    /// Never empty. Several if they read alike once demangled, as a generic's instances do.
    pub names: Vec<Name>,
    /// An offset in the function, for one that may have no samples.
    pub seed: Option<u64>,
}

impl Subject {
    pub fn of(profile: &Profile, function: Id<Function>) -> Self {
        let Function { dso, name, .. } = profile.functions[function];
        Self { file: File::of(profile, dso), names: vec![profile.names[name].clone()], seed: None }
    }

    pub fn title(&self) -> &str {
        self.names[0].demangled()
    }

    pub fn is_unknown(&self) -> bool {
        self.names[0].raw() == UNKNOWN
    }

    /// For each of the profile's functions, whether it is this one.
    pub fn mask(&self, profile: &Profile) -> Vec<bool> {
        let (mut mask, dso) = (vec![false; profile.functions.len()], self.file.id_in(profile));
        let find = |name: &Name| {
            let name = profile.names.find(name.raw())?;
            profile.functions.find(&Function { dso: dso?, name, is_inlined: false })
        };
        self.names.iter().filter_map(find).for_each(|function| mask[function.index()] = true);
        mask
    }
}

/// A function that has instructions of its own, and so may hold inlined ones.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub function: Id<Function>,
    pub count: Count,
    /// Of the heaviest of the frames that were asked for.
    pub offset: u64,
}

/// The functions that hold some frames, heaviest first.
///
/// `pick` is given each sample with its stack, innermost first, and chooses a frame or none.
pub fn hosts(
    profile: &Profile,
    unit: Unit,
    mut pick: impl FnMut(Sample, &mut Vec<Id<Location>>) -> Option<usize>,
) -> Vec<Host> {
    let (mut counts, mut stack) = (HashMap::<Id<Location>, Count>::default(), Vec::new());
    for (sample, count) in profile.counts_of(unit) {
        stack.clear();
        stack.extend([sample.location].into_iter().chain(profile.call_sites(sample.callers)));
        let outward = pick(sample, &mut stack).map_or(&[][..], |depth| &stack[depth..]);
        if let Some(&frame) = outward.iter().find(|&&at| !profile.function_at(at).is_inlined) {
            *counts.entry(frame).or_default() += count;
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(frame, count)| (Reverse(count.period), frame.index()));
    let mut hosts = HashMap::<_, Host>::default();
    for (frame, count) in counts {
        let Location { function, offset } = profile.locations[frame];
        let empty = Host { function, offset, count: Count::default() };
        hosts.entry(function).or_insert(empty).count += count;
    }
    let mut hosts = Vec::from_iter(hosts.into_values());
    hosts.sort_by_key(|host| (Reverse(host.count.period), host.function.index()));
    hosts
}
