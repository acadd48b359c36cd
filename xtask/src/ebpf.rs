//! Builds the BPF object, which is committed so that installing rperf needs only stable Rust.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use sha2::{Digest, Sha256};
use xshell::{Cmd, Shell, cmd};

use crate::{target_dir, tools, workspace};

const TARGET: &str = "bpfel-unknown-none";
/// Each object, and the crate's features in it.
const OBJECTS: [(&str, &str); 2] =
    [("rperf/bpf/rperf.bpf.o", ""), ("rperf/bpf/logged.bpf.o", "log")];
/// Holds the digest of the sources that the object was built from.
const STAMP: &str = "rperf/bpf/sources.sha256";

pub fn build(shell: &Shell) -> Result<()> {
    let linker = tools::bpf_linker(shell)?;
    let (built, strip) =
        (target_dir().join(TARGET).join("bpf/librperf_ebpf.so"), tools::llvm_strip(shell)?);
    for (object, features) in OBJECTS {
        cargo(shell, "rustc")?
            .args(["--crate-type", "cdylib", "--features", features])
            .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &linker)
            .run()?;
        // BTF is made from DWARF, which is then of no more use.
        cmd!(shell, "{strip} --strip-debug {built} -o {object}").run()?;
    }
    Ok(shell.write_file(STAMP, source_digest()?)?)
}

/// A cargo command on the BPF crate, for the BPF target.
pub fn cargo<'a>(shell: &'a Shell, verb: &str) -> Result<Cmd<'a>> {
    // aya wants an architecture named, but nothing that rperf uses from it depends on which.
    let mut flags = [r#"--cfg=bpf_target_arch="x86_64""#, "-Ctarget-cpu=v3", "-Clink-arg=--btf"]
        .map(String::from)
        .to_vec();
    // BTF records source paths, which would tie the object to the machine that built it.
    let mut places = vec![(workspace().to_owned(), "rperf"), (tools::rust_source(shell)?, "rust")];
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home =
        cargo_home.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cargo"));
    let registries = shell.read_dir(cargo_home.join("registry/src")).unwrap_or_default();
    places.extend(registries.into_iter().map(|registry| (registry, "crates")));
    flags.extend(
        places.iter().map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())),
    );
    Ok(tools::cargo_with_std_source(shell)?
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .args([
            verb,
            "--package",
            "rperf-ebpf",
            "--profile",
            "bpf",
            "--target",
            TARGET,
            "-Zbuild-std=core",
        ]))
}

fn source_digest() -> Result<String> {
    let mut files = vec![workspace().join("rperf-ebpf/Cargo.toml")];
    for folder in ["rperf-common/src", "rperf-ebpf/src"] {
        list_files(&workspace().join(folder), &mut files)?;
    }
    files.sort();
    let mut digest = Sha256::new();
    for file in files {
        digest.update(fs::read(file)?);
    }
    Ok(format!("{:x}\n", digest.finalize()))
}

fn list_files(folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() { list_files(&path, files)? } else { files.push(path) }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_object_is_as_new_as_its_source() {
        let stamp = fs::read_to_string(workspace().join(STAMP)).unwrap();
        assert_eq!(stamp, source_digest().unwrap(), "run `cargo xtask build-ebpf`");
    }

    #[test]
    fn the_committed_object_names_no_path_of_its_builder() {
        let object =
            OBJECTS.map(|(object, _)| fs::read(workspace().join(object)).unwrap()).concat();
        let text = String::from_utf8_lossy(&object);
        let is_path = |text: &&str| text.len() > 5 && text.chars().all(|c| c.is_ascii_graphic());
        let mut paths = text.split('\0').filter(is_path);
        assert_eq!(paths.find(|path| path.starts_with('/') || path.contains("registry")), None);
    }
}
