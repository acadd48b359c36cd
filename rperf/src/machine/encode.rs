//! Turns a name and terms into the numbers that each PMU wants.

use anyhow::Result;

use super::generic::{self, Generic};
use super::pmu::Pmu;
use super::syntax::{Term, raw_code};
use super::{Encoding, Machine};
use crate::usage;

/// Where a hardware or cache event's config may name its PMU.
const PMU_TYPE_SHIFT: u32 = 32;

/// What an event counts, before the user's terms change it.
#[derive(Clone, Copy, Debug)]
pub enum Base<'a> {
    Generic(&'static Generic),
    /// A name in a PMU's `events` folder.
    Alias(&'a str),
    /// A name in the vendor's table.
    Vendor(&'a str),
    Raw(u64),
}

/// An event on some PMUs.
pub struct Encoded {
    pub encodings: Vec<Encoding>,
    pub scale: Option<(f64, String)>,
    pub needs_precise: bool,
}

impl<'a> Base<'a> {
    /// What a name means on these PMUs, and its proper spelling.
    pub fn find(typed: &str, pmus: &'a [Pmu]) -> Option<(Self, String)> {
        if let Some((event, name)) = generic::find(typed) {
            return Some((Self::Generic(event), name.to_owned()));
        }
        Self::find_alias(typed, pmus)
            .or_else(|| Some((Self::Raw(raw_code(typed)?), typed.to_ascii_lowercase())))
    }

    pub fn find_vendor(typed: &str, core_pmus: &'a [Pmu]) -> Result<Option<(Self, String)>> {
        let found = core_pmus.iter().find_map(|pmu| pmu.vendor_event(typed).transpose());
        Ok(found.transpose()?.map(|event| (Self::Vendor(&event.name), event.name.clone())))
    }

    pub fn find_alias(typed: &str, pmus: &'a [Pmu]) -> Option<(Self, String)> {
        let alias = pmus.iter().find_map(|pmu| pmu.alias(typed))?;
        Some((Self::Alias(alias), alias.to_owned()))
    }
}

/// A PMU's own name for a generic event.
pub fn own_name<'a>(pmu: &'a Pmu, event: &Generic) -> Option<&'a str> {
    let mut names = event.names.iter().map(String::as_str).chain(event.arm_names.iter().copied());
    names.find_map(|name| pmu.alias(name))
}

impl Machine {
    /// Encodes an event for each of these PMUs that has it.
    pub(super) fn encode(&self, base: Base, pmus: &[Pmu], terms: &[Term]) -> Result<Encoded> {
        let mut encoded = Encoded { encodings: Vec::new(), scale: None, needs_precise: false };
        let plain = match base {
            Base::Generic(event) if event.kind == generic::SOFTWARE => {
                Some(("software", event.kind, event.config))
            }
            Base::Generic(event) if pmus.is_empty() => Some(("cpu", event.kind, event.config)),
            Base::Raw(config) if pmus.is_empty() => Some(("cpu", generic::RAW, config)),
            _ => None,
        };
        if let Some((pmu, kind, config)) = plain {
            if let Some(term) = terms.first() {
                return Err(usage!(
                    "this event has no term {:?}; use period, freq or name",
                    term.key
                ));
            }
            let config = [config, 0, 0, 0];
            encoded.encodings.push(Encoding { pmu: pmu.into(), kind, config, cpus: None });
            return Ok(encoded);
        }

        // sysfs does not list every generic event that works. If no PMU lists one, all try it.
        let is_listed = |event| pmus.iter().any(|pmu| own_name(pmu, event).is_some());
        for pmu in pmus {
            let (mut kind, mut config) = (pmu.kind, [0; 4]);
            let mut alias = None;
            match base {
                Base::Raw(code) => config[0] = code,
                Base::Vendor(name) => {
                    let Some(event) = pmu.vendor_event(name)? else { continue };
                    event.terms.iter().try_for_each(|term| pmu.apply(term, &mut config))?;
                    encoded.needs_precise |= event.needs_precise;
                }
                Base::Alias(name) if pmu.alias(name).is_none() => continue,
                Base::Alias(name) => alias = pmu.alias(name),
                Base::Generic(event) if !self.has_several_pmus() && !pmu.is_intel_hybrid() => {
                    (kind, config[0]) = (event.kind, event.config);
                }
                Base::Generic(event) => match own_name(pmu, event) {
                    None if is_listed(event) => continue,
                    // Before Linux 6.6, Arm's PMUs refuse a generic event that names them.
                    Some(name) if !pmu.is_intel_hybrid() => alias = Some(name),
                    _ => {
                        kind = event.kind;
                        config[0] = u64::from(pmu.kind) << PMU_TYPE_SHIFT | event.config;
                    }
                },
            }
            if kind != pmu.kind
                && !terms.is_empty()
                && let Base::Generic(event) = base
            {
                // Bit fields mean nothing in a generic config: start from the PMU's own.
                let Some(name) = own_name(pmu, event) else {
                    let (key, name) = (&terms[0].key, &event.names[0]);
                    return Err(usage!("{name} has no term {key:?}; use period, freq or name"));
                };
                (kind, config, alias) = (pmu.kind, [0; 4], Some(name));
            }
            if let Some(alias) = alias {
                apply_alias(pmu, alias, terms, &mut config)?;
                encoded.scale = encoded.scale.or_else(|| pmu.alias_scale(alias));
            }
            terms.iter().try_for_each(|term| pmu.apply(term, &mut config))?;
            let (pmu, cpus) = (pmu.name.clone(), pmu.cpus.clone());
            encoded.encodings.push(Encoding { pmu, kind, config, cpus });
        }
        Ok(encoded)
    }
}

fn apply_alias(pmu: &Pmu, alias: &str, given: &[Term], config: &mut [u64; 4]) -> Result<()> {
    for term in pmu.alias_terms(alias)? {
        // `?` marks a value that the user must supply.
        if term.value.as_deref() != Some("?") {
            pmu.apply(&term, config)?;
        } else if !given.iter().any(|given| given.is(&term.key)) {
            let (pmu, key) = (&pmu.name, &term.key);
            return Err(usage!("{alias} needs a value for {key}; write {pmu}/{alias},{key}=N/"));
        }
    }
    Ok(())
}
