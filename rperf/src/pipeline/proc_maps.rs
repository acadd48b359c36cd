//! The mappings of a process that was running before rperf watched it.

use std::rc::Rc;

use crate::ingest::{MappedFile, Mapping};
use crate::perf::{FileIdentity, Mmap};
use crate::sys::procfs;

/// A line of `/proc/PID/maps`.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub mmap: Mmap<'a>,
    pub is_code: bool,
}

impl Line<'_> {
    /// `now` is when the line was read.
    pub fn mapping(&self, now: u64) -> Mapping {
        Mapping::new(&self.mmap, Rc::new(MappedFile::new(self.mmap.file, now)), 0)
    }
}

/// Empty if the thread has gone.
pub fn read(tid: u32) -> Vec<u8> {
    let read = || std::fs::read(format!("/proc/{tid}/maps")).ok();
    procfs::is_ours().then(read).flatten().unwrap_or_default()
}

pub fn lines(maps: &[u8]) -> impl Iterator<Item = &[u8]> {
    maps.split(|&byte| byte == b'\n')
}

/// Tells without parsing the line.
pub fn is_code(line: &[u8]) -> bool {
    memchr::memchr(b' ', line).is_some_and(|range_end| line.get(range_end + 3) == Some(&b'x'))
}

pub fn parse(line: &[u8]) -> Option<Line<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), _permissions, file_offset) =
        (next()?.split_once('-')?, next()?, hex(next()?)?);
    let ((major, minor), inode) = (next()?.split_once(':')?, next()?.parse().ok()?);
    let device = rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32);
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    let file = FileIdentity { path, device, inode, build_id: &[] };
    let mmap = Mmap { start: hex(start)?, end: hex(end)?, file_offset, file };
    Some(Line { mmap, is_code: is_code(line) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_spaces_in_paths_and_tells_code_from_data() {
        let line = parse(b"400000-401000 r-xp 00002000 fe:01 77      /opt/my app").unwrap();
        let Mmap { start, end, file_offset, file } = line.mmap;
        assert_eq!((start, end, file_offset, line.is_code), (0x40_0000, 0x40_1000, 0x2000, true));
        assert_eq!((file.path, file.inode), (&b"/opt/my app"[..], 77));
        assert!(!is_code(b"400000-401000 rw-p 00002000 fe:01 77      /opt/app"));
        let anonymous = parse(b"400000-401000 rwxp 00000000 00:00 0 ").unwrap();
        assert!(anonymous.mapping(5).file.is_anonymous);
    }
}
