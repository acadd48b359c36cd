//! The doctor's findings, as text and as JSON.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::machine::Machine;
use crate::sys::explain;
use crate::view::names::printable;

/// Text shows only the commonest lines of a log.
const SHOWN_LINES: usize = 8;

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    /// Only on a machine with several.
    pub core_type: Option<String>,
    pub ok: bool,
    #[serde(rename = "essential")]
    pub is_essential: bool,
    pub detail: String,
    /// Commonest first.
    pub bpf_log: Vec<Logged>,
}

#[derive(Serialize)]
pub struct Logged {
    pub line: String,
    pub count: usize,
}

impl Check {
    pub fn new(name: &'static str, result: Result<String>) -> Self {
        let (ok, detail) = (result.is_ok(), result.unwrap_or_else(|error| format!("{error:#}")));
        Self { name, core_type: None, ok, is_essential: false, detail, bpf_log: Vec::new() }
    }
}

pub fn write_text(checks: &[Check]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for Check { name, core_type, ok, is_essential, detail, bpf_log } in checks {
        let mark = if *ok {
            "ok"
        } else if *is_essential {
            "FAIL"
        } else {
            "no"
        };
        let place = core_type.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        writeln!(out, "{mark:<4}  {name:<17}  {}", printable(&(place + detail)))?;
        for Logged { line, count } in bpf_log.iter().take(SHOWN_LINES) {
            writeln!(out, "{count:>23}× {}", printable(line))?;
        }
    }
    Ok(())
}

/// It names no host, user or address.
pub fn write_json(machine: &Machine, checks: &[Check]) -> io::Result<()> {
    const SETTINGS: [&str; 5] = [
        "perf_event_paranoid",
        "perf_event_max_sample_rate",
        "perf_cpu_time_max_percent",
        "kptr_restrict",
        "nmi_watchdog",
    ];
    let system = rustix::system::uname();
    let core_types = machine.core_types.iter().zip(machine.cpu_ids()).map(|(core_type, id)| {
        json!({"name": core_type.name, "cpus": core_type.cpus.to_string(), "cpu_id": id})
    });
    let settings = SETTINGS.map(|name| (name.to_owned(), json!(explain::sysctl(name))));
    let document = json!({
        "version": 1,
        "rperf": env!("CARGO_PKG_VERSION"),
        "kernel": system.release().to_string_lossy(),
        "arch": system.machine().to_string_lossy(),
        "core_types": Vec::from_iter(core_types),
        "pmus": machine.pmu_names(),
        "sysctl": serde_json::Map::from_iter(settings),
        "checks": checks,
    });
    writeln!(io::stdout(), "{document:#}")
}
