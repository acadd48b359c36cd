//! `rperf list`: this machine's core types and events.

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use crate::machine::{EventKind, Listed, Machine};
use crate::view::names::printable;

const SYNTAX: &str = "\
Other ways to name an event:
  rNNN                 a raw code, in hex
  PMU/TERM=VALUE,.../  a PMU's fields (in its sysfs format folder), and name, period or freq
  EVENT:MODIFIERS      u user, k kernel, h hypervisor, G guest, H host, I not idle,
                       p to ppp precise, P most precise, D pinned
  {EVENT,EVENT}        a group, counted together";

const VENDOR_HELP: &str = "\
The vendors' own names, such as mem_load_retired.l3_miss, come from the source of Linux. Install them with:
  sudo mkdir -p /usr/local/share/rperf && sudo tar -xf linux-*.tar.xz \\
    -C /usr/local/share/rperf --strip-components=3 --wildcards '*/perf/pmu-events/arch'
RPERF_PMU_EVENTS names another pmu-events folder.";

#[derive(clap::Args)]
#[command(after_help = VENDOR_HELP)]
pub struct Args {
    /// Show only events with one of these in their name, kind (hw, sw, cache, pmu, vendor) or PMU
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Print one JSON document
    #[arg(short, long)]
    json: bool,
}

pub fn run(args: Args, machine: &Machine, out: &mut impl Write) -> Result<()> {
    let mut events = machine.catalog()?;
    if !args.filters.is_empty() {
        events.retain(|event| args.filters.iter().any(|filter| matches(event, filter)));
    }
    if args.json {
        let core_types = machine.core_types.iter().map(|core_type| {
            let online = core_type.cpus.intersection(&machine.online);
            json!({"name": core_type.name, "cpus": online.iter().collect::<Vec<_>>()})
        });
        let core_types: Vec<_> = core_types.collect();
        writeln!(out, "{}", json!({"version": 1, "core_types": core_types, "events": events}))?;
    } else if args.filters.is_empty() {
        write_core_types(machine, out)?;
        write_events(&events, machine, out)?;
        writeln!(out, "{SYNTAX}")?;
        if machine.has_core_pmu() && !machine.has_vendor_tree() {
            writeln!(out, "\n{VENDOR_HELP}")?;
        }
    } else if events.is_empty() {
        writeln!(out, "No event here matches {:?}.", args.filters.join(" "))?;
    } else {
        write_events(&events, machine, out)?;
    }
    Ok(())
}

/// A kind's heading, and the filters that ask for it.
fn describe(kind: EventKind) -> (&'static str, &'static [&'static str]) {
    match kind {
        EventKind::Hardware => ("Hardware events", &["hw", "hardware"]),
        EventKind::Software => ("Software events", &["sw", "software"]),
        EventKind::Cache => ("Cache events", &["cache", "hwcache"]),
        EventKind::Core => ("Core PMU events", &["pmu", "core"]),
        EventKind::Vendor => ("Vendor events", &["pmu", "vendor"]),
        EventKind::Uncore => ("Other PMUs' events", &["pmu", "uncore"]),
    }
}

fn matches(event: &Listed, filter: &str) -> bool {
    let filter = filter.to_lowercase();
    // The pieces of a pattern such as `*tlb*miss*` must come in order.
    let fits = |name: &String| {
        let name = name.to_lowercase();
        let rest = |rest: &str, piece: &str| Some(rest.find(piece)? + piece.len());
        filter.split('*').try_fold(0, |at, piece| Some(at + rest(&name[at..], piece)?)).is_some()
    };
    describe(event.kind).1.contains(&filter.as_str())
        || event.pmus.iter().any(|pmu| pmu.eq_ignore_ascii_case(&filter))
        || event.aliases.iter().chain([&event.name]).any(fits)
}

fn write_core_types(machine: &Machine, out: &mut impl Write) -> Result<()> {
    writeln!(out, "Core types:")?;
    let width = machine.core_types.iter().map(|core_type| core_type.name.len()).max().unwrap_or(0);
    for core_type in &machine.core_types {
        write!(out, "  {:width$}  CPUs {}", core_type.name, core_type.cpus)?;
        match core_type.cpus.difference(&machine.online) {
            offline if offline.is_empty() => writeln!(out)?,
            offline => writeln!(out, " ({offline} offline)")?,
        }
    }
    if !machine.has_core_pmu() {
        writeln!(out, "\nThis machine has no core PMU, so no hardware events such as cycles.")?;
    }
    Ok(writeln!(out)?)
}

fn write_events(events: &[Listed], machine: &Machine, out: &mut impl Write) -> Result<()> {
    let is_hybrid = machine.core_pmu_names().len() > 1;
    let names = |event: &Listed| match event.aliases.join(", ") {
        aliases if aliases.is_empty() => event.name.clone(),
        aliases => format!("{} (or {aliases})", event.name),
    };
    for section in events.chunk_by(|a, b| a.kind == b.kind) {
        writeln!(out, "{}:", describe(section[0].kind).0)?;
        let width = section.iter().map(|event| names(event).len()).max().unwrap_or(0);
        for event in section {
            let pmus = match (event.kind, event.pmus.len()) {
                (EventKind::Uncore, count @ 2..) => format!("on {count} PMUs"),
                (EventKind::Uncore, _) => String::new(),
                _ if is_hybrid => event.pmus.join(", "),
                _ => String::new(),
            };
            writeln!(
                out,
                "{}",
                printable(format!("  {:width$}  {pmus}", names(event)).trim_end())
            )?;
            if !event.description.is_empty() {
                writeln!(out, "      {}", printable(&event.description))?;
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::fixture::Sysfs;

    fn list(sysfs: &Sysfs, filters: &[&str], json: bool) -> String {
        let filters = filters.iter().map(|&filter| filter.into()).collect();
        let mut out = Vec::new();
        run(Args { filters, json }, &sysfs.read(), &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_hybrid_machine_says_which_pmus_have_each_event() {
        let lake = Sysfs::alder_lake().cpu_file("online", "0-22");
        let types = "Core types:\n  cpu_core  CPUs 0-15\n  cpu_atom  CPUs 16-23 (23 offline)\n";
        assert!(list(&lake, &[], false).starts_with(types));
        let events = "Core PMU events:\n  mem-loads  cpu_core, cpu_atom\n  slots      cpu_core\n\n";
        assert_eq!(list(&lake, &["SLOTS", "mem*ds"], false), events);
    }

    #[test]
    fn a_machine_without_a_pmu_lists_only_software_events() {
        let guest = Sysfs::with_cpus("0-1");
        let document: serde_json::Value = serde_json::from_str(&list(&guest, &[], true)).unwrap();
        assert_eq!(document["core_types"], json!([{"name": "cpu", "cpus": [0, 1]}]));
        let events = document["events"].as_array().unwrap();
        assert_eq!(events[0]["name"], "cpu-clock");
        assert!(events.iter().all(|event| event["kind"] == "software"));
    }
}
