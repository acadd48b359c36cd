//! Sorts CPUs into core types.

use std::cmp::Reverse;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Error, Result};

use super::pmu::Pmu;
use super::{CpuSet, sysfs};
use crate::usage;

/// Cores of one design differ by a few percent in top speed; designs differ by more than this.
const SAME_CLASS_PERCENT: u64 = 90;

#[derive(Clone, Debug, PartialEq)]
pub struct CoreType {
    pub name: String,
    pub cpus: CpuSet,
}

impl FromStr for CoreType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_plain = |c: char| c.is_alphanumeric() || "_-.+".contains(c);
        match text.split_once('=').map(|(name, cpus)| (name.trim(), cpus)) {
            Some((name, cpus)) if !name.is_empty() && name.chars().all(is_plain) => {
                Ok(Self { name: name.to_owned(), cpus: cpus.parse()? })
            }
            _ => Err(usage!("{text:?} is not a core type; write NAME=CPULIST, such as big=0-3")),
        }
    }
}

fn capacity(root: &Path, cpu: u32) -> Option<u64> {
    sysfs::value::<u32>(&root.join(sysfs::CPUS).join(format!("cpu{cpu}/cpu_capacity")))
        .map(u64::from)
}

/// One type for each PMU, after putting the PMUs of the biggest cores first.
pub fn from_pmus(root: &Path, pmus: &mut [Pmu]) -> Vec<CoreType> {
    pmus.sort_by_cached_key(|pmu| {
        let intel = ["cpu_core", "cpu_atom"].iter().position(|name| *name == pmu.name);
        let first = pmu.cpus.as_ref().and_then(|cpus| cpus.iter().next());
        (intel.unwrap_or(usize::MAX), Reverse(first.and_then(|cpu| capacity(root, cpu))), first)
    });
    let core_type =
        |pmu: &Pmu| CoreType { name: pmu.name.clone(), cpus: pmu.cpus.clone().unwrap_or_default() };
    pmus.iter().map(core_type).collect()
}

/// One type for each class of the scheduler's `cpu_capacity`, or a single type named `cpu`.
pub fn from_capacity(root: &Path, possible: &CpuSet) -> Vec<CoreType> {
    let mut rated: Vec<_> =
        possible.iter().filter_map(|cpu| Some((capacity(root, cpu)?, cpu))).collect();
    rated.sort_unstable_by_key(|&rating| Reverse(rating));
    let classes: Vec<_> =
        rated.chunk_by(|above, below| below.0 * 100 >= above.0 * SAME_CLASS_PERCENT).collect();
    if classes.len() < 2 {
        return vec![CoreType { name: "cpu".into(), cpus: possible.clone() }];
    }
    let name = |index: usize| match index {
        0 => "big".to_owned(),
        _ if index == classes.len() - 1 => "little".to_owned(),
        _ if classes.len() == 3 => "mid".to_owned(),
        _ => format!("mid{index}"),
    };
    let core_type = |(index, class): (usize, &&[(u64, u32)])| CoreType {
        name: name(index),
        cpus: class.iter().map(|&(_, cpu)| cpu).collect(),
    };
    classes.iter().enumerate().map(core_type).collect()
}

/// The kernel may say nothing of an offline CPU. Cores of a type are numbered together, so
/// such a CPU joins the type of the one before it.
pub fn cover(types: &mut [CoreType], possible: &CpuSet) {
    let owner = |cpu| types.iter().position(|core_type| core_type.cpus.contains(cpu));
    let mut current = possible.iter().find_map(owner).unwrap_or(0);
    let mut members = vec![Vec::new(); types.len()];
    for cpu in possible.iter() {
        current = owner(cpu).unwrap_or(current);
        members[current].push(cpu);
    }
    for (core_type, cpus) in types.iter_mut().zip(members) {
        core_type.cpus = cpus.into_iter().collect();
    }
}

/// The user's types, followed by what they leave of the detected ones.
pub fn overlay(named: &[CoreType], detected: &[CoreType]) -> Result<Vec<CoreType>> {
    let mut types: Vec<CoreType> = Vec::new();
    let mut taken = CpuSet::default();
    for new in named {
        let name = &new.name;
        if types.iter().any(|old| old.name == *name) {
            return Err(usage!("--core-type names {name} twice; give all its CPUs in one list"));
        }
        let shared = new.cpus.intersection(&taken);
        if !shared.is_empty() {
            return Err(usage!("--core-type {name} repeats CPU {shared}; give each CPU one type"));
        }
        taken = taken.union(&new.cpus);
        types.push(new.clone());
    }
    for old in detected {
        let name = if detected.len() == 1 { "other" } else { &old.name };
        let cpus = old.cpus.difference(&taken);
        match types.iter_mut().find(|new| new.name == name) {
            Some(namesake) => namesake.cpus = namesake.cpus.union(&cpus),
            None if cpus.is_empty() => {}
            None => types.push(CoreType { name: name.to_owned(), cpus }),
        }
    }
    Ok(types)
}
