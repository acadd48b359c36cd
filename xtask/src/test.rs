//! Every check that a change must pass.

use std::env;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{lint, tools};

/// What the end-to-end tests build their workloads with, and run them in.
const PACKAGES: &[&str] =
    &["binutils", "g++", "gcc", "libc6-dev", "procps", "python3", "tmux", "util-linux", "xz-utils"];

pub fn run(shell: &Shell) -> Result<()> {
    tools::install_packages(shell, PACKAGES)?;
    lint::run(shell)?;
    test_workspace(shell)?;
    build_packages(shell)
}

fn test_workspace(shell: &Shell) -> Result<()> {
    // `cargo test` alone would not build the binary that the end-to-end tests run.
    cmd!(shell, "cargo build --locked --workspace --all-targets").run()?;
    let mut test = cmd!(shell, "cargo test --locked --workspace --no-fail-fast");
    if !rustix::process::geteuid().is_root() {
        // sudo resets PATH even when it keeps the rest, and the tests need the user's compilers.
        let path = format!("PATH={}", env::var("PATH")?);
        let runner = serde_json::json!(["sudo", "--preserve-env", "env", path]);
        test = test.arg("--config").arg(format!("target.'cfg(unix)'.runner = {runner}"));
    }
    Ok(test.run()?)
}

/// cargo unpacks and builds each crate that it packages, which finds files left out of them.
fn build_packages(shell: &Shell) -> Result<()> {
    Ok(cmd!(shell, "cargo package --locked --allow-dirty -p rperf-common -p rperf").run()?)
}
