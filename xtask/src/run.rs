//! Builds rperf as the user, and runs it as root.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{target_dir, tools};

#[derive(clap::Args)]
pub struct Options {
    /// rperf's arguments
    #[arg(default_value = "top", trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    let mut rperf = Command::from(tools::as_root(shell, build_release(shell)?));
    // Replacing this process hands rperf the terminal, the signals and the exit status.
    let error = rperf.args(&options.arguments).current_dir(std::env::current_dir()?).exec();
    Err(error).with_context(|| format!("cannot run {}", rperf.get_program().display()))
}

pub fn build_release(shell: &Shell) -> Result<PathBuf> {
    cmd!(shell, "cargo build --release --locked --package rperf").run()?;
    Ok(target_dir().join("release/rperf"))
}
