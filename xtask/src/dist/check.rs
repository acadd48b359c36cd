//! Installs rperf outside the checkout in each way that users do, and profiles with the result.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use super::VERSION;
use super::binary::Builder;
use crate::{target_dir, tools};

/// Cargo names its copies of a repository after it.
const REPOSITORY: &str = "rperf-install-check";

pub fn check(shell: &Shell) -> Result<()> {
    tools::install_packages(shell, &["lintian"])?;
    let (builder, scratch) = (Builder::new(shell, false)?, shell.create_temp_dir()?);
    let scratch = scratch.path();
    let deb = super::pack(shell, &builder, &scratch.join("dist"))?;
    cmd!(shell, "lintian --allow-root --fail-on error,warning {deb}").run()?;
    for rperf in [install_deb(shell, &deb, scratch)?, install_from_git(shell, &builder, scratch)?] {
        let _outside = shell.push_dir(scratch);
        let text = tools::as_root(shell, &rperf)
            .args(["top", "--json", "-e", "cpu-clock", "-s", "comm", "--duration", "1"])
            .args(["--", "sha256sum", "/dev/zero"])
            .read()?;
        let profile: serde_json::Value = serde_json::from_str(&text)?;
        let hottest = &profile["tables"][0]["rows"][0]["comm"];
        ensure!(hottest == "sha256sum", "{} missed the command: {text}", rperf.display());
    }
    check_crates(shell, &builder)
}

fn install_deb(shell: &Shell, deb: &Path, scratch: &Path) -> Result<PathBuf> {
    let root = shell.create_dir(scratch.join("root"))?;
    cmd!(shell, "dpkg --root={root} --log=/dev/null --force-not-root --force-script-chrootless")
        .args(["--force-bad-path", "--install"])
        .arg(deb)
        .run()?;
    ensure!(!root.join("etc/systemd").exists(), "the package enables its unit");
    Ok(root.join("usr/bin/rperf"))
}

/// From a repository of the working tree, so that what is not yet committed is tried too.
fn install_from_git(shell: &Shell, builder: &Builder, scratch: &Path) -> Result<PathBuf> {
    let (repository, root) = (scratch.join(REPOSITORY), scratch.join("cargo"));
    cmd!(shell, "git init --quiet {repository}").run()?;
    let git = || cmd!(shell, "git --git-dir={repository}/.git --work-tree=.");
    git().args(["add", "--all"]).run()?;
    let settings = ["user.name=check", "user.email=check@localhost", "commit.gpgsign=false"];
    let commit = ["commit", "--quiet", "--no-verify", "--message=Check"];
    git().args(settings.into_iter().flat_map(|setting| ["-c", setting])).args(commit).run()?;
    // Cargo would take the checkout's build for this one's.
    builder.cargo("clean").args(["--package", "rperf", "--package", "rperf-common"]).run()?;
    let url = format!("file://{}", repository.display());
    let installed =
        builder.cargo("install").args(["--locked", "--git", &url, "--root"]).arg(&root).run();
    let copies = Path::new(&shell.var("CARGO_HOME")?).join("git");
    for copy in ["db", "checkouts"].iter().flat_map(|it| shell.read_dir(copies.join(it))).flatten()
    {
        if copy.file_name().is_some_and(|name| name.to_string_lossy().starts_with(REPOSITORY)) {
            shell.remove_path(copy)?;
        }
    }
    installed?;
    Ok(root.join("bin/rperf"))
}

/// Compiles the crates as a registry would serve them, which finds any file left out of them.
fn check_crates(shell: &Shell, builder: &Builder) -> Result<()> {
    // cargo's own check goes on using the first rperf-common that it saw of each version.
    cmd!(shell, "cargo package --locked --allow-dirty --no-verify -p rperf-common -p rperf")
        .run()?;
    let _inside = shell.push_dir(target_dir().join("package"));
    let [common, rperf] = ["rperf-common", "rperf"].map(|name| format!("{name}-{VERSION}"));
    for package in [&common, &rperf] {
        shell.remove_path(package)?;
        cmd!(shell, "tar --extract --touch --file {package}.crate").run()?;
    }
    let patch = format!("patch.crates-io.rperf-common.path = '{common}'");
    let manifest = format!("{rperf}/Cargo.toml");
    let run = ["--manifest-path", &manifest, "--config", &patch, "--", "--version"];
    Ok(builder.cargo("run").args(run).run()?)
}
