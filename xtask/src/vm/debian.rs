//! Debian packages, unpacked into the cache without touching the machine's own.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::guests::Guest;
use crate::tools;

/// Debian's name for this machine's architecture.
pub const HOST: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// The root folder of `packages` and of all that they depend on.
pub fn unpack(shell: &Shell, suite: &str, arch: &str, packages: &[&str]) -> Result<PathBuf> {
    let cache = shell.create_dir(tools::cache_dir().join("debian"))?;
    let root = cache.join(format!("{suite}-{arch}-{}", packages.join("+")));
    if !root.exists() {
        tools::install_packages(shell, &["mmdebstrap", "debian-archive-keyring", "xz-utils"])?;
        // An interrupted download must not pass for a whole one.
        let partial = tempfile::tempdir_in(&cache)?;
        let (tree, packages) = (partial.path().join("tree"), packages.join(","));
        // Without root, the default mode would make files that this user does not own.
        let mode = if rustix::process::geteuid().is_root() { "auto" } else { "chrootless" };
        cmd!(shell, "mmdebstrap --quiet --variant=extract --mode={mode} --architectures={arch}")
            .arg(format!("--include={packages}"))
            .arg(suite)
            .arg(&tree)
            .run()?;
        std::fs::rename(tree, &root)?;
    }
    Ok(root)
}

/// The folder of an unpacked tree's shared libraries.
pub fn libraries(root: &Path) -> PathBuf {
    root.join(format!("usr/lib/{ARCH}-linux-gnu"))
}

/// Runs a program of an unpacked tree with that tree's C library, which may be newer than ours.
pub fn program(root: &Path, name: &str) -> Command {
    let loader = if HOST == "arm64" { "ld-linux-aarch64.so.1" } else { "ld-linux-x86-64.so.2" };
    let mut command = Command::new(libraries(root).join(loader));
    command.arg("--library-path").arg(libraries(root)).arg(root.join("usr/bin").join(name));
    command
}

pub struct Kernel {
    pub image: PathBuf,
    /// The folder whose layout follows the kernel's source.
    pub modules: PathBuf,
}

impl Kernel {
    pub fn fetch(shell: &Shell, guest: &Guest) -> Result<Self> {
        let (suite, package) = guest.kernel;
        let root = unpack(shell, suite, guest.arch.debian, &[package])?;
        let version_of = |image: &Path| {
            let (name, version) = image.file_name()?.to_str()?.split_once('-')?;
            name.starts_with("vmlinu").then(|| version.to_owned())
        };
        let files = shell.read_dir(root.join("boot"))?;
        let (version, image) = files
            .into_iter()
            .find_map(|file| Some((version_of(&file)?, file)))
            .with_context(|| format!("{package} has no kernel image"))?;
        let modules = ["usr/lib/modules", "lib/modules"]
            .into_iter()
            .map(|folder| root.join(folder).join(&version).join("kernel"))
            .find(|folder| folder.exists())
            .with_context(|| format!("{package} has no modules"))?;
        Ok(Self { image, modules })
    }
}
