//! Developer chores. CI calls the same verbs.

mod bench;
mod dist;
mod ebpf;
mod fuzz;
mod lint;
mod run;
mod test;
mod tools;
mod vm;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Build rperf and run it, with sudo only for the run
    Run(run::Options),
    /// Run the linters and every test, installing what they need
    Test,
    /// Run the formatters' checks, the linters and the type checkers
    Lint,
    /// Measure rperf's cost beside perf's and bpftrace's
    Bench(bench::Options),
    /// Build a static binary, a .deb, man pages and shell completions
    Dist(dist::Options),
    /// Fuzz the parsers
    Fuzz(fuzz::Options),
    /// Regenerate the committed BPF object
    BuildEbpf,
    /// Run the end-to-end tests in QEMU guests
    Vm(vm::Options),
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(workspace());
    match Chore::parse() {
        Chore::Run(options) => run::run(&shell, &options),
        Chore::Test => test::run(&shell),
        Chore::Lint => lint::run(&shell),
        Chore::Bench(options) => bench::run(&shell, &options),
        Chore::Dist(options) => dist::run(&shell, &options),
        Chore::Fuzz(options) => fuzz::run(&shell, &options),
        Chore::BuildEbpf => ebpf::build(&shell),
        Chore::Vm(options) => vm::run(&shell, &options),
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

fn target_dir() -> PathBuf {
    workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}
