//! The `branches` scenario: real LBR data through the BPF code, and through `report -b`.

use std::fmt::{self, Display, Formatter};
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::recording::cost_of;
use super::report::write_table;
use super::scenarios::Program;
use crate::target_dir;

pub const NAME: &str = "branches";

/// Of the recordings in `RPERF_CORPUS`, the one with the most variety.
const RECORDING: &str = "lbr-callchains.data";
const REPEATS: usize = 100;

pub struct Report(Vec<Vec<String>>);

/// `profile` is the cargo profile of the program that feeds the BPF code.
pub fn run(
    shell: &Shell,
    corpus: &Path,
    profile: &str,
    command: impl Fn(Program) -> Command,
) -> Result<Report> {
    let small = corpus.join(RECORDING);
    let fed =
        cmd!(shell, "cargo run -q --profile {profile} -p rperf --example branch_cost -- {small}");
    let fed: Value = serde_json::from_str(&fed.read()?)?;
    let nanoseconds = fed["nanoseconds"].as_u64().context("branch_cost gave no time")?;

    let large = shell.create_dir(target_dir().join("bench"))?.join("branches.data");
    fs::write(&large, repeated(&fs::read(&small)?).context("the recording is damaged")?)?;
    let cpu = |program| -> Result<f64> {
        let mut report = command(program);
        report.args(["report", "-b", "--stdio", "-i"]).arg(&large).env("PERF_CONFIG", "/dev/null");
        let report = report.env("DEBUGINFOD_URLS", "").stdout(Stdio::null()).stderr(Stdio::null());
        Ok(cost_of(report)?.0.as_secs_f64())
    };
    let (perf, rperf) = (cpu(Program::Perf)?, cpu(Program::Rperf)?);

    let row = |target: &str, measured: String, is_met: bool| {
        vec![target.to_owned(), measured, if is_met { "yes" } else { "**no**" }.to_owned()]
    };
    Ok(Report(vec![
        row(
            "at most 1500 ns in the kernel for 32 entries",
            format!("{nanoseconds} ns"),
            nanoseconds <= 1500,
        ),
        row(
            "no losses at 4 kHz, with each drain 20 ms late",
            format!("{} of {}", fed["lost"], fed["samples"]),
            fed["lost"] == 0,
        ),
        row(
            "`report -b`: at least 5x less CPU than perf",
            format!("{rperf:.2} s and {perf:.2} s: {:.1}x", perf / rperf),
            perf >= 5.0 * rperf,
        ),
    ]))
}

/// The same recording with its samples many times over. The new records go after all the rest, so
/// no process may exit.
pub fn repeated(file: &[u8]) -> Option<Vec<u8>> {
    const EXIT: [u8; 4] = 4_u32.to_le_bytes();
    const SAMPLE: [u8; 4] = 9_u32.to_le_bytes();
    const FINISHED_ROUND: [u8; 8] = [68, 0, 0, 0, 0, 0, 8, 0];
    let word = |at: usize| Some(u64::from_le_bytes(*file.get(at..)?.first_chunk()?) as usize);
    let (records, after) = file.get(word(40)?..)?.split_at_checked(word(48)?)?;
    let (mut rest, mut kept, mut samples) = (records, Vec::new(), FINISHED_ROUND.to_vec());
    while let Some(header) = rest.first_chunk::<8>() {
        let record;
        (record, rest) =
            rest.split_at_checked(u16::from_le_bytes([header[6], header[7]]).max(8).into())?;
        if header.starts_with(&SAMPLE) {
            samples.extend(record);
        }
        if !header.starts_with(&EXIT) {
            kept.extend(record);
        }
    }
    let records = [kept, samples.repeat(REPEATS)].concat();
    let mut head = file.to_vec();
    head.resize(file.len().next_multiple_of(8), 0);
    let section = [head.len(), records.len()].map(|number| (number as u64).to_le_bytes());
    head[40..56].copy_from_slice(section.as_flattened());
    // The table of features follows the records, and still points into the old file.
    Some([&head, &records, after].concat())
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n### Branches\n\nThe entries of a real LBR recording.\n")?;
        write_table(out, &["Target", "Measured", "Met"], &self.0)
    }
}
