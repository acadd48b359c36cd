//! Builds static programs for a guest, which has no libraries.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use super::debian;
use super::guests::Arch;
use crate::{target_dir, tools};

/// Its cross compilers run on any host with glibc 2.36 or later.
const COMPILER_SUITE: &str = "bookworm";

pub struct Programs {
    pub init: PathBuf,
    pub rperf: PathBuf,
    pub tests: PathBuf,
}

pub fn build(shell: &Shell, arch: &Arch) -> Result<Programs> {
    let messages = cargo_build(shell, arch)?
        .args(["--locked", "--message-format=json-render-diagnostics", "--target", arch.target])
        .args(["--package=rperf", "--bin=rperf"])
        .args(["--package=rperf-tests", "--test=e2e", "--example=guest-init"])
        // A folder of its own, or the changed flags would rebuild the host's build scripts.
        .env("CARGO_TARGET_DIR", target_dir().join("guest").join(arch.debian))
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .read()?;
    let messages: Vec<Value> =
        messages.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let executable = |name: &str| {
        let mut named = messages.iter().filter(|message| message["target"]["name"] == name);
        let path = named.find_map(|message| message["executable"].as_str());
        path.map(PathBuf::from).with_context(|| format!("cargo built no {name}"))
    };
    Ok(Programs {
        init: executable("guest-init")?,
        rperf: executable("rperf")?,
        tests: executable("e2e")?,
    })
}

/// `cargo build`, with a standard library and a C toolchain for `arch`.
fn cargo_build<'a>(shell: &'a Shell, arch: &Arch) -> Result<Cmd<'a>> {
    let target = arch.target;
    let standard_library = cmd!(shell, "rustc --print target-libdir --target {target}").read()?;
    let cargo = if Path::new(&standard_library).exists() {
        cmd!(shell, "cargo build")
    } else {
        tools::cargo_with_std_source(shell)?.args(["build", "-Zbuild-std=std,panic_unwind"])
    };
    if arch.debian == debian::HOST {
        return Ok(cargo);
    }
    let compiler = format!("gcc-{}", arch.gnu.replace('_', "-"));
    let libc = format!("libc6-dev-{}-cross", arch.debian);
    let root = debian::unpack(shell, COMPILER_SUITE, debian::HOST, &[&compiler, &libc])?;
    let tool = |name: &str| root.join(format!("usr/bin/{}-{name}", arch.gnu));
    let target = target.replace('-', "_");
    Ok(cargo
        .env(format!("CARGO_TARGET_{}_LINKER", target.to_uppercase()), tool("gcc"))
        .env(format!("CC_{target}"), tool("gcc"))
        .env(format!("AR_{target}"), tool("ar"))
        // This suite keeps glibc elsewhere, so the host's own stays in use.
        .env("LD_LIBRARY_PATH", debian::libraries(&root)))
}
