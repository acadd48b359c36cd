//! The vendors' own names for events, from a copy of perf's `pmu-events` tree. rperf ships none of
//! it, and reads this CPU's files only for a name that sysfs does not have.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;
use serde::Deserialize;

use super::cpu_id::{CpuId, MIDR_REVISION};
use super::syntax::Term;
use super::sysfs;

pub const FOLDER: &str = "usr/local/share/rperf/pmu-events";
const VARIABLE: &str = "RPERF_PMU_EVENTS";

#[derive(Clone, Debug)]
pub struct VendorEvent {
    pub name: String,
    pub description: String,
    pub terms: Vec<Term>,
    /// The PMU samples it only as a precise event.
    pub needs_precise: bool,
}

/// One entry of a file. Metrics have no name here.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Entry {
    event_name: String,
    arch_std_event: String,
    brief_description: String,
    unit: String,
    event_code: String,
    #[serde(rename = "UMask")]
    umask: String,
    counter_mask: String,
    invert: String,
    edge_detect: String,
    any_thread: String,
    #[serde(rename = "MSRIndex")]
    msr_index: String,
    #[serde(rename = "MSRValue")]
    msr_value: String,
    #[serde(rename = "PEBS")]
    pebs: String,
}

/// The folder that has one for each architecture, if the tree is installed.
pub fn tree(root: &Path) -> Option<PathBuf> {
    let folder = std::env::var_os(VARIABLE).map_or_else(|| root.join(FOLDER), PathBuf::from);
    [folder.join("arch"), folder].into_iter().find(|folder| folder.is_dir())
}

/// The events of a core PMU, by name. None if the tree is not installed, or does not know the CPU.
pub fn events(root: &Path, pmu: &str, cpu: u32) -> Result<Vec<VendorEvent>> {
    let Some((tree, id)) = tree(root).and_then(|tree| Some((tree, CpuId::read(root, cpu)?))) else {
        return Ok(Vec::new());
    };
    let arch = tree.join(match id {
        CpuId::X86 { .. } => "x86",
        CpuId::Arm { .. } => "arm64",
        CpuId::Power { .. } => "powerpc",
    });
    let map = arch.join("mapfile.csv");
    let map = fs::read_to_string(&map).with_context(|| {
        format!("cannot read {}; copy perf's pmu-events tree whole", map.display())
    })?;
    let rows = map.lines().map(|line| Vec::from_iter(line.split(',').map(str::trim)));
    let mut rows = rows.filter(|row| row.get(3) == Some(&"core") && is_match(row[0], &id));
    let Some(model) = rows.next().map(|row| arch.join(row[2])) else { return Ok(Vec::new()) };

    let mut entries = entries_in(&model)?;
    entries.retain(|entry| entry.unit.is_empty() || entry.unit == pmu);
    // Arm's cores refer to the architecture's own events by name.
    if entries.iter().any(|entry| !entry.arch_std_event.is_empty()) {
        let standard = entries_in(&arch)?;
        for entry in entries.iter_mut().filter(|entry| entry.event_name.is_empty()) {
            let is_it = |it: &&Entry| it.event_name.eq_ignore_ascii_case(&entry.arch_std_event);
            *entry = standard.iter().find(is_it).cloned().unwrap_or_default();
        }
    }
    let named = entries.iter().filter(|entry| !entry.event_name.is_empty());
    let mut events: Vec<VendorEvent> = named.filter_map(Entry::event).collect();
    events.sort_by(|a, b| a.name.cmp(&b.name));
    events.dedup_by(|a, b| a.name == b.name);
    Ok(events)
}

fn is_match(pattern: &str, id: &CpuId) -> bool {
    if let CpuId::Arm { midr } = id {
        // A row holds from its revision on.
        let listed = pattern.strip_prefix("0x").and_then(|it| u64::from_str_radix(it, 16).ok());
        return listed.is_some_and(|it| (it ^ midr) & !MIDR_REVISION == 0 && it <= *midr);
    }
    // Most rows leave out the stepping.
    let id = id.to_string();
    let short = id.rsplit_once('-').map_or(&*id, |(short, _)| short);
    Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|it| it.is_match(&id) || it.is_match(short))
}

fn entries_in(folder: &Path) -> Result<Vec<Entry>> {
    ensure!(folder.is_dir(), "{} is missing; copy perf's pmu-events tree whole", folder.display());
    // These are most of the bytes, and have no event of a core.
    let is_wanted = |name: &String| {
        name.ends_with(".json") && !name.starts_with("uncore") && !name.contains("metric")
    };
    let mut entries = Vec::new();
    for path in sysfs::names(folder).into_iter().filter(is_wanted).map(|name| folder.join(name)) {
        let read = || anyhow::Ok(serde_json::from_slice::<Vec<Entry>>(&fs::read(&path)?)?);
        entries.extend(read().with_context(|| format!("cannot understand {}", path.display()))?);
    }
    Ok(entries)
}

/// Where the PMU has a choice of codes or registers, the file lists them, and the first will do.
fn number(text: &str) -> Option<u64> {
    let first = text.split(',').next()?.trim();
    let term = Term { key: String::new(), value: Some(first.to_owned()) };
    if first.is_empty() { Some(0) } else { term.number().ok() }
}

impl Entry {
    /// `None` if it has a setting that rperf does not know.
    fn event(&self) -> Option<VendorEvent> {
        let name = self.event_name.to_lowercase();
        let (code, umask) = match (number(&self.event_code)?, number(&self.umask)?) {
            // Intel's fixed counters have made-up codes. The kernel wants these by their true ones.
            (0, _) if name == "inst_retired.any" => (0xc0, 0),
            (0, 0) if name == "cpu_clk_unhalted.ref" => (0, 3),
            (0, 0 | 2) if name.starts_with("cpu_clk_unhalted.") => (0x3c, 0),
            listed => listed,
        };
        let register = match number(&self.msr_index)? {
            0 => None,
            0x1a6 | 0x1a7 => Some("offcore_rsp"),
            0x3f6 => Some("ldlat"),
            0x3f7 => Some("frontend"),
            _ => return None,
        };
        let settings = [
            ("umask", umask),
            ("cmask", number(&self.counter_mask)?),
            ("inv", number(&self.invert)?),
            ("edge", number(&self.edge_detect)?),
            ("any", number(&self.any_thread)?),
        ];
        let settings = settings.into_iter().chain(register.zip(number(&self.msr_value)));
        let settings = [("event", code)].into_iter().chain(settings.filter(|(_, it)| *it != 0));
        let term =
            |(key, value): (&str, u64)| Term { key: key.into(), value: Some(value.to_string()) };
        Some(VendorEvent {
            name,
            description: self.brief_description.trim().to_owned(),
            terms: settings.map(term).collect(),
            needs_precise: self.pebs == "2",
        })
    }
}
