//! What a release is made of.

mod binary;
mod check;
mod deb;
mod licences;

use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::Mode;
use xshell::{Shell, cmd};

use self::binary::Builder;
pub use self::check::check;
use crate::{target_dir, tools};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Options {
    /// Instead, try each way to install an unoptimised build, as `test` does
    #[arg(long)]
    check: bool,
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    if options.check {
        return check(shell);
    }
    let folder = target_dir().join("dist");
    pack(shell, &Builder::new(shell, true)?, &folder)?;
    shell.read_dir(folder)?.iter().for_each(|path| println!("{}", path.display()));
    Ok(())
}

/// Fills `folder` with a tree to copy over a prefix, an archive of it and a .deb. Gives the .deb.
fn pack(shell: &Shell, builder: &Builder, folder: &Path) -> Result<PathBuf> {
    tools::install_program(shell, "dpkg-deb", "dpkg")?;
    // Everyone may read what is installed, whoever packs it.
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    shell.remove_path(folder)?;
    let name = format!("rperf-{VERSION}-{}-linux", std::env::consts::ARCH);
    let tree = shell.create_dir(folder.join(&name))?;
    let binary = builder.build()?;
    cmd!(shell, "install -D {binary} {tree}/bin/rperf").run()?;

    // With the features of the tests' build, so that nothing is compiled twice.
    cmd!(shell, "cargo build --locked --workspace --example manuals").run()?;
    let (manuals, date) = (target_dir().join("debug/examples/manuals"), last_commit(shell, "%cs")?);
    cmd!(shell, "{manuals} {tree}/share {date}").run()?;

    let documents = tree.join("share/doc/rperf");
    let texts = ["README.md", "CHANGELOG.md", "docs", "deploy"];
    for file in cmd!(shell, "git ls-files {texts...} LICENSE-APACHE").read()?.lines() {
        shell.write_file(documents.join(file), shell.read_binary_file(file)?)?;
    }
    shell.write_file(documents.join("copyright"), licences::copyright(shell, &builder.target)?)?;

    let time = last_commit(shell, "%ct")?;
    cmd!(shell, "tar --create --gzip --file {folder}/{name}.tar.gz --directory {folder}")
        .args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner"])
        .args([format!("--mtime=@{time}"), name])
        .run()?;
    deb::pack(shell, &tree, folder, builder.is_release)
}

fn last_commit(shell: &Shell, format: &str) -> Result<String> {
    Ok(cmd!(shell, "git log -1 --format={format}").read()?)
}

/// Cargo's description of each package that a build for `target` could use.
fn packages(shell: &Shell, target: &str) -> Result<Vec<serde_json::Value>> {
    let metadata = cmd!(shell, "cargo metadata --locked --format-version=1");
    let metadata = metadata.args(["--filter-platform", target]).read()?;
    let mut metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(serde_json::from_value(metadata["packages"].take())?)
}

fn folder_of(package: &serde_json::Value) -> &Path {
    let manifest = Path::new(package["manifest_path"].as_str().unwrap_or_default());
    manifest.parent().unwrap_or(manifest)
}
