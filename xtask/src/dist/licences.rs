//! The notices that must go with a binary that holds other people's code.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

const RULE: &str =
    "--------------------------------------------------------------------------------";
const APACHE_ENDING: &str = "END OF TERMS AND CONDITIONS";
const APACHE: &str = "Apache-2.0: see LICENSE-APACHE, or /usr/share/common-licenses/Apache-2.0.";

const PREFACE: &str = "\
rperf is under the MIT licence below or Apache-2.0, at your option. Its BPF
programs are under that MIT licence or GPL-2.0: /usr/share/common-licenses/GPL-2.

The binary is linked statically with:

- The GNU C Library, Copyright Free Software Foundation, Inc. and others, under
  the GNU Lesser General Public License, version 2.1 or later:
  /usr/share/common-licenses/LGPL-2.1. Its source is at https://www.gnu.org/software/libc/.
  To link rperf with another version, run `cargo xtask dist` in rperf's source.
- GCC's runtime library, under the GCC Runtime Library Exception.
- Rust's standard library, Copyright The Rust Project Contributors, under
  MIT OR Apache-2.0.
- These crates, whose notices follow:
";

pub fn copyright(shell: &Shell, target: &str) -> Result<String> {
    let tree = cmd!(shell, "cargo tree --locked --package rperf --target {target} --prefix none");
    let tree = tree.args(["--edges", "normal,no-proc-macro"]).read()?;
    let linked: BTreeSet<Vec<&str>> =
        tree.lines().map(|line| line.split(' ').take(2).collect()).collect();
    let mut text = format!("{PREFACE}\n");
    let mut holders = BTreeMap::<String, BTreeSet<String>>::new();
    for package in super::packages(shell, target)? {
        let [name, version] =
            ["name", "version"].map(|key| package[key].as_str().unwrap_or_default());
        if !linked.contains(&vec![name, &format!("v{version}")]) {
            continue;
        }
        let licence =
            package["license"].as_str().with_context(|| format!("{name} has no licence"))?;
        text += &format!("  {name} {version}: {licence}\n");
        let mut notices = notices(shell, super::folder_of(&package))?;
        if notices.is_empty() {
            let source = package["repository"].as_str().unwrap_or("its source");
            let authors = package["authors"].as_array().into_iter().flatten();
            let authors: String =
                authors.flat_map(|it| Some(format!("{}, ", it.as_str()?))).collect();
            notices.push(format!("Copyright {authors}its contributors. Under {licence}: {source}"));
        }
        notices
            .into_iter()
            .for_each(|it| _ = holders.entry(it).or_default().insert(name.to_owned()));
    }
    for (notice, crates) in holders {
        let crates = Vec::from_iter(crates).join("\n");
        text += &format!("\n{RULE}\n{crates}\n{RULE}\n{notice}\n");
    }
    Ok(text)
}

/// Those of a crate, and of any C library in a folder of it. Debian wants Apache's only named.
fn notices(shell: &Shell, folder: &Path) -> Result<Vec<String>> {
    let mut paths = shell.read_dir(folder)?;
    for inner in paths.clone().iter().filter(|path| path.is_dir()) {
        paths.extend(shell.read_dir(inner)?);
    }
    let is_notice = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        ["LICENSE", "LICENCE", "COPYRIGHT", "NOTICE"].iter().any(|start| name.starts_with(start))
    };
    let mut notices = Vec::new();
    for path in paths.iter().filter(|path| path.is_file() && is_notice(path)) {
        let text = shell.read_file(path)?.replace('\r', "");
        let is_apache =
            text.trim_start().starts_with("Apache License") && text.contains(APACHE_ENDING);
        notices.push(if is_apache { APACHE } else { text.trim() }.to_owned());
    }
    Ok(notices)
}
