//! The names in a jitdump file. A runtime announces `jit-PID.dump` by mapping it, and then appends
//! a record for each function that it generates or moves.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use object::{Endian, Endianness};

use super::jit_code::{JitCode, MAX_NAME_BYTES};

const MAGIC: u32 = u32::from_be_bytes(*b"JiTD");
const HEADER_BYTES: usize = 40;
/// Each record starts with its kind, its size and a time.
const PREFIX_BYTES: usize = 16;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
/// Where the name starts in a `CODE_LOAD` record.
const NAME_OFFSET: usize = 56;
/// In all versions of a file, so that rewriting it cannot keep rperf busy.
const MAX_RECORDS: u32 = 16 << 20;

/// Whether a mapped file is named `jit-PID.dump`. Some runtimes put more after the pid.
pub fn is_jitdump(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let name = name.strip_suffix(" (deleted)").unwrap_or(name);
    let middle = name.strip_prefix("jit-").and_then(|rest| rest.strip_suffix(".dump"));
    middle.is_some_and(|middle| middle.starts_with(|first: char| first.is_ascii_digit()))
}

pub struct JitDump {
    file: File,
    /// It holds a time, so it changes when the file is started again.
    header: Option<[u8; HEADER_BYTES]>,
    /// Of the next record.
    position: u64,
    records: u32,
}

impl JitDump {
    pub fn new(file: File) -> Self {
        Self { file, header: None, position: 0, records: 0 }
    }

    pub fn is_file(&self, other: &File) -> bool {
        let inode = |file: &File| file.metadata().map(|it| (it.dev(), it.ino())).ok();
        inode(&self.file) == inode(other)
    }

    /// Reads the records that have been added, and tells whether any named code.
    pub fn follow(&mut self, code: &mut JitCode) -> bool {
        let mut has_named = false;
        self.read_records(|record, endian| has_named |= apply(record, endian, code).is_some());
        has_named
    }

    /// Shows `visit` the start of each new record, up to the end of its name.
    fn read_records(&mut self, mut visit: impl FnMut(&[u8], Endianness)) -> Option<()> {
        let mut header = [0; HEADER_BYTES];
        self.file.read_exact_at(&mut header, 0).ok()?;
        let mut orders = [Endianness::Little, Endianness::Big].into_iter();
        let endian = orders.find(|&endian| u32_at(&header, 0, endian) == Some(MAGIC))?;
        if self.header.replace(header) != Some(header) {
            self.position = u32_at(&header, 8, endian)?.into();
        }
        (&self.file).seek(SeekFrom::Start(self.position)).ok()?;
        let (mut rest, mut record) = (BufReader::new(&self.file), Vec::new());
        while self.records < MAX_RECORDS {
            record.resize(PREFIX_BYTES, 0);
            rest.read_exact(&mut record).ok()?;
            // A hole reads as a record of no size, which ends the file for now.
            let size = u32_at(&record, 4, endian).filter(|&size| size >= PREFIX_BYTES as u32)?;
            record.resize((size as usize).min(NAME_OFFSET + MAX_NAME_BYTES), 0);
            rest.read_exact(&mut record[PREFIX_BYTES..]).ok()?;
            visit(&record, endian);
            self.position += u64::from(size);
            self.records += 1;
            rest.seek_relative(i64::from(size) - record.len() as i64).ok()?;
        }
        Some(())
    }
}

fn u32_at(bytes: &[u8], offset: usize, endian: Endianness) -> Option<u32> {
    Some(endian.read_u32(*bytes.get(offset..)?.first_chunk()?))
}

fn apply(record: &[u8], endian: Endianness, code: &mut JitCode) -> Option<()> {
    let u64_at = |offset| Some(endian.read_u64(*record.get(offset..)?.first_chunk()?));
    match u32_at(record, 0, endian)? {
        CODE_LOAD => {
            let name = record.get(NAME_OFFSET..)?.split(|&byte| byte == 0).next()?;
            code.add(u64_at(32)?, u64_at(40)?, String::from_utf8_lossy(name).trim())
        }
        // The old address keeps its name too, for the samples that came before the move.
        CODE_MOVE => code.add(u64_at(40)?, u64_at(48)?, &code.find(u64_at(32)?)?.name),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(endian: Endianness, time: u8) -> Vec<u8> {
        let mut bytes = [MAGIC, 1, 40].map(|field| endian.write_u32(field)).concat();
        bytes.resize(HEADER_BYTES, time);
        bytes
    }

    /// `fields` are those after the pid, the tid and the virtual address.
    fn record(endian: Endianness, kind: u32, fields: &[u64], tail: &[u8]) -> Vec<u8> {
        let size = 32 + 8 * fields.len() + tail.len();
        let mut bytes = [kind, size as u32].map(|field| endian.write_u32(field)).concat();
        bytes.resize(32, 0);
        bytes.extend(fields.iter().flat_map(|&field| endian.write_u64(field)));
        [&bytes, tail].concat()
    }

    #[test]
    fn follows_loads_and_moves_in_either_byte_order_however_they_are_flushed() {
        for endian in [Endianness::Little, Endianness::Big] {
            let long_code = [&b"second one\0"[..], &[0x90; 20_000]].concat();
            let bytes = [
                header(endian, 0),
                record(endian, 2, &[], b"lines, which are skipped"),
                record(endian, CODE_LOAD, &[0x100, 0x10, 0], b"first\0code"),
                record(endian, CODE_LOAD, &[0x200, 20_000, 1], &long_code),
                record(endian, CODE_MOVE, &[0x100, 0x9000, 0x10, 0], b""),
            ]
            .concat();
            let (file, mut code) = (tempfile::tempfile().unwrap(), JitCode::default());
            let mut dump = JitDump::new(file.try_clone().unwrap());
            for (index, piece) in bytes.chunks(7).enumerate() {
                file.write_all_at(piece, 7 * index as u64).unwrap();
                dump.follow(&mut code);
            }
            let names = [0x10f, 0x110, 0x200, 0x9000].map(|at| code.find(at).map(|it| it.name));
            let expected = [Some("first"), None, Some("second one"), Some("first")];
            assert_eq!(names, expected.map(|name| name.map(String::from)));
            assert!(!dump.follow(&mut code));

            let anew = [header(endian, 1), record(endian, CODE_LOAD, &[0x100, 8, 0], b"new\0")];
            file.set_len(0).unwrap();
            file.write_all_at(&anew.concat(), 0).unwrap();
            file.set_len(1 << 40).unwrap();
            assert!(dump.follow(&mut code));
            assert_eq!(code.find(0x100).unwrap().name, "new");
        }
    }

    #[test]
    fn knows_a_dump_by_its_name() {
        let paths = ["/a/jit-12.dump", "jit-1-x.dump", "/jit-7.dump (deleted)", "/jit-.dump", "/a"];
        assert_eq!(paths.map(|path| is_jitdump(path.as_ref())), [true, true, true, false, false]);
    }
}
