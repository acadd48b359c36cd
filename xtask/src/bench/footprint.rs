//! What a running tool costs inside the kernel, read from /proc.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Pid;

use super::bpf;

#[derive(Default)]
pub struct Footprint {
    /// BPF maps, BPF programs and perf rings.
    pub kernel_bytes: u64,
    /// The part of those that is mapped into the tool, and so is in its RSS as well.
    pub resident_kernel_bytes: u64,
    /// Of all its programs. The kernel charges this to the interrupted tasks.
    pub bpf_time: Duration,
    /// Of the program that ran most often.
    pub bpf_nanoseconds_per_sample: Option<f64>,
}

impl Footprint {
    pub fn read(pid: Pid) -> Result<Self> {
        let (mut programs, mut maps) = (BTreeMap::new(), BTreeSet::new());
        for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
            // A descriptor may close between the listing and the read.
            let info = fs::read_to_string(entry?.path()).unwrap_or_default();
            maps.extend(field(&info, "map_id").map(|id| id as u32));
            // A link has a prog_id too, but no statistics.
            if let (Some(id), Some(_)) = (field(&info, "prog_id"), field(&info, "run_cnt")) {
                programs.insert(id as u32, info);
            }
        }

        let mut footprint = Self::of_mappings(&fs::read_to_string(format!("/proc/{pid}/smaps"))?);
        let number = |info: &str, name| field(info, name).unwrap_or(0);
        for (&id, info) in &programs {
            maps.extend(bpf::maps_of_program(id)?);
            footprint.kernel_bytes += number(info, "memlock");
            footprint.bpf_time += Duration::from_nanos(number(info, "run_time_ns"));
        }
        for id in maps {
            let map = bpf::open_map(id)?;
            let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", map.as_raw_fd()))?;
            footprint.kernel_bytes += number(&info, "memlock");
        }
        let runs =
            programs.values().map(|info| (number(info, "run_cnt"), number(info, "run_time_ns")));
        footprint.bpf_nanoseconds_per_sample = runs
            .max()
            .filter(|&(count, _)| count > 0)
            .map(|(count, time)| time as f64 / count as f64);
        Ok(footprint)
    }

    fn of_mappings(smaps: &str) -> Self {
        let mut footprint = Self::default();
        // Each mapping's record ends with its flags.
        for mapping in smaps.split("VmFlags:") {
            let bytes = |name| field(mapping, name).unwrap_or(0) * 1024;
            if mapping.contains("anon_inode:[perf_event]") {
                footprint.kernel_bytes += bytes("Size");
                footprint.resident_kernel_bytes += bytes("Rss");
            } else if mapping.contains("anon_inode:bpf-map") {
                footprint.resident_kernel_bytes += bytes("Rss");
            }
        }
        footprint
    }
}

/// The number on the line `name: 123`.
fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_count_whole_and_resident_kernel_pages_are_told_apart() {
        let smaps = "\
1000-2000 r-xp 00000000 fe:00 7 /usr/bin/tool\nSize: 900 kB\nRss: 800 kB\nVmFlags: rd ex
3000-4000 rw-s 00000000 00:0e 9 anon_inode:[perf_event]\nSize: 516 kB\nRss: 12 kB\nVmFlags: rd
5000-6000 rw-s 00000000 00:0e 9 anon_inode:bpf-map\nSize: 64 kB\nRss: 64 kB\nVmFlags: rd\n";
        let footprint = Footprint::of_mappings(smaps);
        assert_eq!(
            (footprint.kernel_bytes, footprint.resident_kernel_bytes),
            (516 << 10, 76 << 10)
        );
    }
}
