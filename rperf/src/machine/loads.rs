//! Finds the events that sample memory accesses with their latency, and branches.

use anyhow::{Result, bail};

use super::pmu::Pmu;
use super::{Encoding, Event, Machine, Rate};

const LOADS: &str = "mem-loads";
const LEADER: &str = "mem-loads-aux";
pub const IBS_OP: &str = "ibs_op";
/// perf's default: faster loads are not sampled.
const LEAST_LATENCY: u32 = 30;

impl Event {
    /// AMD's IBS samples any operation, and only its data source tells whether that was a load.
    pub fn samples_every_op(&self) -> bool {
        self.encodings.iter().any(|encoding| encoding.pmu == IBS_OP)
    }
}

impl Machine {
    /// Zen 3 records branches only with an event of its own, and only at a fixed period.
    pub fn branch_events(&self, rate: Option<Rate>) -> Result<Vec<Event>> {
        let name = match (self.core_pmus.iter().any(|pmu| pmu.alias("branch-brs").is_some()), rate)
        {
            (false, _) => "cycles",
            (true, Some(Rate::Period(_))) => "branch-brs",
            (true, _) => "branch-brs/period=1000003,name=branch-brs/",
        };
        self.events(&[name.to_owned()])
    }

    pub fn load_events(&self) -> Result<Vec<Event>> {
        let spell = |pmu: &Pmu| match pmu.fields().iter().any(|field| field == "ldlat") {
            true => format!("{}/{LOADS},ldlat={LEAST_LATENCY}/P", pmu.name),
            false => format!("{}/{LOADS}/", pmu.name),
        };
        let pmus = self.core_pmus.iter().filter(|pmu| pmu.alias(LOADS).is_some());
        match pmus.map(spell).collect::<Vec<_>>() {
            names if !names.is_empty() => self.events(&names),
            _ if Pmu::read(&self.root, IBS_OP).is_some() => self.events(&[format!("{IBS_OP}//")]),
            _ if self.has_core_pmu() => bail!(
                "no memory sampling: this PMU has no {LOADS} event, and there is no {IBS_OP}; a VM may hide them"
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
            || event.samples_every_op();
        match () {
            () if cfg!(target_arch = "powerpc64") || event.is_software => u64::MAX,
            () if has_second => (1 << 48) - 1,
            () => (1 << 32) - 1,
        }
    }
}
