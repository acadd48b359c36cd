//! Reads sysfs files. One that is absent or unreadable means that the kernel lacks the feature.

use std::fs;
use std::path::Path;
use std::str::FromStr;

use super::CpuSet;

pub const CPUS: &str = "sys/devices/system/cpu";
pub const PMUS: &str = "sys/bus/event_source/devices";

pub fn value<T: FromStr>(file: &Path) -> Option<T> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// Unlike a user's list, the kernel's may be empty.
pub fn cpu_list(file: &Path) -> Option<CpuSet> {
    let list: String = value(file)?;
    if list.is_empty() { Some(CpuSet::default()) } else { list.parse().ok() }
}

/// The names in a folder, sorted.
pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
