//! Finds the tools that the chores need, and installs those that are missing.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

const BPF_LINKER_VERSION: &str = "0.13.0";
/// Must be at least the LLVM of the Rust compiler.
const LLVM_VERSION: &str = "22";

/// Where downloads and slow builds are kept between checkouts.
pub fn cache_dir() -> PathBuf {
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("rperf")
}

pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// A command that runs as root, through sudo where that is needed.
pub fn as_root(shell: &Shell, program: impl AsRef<Path>) -> Cmd<'_> {
    if rustix::process::geteuid().is_root() {
        shell.cmd(program)
    } else {
        shell.cmd("sudo").arg(program.as_ref())
    }
}

/// Installs those of these Debian packages that are missing.
pub fn install_packages(shell: &Shell, packages: &[&str]) -> Result<()> {
    if find("apt-get").is_none() {
        eprintln!("No apt-get here; assuming the equivalents of: {}", packages.join(" "));
        return Ok(());
    }
    let is_installed = |package: &&str| {
        let status = cmd!(shell, "dpkg-query --show").arg("--showformat=${db:Status-Status}");
        status.arg(package).quiet().ignore_stderr().read().is_ok_and(|status| status == "installed")
    };
    let missing: Vec<&str> =
        packages.iter().copied().filter(|package| !is_installed(package)).collect();
    if !missing.is_empty() {
        // One unreachable third-party source must not stop the install.
        as_root(shell, "apt-get").args(["update", "-qq"]).ignore_status().run()?;
        let install = [
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "install",
            "-qqy",
            "--no-install-recommends",
        ];
        as_root(shell, "env").args(install).args(missing).run()?;
    }
    Ok(())
}

/// The folder of programs of a Debian package that is only unpacked, so that it starts no service.
pub fn unpack_package(shell: &Shell, package: &str) -> Result<PathBuf> {
    let folder = install_once(shell, package, &[package], |folder| {
        let _inside = shell.push_dir(folder);
        as_root(shell, "apt-get").args(["update", "-qq"]).ignore_status().run()?;
        // Newer releases keep some programs in a package that this one depends on.
        let needs = cmd!(shell, "apt-cache depends --important {package}").read()?;
        let tools = needs.split_whitespace().filter(|name| name.ends_with("tool"));
        cmd!(shell, "apt-get download -qq {package} {tools...}").run()?;
        for archive in shell.read_dir(".")? {
            cmd!(shell, "dpkg-deb --extract {archive} .").run()?;
        }
        Ok(())
    })?;
    Ok(folder.join("usr/bin"))
}

/// A folder in which this version of Go is the program `goVERSION`.
pub fn go(shell: &Shell, version: &str) -> Result<PathBuf> {
    let (name, package) = (format!("go{version}"), format!("go-nocgo={version}"));
    let folder = install_once(shell, &name, &[&package], |folder| {
        ensure!(find("micromamba").is_some(), "install micromamba to fetch it");
        cmd!(shell, "micromamba create -qy -p {folder}/prefix -c conda-forge {package}").run()?;
        Ok(std::os::unix::fs::symlink("prefix/bin/go", folder.join(&name))?)
    })?;
    Ok(folder)
}

/// A program from crates.io that needs no speed.
pub fn cargo_program(shell: &Shell, name: &str, version: &str) -> Result<PathBuf> {
    let root = cache_dir().join(format!("{name}-{version}"));
    let program = root.join("bin").join(name);
    if !program.exists() {
        cmd!(shell, "cargo install --debug --locked {name} --version {version} --root {root}")
            .run()?;
    }
    Ok(program)
}

pub fn bpf_linker(shell: &Shell) -> Result<PathBuf> {
    let root = cache_dir().join(format!("bpf-linker-{BPF_LINKER_VERSION}"));
    let built = root.join("bin/bpf-linker");
    if let Some(found) = built.exists().then(|| built.clone()).or_else(|| find("bpf-linker")) {
        return Ok(found);
    }
    let (llvm, polly) =
        (format!("llvm-{LLVM_VERSION}-dev"), format!("libpolly-{LLVM_VERSION}-dev"));
    install_packages(shell, &[&llvm, &polly])?;
    let prefix = format!("/usr/lib/llvm-{LLVM_VERSION}");
    cmd!(shell, "cargo install bpf-linker --version {BPF_LINKER_VERSION} --root {root}")
        .args(["--no-default-features", "--features", &format!("llvm-{LLVM_VERSION}")])
        .env("PATH", format!("{prefix}/bin:{}", env::var("PATH")?))
        .env("LLVM_PREFIX", prefix)
        .run()?;
    Ok(built)
}

pub fn llvm_strip(shell: &Shell) -> Result<String> {
    let program = format!("llvm-strip-{LLVM_VERSION}");
    install_program(shell, &program, &format!("llvm-{LLVM_VERSION}")).map(|()| program)
}

/// The source of the standard library: from rustup if it can, else from conda-forge.
pub fn rust_source(shell: &Shell) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let in_toolchain = Path::new(&cmd!(shell, "rustc --print sysroot").read()?).join(LIBRARY);
    let version = cmd!(shell, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc printed no version")?;
    let prefix = cache_dir().join(format!("rust-src-{version}"));
    let cached = prefix.join(LIBRARY);
    if !in_toolchain.exists()
        && !cached.exists()
        && cmd!(shell, "rustup component add rust-src").run().is_err()
    {
        ensure!(
            find("micromamba").is_some(),
            "install rustup's rust-src component, or micromamba to fetch it"
        );
        cmd!(
            shell,
            "micromamba create -qy -p {prefix} -c conda-forge --no-deps rust-src={version}"
        )
        .run()?;
    }
    Ok(if in_toolchain.exists() { in_toolchain } else { cached })
}

/// A cargo command that may use `-Z build-std` on the stable toolchain.
pub fn cargo_with_std_source(shell: &Shell) -> Result<Cmd<'_>> {
    Ok(shell
        .cmd("cargo")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", rust_source(shell)?))
}

/// Installs a Debian package, unless a program that it provides is already on the path.
pub fn install_program(shell: &Shell, program: &str, package: &str) -> Result<()> {
    if find(program).is_some() { Ok(()) } else { install_packages(shell, &[package]) }
}

/// A virtual environment that holds these PyPI packages.
pub fn python_packages(shell: &Shell, packages: &[&str]) -> Result<PathBuf> {
    install_once(shell, "python", packages, |folder| {
        install_packages(shell, &["python3-venv"])?;
        cmd!(shell, "python3 -m venv {folder}").run()?;
        Ok(cmd!(shell, "{folder}/bin/pip install --quiet {packages...}").run()?)
    })
}

/// A folder whose `node_modules` holds these npm packages.
pub fn node_packages(shell: &Shell, packages: &[&str]) -> Result<PathBuf> {
    install_program(shell, "npm", "npm")?;
    install_once(shell, "node", packages, |folder| {
        let install = cmd!(shell, "npm install --no-audit --no-fund --ignore-scripts");
        Ok(install.arg("--prefix").arg(folder).args(packages).run()?)
    })
}

/// Fills a folder of the cache, unless it holds exactly these packages already.
fn install_once(
    shell: &Shell,
    name: &str,
    packages: &[&str],
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let folder = cache_dir().join(name);
    let (receipt, wanted) = (folder.join("installed"), packages.join("\n"));
    if shell.read_file(&receipt).ok().as_ref() != Some(&wanted) {
        shell.remove_path(&folder)?;
        install(&shell.create_dir(&folder)?)?;
        shell.write_file(receipt, wanted)?;
    }
    Ok(folder)
}
