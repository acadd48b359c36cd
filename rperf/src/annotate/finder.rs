//! Finds the file that ran, and never another build of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use super::{File, Gap, SourcePaths, Syntax};
use crate::binaries::own_vdso;
use crate::binaries::{Store, has_code, is_same_build, parse_elf};
use crate::profile::{Name, Profile};
use crate::symbols::{Elf, FileSymbols, is_stamp, open_regular, stamp_of_contents};

/// Folders with an entry for each kernel, and what comes before its release in that name.
const KERNEL_FOLDERS: [(&str, &str); 4] = [
    ("boot", "vmlinux-"),
    ("usr/lib/debug/boot", "vmlinux-"),
    ("usr/lib/debug/lib/modules", ""),
    ("lib/modules", ""),
];

/// Where code and its source are looked for, and how it is written.
pub struct Finder {
    store: Store,
    pub vmlinux: Option<PathBuf>,
    pub sources: SourcePaths,
    pub syntax: Syntax,
}

#[derive(Clone)]
pub(super) struct Found {
    pub symbols: Rc<FileSymbols>,
    /// It is from perf's cache, so its owner need not be the one who made it.
    pub is_copy: bool,
    /// Only the user says that it is the file that ran.
    pub is_unproven: bool,
}

impl Found {
    fn new(symbols: impl Into<Rc<FileSymbols>>) -> Self {
        Self { symbols: symbols.into(), is_copy: false, is_unproven: false }
    }
}

impl Finder {
    pub fn new(symfs: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self {
            store: Store::new(symfs, SystemTime::now())?,
            vmlinux: None,
            sources: SourcePaths { symfs: symfs.map(Path::to_owned), ..SourcePaths::default() },
            syntax: Syntax::default(),
        })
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
        if !is_stamp(build_id) && !build_id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(Gap::Missing(format!(
                "the profile's build id for {name} is not a GNU one"
            )));
        }
        if file.is_kernel {
            return self.kernel(file);
        }
        let held = file.id_in(profile).and_then(|dso| profile.binaries.files.get(&dso));
        let held = held.map(|binary| FileSymbols::of_binary(binary, path));
        if let Some(symbols) = held.filter(|symbols| symbols.elf().contents.is_readable()) {
            return Ok(Found::new(symbols));
        }
        if name.starts_with("[JIT]") || name.starts_with("perf-") && name.ends_with(".map") {
            return Err(Gap::Inherent("the instructions of generated code are not kept".into()));
        }
        match self.store.stamped(path, build_id) {
            Some(elf) => Ok(Found::new(self.store.symbols(elf, path))),
            None if file.gnu_build_id().is_empty() => self.vouched_for(file),
            None => self.by_build_id(file),
        }
    }

    fn by_build_id(&self, file: &File) -> Result<Found, Gap> {
        let (path, build_id) = (Path::new(&file.path), file.build_id.as_str());
        let is_wanted = |elf: &Elf| is_same_build(build_id, &elf.build_id);
        let own = (file.path == "[vdso]").then(own_vdso).flatten();
        if let Some(vdso) = own
            && is_wanted(vdso.elf())
        {
            return Ok(Found::new(vdso));
        }
        let in_place = self.store.in_place(path).map(|found| (found, false));
        let copies = self.store.copies(path, build_id).map(|found| (found, true));
        let renamed = self.store.renamed(build_id).map(|found| (found, false));
        let mut why = "is not on this machine";
        for (found, is_copy) in in_place.chain(copies).chain(renamed) {
            match parse_elf(found).filter(is_wanted) {
                Some(elf) if has_code(&elf) => {
                    return Ok(Found { is_copy, ..Found::new(self.store.symbols(elf, path)) });
                }
                Some(_) => why = "holds only debug information",
                None => why = "is no longer the build that ran",
            }
        }
        Err(Gap::Missing(format!(
            "{} {why}; give --symfs a folder that has build {build_id}",
            file.path
        )))
    }

    fn vouched_for(&self, file: &File) -> Result<Found, Gap> {
        let path = Path::new(&file.path);
        if file.path.starts_with('[') {
            return Err(Gap::Inherent(format!("the code of {} is in no file", file.name)));
        }
        let places = [path, Path::new(&file.name)];
        let mut found = places.into_iter().filter_map(|it| parse_elf(self.store.in_symfs(it)?));
        let stamp = stamp_of_contents(&file.build_id);
        let elf = found.find(|elf| stamp.is_empty() || stamp_of_contents(&elf.identity()) == stamp);
        let why = match stamp {
            "" => "was recorded without a build id, so nothing shows that it is unchanged",
            _ => "is missing or has changed",
        };
        let elf = elf.ok_or_else(|| {
            Gap::Missing(format!(
                "{} {why}; give --symfs a folder that has the file that ran, as {}",
                file.path, file.name
            ))
        })?;
        Ok(Found { is_unproven: true, ..Found::new(self.store.symbols(elf, path)) })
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
        let roots = self.sources.symfs.as_deref().into_iter().chain([Path::new("/")]);
        let folders = roots.flat_map(|root| KERNEL_FOLDERS.map(|(it, lead)| (root.join(it), lead)));
        let releases = folders.flat_map(|(folder, lead)| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries.filter_map(move |it| Some(it.file_name().to_str()?.strip_prefix(lead)?.into()))
        });
        let path = Path::new(&file.path);
        let mut releases = releases.chain([String::new()]);
        let elf = releases.find_map(|release| self.store.vmlinux(path, build_id, &release));
        let elf = elf.filter(has_code).ok_or(Gap::Inherent(format!(
            "there is no vmlinux of build {build_id} here; install the kernel's debug package"
        )))?;
        Ok(Found::new(self.store.symbols(elf, path)))
    }
}
