//! The `pgo` scenario: a large LBR recording becomes BOLT's profile, through rperf and through perf.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use super::branches::repeated;
use super::recording::cost_of;
use super::report::write_table;
use crate::target_dir;

pub const NAME: &str = "pgo";

const PERF2BOLT: &str = "/usr/lib/llvm-22/bin/perf2bolt";

pub struct Report(Vec<Vec<String>>);

/// `recording` has branch stacks of `binary`, and `perf` may be several words.
pub fn run(
    shell: &Shell,
    rperf: &Path,
    perf: &str,
    [recording, binary]: [&Path; 2],
) -> Result<Report> {
    let folder = shell.create_dir(target_dir().join("bench/pgo"))?;
    let large = repeated(&fs::read(recording)?).context("the recording is damaged")?;
    fs::write(folder.join("perf.data"), large)?;
    // perf2bolt runs whichever `perf` is first on its PATH.
    fs::write(folder.join("perf"), format!("#!/bin/sh\nPATH=${{PATH#*:}} exec {perf} \"$@\"\n"))?;
    fs::set_permissions(folder.join("perf"), fs::Permissions::from_mode(0o755))?;
    let path = format!("{}:{}", folder.display(), std::env::var("PATH")?);
    let binary = binary.canonicalize()?;
    let cost = |program: &Path, arguments: &str| {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).arg(&binary).current_dir(&folder).env("PATH", &path);
        cost_of(command.stdout(Stdio::null()).stderr(Stdio::null())).map(|(cpu, _)| cpu)
    };
    let through_perf = cost(PERF2BOLT.as_ref(), "-p perf.data -o perf.fdata")?;
    let counting =
        cost(&rperf.canonicalize()?, "pgo perf.data --format bolt -o counts.pa --binary")?;
    let converting = cost(PERF2BOLT.as_ref(), "--pa -p counts.pa -o rperf.fdata")?;

    let [expected, found] = ["perf.fdata", "rperf.fdata"].map(|name| edges(&folder.join(name)));
    let (mut differences, found) = (expected?, found?);
    let total: i64 = differences.values().sum();
    found.into_iter().for_each(|(edge, count)| *differences.entry(edge).or_default() -= count);
    let apart: i64 = differences.values().map(|it| it.abs()).sum();
    ensure!(100 * apart < total, "the profiles in {} differ", folder.display());
    let routes =
        [("perf2bolt", through_perf), ("rperf pgo, then perf2bolt --pa", counting + converting)];
    let row = |(route, cpu): (&str, Duration)| {
        let ratio = through_perf.div_duration_f64(cpu);
        vec![route.to_owned(), format!("{:.2} s", cpu.as_secs_f64()), format!("{ratio:.1}x")]
    };
    Ok(Report(routes.map(row).into()))
}

/// A line of BOLT's profile is an edge, its mispredictions and its count.
fn edges(path: &Path) -> Result<HashMap<String, i64>> {
    let edge = |line: &str| {
        let (rest, count) = line.rsplit_once(' ')?;
        Some((rest.rsplit_once(' ')?.0.to_owned(), count.parse().ok()?))
    };
    Ok(fs::read_to_string(path)?.lines().filter_map(edge).collect())
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "\n### PGO\n\nBoth routes give the same edges, within 1%. The target is 10x less CPU.\n"
        )?;
        write_table(out, &["Route", "CPU", "Less CPU"], &self.0)
    }
}
