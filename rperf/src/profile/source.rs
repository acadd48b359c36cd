//! Source lines and inlined functions, which are learnt after the samples that they belong to.

use foldhash::HashMap;

use super::{
    Branch, Callers, Extra, Frame, Function, Id, Location, Name, Profile, Sample, UNKNOWN, Unit,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    pub file: Id<Name>,
    pub number: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub lines: HashMap<Id<Location>, Line>,
    /// The functions that are inlined at an instruction, outermost first.
    pub inlined: HashMap<Id<Location>, Box<[Id<Location>]>>,
}

/// A branch has two ends and only one stack, which could show what is inlined at only one of them.
const WITH_INLINED_FRAMES: [Unit; 2] = [Unit::Samples, Unit::Loads];

impl Profile {
    pub fn replace_locations(&mut self, new: &HashMap<Id<Location>, Id<Location>>) {
        if new.is_empty() {
            return;
        }
        let replaced = |old| *new.get(&old).unwrap_or(&old);
        self.rewrite_stacks(&Unit::ALL, |_, frame| Frame {
            location: replaced(frame.location),
            ..frame
        });
        self.deferred.iter_mut().flatten().for_each(|it| it.location = replaced(it.location));
        // A branch's other end is a location too.
        for (sample, count) in std::mem::take(&mut self.counts[Unit::Branches as usize]) {
            let extra = match self.extras[sample.extra] {
                Extra::Branch(old) => self
                    .extras
                    .intern(Extra::Branch(Branch { source: replaced(old.source), ..old })),
                _ => sample.extra,
            };
            self.add_to(Unit::Branches, Sample { extra, ..sample }, count);
        }
    }

    /// Gives inlined functions frames of their own, in the stacks that lack them.
    pub fn expand_inlined(&mut self) {
        if self.sources.inlined.is_empty() {
            return;
        }
        self.rewrite_stacks(&WITH_INLINED_FRAMES, |profile, frame| {
            // An inlined function's frame shows that its caller has been expanded before.
            match frame.callers.frame().filter(|_| !profile.function_at(frame.location).is_inlined)
            {
                Some(caller) => {
                    let caller = profile.frames[caller];
                    let innermost = profile.innermost(caller);
                    if innermost == caller {
                        return frame;
                    }
                    Frame { callers: profile.frames.intern(innermost).into(), ..frame }
                }
                None => frame,
            }
        });
        self.move_samples(&WITH_INLINED_FRAMES, Self::innermost);
    }

    /// Counts an inlined function as the one that holds its code, where `folds` says so of the two.
    pub fn fold_inlined(&mut self, folds: impl Fn(Id<Function>, Id<Function>) -> bool) {
        self.rewrite_stacks(&WITH_INLINED_FRAMES, |profile, frame| {
            let Some(host) = frame.callers.frame().map(|host| profile.frames[host]) else {
                return frame;
            };
            let [inner, outer] = [frame, host].map(|it| profile.locations[it.location].function);
            if !profile.functions[inner].is_inlined || !folds(inner, outer) {
                return frame;
            }
            // As in a profile without stacks, the instruction keeps its own line.
            if let Some(&line) = profile.sources.lines.get(&frame.location) {
                profile.sources.lines.insert(host.location, line);
            }
            host
        });
    }

    /// Version 0.2.0 wrote `[unknown]` for an inlined function whose name was in a file of dwz's.
    pub fn fold_nameless_inlined(&mut self) {
        let unknown = self.names.find(UNKNOWN);
        let functions =
            self.functions.iter().map(|(_, it)| it.is_inlined && Some(it.name) == unknown);
        let is_nameless = Vec::from_iter(functions);
        if is_nameless.contains(&true) {
            self.fold_inlined(|inner, _| is_nameless[inner.index()]);
        }
    }

    pub fn drop_callers(&mut self) {
        self.move_samples(&Unit::ALL, |_, leaf| Frame { callers: Callers::NONE, ..leaf });
        (self.layout.has_stacks, self.layout.has_extra_stacks) = (false, false);
    }

    /// The frame of the innermost function that is inlined at `frame`, or else `frame`.
    fn innermost(&mut self, frame: Frame) -> Frame {
        let inlined = self.sources.inlined.get(&frame.location).into_iter().flatten();
        inlined.fold(frame, |outer, &location| Frame {
            location,
            callers: self.frames.intern(outer).into(),
        })
    }

    /// Passes each frame in use through `rewrite` once, after its callers.
    fn rewrite_stacks(&mut self, units: &[Unit], rewrite: impl Fn(&mut Self, Frame) -> Frame) {
        let (mut new, mut path) = (vec![Callers::NONE; self.frames.len()], Vec::new());
        self.move_samples(units, |profile, leaf| {
            let mut outer = leaf.callers;
            while let Some(id) = outer.frame().filter(|id| new[id.index()] == Callers::NONE) {
                path.push(id);
                outer = profile.frames[id].callers;
            }
            let mut callers = outer.frame().map_or(Callers::NONE, |id| new[id.index()]);
            for id in path.drain(..).rev() {
                let old = profile.frames[id];
                let frame = rewrite(profile, Frame { callers, ..old });
                callers = if frame == old { id } else { profile.frames.intern(frame) }.into();
                new[id.index()] = callers;
            }
            rewrite(profile, Frame { callers, ..leaf })
        });
    }

    fn move_samples(&mut self, units: &[Unit], mut place: impl FnMut(&mut Self, Frame) -> Frame) {
        for &unit in units {
            let (mut counts, mut moved) =
                (std::mem::take(&mut self.counts[unit as usize]), Vec::new());
            counts.retain(|&sample, count| {
                let old = Frame { location: sample.location, callers: sample.callers };
                let new @ Frame { location, callers } = place(self, old);
                moved.extend(
                    (new != old).then_some((Sample { location, callers, ..sample }, *count)),
                );
                new == old
            });
            self.counts[unit as usize] = counts;
            moved.into_iter().for_each(|(sample, count)| self.add_to(unit, sample, count));
        }
    }
}
