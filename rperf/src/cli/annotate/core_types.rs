//! Divides a recording's CPUs into the core types that the user names.

use anyhow::{Result, ensure};

use crate::machine::{CoreType, CpuSet, overlay_core_types};
use crate::profile::{CoreTypeInfo, EventPart, Origin, Profile};

pub fn rename(profile: &mut Profile, named: &[CoreType]) -> Result<()> {
    if named.is_empty() {
        return Ok(());
    }
    let origins = || profile.origins.iter().map(|(_, origin)| origin);
    ensure!(
        origins().all(|origin| origin.cpu >= 0),
        "--core-type needs each sample's CPU; record with rperf, or with perf's --sample-cpu"
    );
    let recorded = profile.layout.core_types.iter().enumerate().map(|(index, core_type)| {
        let sampled = origins().filter(|origin| usize::from(origin.core_type) == index);
        let cpus: CpuSet = sampled.map(|origin| origin.cpu as u32).collect();
        CoreType { name: core_type.name.clone(), cpus }
    });
    let types = overlay_core_types(named, &recorded.collect::<Vec<_>>())?;
    profile.relabel(|origin| {
        let core_type = types.iter().position(|it| it.cpus.contains(origin.cpu as u32))?;
        Some(Origin { core_type: core_type as u16, ..origin })
    });
    for event in &mut profile.layout.events {
        let part = |core_type: &CoreType| {
            Some(EventPart {
                name: format!("{}/{}/", core_type.name, event.name),
                ..EventPart::default()
            })
        };
        let lost = event.core_types().fold(0, |sum: u64, (_, part)| sum.saturating_add(part.lost));
        event.parts = types.iter().map(part).collect();
        event.parts.iter_mut().flatten().take(1).for_each(|first| first.lost = lost);
    }
    let info = |it: CoreType| CoreTypeInfo { cpus: it.cpus.to_string(), name: it.name };
    profile.layout.core_types = types.into_iter().map(info).collect();
    Ok(())
}
