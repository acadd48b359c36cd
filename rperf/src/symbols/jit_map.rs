//! The names that a runtime gives its generated code, in `/tmp/perf-PID.map` and in jitdump files.
//!
//! Each line of the map is `START SIZE NAME`, the numbers in hexadecimal.

use std::cell::RefCell;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, Instant, SystemTime};

use super::contents::until_hole;
use super::jit_code::{JitCode, MAX_NAME_BYTES};
use super::jitdump::JitDump;
use super::{Root, Symbol, Symbols};

const MAX_FILE_BYTES: u64 = 256 << 20;
const CHUNK_BYTES: u64 = 64 * 1024;
/// So many of the last bytes that were read show whether the file has been written anew since.
const TAIL_BYTES: usize = 256;
/// After a large file has been read from its start, that is not done again for so many times as
/// long as it took.
const REST_FACTOR: u32 = 10;
const LARGE_BYTES: u64 = 8 << 20;
/// Each stays open. A process has one for each runtime in it.
const MAX_DUMPS: usize = 8;

/// Where a map would be, and what makes it the process's own. Anyone can write to `/tmp`.
pub struct MapPlace {
    pub tmp: Root,
    /// As the process itself knows it.
    pub pid: u32,
    /// Who may own the file besides root; `None` for anyone.
    pub owner: Option<u32>,
    /// An older file was left by an earlier process of this number.
    pub not_before: SystemTime,
}

/// How far a file's time may lag behind the write: a tick, or more on a file system without fractions.
fn lag(metadata: &std::fs::Metadata) -> Duration {
    Duration::from_millis(if metadata.mtime_nsec() == 0 { 1000 } else { 10 })
}

impl MapPlace {
    fn open(&self, not_after: impl FnOnce() -> Option<SystemTime>) -> Option<File> {
        let file = self.tmp.open_unlinked(format!("perf-{}.map", self.pid).as_ref()).ok()?;
        let metadata = file.metadata().ok()?;
        let is_own = self.owner.is_none_or(|owner| [owner, 0].contains(&metadata.uid()));
        let written = metadata.modified().ok()?.checked_add(lag(&metadata))?;
        let is_timely = written >= self.not_before && not_after().is_none_or(|end| written < end);
        (is_own && is_timely && metadata.nlink() == 1).then_some(file)
    }
}

/// The default has no perf map, only the dumps that are added to it.
#[derive(Default)]
pub struct JitMap {
    place: Option<MapPlace>,
    map: RefCell<PerfMap>,
    dumps: RefCell<Vec<JitDump>>,
    dumped: RefCell<JitCode>,
}

impl JitMap {
    pub fn new(place: MapPlace) -> Self {
        let map = Self { place: Some(place), ..Self::default() };
        map.follow(|| None);
        map
    }

    pub fn is_empty(&self) -> bool {
        self.map.borrow().code.is_empty() && self.dumped.borrow().is_empty()
    }

    /// Adds a jitdump file that the process has mapped. The next [`follow`](Self::follow) reads it.
    pub fn add_dump(&self, file: File) {
        let mut dumps = self.dumps.borrow_mut();
        if dumps.len() < MAX_DUMPS && !dumps.iter().any(|dump| dump.is_file(&file)) {
            dumps.push(JitDump::new(file));
        }
    }

    /// Reads the lines and records that have been added, and tells whether there were any.
    /// `not_after` tells when another process took over the pid, and with it the map's name.
    pub fn follow(&self, not_after: impl FnOnce() -> Option<SystemTime>) -> bool {
        let file = self.place.as_ref().and_then(|place| place.open(not_after));
        let mut has_grown = file.and_then(|file| self.map.borrow_mut().read(file)) == Some(true);
        for dump in self.dumps.borrow_mut().iter_mut() {
            has_grown |= dump.follow(&mut self.dumped.borrow_mut());
        }
        has_grown
    }

    /// Call after the last [`follow`](Self::follow), once the writer has ended. A last line without
    /// a newline then counts, and this tells whether there was one.
    pub fn finish(&self) -> bool {
        self.map.borrow_mut().end_line().is_some()
    }
}

impl Symbols for JitMap {
    fn function_at(&self, address: u64) -> Option<Symbol> {
        self.map.borrow().code.find(address).or_else(|| self.dumped.borrow().find(address))
    }
}

#[derive(Default)]
struct PerfMap {
    code: JitCode,
    /// How far the file has been read, and the last bytes before there.
    position: u64,
    tail: Vec<u8>,
    /// The start of a line whose end has not been read.
    line: Vec<u8>,
    /// The bytes that `code` came from, in all versions of the file.
    taken: u64,
    rests_until: Option<Instant>,
}

