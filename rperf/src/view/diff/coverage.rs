//! How much each side knows about each file: its functions' names, lines and inlined functions.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::functions::{lasting_name, unnamed_offset};
use crate::profile::{CUT, Callers, Id, Location, Profile, Renames, UNKNOWN};
use crate::symbols::{is_stamp, stamp_of_contents};

/// Fewer samples than this get no verdict, and prove nothing by their absence.
pub const TELLING_SAMPLES: f64 = 5.0;
/// A share that is this many times the other side's comes from the build, not from the work.
const LOPSIDED: f64 = 20.0;

/// Samples, each counted for every frame of its stack.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub all: f64,
    /// In functions that have no name, and in those of them that have no offset either.
    pub unnamed: f64,
    pub unknown: f64,
    pub lineless: f64,
    /// As an inlined function, and as a real one that runs inlined code.
    pub inlined: f64,
    pub hosting: f64,
}

/// The side on which `part` is a far greater share than on the other, and that share.
pub fn lopsided(sides: &[Tally; 2], part: fn(&Tally) -> f64) -> Option<(usize, f64)> {
    let shares = sides.map(|tally| part(&tally) / tally.all.max(1.0));
    let side = usize::from(shares[1] > shares[0]);
    let is_telling = shares[side] * sides[0].all.min(sides[1].all) >= TELLING_SAMPLES;
    (is_telling && shares[side] > LOPSIDED * shares[1 - side]).then_some((side, shares[side]))
}

#[derive(Default)]
pub struct File {
    pub sides: [Tally; 2],
    pub functions: BTreeMap<String, [Tally; 2]>,
    builds: BTreeSet<String>,
}

impl File {
    pub fn is_one_build(&self) -> bool {
        self.builds.len() == 1 && !self.builds.contains("")
    }
}

/// What both sides call a function.
pub struct Label {
    pub file: String,
    pub name: String,
}

pub struct Coverage {
    pub files: BTreeMap<String, File>,
    /// For each function of each side.
    pub labels: [Vec<Label>; 2],
}

impl Coverage {
    pub fn of(sides: &[Profile; 2], renames: &[Renames; 2]) -> Self {
        let labels = [0, 1].map(|side| labels(&sides[side], &renames[side].files));
        let mut files = BTreeMap::<String, File>::new();
        for (side, profile) in sides.iter().enumerate() {
            let counted = profile.functions.iter().zip(&labels[side]).zip(count(profile));
            for (((_, function), label), counts) in counted.filter(|(_, it)| it.all > 0.0) {
                let only_if = |holds: bool| if holds { counts.all } else { 0.0 };
                let is_unknown = label.name == UNKNOWN && !function.is_inlined;
                let file = files.entry(label.file.clone()).or_default();
                let of_function = file.functions.entry(label.name.clone()).or_default();
                for tally in [&mut file.sides[side], &mut of_function[side]] {
                    tally.all += counts.all;
                    tally.unnamed += only_if(is_unknown || unnamed_offset(&label.name).is_some());
                    tally.unknown += only_if(is_unknown);
                    tally.lineless += counts.lineless;
                    tally.inlined += only_if(function.is_inlined);
                    tally.hosting += counts.hosting;
                }
                let build = profile.names[profile.dsos[function.dso].build_id].raw();
                let build = if is_stamp(build) { stamp_of_contents(build) } else { build };
                file.builds.insert(build.to_owned());
            }
        }
        Self { files, labels }
    }
}

fn labels(profile: &Profile, renamed: &HashMap<String, String>) -> Vec<Label> {
    let labels = profile.functions.iter().map(|(_, function)| {
        let file = profile.names[profile.dsos[function.dso].name].raw();
        let file = renamed.get(file).map_or(file, String::as_str);
        let raw = profile.names[function.name].raw();
        let name = unnamed_offset(raw)
            .map_or_else(|| lasting_name(raw), |offset| format!("{file}+0x{offset}"));
        Label { file: file.to_owned(), name }
    });
    labels.collect()
}

/// For each function, the counts that depend on its frames.
fn count(profile: &Profile) -> Vec<Tally> {
    let mut functions = vec![Tally::default(); profile.functions.len()];
    let cut = profile.names.find(CUT);
    let mut add = |location: Id<Location>, callers: Callers, samples: f64, below: &mut [f64]| {
        let index = |location| profile.locations[location].function.index();
        let function = profile.function_at(location);
        if Some(function.name) != cut {
            functions[index(location)].all += samples;
        }
        if !profile.sources.lines.contains_key(&location) {
            functions[index(location)].lineless += samples;
        }
        if let Some(caller) = callers.frame() {
            below[caller.index()] += samples;
            let host = profile.frames[caller].location;
            if function.is_inlined && !profile.function_at(host).is_inlined {
                functions[index(host)].hosting += samples;
            }
        }
    };
    let mut below = vec![0.0; profile.frames.len()];
    for (sample, count) in profile.samples() {
        add(sample.location, sample.callers, count.samples as f64, &mut below);
    }
    // A frame's callers come before it in the table.
    for index in (0..below.len()).rev() {
        let frame = profile.frames[Id::from_index(index)];
        add(frame.location, frame.callers, below[index], &mut below);
    }
    functions
}
