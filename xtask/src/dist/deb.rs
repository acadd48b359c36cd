//! The Debian package. It installs the agent's unit, and neither enables nor starts it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{VERSION, last_commit};

const DESCRIPTION: &str = "\
Linux profiler that counts samples in the kernel
 rperf shows where a machine, a cgroup or a command spends its time, live or
 from a file, with whole call stacks and by core type. It also reads perf.data
 and pprof files, and has an agent for always-on profiling.";

/// The binary is static on purpose, so that one package serves every release.
const LINTIAN_OVERRIDES: &str = "\
rperf: shared-library-lacks-prerequisites [usr/bin/rperf]
";

const SCRIPTS: [(&str, &str); 3] = [
    ("postinst", include_str!("postinst.sh")),
    ("prerm", include_str!("prerm.sh")),
    ("postrm", include_str!("postrm.sh")),
];

/// Packs a copy of `tree` as `/usr`, into `folder`.
pub fn pack(shell: &Shell, tree: &Path, folder: &Path, is_release: bool) -> Result<PathBuf> {
    let maintainer = match (shell.var("DEBFULLNAME"), shell.var("DEBEMAIL")) {
        (Ok(name), Ok(address)) => format!("{name} <{address}>"),
        _ => last_commit(shell, "%an <%ae>")?,
    };
    let (time, date) = (last_commit(shell, "%ct")?, last_commit(shell, "%cD")?);
    let unit =
        shell.read_file("deploy/rperf-agent.service")?.replace("/usr/local/bin/", "/usr/bin/");
    let drop_in = shell.read_file("deploy/debian.conf")?;
    let stage = shell.create_temp_dir()?;
    let _inside = shell.push_dir(shell.create_dir(stage.path().join("root"))?);

    cmd!(shell, "cp --recursive {tree} usr").run()?;
    shell.write_file("usr/lib/systemd/system/rperf-agent.service", unit)?;
    shell.write_file("usr/lib/systemd/system/rperf-agent.service.d/debian.conf", drop_in)?;
    shell.write_file("usr/share/lintian/overrides/rperf", LINTIAN_OVERRIDES)?;
    shell.remove_path("usr/share/doc/rperf/LICENSE-APACHE")?;
    let changelog = "usr/share/doc/rperf/changelog";
    let entry = format!("rperf ({VERSION}) unstable; urgency=medium\n\n  * See CHANGELOG.md.\n");
    shell.write_file(changelog, format!("{entry}\n -- {maintainer}  {date}\n"))?;
    cmd!(shell, "gzip --best --no-name --recursive {changelog} usr/share/man").run()?;

    let mut files: Vec<_> =
        cmd!(shell, "find usr -type f").read()?.lines().map(String::from).collect();
    files.sort();
    shell.write_file("DEBIAN/md5sums", cmd!(shell, "md5sum {files...}").read()? + "\n")?;
    for (name, text) in SCRIPTS {
        cmd!(shell, "install /dev/stdin DEBIAN/{name}").stdin(text).run()?;
    }
    let architecture = cmd!(shell, "dpkg --print-architecture").read()?;
    let size = cmd!(shell, "du --summarize --apparent-size -k usr").read()?;
    let size = size.split('\t').next().unwrap_or_default();
    let mut control = format!(
        "Package: rperf\nVersion: {VERSION}\nArchitecture: {architecture}\nMaintainer: {maintainer}\n\
         Installed-Size: {size}\nSection: devel\nPriority: optional\nDescription: {DESCRIPTION}\n"
    );
    // glibc's licence asks that its exact source can be found.
    let format = "--showformat=${source:Package} (= ${source:Version})";
    if let Ok(libc) = cmd!(shell, "dpkg-query --show {format} libc6-dev:{architecture}").read() {
        control += &format!("Built-Using: {libc}\n");
    }
    shell.write_file("DEBIAN/control", control)?;

    let deb = folder.join(format!("rperf_{VERSION}_{architecture}.deb"));
    let level = if is_release { "-z9" } else { "-z0" };
    cmd!(shell, "dpkg-deb --root-owner-group -Zxz {level} --build . {deb}")
        .env("SOURCE_DATE_EPOCH", time)
        .run()?;
    Ok(deb)
}