impl PerfMap {
    fn read(&mut self, file: File) -> Option<bool> {
        // Java writes the whole file anew each time.
        let mut tail = vec![0; self.tail.len()];
        let at = self.position - tail.len() as u64;
        if file.read_exact_at(&mut tail, at).is_ok() && tail == self.tail {
            return self.read_on(file);
        }
        let began = Some(Instant::now()).filter(|&now| Some(now) >= self.rests_until)?;
        if self.taken > MAX_FILE_BYTES / 4 || self.code.is_full() {
            *self = Self::default();
        }
        (self.position, self.tail, self.line) = Default::default();
        let has_lines = self.read_on(file);
        let is_large = self.position > LARGE_BYTES;
        self.rests_until = is_large.then(|| Instant::now() + REST_FACTOR * began.elapsed());
        has_lines
    }

    fn read_on(&mut self, mut file: File) -> Option<bool> {
        let room = until_hole(&file, self.position).min(MAX_FILE_BYTES - self.position);
        file.seek(SeekFrom::Start(self.position)).ok()?;
        let (mut rest, mut chunk, mut has_lines) = (file.take(room), Vec::new(), false);
        while (&mut rest).take(CHUNK_BYTES).read_to_end(&mut chunk).is_ok_and(|length| length > 0) {
            for (index, piece) in chunk.split(|byte| b"\r\n".contains(byte)).enumerate() {
                has_lines |= index > 0 && self.end_line().is_some();
                self.line.extend(&piece[..piece.len().min(MAX_NAME_BYTES - self.line.len())]);
            }
            self.position += chunk.len() as u64;
            self.taken += chunk.len() as u64;
            self.tail.extend(chunk.drain(chunk.len().saturating_sub(TAIL_BYTES)..));
            self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
            chunk.clear();
        }
        Some(has_lines)
    }

    fn end_line(&mut self) -> Option<()> {
        let line = std::mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&line);
        let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let (start, rest) = line.split_once(' ')?;
        let (size, name) = rest.split_once(' ')?;
        self.code.add(hex(start)?, hex(size)?, name.trim())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn map_in(folder: &tempfile::TempDir) -> JitMap {
        let tmp = Root::new(folder.path()).unwrap();
        JitMap::new(MapPlace { tmp, pid: 7, owner: None, not_before: SystemTime::UNIX_EPOCH })
    }

    #[test]
    fn follows_a_file_that_grows_and_is_rewritten() {
        let folder = tempfile::tempdir().unwrap();
        let map = map_in(&folder);
        let name_after = |text: &str, address| {
            fs::write(folder.path().join("perf-7.map"), text).unwrap();
            map.follow(|| None);
            map.function_at(address).map(|symbol| symbol.name)
        };
        assert_eq!(name_after("10 8 one\n20 8 tw", 0x20), None);
        assert_eq!(name_after("10 8 one\n20 8 two words\n", 0x27).unwrap(), "two words");
        assert_eq!(name_after("0x10 0x8 a new and longer first line\n", 0x10).unwrap().len(), 27);
        let long = format!("30 8 {}40 8 tail\n50 8 next\n", "x".repeat(4091));
        assert_eq!(name_after(&long, 0x40), None);
        assert_eq!(name_after(&long, 0x50).unwrap(), "next");
    }

    #[test]
    fn ignores_links_and_fifos() {
        let folder = tempfile::tempdir().unwrap();
        let (other, path) = (folder.path().join("other"), folder.path().join("perf-7.map"));
        fs::write(&other, "10 8 secret\n").unwrap();
        let makers: [&dyn Fn(); 3] = [
            &|| std::os::unix::fs::symlink("other", &path).unwrap(),
            &|| fs::hard_link(&other, &path).unwrap(),
            &|| rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into()).unwrap(),
        ];
        for make in makers {
            make();
            assert!(map_in(&folder).is_empty());
            fs::remove_file(&path).unwrap();
        }
    }

    #[test]
    fn every_kind_of_line_end_counts_and_so_does_the_end_of_a_finished_file() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("perf-7.map"), "1 1 a\r2 1 b\r\n\n3 1 c\n4 1 d").unwrap();
        let map = map_in(&folder);
        let names = || String::from_iter((1..=4).filter_map(|at| Some(map.function_at(at)?.name)));
        assert_eq!(names(), "abc");
        assert_eq!([map.finish(), map.finish()], [true, false]);
        assert_eq!(names(), "abcd");
    }
}
