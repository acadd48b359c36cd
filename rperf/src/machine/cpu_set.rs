//! Sets of CPUs, in the kernel's list syntax.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result};

use crate::usage;

/// Far above any kernel's `NR_CPUS`, and small enough that a mistyped range costs nothing.
const CPU_LIMIT: u32 = 1 << 16;

/// CPU numbers, ascending and without repeats.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(Vec<u32>);

impl CpuSet {
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().copied()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.0.binary_search(&cpu).is_ok()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn intersection(&self, other: &CpuSet) -> CpuSet {
        self.iter().filter(|&cpu| other.contains(cpu)).collect()
    }

    pub fn difference(&self, other: &CpuSet) -> CpuSet {
        self.iter().filter(|&cpu| !other.contains(cpu)).collect()
    }

    pub fn union(&self, other: &CpuSet) -> CpuSet {
        self.iter().chain(other.iter()).collect()
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let mut cpus: Vec<u32> = cpus.into_iter().collect();
        cpus.sort_unstable();
        cpus.dedup();
        Self(cpus)
    }
}

impl FromStr for CpuSet {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let mut ranges = list.split(',').map(parse_range).collect::<Result<Vec<_>>>()?;
        ranges.sort_unstable();
        let mut cpus = Vec::new();
        for (first, last) in ranges {
            let unseen = cpus.last().map_or(0, |highest| highest + 1);
            cpus.extend(first.max(unseen)..=last);
        }
        Ok(Self(cpus))
    }
}

fn parse_range(range: &str) -> Result<(u32, u32)> {
    let range = range.trim();
    let number = |text: &str| match text.trim().parse::<u64>() {
        Ok(cpu) if cpu < CPU_LIMIT.into() => Ok(cpu as u32),
        Ok(cpu) => Err(usage!("CPU {cpu} does not exist; `rperf list` shows the CPUs")),
        Err(_) => Err(usage!("{range:?} is not a CPU or a range; write a list such as 0-3,8")),
    };
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (first, last) = (number(first)?, number(last)?);
    if first > last {
        return Err(usage!("the CPU range {first}-{last} runs backwards; write {last}-{first}"));
    }
    Ok((first, last))
}

impl fmt::Display for CpuSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        formatter.pad(&runs.collect::<Vec<_>>().join(","))
    }
}
