//! Finds the event that samples memory accesses with their latency.

use anyhow::{Result, bail};

use super::pmu::Pmu;
use super::{Encoding, Event, Machine};

const LOADS: &str = "mem-loads";
const LEADER: &str = "mem-loads-aux";
const AMD_PMU: &str = "ibs_op";
/// perf's default: faster loads are not sampled.
const LEAST_LATENCY: u32 = 30;

impl Machine {
    pub fn load_events(&self) -> Result<Vec<Event>> {
        let spell = |pmu: &Pmu| match pmu.fields().iter().any(|field| field == "ldlat") {
            true => format!("{}/{LOADS},ldlat={LEAST_LATENCY}/P", pmu.name),
            false => format!("{}/{LOADS}/", pmu.name),
        };
        let pmus = self.core_pmus.iter().filter(|pmu| pmu.alias(LOADS).is_some());
        match pmus.map(spell).collect::<Vec<_>>() {
            names if !names.is_empty() => self.events(&names),
            _ if Pmu::read(&self.root, AMD_PMU).is_some() => self.events(&[format!("{AMD_PMU}//")]),
            _ if self.has_core_pmu() => bail!(
                "no memory sampling: this PMU has no {LOADS} event, and there is no {AMD_PMU}; a VM may hide them"
            ),
            _ => bail!(
                "no memory sampling: there is no hardware PMU, as in most VMs; have the hypervisor pass it through"
            ),
        }
    }

    /// The event that must lead this one's group, as for loads on Sapphire Rapids and Alder Lake.
    pub fn auxiliary_leader(&self, encoding: &Encoding) -> Option<Encoding> {
        let named = |alias| {
            self.events(&[format!("{}/{alias}/", encoding.pmu)]).ok()?.pop()?.encodings.pop()
        };
        named(LEADER).filter(|_| named(LOADS).is_some_and(|it| it.config[0] == encoding.config[0]))
    }

    /// The bits of a sample's weights that this event's PMU is known to fill in.
    pub fn weight_mask(&self, event: &Event) -> u64 {
        let has_second = self.core_pmus.iter().any(|pmu| pmu.alias(LEADER).is_some())
            || event.encodings.iter().any(|encoding| encoding.pmu == AMD_PMU);
        match () {
            () if cfg!(target_arch = "powerpc64") || event.is_software => u64::MAX,
            () if has_second => (1 << 48) - 1,
            () => (1 << 32) - 1,
        }
    }
}
