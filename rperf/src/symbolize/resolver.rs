//! Looks a profile's instructions up in DWARF, each once and on a thread of its own, so that
//! neither a drain nor a refresh waits for it.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rustix::time::{ClockId, clock_gettime};

use crate::binaries::HeldFiles;
use crate::profile::{Detail, Dso, Epoch, Function, Id, Line, Location, Profile};
use crate::symbols::{DwarfFile, SourceFrame};

/// A live view waits so many times the CPU time of its last queries before it asks again.
const REST_FOR_FRAMES: u32 = 400;
const REST_FOR_LINES: u32 = 10;
const MAX_REST: Duration = Duration::from_secs(60);
/// How long a final output waits for one file.
const FILE_TIMEOUT: Duration = Duration::from_secs(30);

struct Query {
    file: Arc<DwarfFile>,
    epoch: Epoch,
    locations: Vec<Id<Location>>,
    offsets: Vec<u64>,
}

struct Answer {
    epoch: Epoch,
    frames: Vec<(Id<Location>, Vec<SourceFrame>)>,
    cpu_time: Duration,
}

pub struct Resolver {
    detail: Detail,
    held: HeldFiles,
    /// Started by the first query.
    thread: Option<(Sender<Query>, Receiver<Answer>)>,
    unasked: HashMap<Id<Dso>, Query>,
    unanswered: usize,
    began: Instant,
    /// When a live view last asked, and what the answers have cost since.
    asked_at: Instant,
    cpu_time: Duration,
    /// How many of the profile's locations have been considered.
    seen: Option<(Epoch, usize)>,
}

impl Resolver {
    pub fn new(detail: Detail, held: &HeldFiles) -> Self {
        Self {
            detail,
            held: held.clone(),
            thread: None,
            unasked: HashMap::default(),
            unanswered: 0,
            began: Instant::now(),
            asked_at: Instant::now(),
            cpu_time: Duration::ZERO,
            seen: None,
        }
    }

    fn wants_frames(&self, profile: &Profile) -> bool {
        // The ends of a branch need their own lines, which an instruction keeps only without frames.
        let shows_branches = self.detail.extras.branches && profile.layout.has_branches;
        self.detail.inlined && profile.layout.has_stacks && !shows_branches
    }

    /// For a live view: takes the answers that have arrived, and asks more if that is affordable.
    pub fn refresh(&mut self, profile: &mut Profile) {
        self.gather(profile);
        let factor = if self.detail.lines { REST_FOR_LINES } else { REST_FOR_FRAMES };
        // Most code is first seen early in a run, so the first rests are short.
        let rest = (factor * self.cpu_time).min(16 * (self.asked_at - self.began)).min(MAX_REST);
        if self.unanswered == 0 && self.asked_at.elapsed() >= rest {
            (self.asked_at, self.cpu_time) = (Instant::now(), Duration::ZERO);
            self.ask(|_| true);
        }
    }

    /// Notes the locations that are new. Asks only about files that would otherwise stay open for it.
    pub fn gather(&mut self, profile: &mut Profile) {
        if !self.detail.lines && !self.wants_frames(profile) {
            return;
        }
        while self.receive(Duration::ZERO, profile) {}
        let (epoch, count) = (profile.epoch(), profile.locations.len());
        let seen = self.seen.replace((epoch, count)).filter(|(then, _)| *then == epoch);
        self.unasked.retain(|_, query| query.epoch == epoch);
        self.queue((seen.map_or(0, |(_, count)| count)..count).map(Id::from_index), profile);
        // If only the query and `held` have a file, its source has closed it.
        self.ask(|query| Arc::strong_count(&query.file) <= 2);
    }

    fn queue(&mut self, locations: impl IntoIterator<Item = Id<Location>>, profile: &Profile) {
        let (epoch, mut files) = (profile.epoch(), HashMap::default());
        for id in locations {
            let Function { dso, is_inlined, .. } = profile.function_at(id);
            if let Some(file) = files.entry(dso).or_insert_with(|| self.held.dwarf(profile, dso))
                && !is_inlined
                && !profile.sources.lines.contains_key(&id)
            {
                let query = self.unasked.entry(dso).or_insert_with(|| Query {
                    file: Arc::clone(file),
                    epoch,
                    locations: Vec::new(),
                    offsets: Vec::new(),
                });
                query.locations.push(id);
                query.offsets.push(profile.locations[id].offset);
            }
        }
    }

