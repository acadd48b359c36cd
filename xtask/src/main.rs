//! Developer chores. CI calls the same verbs.

mod ebpf;
mod tools;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Regenerate the committed BPF object
    BuildEbpf,
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(workspace());
    match Chore::parse() {
        Chore::BuildEbpf => ebpf::build(&shell),
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

fn target_dir() -> PathBuf {
    workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}
