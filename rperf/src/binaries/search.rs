//! The one search for the file that ran. It never gives another build.

use std::path::Path;
use std::rc::Rc;

use super::store::{is_build_id, parse};
use super::{Store, VDSO, is_same_build, own_vdso};
use crate::profile::{Dso, Id, Profile};
use crate::symbols::{Elf, FileSymbols, build_id_path, is_stamp, stamp_of_contents};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// A debug file alone will do.
    Names,
    /// Instructions or unwind tables too.
    Code,
}

#[derive(Clone)]
pub struct Found {
    pub symbols: Rc<FileSymbols>,
    /// It is from a cache, so its owner need not be the one who made it.
    pub is_copy: bool,
    /// Only the user says that it is the file that ran.
    pub is_unproven: bool,
}

impl Found {
    pub fn new(symbols: FileSymbols) -> Self {
        Self { symbols: symbols.into(), is_copy: false, is_unproven: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Absent,
    OtherBuild,
    OnlyDebugFile,
    /// It has a stamp in place of a build id, and no file has that stamp.
    Changed,
    NoBuildId,
    NotGnuBuildId,
}

impl Missing {
    /// The cause and the remedy.
    pub fn explain(self, path: &Path, build_id: &str) -> String {
        let name = path.file_name().unwrap_or_default().display();
        let (build, copy) = (format!("build {build_id}"), format!("the file that ran, as {name}"));
        let (cause, wanted) = match self {
            Self::Absent => ("is not on this machine", build),
            Self::OtherBuild => ("is no longer the build that ran", build),
            Self::OnlyDebugFile => ("holds only debug information", build),
            Self::Changed => ("is missing or has changed", copy),
            Self::NoBuildId => {
                ("was recorded without a build id, so nothing shows that it is unchanged", copy)
            }
            Self::NotGnuBuildId => {
                return format!("the profile's build id for {name} is not a GNU one");
            }
        };
        format!("{} {cause}; give --symfs a folder that has {wanted}", path.display())
    }
}

impl Store {
    /// The file that was at `path`, with its debug files. `identity` is its build id, its stamp, or
    /// empty.
    pub fn find(&self, path: &Path, identity: &str, need: Need) -> Result<Found, Missing> {
        if identity.is_empty() || is_stamp(identity) {
            self.by_stamp(path, identity)
        } else if is_build_id(identity) {
            self.by_build_id(path, identity, need)
        } else {
            Err(Missing::NotGnuBuildId)
        }
    }

    fn by_build_id(&self, path: &Path, build_id: &str, need: Need) -> Result<Found, Missing> {
        let is_wanted = |elf: &Elf| is_same_build(build_id, &elf.build_id);
        let vdso = (path == VDSO).then(own_vdso).flatten();
        if let Some(vdso) = vdso.filter(|vdso| is_wanted(vdso.elf())) {
            return Ok(Found::new(vdso));
        }
        let found = |elf, is_copy| Found { is_copy, ..Found::new(self.symbols(elf, path)) };
        let in_place = self.in_place(path).map(|file| (file, false));
        let copies = self.copies(path, build_id).map(|file| (file, true));
        let renamed = self.renamed(build_id).map(|file| (file, false));
        let mut missing = Missing::Absent;
        for (file, is_copy) in in_place.chain(copies).chain(renamed) {
            match parse(file).filter(is_wanted) {
                Some(elf) if elf.has_code() => return Ok(found(elf, is_copy)),
                Some(_) => missing = Missing::OnlyDebugFile,
                None => missing = Missing::OtherBuild,
            }
        }
        let served = || self.debuginfod.as_ref()?.executable(build_id, &name_of(path));
        let installed = || {
            let path = build_id_path(build_id, "debug")?;
            self.roots().iter().filter_map(|root| parse(root.open(&path).ok()?)).find(is_wanted)
        };
        let debug_file = || installed().or_else(|| self.debug_file(path, build_id));
        let elf = match need {
            Need::Names => debug_file().or_else(served),
            // The debug file of a program that was never stripped is that program.
            Need::Code => served().or_else(|| debug_file().filter(Elf::has_code)),
        };
        elf.map(|elf| found(elf, true)).ok_or(missing)
    }

    /// Without a build id, the file must be untouched, or else be a copy that the user vouches for.
    fn by_stamp(&self, path: &Path, stamp: &str) -> Result<Found, Missing> {
        let in_place = is_stamp(stamp).then(|| self.in_place(path)).into_iter().flatten();
        if let Some(elf) = in_place.filter_map(parse).find(|elf| elf.identity() == stamp) {
            return Ok(Found::new(self.symbols(elf, path)));
        }
        let paths = [path, path.file_name().unwrap_or_default().as_ref()];
        let mut given = paths.into_iter().filter_map(|path| parse(self.in_symfs(path)?));
        let contents = stamp_of_contents(stamp);
        let is_copy =
            |elf: &Elf| stamp.is_empty() || stamp_of_contents(&elf.identity()) == contents;
        let missing = if stamp.is_empty() { Missing::NoBuildId } else { Missing::Changed };
        let elf = given.find(is_copy).ok_or(missing)?;
        Ok(Found { is_unproven: true, ..Found::new(self.symbols(elf, path)) })
    }

    /// The names in a file that was at `path`, with those of its debug files.
    pub fn symbols(&self, elf: Elf, path: &Path) -> FileSymbols {
        FileSymbols::with_fallback(elf, path, || self.roots(), |id| self.debug_file(path, id))
    }

    /// The fullest debug file of this debug id. A server is only asked if none here has DWARF.
    fn debug_file(&self, path: &Path, id: &str) -> Option<Elf> {
        let candidates = is_build_id(id).then(|| self.debug_candidates(path, id))?;
        let mut with_symtab = None;
        for elf in candidates.filter_map(parse).filter(|elf| is_same_build(id, &elf.debug_id())) {
            if elf.has_dwarf() || elf.debug_section(".debug_str").is_some() {
                return Some(elf);
            }
            with_symtab = with_symtab.or(Some(elf).filter(Elf::has_symtab));
        }
        let served = self.debuginfod.as_ref().and_then(|it| it.debug_file(id, &name_of(path)));
        served.or(with_symtab)
    }

    pub(super) fn find_dso(&self, profile: &Profile, dso: Id<Dso>) -> Result<Found, Missing> {
        let Dso { path, build_id, .. } = profile.dsos[dso];
        self.find(profile.names[path].raw().as_ref(), profile.names[build_id].raw(), Need::Names)
    }

    /// Holds the DWARF of those of a profile's files that are known to be the same build.
    pub fn open_dwarf(&self, profile: &Profile) {
        let files = profile.dsos.iter().filter(|(_, dso)| !dso.is_kernel);
        for (dso, _) in
            files.filter(|_| !profile.layout.lacks_instructions || profile.layout.has_ranges)
        {
            let found = self.find_dso(profile, dso).ok().filter(|found| !found.is_unproven);
            if let Some(dwarf) = found.as_ref().and_then(|found| found.symbols.dwarf()) {
                self.held.hold_dwarf(profile, dso, dwarf);
            }
        }
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().escape_debug().collect()
}