    fn ask(&mut self, is_due: impl Fn(&Query) -> bool) {
        for (_, query) in self.unasked.extract_if(|_, query| is_due(query)) {
            // If the thread has failed, waiting for the answer says so.
            self.thread.get_or_insert_with(start).0.send(query).ok();
            self.unanswered += 1;
        }
    }

    /// Waits for all answers, and puts them into the stacks.
    pub fn finish(&mut self, profile: &mut Profile) {
        self.gather(profile);
        self.ask(|_| true);
        while self.unanswered > 0 && self.receive(FILE_TIMEOUT, profile) {}
        if self.unanswered > 0 {
            profile.note(
                "some source lines and inlined functions are missing: reading DWARF did not finish",
            );
        }
        profile.expand_inlined();
    }

    /// As [`finish`](Self::finish), but looks up only these locations.
    pub fn finish_only(mut self, locations: Vec<Id<Location>>, profile: &mut Profile) {
        if self.detail.lines || self.wants_frames(profile) {
            self.seen = Some((profile.epoch(), profile.locations.len()));
            self.queue(locations, profile);
            self.finish(profile);
        }
    }

    fn receive(&mut self, timeout: Duration, profile: &mut Profile) -> bool {
        let answer = self.thread.as_ref().and_then(|thread| thread.1.recv_timeout(timeout).ok());
        let Some(Answer { epoch, frames, cpu_time }) = answer else { return false };
        self.unanswered -= 1;
        self.cpu_time += cpu_time;
        if epoch == profile.epoch() {
            frames
                .into_iter()
                .for_each(|(location, frames)| self.apply(location, &frames, profile));
        }
        true
    }

    fn apply(&self, outer: Id<Location>, frames: &[SourceFrame], profile: &mut Profile) {
        // Without frames for inlined functions, the outer one gets the instruction's own line.
        let hidden = if self.wants_frames(profile) { 0 } else { frames.len().saturating_sub(1) };
        let (dso, offset) = (profile.function_at(outer).dso, profile.locations[outer].offset);
        let mut inlined = Vec::new();
        for (depth, frame) in frames[hidden..].iter().enumerate() {
            let mut location = outer;
            if depth > 0 {
                // Without a name, the code counts for the function that it is inlined into.
                let Some(name) = frame.function.as_deref().filter(|name| !name.is_empty()) else {
                    continue;
                };
                let name = profile.name(name);
                let function = profile.functions.intern(Function { dso, name, is_inlined: true });
                location = profile.locations.intern(Location { function, offset });
                inlined.push(location);
            }
            if let Some((path, number)) = &frame.line {
                let line = Line { file: profile.name(path), number: *number };
                profile.sources.lines.insert(location, line);
            }
        }
        if !inlined.is_empty() {
            profile.sources.inlined.insert(outer, inlined.into());
        }
    }
}

fn start() -> (Sender<Query>, Receiver<Answer>) {
    let ((ask, queries), (answer, answers)) = (mpsc::channel(), mpsc::channel());
    let thread = std::thread::Builder::new().name("rperf-dwarf".into());
    thread.spawn(move || serve(&queries, &answer)).ok();
    (ask, answers)
}

fn serve(queries: &Receiver<Query>, answers: &Sender<Answer>) {
    // The thread that drains may have raised its priority, which this one must not share.
    if rustix::process::getpriority_process(None).is_ok_and(|nice| nice < 0) {
        rustix::process::setpriority_process(None, 0).ok();
    }
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    for Query { file, epoch, locations, offsets } in queries {
        let (before, mut frames) = (used(), Vec::new());
        file.resolve(&offsets, |index, found| frames.push((locations[index], found)));
        answers.send(Answer { epoch, frames, cpu_time: used() - before }).ok();
    }
}
