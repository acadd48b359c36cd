//! One PMU's folder in sysfs: its type, its CPUs, its named events and its bit fields.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};

use super::cpu_id::CpuId;
use super::syntax::{Term, parse_terms};
use super::vendor::{self, VendorEvent};
use super::{CpuSet, suggestion, sysfs};
use crate::usage;

/// The words of `perf_event_attr` that terms fill.
const WORDS: [&str; 4] = ["config", "config1", "config2", "config3"];

#[derive(Clone, Debug)]
pub struct Pmu {
    pub name: String,
    /// The value for `perf_event_attr.type`.
    pub kind: u32,
    /// `None` if it counts on every CPU.
    pub cpus: Option<CpuSet>,
    folder: PathBuf,
    root: PathBuf,
    aliases: OnceLock<Vec<String>>,
    vendor_events: OnceLock<Vec<VendorEvent>>,
}

impl Pmu {
    pub fn read(root: &Path, name: &str) -> Option<Self> {
        let folder = root.join(sysfs::PMUS).join(name);
        Some(Self {
            name: name.to_owned(),
            kind: sysfs::value(&folder.join("type"))?,
            cpus: ["cpus", "cpumask"].iter().find_map(|file| sysfs::cpu_list(&folder.join(file))),
            folder,
            root: root.to_owned(),
            aliases: OnceLock::new(),
            vendor_events: OnceLock::new(),
        })
    }

    /// The PMUs inside the cores, except those whose CPUs are all offline.
    pub fn read_core(root: &Path) -> Vec<Self> {
        let devices = root.join(sysfs::PMUS);
        let is_core = |name: &&String| {
            *name == "cpu"
                || !name.starts_with("uncore_") && devices.join(name).join("cpus").exists()
        };
        let names = sysfs::names(&devices);
        let pmus = names.iter().filter(is_core).filter_map(|name| Self::read(root, name));
        pmus.filter(|pmu| !pmu.is_offline()).collect()
    }

    /// What its numbered siblings have in common: `uncore_imc` for `uncore_imc_0`.
    pub fn family(name: &str) -> &str {
        let numbered = name.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok());
        numbered.map_or(name, |(family, _)| family)
    }

    pub fn is_offline(&self) -> bool {
        self.cpus.as_ref().is_some_and(CpuSet::is_empty)
    }

    pub fn is_intel_hybrid(&self) -> bool {
        self.name.starts_with("cpu_")
    }

    /// The names of its events. The folder also holds notes on them, such as their units.
    pub fn aliases(&self) -> &[String] {
        self.aliases.get_or_init(|| {
            let is_note = |name: &str| {
                [".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|end| name.ends_with(end))
            };
            let mut names = sysfs::names(&self.folder.join("events"));
            names.retain(|name| !is_note(name));
            names
        })
    }

    /// This PMU's spelling of an event that it has.
    pub fn alias(&self, typed: &str) -> Option<&str> {
        self.aliases().iter().map(String::as_str).find(|name| name.eq_ignore_ascii_case(typed))
    }

    pub fn alias_terms(&self, alias: &str) -> Result<Vec<Term>> {
        let file = self.folder.join("events").join(alias);
        let terms = sysfs::value(&file).and_then(|text: String| parse_terms(&text).ok());
        terms.with_context(|| format!("cannot understand {}", file.display()))
    }

    pub fn alias_scale(&self, alias: &str) -> Option<(f64, String)> {
        let note = |suffix| self.folder.join("events").join(format!("{alias}.{suffix}"));
        match (sysfs::value(&note("scale")), sysfs::value(&note("unit"))) {
            (None, None) => None,
            (scale, unit) => Some((scale.unwrap_or(1.0), unit.unwrap_or_default())),
        }
    }

    fn first_cpu(&self) -> u32 {
        let online =
            sysfs::cpu_list(&self.root.join(sysfs::CPUS).join("online")).unwrap_or_default();
        let mut own =
            online.iter().filter(|&cpu| self.cpus.as_ref().is_none_or(|it| it.contains(cpu)));
        own.next().unwrap_or(0)
    }

    pub fn cpu_id(&self) -> Option<CpuId> {
        CpuId::read(&self.root, self.first_cpu())
    }

    /// A number in its `caps` folder.
    pub fn capability(&self, name: &str) -> Option<u64> {
        let value = Some(sysfs::value(&self.folder.join("caps").join(name))?);
        Term { key: name.to_owned(), value }.number().ok()
    }

    /// For a core PMU. They are read when they are first asked for.
    pub fn vendor_events(&self) -> Result<&[VendorEvent]> {
        if let Some(events) = self.vendor_events.get() {
            return Ok(events);
        }
        let events = vendor::events(&self.root, &self.name, self.first_cpu())?;
        Ok(self.vendor_events.get_or_init(|| events))
    }

    pub fn vendor_event(&self, typed: &str) -> Result<Option<&VendorEvent>> {
        Ok(self.vendor_events()?.iter().find(|event| event.name.eq_ignore_ascii_case(typed)))
    }

    /// The names of its bit fields.
    pub fn fields(&self) -> Vec<String> {
        sysfs::names(&self.folder.join("format"))
    }

    /// Writes a term's value over the bits that this PMU gives it.
    pub fn apply(&self, term: &Term, config: &mut [u64; 4]) -> Result<()> {
        let (word, mask) = self.field(term)?;
        let value = term.number()?;
        let largest = u64::MAX >> (u64::BITS - mask.count_ones());
        if value > largest {
            let (key, pmu) = (&term.key, &self.name);
            return Err(usage!("{key}={value:#x} is too big for {pmu}; the most is {largest:#x}"));
        }
        let places = (0..u64::BITS).filter(|place| mask >> place & 1 == 1);
        let spread: u64 = places.enumerate().map(|(bit, place)| (value >> bit & 1) << place).sum();
        config[word] = config[word] & !mask | spread;
        Ok(())
    }

    fn field(&self, term: &Term) -> Result<(usize, u64)> {
        if let Some(word) = WORDS.iter().position(|word| term.is(word)) {
            return Ok((word, u64::MAX));
        }
        let fields = self.fields();
        let Some(field) = fields.iter().find(|field| term.is(field)) else {
            let known = fields.iter().chain(self.aliases()).map(String::as_str);
            let hint = suggestion(&term.key, known.chain(["name", "period", "freq"]));
            return Err(usage!("{} has no event or term {:?}; {hint}", self.name, term.key));
        };
        let file = self.folder.join("format").join(field);
        let layout = sysfs::value(&file).and_then(|text: String| parse_layout(&text));
        layout.with_context(|| format!("cannot understand {}", file.display()))
    }
}

/// Turns `config:0-7,32-35` into a word's index and a mask.
fn parse_layout(layout: &str) -> Option<(usize, u64)> {
    let (word, bits) = layout.split_once(':')?;
    // Bits are listed the way CPUs are.
    let bits: CpuSet = bits.parse().ok()?;
    let mask = bits.iter().map(|bit| 1u64.checked_shl(bit)).sum::<Option<u64>>()?;
    Some((WORDS.iter().position(|name| *name == word)?, mask))
}
