//! Formatters, linters and type checkers, for every language in the repository.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{ebpf, tools};

const PYTHON_TOOLS: &[&str] = &["ruff==0.17.8", "mypy==2.5.0", "kubernetes-validate==1.37.0"];
const NODE_TOOLS: &[&str] = &["@biomejs/biome@2.6.12", "typescript@7.1.2", "@types/node@20.19.43"];

type Linter = fn(&Shell, &[String]) -> Result<()>;

/// Each linter, and the files that it gets.
const LINTERS: [(&[&str], Linter); 6] = [
    (&["*.py"], python),
    (&["*.js", "*.mjs"], javascript),
    (&["*.css"], biome),
    (&["*.c", "*.cc", "*.cpp"], c),
    (&["*.sh", ".ci/run"], shell_scripts),
    (&["deploy/daemonset.yaml"], kubernetes),
];

pub fn run(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    let strict = ["--", "--deny", "warnings"];
    cmd!(
        shell,
        "cargo clippy --locked --workspace --all-targets --features rperf-fuzz/libfuzzer-sys"
    )
    .args(strict)
    .run()?;
    for features in ["", "log"] {
        ebpf::cargo(shell, "clippy")?.args(["--features", features]).args(strict).run()?;
    }
    for (patterns, linter) in LINTERS {
        let list = cmd!(shell, "git ls-files --cached --others --exclude-standard {patterns...}");
        let mut files: Vec<_> = list.read()?.lines().map(String::from).collect();
        files.retain(|file| shell.path_exists(file));
        if !files.is_empty() {
            linter(shell, &files)?;
        }
    }
    Ok(())
}

fn python(shell: &Shell, files: &[String]) -> Result<()> {
    let bin = tools::python_packages(shell, PYTHON_TOOLS)?.join("bin");
    let style = ["--no-cache", "--line-length=100", "--target-version=py310"];
    cmd!(shell, "{bin}/ruff format --diff {style...} {files...}").run()?;
    cmd!(shell, "{bin}/ruff check --select=E,F,W,I,B,UP,SIM,RUF {style...} {files...}").run()?;
    let cache = crate::target_dir().join("mypy");
    Ok(cmd!(shell, "{bin}/mypy --strict --cache-dir {cache} {files...}").run()?)
}

fn biome(shell: &Shell, files: &[String]) -> Result<()> {
    let modules = tools::node_packages(shell, NODE_TOOLS)?.join("node_modules");
    Ok(cmd!(shell, "{modules}/.bin/biome check --error-on-warnings {files...}")
        .args(["--indent-style=space", "--line-width=100"])
        .run()?)
}

fn javascript(shell: &Shell, files: &[String]) -> Result<()> {
    biome(shell, files)?;
    let modules = tools::node_packages(shell, NODE_TOOLS)?.join("node_modules");
    Ok(cmd!(shell, "{modules}/.bin/tsc --allowJs --checkJs --strict --noEmit {files...}")
        .args(["--target", "es2022", "--module", "nodenext", "--skipLibCheck", "--types", "node"])
        .arg("--typeRoots")
        .arg(modules.join("@types"))
        .run()?)
}

fn c(shell: &Shell, files: &[String]) -> Result<()> {
    tools::install_packages(shell, &["cppcheck"])?;
    Ok(cmd!(shell, "cppcheck --quiet --error-exitcode=1 --inline-suppr {files...}")
        .args(["--enable=warning,performance,portability", "--library=posix,gnu"])
        .run()?)
}

fn shell_scripts(shell: &Shell, files: &[String]) -> Result<()> {
    tools::install_packages(shell, &["shellcheck"])?;
    Ok(cmd!(shell, "shellcheck {files...}").run()?)
}

/// Against the API's schemas, which the package holds.
fn kubernetes(shell: &Shell, files: &[String]) -> Result<()> {
    let bin = tools::python_packages(shell, PYTHON_TOOLS)?.join("bin");
    Ok(cmd!(shell, "{bin}/kubernetes-validate --strict {files...}").run()?)
}
