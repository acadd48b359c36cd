//! The source lines of a listing's instructions.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use foldhash::HashMap;

use super::counts::SubjectOffsets;
use super::source_files::{Author, SourcePaths};
use super::{Instruction, Listing};
use crate::binaries::Found;
use crate::profile::{Id, Line, Name, Profile, Table};
use crate::symbols::SourceFrame;

/// Far more than the paths and inlined functions of any real function take.
const MAX_NAME_BYTES: usize = 32 << 20;
const MAX_STEPS: usize = 4 << 20;

/// A line, and the inlined function that it is in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Step {
    file: Id<Name>,
    number: u32,
    function: Option<Id<Name>>,
}

#[derive(Default)]
pub struct Source {
    names: Table<Name>,
    name_bytes: usize,
    /// Each leads from the function's own line to the innermost inlined one.
    chains: Table<Box<[Step]>>,
    steps: usize,
    /// By the instruction's index.
    of_instruction: HashMap<usize, Id<Box<[Step]>>>,
    texts: HashMap<(Id<Name>, u32), String>,
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceLine<'a> {
    pub path: &'a str,
    pub number: u32,
    /// Not yet safe to print. `None` if the file cannot be read.
    pub text: Option<&'a str>,
    /// The function that it is in, if that has been inlined.
    pub inlined: Option<&'a Name>,
}

impl Source {
    pub fn is_empty(&self) -> bool {
        self.of_instruction.is_empty()
    }

    /// The lines of the calls that were inlined, outermost first, and then the instruction's own.
    pub fn lines(&self, index: usize) -> impl DoubleEndedIterator<Item = SourceLine<'_>> {
        let chain = self.of_instruction.get(&index).map_or(&[][..], |&chain| &self.chains[chain]);
        chain.iter().map(|step| SourceLine {
            path: self.names[step.file].raw(),
            number: step.number,
            text: self.texts.get(&(step.file, step.number)).map(String::as_str),
            inlined: step.function.map(|name| &self.names[name]),
        })
    }

    /// The innermost line whose text could be read. Inlined library code seldom has its source here.
    pub fn line(&self, index: usize) -> Option<SourceLine<'_>> {
        let readable = self.lines(index).rfind(|line| line.text.is_some());
        readable.or_else(|| self.lines(index).next_back())
    }

    /// Whether the instruction has a line that differs from the previous instruction's.
    pub fn starts_line(&self, index: usize) -> bool {
        let chain = |index| self.of_instruction.get(&index);
        chain(index).is_some() && chain(index) != index.checked_sub(1).and_then(chain)
    }

    fn name(&mut self, raw: &str) -> Id<Name> {
        self.names.find(raw).unwrap_or_else(|| {
            self.name_bytes += raw.len();
            self.names.intern(Name::new(raw))
        })
    }

    fn add(&mut self, index: usize, frames: &[SourceFrame]) {
        if self.name_bytes > MAX_NAME_BYTES || self.steps > MAX_STEPS {
            return;
        }
        let step = |frame: &SourceFrame| {
            // Line 0 marks code that the compiler made up.
            let (path, number) = frame.line.as_ref().filter(|(_, number)| *number > 0)?;
            let function = frame.function.as_deref().map(|name| self.name(name));
            Some(Step { file: self.name(path), number: *number, function })
        };
        let chain: Box<[Step]> = frames.iter().filter_map(step).collect();
        if !chain.is_empty() {
            self.steps += chain.len();
            self.of_instruction.insert(index, self.chains.intern(chain));
        }
    }

    fn read_texts(&mut self, paths: &SourcePaths, author: &Author) {
        let mut wanted = indexmap::IndexMap::<_, Vec<u32>, foldhash::fast::RandomState>::default();
        for step in self.chains.iter().flat_map(|(_, chain)| chain) {
            wanted.entry(step.file).or_default().push(step.number);
        }
        let wanted = wanted.into_iter().map(|(file, lines)| (file, self.names[file].raw(), lines));
        self.notes = paths.read(wanted, author, |file, number, text| {
            self.texts.insert((file, number), text);
        });
    }
}

/// Reads the file's DWARF, and then the source files that it names. `None` if it has none.
pub(super) fn start(
    found: &Found,
    instructions: &[Instruction],
    paths: &SourcePaths,
) -> Option<Receiver<Source>> {
    let (dwarf, elf) = (Arc::clone(found.symbols.dwarf()?), found.symbols.elf());
    let offset = |it: &Instruction| elf.code_offset_of(it.address).unwrap_or(u64::MAX);
    let offsets: Vec<u64> = instructions.iter().map(offset).collect();
    let (author, paths) = (Author::of(&found.symbols.binary(), found.is_copy), paths.clone());
    let (sender, receiver) = mpsc::channel();
    let read = move || {
        let mut source = Source::default();
        dwarf.resolve(&offsets, |index, frames| source.add(index, &frames));
        source.read_texts(&paths, &author);
        sender.send(source).ok();
    };
    let thread = std::thread::Builder::new().name("rperf-source".into());
    thread.spawn(read).ok().map(|_| receiver)
}

/// The lines that the profile itself holds. Anyone may have written it, so no file is read.
pub(super) fn recorded(listing: &Listing, profile: &Profile) -> Source {
    let mut source = Source::default();
    if profile.sources.lines.is_empty() {
        return source;
    }
    let places = SubjectOffsets::new(&listing.subject, profile);
    for (&location, &Line { file, number }) in &profile.sources.lines {
        if let Some(index) = places.offset(location).and_then(|offset| listing.index_of(offset)) {
            let line = Some((profile.names[file].raw().to_owned(), number));
            source.add(index, &[SourceFrame { function: None, line }]);
        }
    }
    source
}
