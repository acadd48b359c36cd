//! What rperf reads from `/proc`: only what no record has told it.

use std::fs;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use rustix::process::Pid;

use crate::normalise::{MappedFile, Mapping};

/// Whether `/proc` shows rperf's own pid namespace. If not, its pids mean other processes.
pub fn is_ours() -> bool {
    static IS_OURS: OnceLock<bool> = OnceLock::new();
    *IS_OURS.get_or_init(|| {
        status_field("self", "NSpid").is_some_and(|pids| pids.split_whitespace().count() == 1)
    })
}

pub fn status_field(task: impl std::fmt::Display, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{task}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

/// Whether one of a task's sets of signals, such as `SigIgn`, holds this one.
pub fn has_signal(task: impl std::fmt::Display, set: &str, signal: i32) -> bool {
    let mask = status_field(task, set).and_then(|mask| u128::from_str_radix(&mask, 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

pub fn exists(pid: u32) -> bool {
    Pid::from_raw(pid as i32)
        .is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

pub fn is_running(tid: u32) -> bool {
    status_field(tid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// Refuses a target that does not exist.
pub fn check_running(pids: &[u32], tids: &[u32]) -> Result<()> {
    ensure!(
        is_ours(),
        "/proc belongs to another pid namespace; mount this one's, as `unshare --mount-proc` does"
    );
    for (task, kind) in
        pids.iter().map(|pid| (pid, "process")).chain(tids.iter().map(|tid| (tid, "thread")))
    {
        ensure!(
            threads(*task).into_iter().any(is_running),
            "there is no {kind} {task}; check the id with `ps`"
        );
    }
    Ok(())
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// These processes and all their descendants, parents first. rperf itself is left out.
pub fn with_descendants(pids: &[u32]) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::default();
    for pid in numbered_entries("/proc").into_iter().filter(|&pid| pid != std::process::id()) {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        // The name, in brackets, can hold anything.
        let parent = String::from_utf8_lossy(&stat)
            .rsplit_once(") ")
            .and_then(|(_, rest)| rest.split(' ').nth(1)?.parse().ok());
        children.entry(parent.unwrap_or(0)).or_default().push(pid);
    }
    let mut family = pids.to_vec();
    let mut next = 0;
    while let Some(pid) = family.get(next) {
        family.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    family
}

/// The executable mappings of a thread's process; none if it has gone.
pub fn mappings(tid: u32, now: u64) -> Vec<Mapping> {
    parse_mappings(&maps(tid), now).collect()
}

/// Those of data too.
pub fn all_mappings(tid: u32) -> Vec<Mapping> {
    maps(tid).split(|&byte| byte == b'\n').filter_map(|line| parse_line(line, "", 0)).collect()
}

fn maps(tid: u32) -> Vec<u8> {
    is_ours().then(|| fs::read(format!("/proc/{tid}/maps")).ok()).flatten().unwrap_or_default()
}

pub fn parse_mappings(maps: &[u8], now: u64) -> impl Iterator<Item = Mapping> {
    maps.split(|&byte| byte == b'\n').filter_map(move |line| parse_mapping(line, now))
}

fn parse_mapping(line: &[u8], now: u64) -> Option<Mapping> {
    parse_line(line, "x", now)
}

fn parse_line(line: &[u8], permission: &str, now: u64) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let (range, permissions) = (next()?, next()?);
    if !permissions.contains(permission) {
        return None;
    }
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), file_offset) = (range.split_once('-')?, hex(next()?)?);
    let ((major, minor), inode) = (next()?.split_once(':')?, next()?.parse().ok()?);
    let device = rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32);
    let file =
        MappedFile::new(fields.next().unwrap_or_default().trim_ascii_start(), device, inode, now);
    Some(Mapping { start: hex(start)?, end: hex(end)?, file_offset, since: 0, file })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_spaces_in_paths_and_skips_data() {
        let mapping =
            parse_mapping(b"400000-401000 r-xp 00002000 fe:01 77      /opt/my app", 5).unwrap();
        assert_eq!(
            (mapping.start, mapping.end, mapping.file_offset),
            (0x40_0000, 0x40_1000, 0x2000)
        );
        assert_eq!((mapping.file.path.to_str(), mapping.file.inode), (Some("/opt/my app"), 77));
        assert!(parse_mapping(b"400000-401000 rw-p 00002000 fe:01 77      /opt/app", 5).is_none());
        assert!(
            parse_mapping(b"400000-401000 rwxp 00000000 00:00 0 ", 5).unwrap().file.is_anonymous()
        );
    }
}
