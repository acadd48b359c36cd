//! The `annotate` scenario: how long a function of a large binary takes to open.

use std::fmt::{self, Display, Formatter};
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::recording::cost_of;
use super::report::write_table;
use crate::target_dir;

pub const NAME: &str = "annotate";

const TARGET_MILLISECONDS: f64 = 200.0;
/// So many of a binary's hottest functions are opened.
const FUNCTIONS: usize = 20;

pub struct Report(Vec<Vec<String>>);

pub fn run(shell: &Shell, rperf: &Path) -> Result<Report> {
    let folder = shell.create_dir(target_dir().join("bench/annotate"))?;
    let [source, compiling, annotating] =
        ["many.rs", "rustc.pb.gz", "dwarf.pb.gz"].map(|name| folder.join(name));
    let function =
        |n| format!("pub fn f{n}(v: &[u64]) -> u64 {{ v.iter().map(|x| x * {n}).sum() }}\n");
    fs::write(&source, (0..1500).map(function).collect::<String>())?;
    let compile = ["--crate-type=lib", "--emit=metadata", "--out-dir"];
    cmd!(shell, "{rperf} record -q -o {compiling} -- rustc {source} {compile...} {folder}")
        .run()?;

    // rperf itself is a large Rust program, once it is built with all its DWARF.
    cmd!(shell, "cargo build --release --locked -p rperf --target-dir {folder}")
        .env("CARGO_PROFILE_RELEASE_DEBUG", "full")
        .envs([("CARGO_PROFILE_RELEASE_LTO", "off"), ("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "16")])
        .run()?;
    let with_dwarf = folder.join("release/rperf");
    let work = ["annotate", "--percent-limit=0.05", "--stdio", "-i"];
    cmd!(shell, "{rperf} record -q -o {annotating} -- {with_dwarf} {work...} {compiling}")
        .ignore_stdout()
        .run()?;

    let cases = [("librustc_driver", &compiling), ("rperf", &annotating)];
    let rows = cases.into_iter().map(|(file, recording)| measure(shell, rperf, file, recording));
    Ok(Report(rows.collect::<Result<_>>()?))
}

/// From the start of `rperf annotate` to its end, for the hottest functions of one file.
fn measure(shell: &Shell, rperf: &Path, file: &str, recording: &Path) -> Result<Vec<String>> {
    let report = cmd!(shell, "{rperf} report --json -s dso,sym {recording}").read()?;
    let report: Value = serde_json::from_str(&report)?;
    let rows = report["tables"][0]["rows"].as_array().context("the recording is empty")?;
    let names = rows.iter().filter_map(|row| row["dso"].as_str().zip(row["sym"].as_str()));
    let names: Vec<_> = names.filter(|(dso, _)| dso.starts_with(file)).take(FUNCTIONS).collect();
    let (dso, hottest) = *names.first().with_context(|| format!("{file} has no samples"))?;
    let first = cmd!(shell, "{rperf} annotate --json -d {dso} -i {recording} {hottest}").read()?;
    let first: Value = serde_json::from_str(&first)?;
    let bytes = fs::metadata(first["path"].as_str().context("annotate gave no path")?)?.len();
    let has_lines = first["tables"][0]["rows"][0]["line"].is_u64();

    let (mut times, mut memory) = (Vec::new(), 0);
    for (dso, name) in names {
        let mut annotate = Command::new(rperf);
        annotate.args(["annotate", "--stdio", name, "-d", dso, "-i"]).arg(recording);
        let start = Instant::now();
        memory = memory.max(cost_of(annotate.stdout(Stdio::null()))?.1);
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
    Ok(vec![
        format!(
            "{file}, {} MB, {} DWARF",
            bytes / 1_000_000,
            if has_lines { "with" } else { "no" }
        ),
        format!("{median:.0} ms"),
        format!("{worst:.0} ms"),
        format!("{} MiB", memory >> 20),
        if worst < TARGET_MILLISECONDS { "yes" } else { "**no**" }.to_owned(),
    ])
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "\n### Annotate\n\nThe wall time for each of a binary's {FUNCTIONS} hottest functions.\n"
        )?;
        let target = format!("Under {TARGET_MILLISECONDS} ms");
        write_table(out, &["Binary", "Median", "Worst", "Peak memory", &target], &self.0)
    }
}
