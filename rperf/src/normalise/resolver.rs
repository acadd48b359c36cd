//! Looks a profile's instructions up in DWARF, each once and on a thread of its own, so that
//! neither a drain nor a refresh waits for it.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;

use crate::profile::{Detail, Epoch, Function, Id, Line, Location, Profile, UNKNOWN};
use crate::symbols::{Dwarf, DwarfFile, SourceFrame};

const MAX_PARSED_FILES: usize = 32;
/// The parsed DWARF of a file is dropped when nothing has been asked for this long.
const IDLE: Duration = Duration::from_secs(30);
/// How long a final output waits for one file.
const PATIENCE: Duration = Duration::from_secs(30);
/// DWARF is parsed by recursion, as deep as its entries nest.
const STACK_BYTES: usize = 256 << 20;

struct Question {
    file: Arc<DwarfFile>,
    epoch: Epoch,
    locations: Vec<Id<Location>>,
    offsets: Vec<u64>,
}

struct Answer {
    epoch: Epoch,
    frames: Vec<(Id<Location>, Vec<SourceFrame>)>,
}

pub struct Resolver {
    detail: Detail,
    /// Started by the first question.
    thread: Option<(Sender<Question>, Receiver<Answer>)>,
    unanswered: usize,
    /// How many of the profile's locations have been considered.
    seen: Option<(Epoch, usize)>,
}

impl Resolver {
    pub fn new(detail: Detail) -> Self {
        Self { detail, thread: None, unanswered: 0, seen: None }
    }

    fn wants_frames(&self, profile: &Profile) -> bool {
        self.detail.inlined && profile.layout.has_stacks
    }

    /// Takes the answers that have arrived, and asks about the locations that are new.
    pub fn exchange(&mut self, profile: &mut Profile) {
        if !self.detail.lines && !self.wants_frames(profile) {
            return;
        }
        while self.receive(Duration::ZERO, profile) {}
        let (epoch, count) = (profile.epoch(), profile.locations.len());
        let seen = self.seen.replace((epoch, count)).filter(|(then, _)| *then == epoch);
        let mut questions = HashMap::default();
        for id in (seen.map_or(0, |(_, count)| count)..count).map(Id::from_index) {
            let Function { dso, is_inlined, .. } = profile.function_at(id);
            if let Some(Some(file)) = profile.sources.files.get(&dso)
                && !is_inlined
                && !profile.sources.lines.contains_key(&id)
            {
                let question = questions.entry(dso).or_insert_with(|| Question {
                    file: Arc::clone(file),
                    epoch,
                    locations: Vec::new(),
                    offsets: Vec::new(),
                });
                question.locations.push(id);
                question.offsets.push(profile.locations[id].offset);
            }
        }
        for question in questions.into_values() {
            // If the thread has failed, waiting for the answer says so.
            self.thread.get_or_insert_with(start).0.send(question).ok();
            self.unanswered += 1;
        }
    }

    /// Waits for all answers, and puts them into the stacks.
    pub fn finish(&mut self, profile: &mut Profile) {
        self.exchange(profile);
        while self.unanswered > 0 && self.receive(PATIENCE, profile) {}
        if self.unanswered > 0 {
            profile.note(
                "some source lines and inlined functions are missing: reading DWARF did not finish",
            );
        }
        profile.expand_inlined();
    }

    fn receive(&mut self, patience: Duration, profile: &mut Profile) -> bool {
        let answer = self.thread.as_ref().and_then(|thread| thread.1.recv_timeout(patience).ok());
        let Some(Answer { epoch, frames }) = answer else { return false };
        self.unanswered -= 1;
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
                let name = profile.name(frame.function.as_deref().unwrap_or(UNKNOWN));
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

fn start() -> (Sender<Question>, Receiver<Answer>) {
    let ((ask, questions), (answer, answers)) = (mpsc::channel(), mpsc::channel());
    let thread = std::thread::Builder::new().name("rperf-dwarf".into()).stack_size(STACK_BYTES);
    thread.spawn(move || serve(&questions, &answer)).ok();
    (ask, answers)
}

fn serve(questions: &Receiver<Question>, answers: &Sender<Answer>) {
    // The thread that drains may have raised its priority, which this one must not share.
    if rustix::process::getpriority_process(None).is_ok_and(|nice| nice < 0) {
        rustix::process::setpriority_process(None, 0).ok();
    }
    // The least recently used is first.
    let mut parsed: Vec<(Weak<DwarfFile>, Dwarf)> = Vec::new();
    loop {
        let Question { file, epoch, locations, offsets } = match questions.recv_timeout(IDLE) {
            Ok(question) => question,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                parsed.clear();
                continue;
            }
        };
        parsed.retain(|(file, _)| file.strong_count() > 0);
        let known = parsed.iter().position(|(known, _)| known.as_ptr() == Arc::as_ptr(&file));
        let mut dwarf = known.map_or_else(|| Dwarf::new(&file), |index| parsed.remove(index).1);
        let frames = locations.into_iter().zip(dwarf.resolve(&offsets)).collect();
        answers.send(Answer { epoch, frames }).ok();
        parsed.push((Arc::downgrade(&file), dwarf));
        parsed.drain(..parsed.len().saturating_sub(MAX_PARSED_FILES));
    }
}
