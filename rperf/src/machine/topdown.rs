//! Level 1 of the top-down method: what became of a core's pipeline slots. Each vendor counts that
//! with other events.

use anyhow::{Result, ensure};

use super::cpu_id::{CpuId, MIDR_REVISION};
use super::pmu::Pmu;
use super::{CpuSet, Encoding, Event, Machine};

/// The last is the share that AMD's cores give to the other thread of the core.
pub const CATEGORIES: [&str; 5] =
    ["retiring", "bad_speculation", "frontend_bound", "backend_bound", "smt_contention"];

const SLOTS: &str = "slots";
const INTEL: [&str; 4] =
    ["topdown-retiring", "topdown-bad-spec", "topdown-fe-bound", "topdown-be-bound"];
/// Cycles; ops retired and dispatched; slots left empty by the front end and by the back end. With
/// the NMI watchdog, five is all the counters that there are.
const ZEN: [&str; 5] = [
    "event=0x76",
    "event=0xc1",
    "event=0xaa,umask=0x07",
    "event=0x1a0,umask=0x01",
    "event=0x1a0,umask=0x1e",
];
const ARM: [&str; 6] = [
    "cpu_cycles",
    "op_retired",
    "op_spec",
    "stall_slot_frontend",
    "stall_slot_backend",
    "br_mis_pred",
];

const NEOVERSE_V1: u64 = 0x410f_d400;
const NEOVERSE_N2: u64 = 0x410f_d490;
const NEOVERSE_V2: u64 = 0x410f_d4f0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Formula {
    /// The last four events are the categories themselves.
    Intel,
    Zen {
        width: f64,
    },
    Arm {
        width: f64,
        /// The cycles that a misprediction wastes, which the PMU counts as stalls of the front end
        /// and of the back end.
        recovery: [f64; 2],
        /// Early N2 cores count one slot too many for the front end in each cycle.
        has_stall_erratum: bool,
    },
}

/// How one core PMU is measured.
pub struct Topdown {
    pub formula: Formula,
    /// One group.
    pub events: Vec<Event>,
    pub cpus: CpuSet,
}

impl Formula {
    /// A fraction for each of the first [`CATEGORIES`], from the counts of the events. `None` if the
    /// core has not run.
    pub fn shares(self, counts: &[f64]) -> Option<Vec<f64>> {
        let shares = match (self, counts) {
            (Self::Intel, &[.., retiring, bad, front, back]) => {
                [retiring, bad, front, back].map(|it| it / (retiring + bad + front + back)).to_vec()
            }
            (Self::Zen { width }, &[cycles, retired, dispatched, front, back]) => {
                let rest = width * cycles - dispatched - front - back;
                let slots = [retired, dispatched - retired, front, back, rest];
                slots.map(|it| it / (width * cycles)).to_vec()
            }
            (
                Self::Arm { width, recovery, has_stall_erratum },
                &[cycles, retired, issued, front, back, mispredicted],
            ) => {
                let front = if has_stall_erratum { front - cycles } else { front };
                let [front, back] = [front, back].map(|stalls| stalls / (width * cycles));
                let [of_front, of_back] = recovery.map(|each| each * mispredicted / cycles);
                let (busy, useful) = (1.0 - front - back, retired / issued);
                let bad = busy * (1.0 - useful) + of_front + of_back;
                vec![busy * useful, bad, front - of_front, back - of_back]
            }
            _ => return None,
        };
        let is_known = shares.iter().all(|share| share.is_finite());
        is_known.then(|| shares.into_iter().map(|share| share.clamp(0.0, 1.0)).collect())
    }
}

