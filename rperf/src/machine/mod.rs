//! What this machine has: CPUs, core types, PMUs and events.
//!
//! Everything is read from sysfs below a given root, so tests can describe any machine.

mod catalog;
mod core_type;
mod cpu_id;
mod cpu_set;
mod encode;
mod event;
#[cfg(test)]
pub(crate) mod fixture;
mod generic;
mod loads;
mod names;
mod pmu;
mod resolve;
mod syntax;
mod sysfs;
#[cfg(test)]
mod tests;
pub mod topdown;
mod vendor;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use self::catalog::{EventKind, Listed};
pub use self::core_type::{CoreType, overlay as overlay_core_types};
pub use self::cpu_set::CpuSet;
pub use self::event::{Encoding, Event, Modifiers, Rate};
pub use self::loads::IBS_OP;
pub use self::names::{
    adds_up_across_core_types, bare_event_name, counted_by, generic_event_name, numbered_event_name,
};
use self::pmu::Pmu;
use crate::error::nearest;
use crate::usage;

#[derive(Clone, Debug)]
pub struct Machine {
    pub possible: CpuSet,
    pub online: CpuSet,
    /// Biggest cores first. Never empty, and every possible CPU is in exactly one.
    pub core_types: Vec<CoreType>,
    core_pmus: Vec<Pmu>,
    root: PathBuf,
}

impl Machine {
    /// Describes the machine whose sysfs is at `root/sys`.
    pub fn read(root: &Path) -> Result<Self> {
        let (possible, online) = (read_cpus(root, "possible")?, read_cpus(root, "online")?);
        let mut core_pmus = Pmu::read_core(root);
        let has_several_pmus = core_pmus.len() > 1;
        let mut core_types = if has_several_pmus {
            core_type::from_pmus(root, &mut core_pmus)
        } else {
            core_type::from_capacity(root, &possible)
        };
        core_type::cover(&mut core_types, &possible);
        for (pmu, core_type) in core_pmus.iter_mut().zip(&core_types) {
            if has_several_pmus {
                pmu.cpus = Some(core_type.cpus.clone());
            } else {
                pmu.cpus.take_if(|cpus| online.difference(cpus).is_empty());
            }
        }
        Ok(Self { possible, online, core_types, core_pmus, root: root.to_owned() })
    }

    /// Applies `--core-type`. CPUs left over keep their type, or on a uniform machine become `other`.
    pub fn name_core_types(&mut self, named: &[CoreType]) -> Result<()> {
        if !named.is_empty() {
            named.iter().try_for_each(|core_type| self.check_exist(&core_type.cpus))?;
            let mut types = core_type::overlay(named, &self.core_types)?;
            // Firmware reserves numbers for CPUs that never come: those alone make no type.
            let mut index = 0..;
            types.retain(|core_type| {
                index.next() < Some(named.len())
                    || !core_type.cpus.intersection(&self.online).is_empty()
            });
            core_type::cover(&mut types, &self.possible);
            self.core_types = types;
        }
        Ok(())
    }

    /// An index into `core_types`.
    pub fn core_type_of(&self, cpu: u32) -> usize {
        self.core_types.iter().position(|core_type| core_type.cpus.contains(cpu)).unwrap_or(0)
    }

    pub fn has_core_pmu(&self) -> bool {
        !self.core_pmus.is_empty()
    }

    pub fn core_pmu_names(&self) -> Vec<&str> {
        self.core_pmus.iter().map(|pmu| pmu.name.as_str()).collect()
    }

    /// The design of each core type, as perf spells it.
    pub fn cpu_ids(&self) -> Vec<Option<String>> {
        let first = |it: &CoreType| it.cpus.intersection(&self.online).iter().next();
        let id = |it| Some(cpu_id::CpuId::read(&self.root, first(it)?)?.to_string());
        self.core_types.iter().map(id).collect()
    }

    /// The online CPUs of all the packages that these are in.
    pub fn packages_of(&self, cpus: &CpuSet) -> CpuSet {
        let mut all = cpus.clone();
        for cpu in cpus.iter() {
            let list =
                self.root.join(sysfs::CPUS).join(format!("cpu{cpu}/topology/package_cpus_list"));
            all = all.union(&sysfs::cpu_list(&list).unwrap_or_default());
        }
        all.intersection(&self.online)
    }

    /// Those of the user's CPUs that are online.
    pub fn check_cpus(&self, cpus: &CpuSet) -> Result<CpuSet> {
        self.check_exist(cpus)?;
        let online = cpus.intersection(&self.online);
        if online.is_empty() {
            return Err(usage!("CPU {cpus} is offline; choose from {}", self.online));
        }
        Ok(online)
    }

    /// Reads again which CPUs are online, and tells whether that changed.
    pub fn refresh_online(&mut self) -> Result<bool> {
        let online = read_cpus(&self.root, "online")?;
        Ok(std::mem::replace(&mut self.online, online) != self.online)
    }

    fn check_exist(&self, cpus: &CpuSet) -> Result<()> {
        let missing = cpus.difference(&self.possible);
        if !missing.is_empty() {
            return Err(usage!("CPU {missing} does not exist; this machine has {}", self.online));
        }
        Ok(())
    }

    fn has_several_pmus(&self) -> bool {
        self.core_pmus.len() > 1
    }

    fn is_core_pmu(&self, name: &str) -> bool {
        self.core_pmus.iter().any(|pmu| pmu.name == name)
    }

    pub fn pmu_names(&self) -> Vec<String> {
        sysfs::names(&self.root.join(sysfs::PMUS))
    }

    /// The PMUs outside the cores. A server has hundreds, so this is for when all else fails.
    fn other_pmus(&self) -> Vec<Pmu> {
        let names = self.pmu_names().into_iter().filter(|name| !self.is_core_pmu(name));
        let pmus = names.filter_map(|name| Pmu::read(&self.root, &name));
        pmus.filter(|pmu| !pmu.is_offline()).collect()
    }
}

fn read_cpus(root: &Path, which: &str) -> Result<CpuSet> {
    let file = root.join(sysfs::CPUS).join(which);
    sysfs::value(&file).with_context(|| format!("cannot read {}; mount sysfs", file.display()))
}

/// The remedy for a name that is not among those known.
fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    match nearest(typed, known) {
        Some(name) => format!("did you mean {name}?"),
        None => "`rperf list` shows what this machine has".to_owned(),
    }
}
