//! The names that a runtime gives its generated code, in `/tmp/perf-PID.map`.
//!
//! Each line is `START SIZE NAME`, the numbers in hexadecimal. Runtimes reuse addresses, so a later
//! line replaces what it overlaps.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use super::contents::until_hole;
use super::{Root, Symbol, Symbols};

const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_LINE_BYTES: u64 = 4096;
const MAX_FUNCTIONS: usize = 1 << 20;
/// A large file that is written anew again and again is read from its start only after so many times as
/// long as the last such reading took.
const REST_FACTOR: u32 = 10;
const LARGE_BYTES: u64 = 8 << 20;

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

pub struct JitMap {
    place: MapPlace,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// By start: the end and the name. They are disjoint.
    functions: BTreeMap<u64, (u64, Rc<str>)>,
    /// How far the file has been read, and the last piece before there.
    position: u64,
    last_piece: Vec<u8>,
    /// The bytes that `functions` came from, in all versions of the file.
    taken: u64,
    rests_until: Option<Instant>,
}

impl JitMap {
    pub fn new(place: MapPlace) -> Self {
        let map = Self { place, state: RefCell::default() };
        map.follow(|| None);
        map
    }

    pub fn is_empty(&self) -> bool {
        self.state.borrow().functions.is_empty()
    }

    /// Reads the lines that have been added, and tells whether there were any.
    /// `not_after` tells when another process took over the pid, and with it the file's name.
    pub fn follow(&self, not_after: impl FnOnce() -> Option<SystemTime>) -> bool {
        self.place
            .open(not_after)
            .and_then(|file| self.state.borrow_mut().read(file))
            .unwrap_or(false)
    }
}

impl State {
    fn read(&mut self, file: File) -> Option<bool> {
        // Java writes the whole file anew each time.
        let mut piece = vec![0; self.last_piece.len()];
        let at = self.position - piece.len() as u64;
        if file.read_exact_at(&mut piece, at).is_ok() && piece == self.last_piece {
            return self.read_on(file);
        }
        let began = Some(Instant::now()).filter(|&now| Some(now) >= self.rests_until)?;
        if self.taken > MAX_FILE_BYTES / 4 || self.functions.len() >= MAX_FUNCTIONS {
            *self = Self::default();
        }
        (self.position, self.last_piece) = (0, Vec::new());
        let has_lines = self.read_on(file);
        let is_large = self.position > LARGE_BYTES;
        self.rests_until = is_large.then(|| Instant::now() + REST_FACTOR * began.elapsed());
        has_lines
    }

    fn read_on(&mut self, mut file: File) -> Option<bool> {
        let room = until_hole(&file, self.position).min(MAX_FILE_BYTES - self.position);
        let start = file.seek(SeekFrom::Start(self.position)).ok()?;
        let (mut rest, mut piece) = (BufReader::new(file.take(room)), Vec::new());
        loop {
            piece.clear();
            let length = (&mut rest).take(MAX_LINE_BYTES).read_until(b'\n', &mut piece);
            let length = length.unwrap_or(0) as u64;
            // A line without its end is still being written, unless it is too long to wait for.
            if !piece.ends_with(b"\n") && length < MAX_LINE_BYTES {
                return Some(self.position > start);
            }
            let starts_line = self.last_piece.last().is_none_or(|&byte| byte == b'\n');
            if starts_line {
                self.add(&String::from_utf8_lossy(&piece));
            }
            self.position += length;
            self.taken += length;
            std::mem::swap(&mut self.last_piece, &mut piece);
        }
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let (start, rest) = line.split_once(' ')?;
        let (size, name) = rest.split_once(' ')?;
        let (start, name) = (hex(start)?, name.trim());
        let end = start.checked_add(hex(size)?)?;
        if start == end || name.is_empty() || self.functions.len() >= MAX_FUNCTIONS {
            return None;
        }
        while let Some((&old_start, (old_end, old_name))) = self.functions.range(..end).next_back()
            && *old_end > start
        {
            let (old_end, old_name) = (*old_end, Rc::clone(old_name));
            self.functions.remove(&old_start);
            if old_start < start {
                self.functions.insert(old_start, (start, Rc::clone(&old_name)));
            }
            if old_end > end {
                self.functions.insert(end, (old_end, old_name));
            }
        }
        self.functions.insert(start, (end, name.into()));
        Some(())
    }

    fn find(&self, address: u64) -> Option<Symbol> {
        let (&start, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then(|| Symbol {
            name: name.to_string(),
            range: start..*end,
            module: None,
        })
    }
}

impl Symbols for JitMap {
    fn function_at(&self, address: u64) -> Option<Symbol> {
        self.state.borrow().find(address)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_last_line_over_an_address_names_it(
            lines in prop::collection::vec((0u64..64, 0u64..24), 0..12), address in 0u64..90,
        ) {
            let mut state = State::default();
            for (index, (start, size)) in lines.iter().enumerate() {
                state.add(&format!("{start:x} {size:x} {index}\n"));
            }
            let last = lines.iter().rposition(|&(start, size)| (start..start + size).contains(&address));
            prop_assert_eq!(state.find(address).map(|symbol| symbol.name), last.map(|index| index.to_string()));
        }
    }
}
