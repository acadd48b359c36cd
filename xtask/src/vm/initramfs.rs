//! Packs a guest's whole file system, in the layout that `tests/guest/init.rs` expects.

use std::fs::{self, File};
use std::io::Cursor;
use std::path::Path;

use anyhow::Result;
use cpio::NewcBuilder;
use xshell::{Shell, cmd};

use super::cross::Programs;
use super::debian::Kernel;

/// In the order of loading: overlayfs for containers, and a hash whose work is done in a module.
const MODULES: &[&str] =
    &["fs/overlayfs/overlay", "crypto/af_alg", "crypto/algif_hash", "crypto/wp512"];

/// `filters` has a filter on test names in each line.
pub fn pack(
    shell: &Shell,
    archive: &Path,
    programs: &Programs,
    kernel: &Kernel,
    filters: &str,
) -> Result<()> {
    let entry = |name: &str, kind: u32, bytes: Vec<u8>| {
        (NewcBuilder::new(name).mode(kind | 0o755), Cursor::new(bytes))
    };
    let mut entries = vec![
        entry("init", libc::S_IFREG, fs::read(&programs.init)?),
        entry("rperf", libc::S_IFREG, fs::read(&programs.rperf)?),
        entry("e2e", libc::S_IFREG, fs::read(&programs.tests)?),
        entry("filters", libc::S_IFREG, filters.into()),
        entry("modules", libc::S_IFDIR, Vec::new()),
    ];
    for (order, module) in MODULES.iter().enumerate() {
        let plain = kernel.modules.join(module).with_extension("ko");
        let bytes = if plain.exists() {
            fs::read(plain)?
        } else {
            cmd!(shell, "xz --decompress --stdout {plain}.xz").output()?.stdout
        };
        entries.push(entry(&format!("modules/{order:02}"), libc::S_IFREG, bytes));
    }
    cpio::write_cpio(entries.into_iter(), File::create(archive)?)?;
    Ok(())
}
