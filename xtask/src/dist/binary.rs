//! The static binary, which tells nothing of the machine that built it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{target_dir, tools, workspace};

pub struct Builder<'a> {
    shell: &'a Shell,
    pub is_release: bool,
    pub target: String,
    /// Folders of this machine, and what the binary calls them. An inner one comes after its outer.
    aliases: BTreeMap<String, &'static str>,
}

impl<'a> Builder<'a> {
    pub fn new(shell: &'a Shell, is_release: bool) -> Result<Self> {
        tools::install_packages(shell, &["binutils", "gcc", "libc6-dev"])?;
        let target = cmd!(shell, "rustc --print host-tuple").read()?;
        let mut aliases = BTreeMap::from([
            (cmd!(shell, "rustc --print sysroot").read()?, "rust"),
            (workspace().display().to_string(), "."),
            (target_dir().display().to_string(), "target"),
        ]);
        let packages = super::packages(shell, &target)?;
        let fetched = packages.iter().filter(|package| !package["source"].is_null());
        // The name of this folder holds that of the registry.
        let registries = fetched.filter_map(|package| super::folder_of(package).parent());
        aliases.extend(registries.map(|folder| (folder.display().to_string(), "crates")));
        Ok(Self { shell, is_release, target, aliases })
    }

    /// A cargo command whose dependencies are compiled once for all such commands.
    pub fn cargo(&self, verb: &str) -> Cmd<'a> {
        let remaps = |flag: &'static str| {
            self.aliases.iter().map(move |(folder, alias)| format!("{flag}={folder}={alias}"))
        };
        let flags = ["-Ctarget-feature=+crt-static", "-Cstrip=symbols"].map(String::from);
        let flags: Vec<_> = flags.into_iter().chain(remaps("--remap-path-prefix")).collect();
        let c_flags: Vec<_> = remaps("-ffile-prefix-map").map(|flag| format!("'{flag}'")).collect();
        // Naming the target keeps the flags away from procedural macros, which cannot be static.
        self.shell
            .cmd("cargo")
            .args([verb, "--target", &self.target, "--target-dir"])
            .arg(target_dir().join("static"))
            .args(["--profile", if self.is_release { "release" } else { "dev" }])
            .envs([("CARGO_PROFILE_DEV_OPT_LEVEL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "false")])
            .envs([("CARGO_INCREMENTAL", "0"), ("CC_SHELL_ESCAPED_FLAGS", "1")])
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("TARGET_CFLAGS", c_flags.join(" "))
    }

    pub fn build(&self) -> Result<PathBuf> {
        self.cargo("build").args(["--locked", "--package", "rperf"]).run()?;
        let profile = if self.is_release { "release" } else { "debug" };
        let binary = target_dir().join("static").join(&self.target).join(profile).join("rperf");
        let headers = cmd!(self.shell, "readelf --program-headers {binary}").read()?;
        ensure!(!headers.contains("INTERP"), "{} is not static", binary.display());
        let strings = cmd!(self.shell, "strings --all {binary}").read()?;
        for folder in self.aliases.keys() {
            ensure!(!strings.contains(&format!("{folder}/")), "the binary names {folder}");
        }
        Ok(binary)
    }
}
