//! An event as the user named it, and how each PMU encodes it.

use std::str::FromStr;

use anyhow::{Error, Result};
use serde::{Deserialize, Serialize};

use super::names::split_modifiers;
use super::{CoreType, CpuSet};
use crate::usage;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    /// With its modifiers and, on a hybrid machine, without its core PMU: `cycles:u`.
    pub name: String,
    /// Its periods are nanoseconds.
    pub is_clock: bool,
    pub is_software: bool,
    /// Its tables are named after their PMUs: it is a hybrid machine's core event with no `name=`.
    pub is_named_by_pmu: bool,
    pub modifiers: Modifiers,
    /// From a `period=` or `freq=` term.
    pub rate: Option<Rate>,
    /// Shared by the events inside one pair of braces, the first of which leads.
    pub group: Option<usize>,
    /// What to multiply a count by, and the unit of the product.
    pub scale: Option<(f64, String)>,
    pub encodings: Vec<Encoding>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    pub pmu: String,
    /// The value for `perf_event_attr.type`.
    pub kind: u32,
    /// `config` to `config3`.
    pub config: [u64; 4],
    /// `None` means every CPU.
    pub cpus: Option<CpuSet>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Modifiers {
    pub exclude_user: bool,
    pub exclude_kernel: bool,
    pub exclude_hv: bool,
    pub exclude_guest: bool,
    pub exclude_host: bool,
    pub exclude_idle: bool,
    pub pinned: bool,
    /// Use the highest `precise_ip` that the PMU accepts.
    pub max_precise: bool,
    pub precise: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rate {
    Frequency(u64),
    Period(u64),
}

impl Event {
    /// Adds the modifier `u`, unless the event already says where it counts.
    pub fn restrict_to_user_code(&mut self) -> bool {
        let Modifiers { exclude_user, exclude_kernel, exclude_hv, .. } = &mut self.modifiers;
        if *exclude_user || *exclude_kernel || *exclude_hv {
            return false;
        }
        (*exclude_kernel, *exclude_hv) = (true, true);
        let has_place = self.name.contains('/') || !split_modifiers(&self.name).1.is_empty();
        self.name += if has_place { "u" } else { ":u" };
        true
    }

    /// perf's name for this event's table on a core type, if the event runs there.
    pub fn name_on(&self, core_type: &CoreType) -> Option<String> {
        let mut there = self.encodings.iter().filter(|encoding| {
            encoding.cpus.as_ref().is_none_or(|cpus| !cpus.intersection(&core_type.cpus).is_empty())
        });
        let encoding = there.next()?;
        // A type from `--core-type` may span several PMUs.
        if !self.is_named_by_pmu || there.next().is_some() {
            return Some(self.name.clone());
        }
        Some(self.name_within(&encoding.pmu))
    }

    /// Its name in the style of a PMU's event, such as `cpu_core/cycles/u`.
    pub fn name_within(&self, pmu: &str) -> String {
        let (body, modifiers) = split_modifiers(&self.name);
        format!("{pmu}/{body}/{modifiers}")
    }
}

impl FromStr for Modifiers {
    type Err = Error;

    fn from_str(letters: &str) -> Result<Self> {
        if let Some(letter) = letters.chars().find(|&letter| !"ukhpPGHID".contains(letter)) {
            return Err(usage!(
                "{letter:?} is not an event modifier; use u, k, h, p, P, G, H, I or D"
            ));
        }
        let precise = letters.matches('p').count();
        if precise > 3 {
            return Err(usage!("an event is at most :ppp precise; :P asks for the most there is"));
        }
        // Naming any of a family of places leaves out the rest of that family.
        let omits =
            |place: char, family: &[char]| letters.contains(family) && !letters.contains(place);
        let (rings, sides) = (['u', 'k', 'h'], ['G', 'H']);
        Ok(Self {
            exclude_user: omits('u', &rings),
            exclude_kernel: omits('k', &rings),
            exclude_hv: omits('h', &rings),
            exclude_guest: omits('G', &sides),
            exclude_host: omits('H', &sides),
            exclude_idle: letters.contains('I'),
            pinned: letters.contains('D'),
            max_precise: letters.contains('P'),
            precise: precise as u8,
        })
    }
}
