//! Every check that a change must pass.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{dist, lint, tools, vm};

/// What the end-to-end tests build their workloads with, and run them in.
const PACKAGES: &[&str] = &[
    "binutils",
    "chromium",
    "curl",
    "debuginfod",
    "dwz",
    "g++",
    "gcc",
    "golang-go",
    "iproute2",
    "libc6-dbg",
    "libc6-dev",
    "llvm",
    "musl-tools",
    "openssl",
    "procps",
    "python3",
    "systemd",
    "tmux",
    "util-linux",
    "xz-utils",
];

/// Oracles that not every release of Debian or Ubuntu has. Their tests are skipped without them.
const ORACLES: &[&str] = &["bolt-22", "clang-22", "libpfm4-dev", "linux-source-6.12", "llvm-22"];

/// Debian's Go is an old one. These follow changes in the runtime's tables and stack switches.
const GO_VERSIONS: &[&str] = &["1.22", "1.26"];

pub fn run(shell: &Shell) -> Result<()> {
    tools::install_packages(shell, PACKAGES)?;
    if let Err(error) = tools::install_packages(shell, ORACLES) {
        eprintln!("Some tests of `rperf pgo` and of vendors' events will be skipped: {error}");
    }
    lint::run(shell)?;
    test_workspace(shell)?;
    vm::run(shell, &vm::Options::default())?;
    dist::check(shell)
}

fn test_workspace(shell: &Shell) -> Result<()> {
    // `cargo test` alone would not build the binary that the end-to-end tests run.
    cmd!(shell, "cargo build --locked --workspace --all-targets").run()?;
    let mut path = std::env::var("PATH")?;
    if tools::find("apt-get").is_some() {
        path += &format!(":{}", tools::unpack_package(shell, "prometheus")?.display());
    }
    for version in GO_VERSIONS {
        match tools::go(shell, version) {
            Ok(folder) => path += &format!(":{}", folder.display()),
            Err(error) => eprintln!("The tests of Go {version} will be skipped: {error}"),
        }
    }
    let mut test = cmd!(shell, "cargo test --locked --workspace --no-fail-fast").env("PATH", &path);
    if !rustix::process::geteuid().is_root() {
        // sudo resets PATH even when it keeps the rest, and the tests need the user's compilers.
        let path = format!("PATH={path}");
        let runner = serde_json::json!(["sudo", "--preserve-env", "env", path]);
        test = test.arg("--config").arg(format!("target.'cfg(unix)'.runner = {runner}"));
    }
    Ok(test.run()?)
}
