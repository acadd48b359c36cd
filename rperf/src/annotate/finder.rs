//! Finds the file that ran, and never another build of it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{File, Gap, SourcePaths, Syntax};
use crate::binaries::{Found, HeldFiles, Missing, Need, Store, is_same_build, parse_elf};
use crate::profile::{Name, Profile};
use crate::symbols::{Elf, FileSymbols, open_regular};

/// Where code and its source are looked for, and how it is written.
pub struct Finder {
    pub store: Store,
    pub vmlinux: Option<PathBuf>,
    pub sources: SourcePaths,
    pub syntax: Syntax,
}

impl From<Store> for Finder {
    fn from(store: Store) -> Self {
        let symfs = store.symfs().map(Path::to_owned);
        let sources = SourcePaths { symfs, ..SourcePaths::default() };
        Self { store, vmlinux: None, sources, syntax: Syntax::default() }
    }
}

impl Finder {
    /// For a run on this machine, which has these files open.
    pub fn with_held(held: &HeldFiles) -> anyhow::Result<Self> {
        let mut store = Store::new(None, SystemTime::now())?;
        store.held = held.clone();
        Ok(store.into())
    }

    /// The cause and remedy, if the file that ran is not at hand.
    pub fn why_missing(&self, file: &File, profile: &Profile) -> Option<String> {
        match self.find(file, profile) {
            Err(Gap::Missing(why)) => Some(why),
            _ => None,
        }
    }

    /// The file's functions, sampled or not, whose raw names hold this text.
    pub fn names_with(&self, text: &str, file: &File, profile: &Profile) -> Vec<Name> {
        let names = self.find(file, profile).map(|found| found.symbols.names_with(text));
        names.iter().flatten().map(|name| Name::new(name)).collect()
    }

    pub(super) fn find(&self, file: &File, profile: &Profile) -> Result<Found, Gap> {
        let File { name, build_id, .. } = file;
        let path = Path::new(&file.path);
        if file.is_kernel {
            return self.kernel(file);
        }
        let held = file.id_in(profile).and_then(|dso| self.store.held.binary(profile, dso));
        let held = held.map(|binary| FileSymbols::of_binary(&binary, path));
        if let Some(symbols) = held.filter(|symbols| symbols.elf().contents.is_readable()) {
            return Ok(Found::new(symbols));
        }
        if name.starts_with("[JIT]") || name.starts_with("perf-") && name.ends_with(".map") {
            return Err(Gap::Inherent("the instructions of generated code are not kept".into()));
        }
        self.store.find(path, build_id, Need::Code).map_err(|missing| match missing {
            Missing::NoBuildId if file.path.starts_with('[') => {
                Gap::Inherent(format!("the code of {name} is in no file"))
            }
            _ => Gap::Missing(missing.explain(path, build_id)),
        })
    }

    fn kernel(&self, file: &File) -> Result<Found, Gap> {
        let inherent = |why: &str| Gap::Inherent(why.to_owned());
        let build_id = file.gnu_build_id();
        if !file.name.starts_with("[kernel") {
            return Err(inherent(
                "the code of modules and BPF programs is complete only in memory",
            ));
        }
        if build_id.is_empty() {
            return Err(inherent(
                "the profile has no build id by which to know the kernel's vmlinux",
            ));
        }
        if let Some(path) = &self.vmlinux {
            let elf = open_regular(path).ok().and_then(parse_elf);
            let elf = elf.filter(|elf| is_same_build(build_id, &elf.build_id));
            let elf = elf.ok_or(Gap::Missing(format!(
                "-k {} is not the vmlinux of build {build_id}",
                path.display()
            )))?;
            return Ok(Found::new(self.store.symbols(elf, path)));
        }
        let path = Path::new(&file.path);
        let elf = self.store.any_vmlinux(path, build_id);
        let elf = elf.filter(Elf::has_code).ok_or(Gap::Inherent(format!(
            "there is no vmlinux of build {build_id} here; install the kernel's debug package"
        )))?;
        Ok(Found::new(self.store.symbols(elf, path)))
    }
}