impl Machine {
    /// One for each core PMU that has the events.
    pub fn topdown(&self) -> Result<Vec<Topdown>> {
        ensure!(
            self.has_core_pmu(),
            "--topdown needs a hardware PMU, and there is none, as in most VMs; have the hypervisor pass it through"
        );
        let mut all = Vec::new();
        for pmu in &self.core_pmus {
            let Some((formula, names)) = self.recipe(pmu) else { continue };
            let names = Vec::from_iter(names.iter().map(|name| format!("{}/{name}/", pmu.name)));
            let events = self.events(&[format!("{{{}}}", names.join(","))])?;
            let cpus = pmu.cpus.clone().unwrap_or_else(|| self.possible.clone());
            all.push(Topdown { formula, events, cpus });
        }
        ensure!(
            !all.is_empty(),
            "{} lacks the events for --topdown; it needs Intel's Ice Lake or Tremont, Zen 4, Neoverse V1, or a later core, and a VM may hide them",
            self.core_pmu_names().join(" and ")
        );
        Ok(all)
    }

    fn recipe(&self, pmu: &Pmu) -> Option<(Formula, Vec<&'static str>)> {
        let has_all = |names: &[&str]| names.iter().all(|name| pmu.alias(name).is_some());
        if has_all(&INTEL) {
            let leader = has_all(&[SLOTS]).then_some(SLOTS);
            return Some((Formula::Intel, leader.into_iter().chain(INTEL).collect()));
        }
        match pmu.cpu_id()? {
            CpuId::X86 { vendor, family, model, .. } if vendor == "AuthenticAMD" => {
                let width = match (family, model) {
                    (0x19, 0x10..=0x1f | 0x60..) => 6.0,
                    (0x1a, ..=0x4f | 0x60..=0x7f) => 8.0,
                    _ => return None,
                };
                Some((Formula::Zen { width }, ZEN.into()))
            }
            CpuId::Arm { midr } if has_all(&ARM) => {
                let (design, told) = (midr & !MIDR_REVISION, pmu.capability(SLOTS));
                let (width, recovery) = match design {
                    NEOVERSE_V1 => (8, [4.0, 0.0]),
                    NEOVERSE_N2 | NEOVERSE_V2 => (told?, [1.0, 3.0]),
                    _ => (told?, [0.0; 2]),
                };
                let has_stall_erratum = design == NEOVERSE_N2 && midr & MIDR_REVISION < 3;
                let formula = Formula::Arm { width: width as f64, recovery, has_stall_erratum };
                (width > 0).then(|| (formula, ARM.into()))
            }
            _ => None,
        }
    }

    /// Intel's P cores count their `topdown-*` events only in a group that `slots` leads. This gives
    /// them one, as perf does.
    pub fn group_with_slots(&self, events: &mut Vec<Event>) -> Result<()> {
        let is_on_p_core = |it: &Encoding| {
            self.core_pmus.iter().any(|pmu| pmu.name == it.pmu && pmu.alias(SLOTS).is_some())
        };
        let has_code = |event: &Event, is_it: fn(u64) -> bool| {
            event.encodings.iter().any(|it| is_on_p_core(it) && is_it(it.config[0]))
        };
        let is_metric = |event: &Event| has_code(event, |code| code & !0x0700 == 0x8000);
        let is_slots = |event: &Event| has_code(event, |code| code == 0x0400);
        let new_group = events.iter().filter_map(|it| it.group).max().map_or(0, |last| last + 1);
        if events.iter().any(|it| it.group.is_none() && is_metric(it)) {
            let loose = events.iter_mut().filter(|it| is_metric(it) || is_slots(it));
            loose.for_each(|it| _ = it.group.get_or_insert(new_group));
        }
        for group in (0..=new_group).map(Some) {
            let find = |is_it: &dyn Fn(&Event) -> bool| {
                events.iter().position(|it| it.group == group && is_it(it))
            };
            let Some((first, metric)) = find(&|_| true).zip(find(&is_metric)) else { continue };
            let leader = match find(&is_slots) {
                Some(slots) => events.remove(slots),
                None => {
                    let slots = self.events(&[SLOTS.to_owned()])?.remove(0);
                    Event { group, modifiers: events[metric].modifiers, ..slots }
                }
            };
            events.insert(first, leader);
        }
        Ok(())
    }
}
