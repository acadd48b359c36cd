//! Every event that this machine can name.

use indexmap::IndexMap;
use serde::Serialize;

use super::Machine;
use super::encode::own_name;
use super::generic::{self, Generic};
use super::pmu::Pmu;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Listed {
    /// As `-e` takes it.
    pub name: String,
    pub aliases: Vec<String>,
    pub kind: EventKind,
    /// The PMUs that have it. Empty for a software event.
    pub pmus: Vec<String>,
    /// Only the vendors' events have one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Hardware,
    Software,
    Cache,
    /// Named by a core PMU.
    Core,
    /// Named by the table of a core's vendor.
    Vendor,
    /// Named by a PMU outside the cores.
    Uncore,
}

impl Machine {
    /// The events, sorted by kind.
    pub fn catalog(&self) -> anyhow::Result<Vec<Listed>> {
        let mut catalog: Vec<_> = generic::ALL.iter().filter_map(|e| self.list(e)).collect();
        let others = self.other_pmus();
        let mut named: IndexMap<String, Listed> = IndexMap::new();
        let mut add = |name: String, kind, pmu: &Pmu, description: &str| {
            let description = description.to_owned();
            let new =
                Listed { name: name.clone(), aliases: vec![], kind, pmus: vec![], description };
            named.entry(name).or_insert(new).pmus.push(pmu.name.clone());
        };
        for (pmus, kind) in [(&self.core_pmus, EventKind::Core), (&others, EventKind::Uncore)] {
            for (pmu, alias) in pmus.iter().flat_map(|p| p.aliases().iter().map(move |a| (p, a))) {
                let name = match kind {
                    EventKind::Core if generic::find(alias).is_some() => continue,
                    EventKind::Core => alias.clone(),
                    _ => format!("{}/{alias}/", Pmu::family(&pmu.name)),
                };
                add(name, kind, pmu, "");
            }
        }
        for pmu in &self.core_pmus {
            for event in pmu.vendor_events()?.iter().filter(|it| pmu.alias(&it.name).is_none()) {
                add(event.name.clone(), EventKind::Vendor, pmu, &event.description);
            }
        }
        named.sort_keys();
        catalog.extend(named.into_values());
        catalog.sort_by_key(|listed| listed.kind);
        Ok(catalog)
    }

    fn list(&self, event: &Generic) -> Option<Listed> {
        let kind = match event.kind {
            generic::SOFTWARE => EventKind::Software,
            generic::CACHE => EventKind::Cache,
            _ => EventKind::Hardware,
        };
        let has_it = |pmu: &&Pmu| match kind {
            EventKind::Software => false,
            // Only Arm's PMUs say which cache events they have.
            EventKind::Cache if pmu.alias("cpu_cycles").is_none() => true,
            _ => own_name(pmu, event).is_some(),
        };
        let pmus: Vec<_> = self.core_pmus.iter().filter(has_it).map(|p| p.name.clone()).collect();
        let (name, aliases) = (event.names[0].clone(), event.names[1..].to_vec());
        (kind == EventKind::Software || !pmus.is_empty()).then_some(Listed {
            name,
            aliases,
            kind,
            pmus,
            description: String::new(),
        })
    }
}
