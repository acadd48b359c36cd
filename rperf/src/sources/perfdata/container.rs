//! The two forms of a recording. A file has a header that points to its events, its records and
//! its features. A pipe has only records, some of which carry the rest.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};

use super::Input;
use super::events::{self, Events};
use super::features::{self, Features};
use crate::perf::fields::{Fields, word_at};
use crate::perf::{Attr, attr};

const MAGIC: &[u8] = b"PERFILE2";
const BIG_ENDIAN_MAGIC: &[u8] = b"2ELIFREP";
const FIRST_VERSION_MAGICS: [&[u8]; 2] = [b"PERFFILE", b"ELIFFREP"];

const PIPE_HEADER_BYTES: u64 = 16;
/// The header up to its bitmap of features, and with it.
const SHORT_HEADER_BYTES: u64 = 72;
const HEADER_BYTES: u64 = 104;
/// An offset and a size.
const SECTION_BYTES: u64 = 16;
const MAX_SECTION_BYTES: u64 = 64 << 20;

/// Whether a file that begins so is perf's, even of a variant that is then refused.
pub fn is_perf_data(first_bytes: &[u8]) -> bool {
    let mut magics = [MAGIC, BIG_ENDIAN_MAGIC].into_iter().chain(FIRST_VERSION_MAGICS);
    magics.any(|magic| first_bytes.starts_with(magic))
}

pub struct Recording<'a> {
    pub(super) events: Events,
    /// A pipe adds to them as it is read.
    pub features: Rc<RefCell<Features>>,
    pub records: Box<dyn Read + 'a>,
    /// The offset of the first record.
    pub start: u64,
    /// What the header shows to be missing.
    pub flaw: Option<&'static str>,
    /// A time by which it had been written.
    pub written: SystemTime,
}

pub fn open(input: Input) -> Result<Recording> {
    match input {
        Input::File(file) => {
            let mut file = file.try_clone()?;
            file.rewind()?;
            let written = file.metadata()?.modified()?;
            if is_pipe(&read_start(&mut file)?) {
                return Ok(pipe(Box::new(file), written));
            }
            whole_file(file, written)
        }
        Input::Stream(stream) => {
            let start = read_start(stream)?;
            if is_pipe(&start) {
                return Ok(pipe(Box::new(stream), SystemTime::now()));
            }
            // Build ids come last in a file, and are needed first.
            let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
            io::copy(&mut start.chain(stream), &mut copy)
                .context("cannot copy it to a temporary file; give its path instead")?;
            whole_file(copy, SystemTime::now())
        }
    }
}

/// The magic number and the size of the header.
fn read_start(input: &mut dyn Read) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(PIPE_HEADER_BYTES).read_to_end(&mut start)?;
    ensure!(is_perf_data(&start), "it is not a perf.data file");
    if start.starts_with(BIG_ENDIAN_MAGIC) {
        bail!("it is a big-endian perf.data file, which rperf cannot read; use `perf report`");
    }
    ensure!(
        start.starts_with(MAGIC),
        "it is a version 1 perf.data file, which rperf cannot read; use `perf report`"
    );
    Ok(start)
}

fn is_pipe(start: &[u8]) -> bool {
    word_at(start, MAGIC.len()) == Some(PIPE_HEADER_BYTES)
}

fn pipe<'a>(records: Box<dyn Read + 'a>, written: SystemTime) -> Recording<'a> {
    let (events, features) = Default::default();
    Recording { events, features, records, start: PIPE_HEADER_BYTES, flaw: None, written }
}

struct Sections<'a> {
    file: &'a File,
    file_size: u64,
}

impl Sections<'_> {
    fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        offset
            .checked_add(size)
            .filter(|&end| end <= self.file_size && size <= MAX_SECTION_BYTES)?;
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    /// The section whose offset and size `pointer` begins with.
    fn follow(&self, pointer: &[u8]) -> Option<Vec<u8>> {
        self.read(word_at(pointer, 0)?, word_at(pointer, 8)?)
    }

    fn events(&self, entry_size: u64, pointer: &[u8]) -> Result<Events> {
        const DAMAGED: &str = "its list of events is cut short or damaged; record again";
        let attr_size = entry_size.saturating_sub(SECTION_BYTES) as usize;
        let entries = self.follow(pointer).filter(|_| attr_size >= attr::OLDEST_SIZE);
        let mut events = Events::default();
        for entry in entries.context(DAMAGED)?.chunks_exact(entry_size as usize) {
            let (attr, ids) = entry.split_at(attr_size);
            let is_sane = word_at(ids, 8).is_some_and(|size| size / 8 <= events::MAX_IDS as u64);
            let ids = is_sane.then(|| self.follow(ids)).flatten().context(DAMAGED)?;
            events.add(Attr::parse(attr), ids.as_chunks().0)?;
        }
        ensure!(!events.all.is_empty(), DAMAGED);
        Ok(events)
    }
}

fn whole_file(mut file: File, written: SystemTime) -> Result<Recording<'static>> {
    let sections = Sections { file: &file, file_size: file.metadata()?.len() };
    let size = sections.read(8, 8).and_then(|size| word_at(&size, 0));
    let header = size
        .filter(|&size| size >= SHORT_HEADER_BYTES)
        .and_then(|size| sections.read(0, size.min(HEADER_BYTES)))
        .context("its header is cut short or damaged; record again")?;
    let word = |offset| word_at(&header, offset).unwrap_or(0);
    let mut events = sections.events(word(16), &header[24..])?;
    let (start, mut size, present) = (word(40).min(sections.file_size), word(48), word(72));

    let (mut features, mut flaw) = (Features::default(), None);
    if size == 0 {
        size = u64::MAX;
        flaw = Some("the recording is truncated, as perf record did not finish it");
    } else {
        for feature in features::USED.into_iter().filter(|feature| present >> feature & 1 == 1) {
            let index = u64::from((present & ((1 << feature) - 1)).count_ones());
            let at = start.saturating_add(size).saturating_add(index * SECTION_BYTES);
            match sections.read(at, SECTION_BYTES).and_then(|pointer| sections.follow(&pointer)) {
                Some(bytes) => features.read(feature, Fields(&bytes), &mut events)?,
                None => flaw = Some("the recording is truncated after its last sample"),
            }
        }
        if size > sections.file_size - start {
            flaw = Some("the recording is truncated");
        }
    }
    file.seek(SeekFrom::Start(start))?;
    let features = Rc::new(RefCell::new(features));
    Ok(Recording { events, features, records: Box::new(file.take(size)), start, flaw, written })
}
