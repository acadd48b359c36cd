//! Searches for inputs that break a parser, with cargo-fuzz.

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use xshell::{Shell, cmd};

use crate::{target_dir, tools, workspace};

const CARGO_FUZZ_VERSION: &str = "0.13.2";

/// The names in the fuzz crate's own list. xtask does not link that crate, as it would build rperf.
fn targets() -> Vec<&'static str> {
    let list = include_str!("../../fuzz/src/lib.rs").split_once("\ntargets!(");
    let names =
        list.and_then(|(_, rest)| rest.split_once(')')).expect("the fuzz crate lists its targets");
    names.0.split_whitespace().collect()
}

#[derive(clap::Args)]
pub struct Options {
    /// The parsers to fuzz, one after another [default: all]
    #[arg(value_name = "TARGET", value_parser = PossibleValuesParser::new(targets()))]
    targets: Vec<String>,
    /// The time for each
    #[arg(long, default_value_t = 180)]
    seconds: u32,
    /// More for libFuzzer, such as the path of an input to run again
    #[arg(last = true)]
    arguments: Vec<String>,
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    tools::install_packages(shell, &["g++", "gcc", "libc6-dev"])?;
    let cargo_fuzz = tools::cargo_program(shell, "cargo-fuzz", CARGO_FUZZ_VERSION)?;
    let folder = target_dir().join("fuzz");
    shell.write_file(folder.join("Cargo.toml"), manifest())?;
    shell.copy_file("Cargo.lock", &folder)?;
    let is_chosen =
        |name: &&str| options.targets.is_empty() || options.targets.iter().any(|it| it == name);
    for target in targets().into_iter().filter(is_chosen) {
        let corpus = shell.create_dir(folder.join("corpus").join(target))?;
        let is_replay = options.arguments.iter().any(|word| !word.starts_with('-'));
        // Stable Rust has no sanitizer. Overflow checks and debug assertions are on.
        cmd!(
            shell,
            "{cargo_fuzz} run --sanitizer none --codegen-units 16 --fuzz-dir {folder} driver"
        )
        .args((!is_replay).then_some(&corpus))
        .args(["--", "-timeout=5", "-rss_limit_mb=512", "-max_len=16384"])
        .arg(format!("-max_total_time={}", options.seconds))
        .arg(format!("-artifact_prefix={}/{target}-", folder.display()))
        .args(&options.arguments)
        .env("RPERF_FUZZ_TARGET", target)
        .env("RPERF_FUZZ_CORPUS", &corpus)
        .run()?;
    }
    Ok(())
}

fn manifest() -> String {
    let fuzz = workspace().join("fuzz");
    let driver = fuzz.join("driver.rs");
    format!(
        r#"[workspace]
[package]
name = "rperf-fuzz-driver"
edition = "2024"
metadata.cargo-fuzz = true
[[bin]]
name = "driver"
path = {driver:?}
[dependencies]
libfuzzer-sys = "0.4"
rperf-fuzz.path = {fuzz:?}
[profile.release]
opt-level = 1
"#
    )
}
