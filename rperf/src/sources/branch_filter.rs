//! Which branches the processor records: perf's `-j`.

use std::io;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, bail};

use crate::error::nearest;
use crate::machine::Machine;
use crate::sys::perf::abi;

const FILTERS: [(&str, u32); 15] = [
    ("u", abi::PERF_SAMPLE_BRANCH_USER),
    ("k", abi::PERF_SAMPLE_BRANCH_KERNEL),
    ("hv", abi::PERF_SAMPLE_BRANCH_HV),
    ("any", abi::PERF_SAMPLE_BRANCH_ANY),
    ("any_call", abi::PERF_SAMPLE_BRANCH_ANY_CALL),
    ("any_ret", abi::PERF_SAMPLE_BRANCH_ANY_RETURN),
    ("ind_call", abi::PERF_SAMPLE_BRANCH_IND_CALL),
    ("ind_jmp", abi::PERF_SAMPLE_BRANCH_IND_JUMP),
    ("call", abi::PERF_SAMPLE_BRANCH_CALL),
    ("cond", abi::PERF_SAMPLE_BRANCH_COND),
    ("abort_tx", abi::PERF_SAMPLE_BRANCH_ABORT_TX),
    ("in_tx", abi::PERF_SAMPLE_BRANCH_IN_TX),
    ("no_tx", abi::PERF_SAMPLE_BRANCH_NO_TX),
    ("no_flags", abi::PERF_SAMPLE_BRANCH_NO_FLAGS),
    ("no_cycles", abi::PERF_SAMPLE_BRANCH_NO_CYCLES),
];

/// A `branch_sample_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BranchFilter(pub u64);

impl BranchFilter {
    pub const ANY: Self = Self(abi::PERF_SAMPLE_BRANCH_ANY as u64);

    /// Whether the code between two recorded branches ran straight through.
    pub fn has_all_branches(self) -> bool {
        let transactions = abi::PERF_SAMPLE_BRANCH_IN_TX | abi::PERF_SAMPLE_BRANCH_ABORT_TX;
        self.0 & (Self::ANY.0 | u64::from(transactions)) == Self::ANY.0
    }

    /// Whether the branches tell how the call stack has changed between them.
    pub fn has_all_calls(self) -> bool {
        let has = |bits: u32| self.0 & u64::from(bits) == u64::from(bits);
        let has_both = has(abi::PERF_SAMPLE_BRANCH_ANY_CALL | abi::PERF_SAMPLE_BRANCH_ANY_RETURN);
        has(abi::PERF_SAMPLE_BRANCH_ANY) || has_both
    }

    /// Says why an event cannot have this filter. `error` is the kernel's, if it was asked.
    pub(super) fn refusal(
        self,
        machine: &Machine,
        event: &str,
        error: Option<&io::Error>,
    ) -> Error {
        let why = match () {
            () if !machine.has_core_pmu() => {
                "there is no hardware PMU, as in most VMs; have the hypervisor pass it through"
                    .to_owned()
            }
            () if error.is_none() => format!("{event} is a software event; use one such as cycles"),
            () if self != Self::ANY => {
                format!("the PMU refuses this -j filter with {event}; try -b")
            }
            () => format!(
                "the PMU records no branches with {event}; most VMs and Arm cores have none, and Zen 3 needs the event branch-brs"
            ),
        };
        let said = error.map(|error| format!(" ({error})")).unwrap_or_default();
        anyhow!("no branch sampling{said}: {why}")
    }
}

impl FromStr for BranchFilter {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let (mut bits, names) = (0, || FILTERS.iter().map(|(name, _)| *name));
        // Types are always asked for.
        for word in list.to_lowercase().split(',').map(str::trim).filter(|it| *it != "save_type") {
            match (FILTERS.iter().find(|(name, _)| *name == word), nearest(word, names())) {
                (Some((_, bit)), _) => bits |= bit,
                (None, Some(meant)) => bail!("'{word}' is no branch filter; did you mean {meant}?"),
                (None, None) => bail!(
                    "rperf has no branch filter '{word}'; choose from {}",
                    names().collect::<Vec<_>>().join(", ")
                ),
            }
        }
        let modifiers = abi::PERF_SAMPLE_BRANCH_USER
            | abi::PERF_SAMPLE_BRANCH_KERNEL
            | abi::PERF_SAMPLE_BRANCH_HV
            | abi::PERF_SAMPLE_BRANCH_NO_FLAGS
            | abi::PERF_SAMPLE_BRANCH_NO_CYCLES;
        Ok(Self(u64::from(bits) | if bits & !modifiers == 0 { Self::ANY.0 } else { 0 }))
    }
}
