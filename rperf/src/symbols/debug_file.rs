//! Finds the symbols and DWARF that were moved out of a file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::Reader;
use object::Endian;

use super::unpack::unpack;
use super::{Contents, Elf, Root, hexadecimal};

const DEBUG_FOLDER: &str = "/usr/lib/debug";
const MAX_CHECKSUM_BYTES: u64 = 64 << 20;
const MAX_MINI_DEBUG_INFO_BYTES: u64 = 64 << 20;
/// Room for the dictionary of `xz -9`.
const MAX_XZ_MEMORY_KIB: u32 = 80 * 1024;

/// The files besides a program that describe it.
#[derive(Clone, Default)]
pub struct DebugFiles {
    pub separate: Option<Arc<Elf>>,
    /// The DWARF that dwz has made several programs share.
    pub supplement: Option<Arc<Elf>>,
    /// Split DWARF has a file for each unit, so those are only opened when they are sampled.
    pub split: Option<Arc<DebugSearch>>,
}

impl DebugFiles {
    /// `by_id` is asked for what the roots lack, by [debug id](Elf::debug_id).
    pub fn find(
        program: &Elf,
        path: &Path,
        roots: impl FnOnce() -> Vec<Root>,
        by_id: impl Fn(&str) -> Option<Elf>,
    ) -> Self {
        let is_stripped = !program.has_symtab() || !program.has_dwarf();
        if !is_stripped && supplement_link(program).is_none() && !may_be_split(program) {
            return Self::default();
        }
        let owner = program.contents.metadata().map(|file| file.uid());
        let search = DebugSearch { roots: roots(), path: path.to_owned(), owner };
        let mut separate = is_stripped.then(|| search.separate(program)).flatten();
        if is_stripped && !separate.as_ref().is_some_and(Elf::has_dwarf) {
            let adds = |debug: &Elf| debug.has_dwarf() || separate.is_none();
            separate = by_id(&program.build_id).filter(adds).or(separate);
        }
        let dwarf = [program].into_iter().chain(&separate).find(|elf| elf.has_dwarf());
        let supplement = dwarf
            .and_then(supplement_link)
            .and_then(|(link, id)| search.supplement(&link, &id).or_else(|| by_id(&id)));
        Self {
            split: dwarf.is_some_and(may_be_split).then(|| Arc::new(search)),
            separate: separate.map(Arc::new),
            supplement: supplement.map(Arc::new),
        }
    }
}

/// Split units keep their addresses in the program, so this section is there if they are.
fn may_be_split(elf: &Elf) -> bool {
    elf.debug_section(".debug_addr").is_some()
}

/// The file systems in which the debug files of the program at `path` are looked for.
pub struct DebugSearch {
    roots: Vec<Root>,
    path: PathBuf,
    /// The program's.
    owner: Option<u32>,
}

impl DebugSearch {
    /// Each of the files at these paths, in each root, that may describe the program.
    fn open(&self, paths: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = Contents> {
        let files = paths
            .into_iter()
            .flat_map(|path| self.roots.iter().filter_map(move |root| root.open(&path).ok()));
        files.filter_map(|file| Contents::new(file).ok()).filter(|debug| self.may_describe(debug))
    }

    /// A program's owner chooses where its links lead. That must not be to the names in another
    /// user's private file, and nobody else may choose the names of a program.
    fn may_describe(&self, debug: &Contents) -> bool {
        let Some(debug) = debug.metadata() else { return false };
        match debug.uid() {
            owner if Some(owner) == self.owner => true,
            0 => debug.mode() & libc::S_IROTH != 0,
            owner => owner == rustix::process::geteuid().as_raw(),
        }
    }

    /// `name` in the folders that gdb tries, and at the top of a root, for a flat `--symfs`.
    fn near(&self, name: &Path) -> [PathBuf; 4] {
        let folder = self.path.parent().unwrap_or(Path::new("/"));
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        [folder, &folder.join(".debug"), &mirrored, Path::new("/")].map(|folder| folder.join(name))
    }

    /// By build id, or else by debug link.
    fn separate(&self, program: &Elf) -> Option<Elf> {
        let is_same_build = |debug: &Elf| debug.build_id == program.build_id;
        let by_id = self.open(build_id_path(&program.build_id, "debug"));
        by_id.filter_map(Elf::parse).find(is_same_build).or_else(|| {
            let (name, checksum) = debug_link(program)?;
            // A build id does not cover names, so the checksum is compared too where that is quick.
            let matches = |debug: &Elf| match debug.contents.size() {
                ..=MAX_CHECKSUM_BYTES => crc32(&debug.contents) == checksum,
                _ => !program.build_id.is_empty(),
            };
            self.open(self.near(&name)).filter_map(Elf::parse).filter(is_same_build).find(matches)
        })
    }

    /// A relative link counts from the debug file, which is in one of the folders near the program.
    fn supplement(&self, link: &Path, id: &str) -> Option<Elf> {
        let moved = link.file_name().into_iter().flat_map(|name| self.near(name.as_ref()));
        let paths = self.near(link).into_iter().chain(build_id_path(id, "debug")).chain(moved);
        self.open(paths).filter_map(Elf::parse).find(|shared| shared.debug_id() == id)
    }

    /// The files that may be the program's DWARF package. The ids of its units will tell.
    pub fn packages(&self, build_id: &str) -> impl Iterator<Item = Elf> {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let names = ["dwp", "debug.dwp"].map(|suffix| format!("{name}.{suffix}"));
        let near = names.into_iter().flat_map(|name| self.near(name.as_ref()));
        self.open(near.chain(build_id_path(build_id, "dwp"))).filter_map(Elf::parse)
    }

    /// The files that may be a unit's `.dwo`: where it was compiled, or moved with the program.
    pub fn split_units(&self, compiled_in: &Path, name: &Path) -> impl Iterator<Item = Contents> {
        let moved = name.file_name().map(|name| self.near(name.as_ref())).into_iter().flatten();
        self.open([compiled_in.join(name), self.path.with_file_name(name)].into_iter().chain(moved))
    }
}

/// Where distributions put a file of this build.
pub fn build_id_path(build_id: &str, suffix: &str) -> Option<PathBuf> {
    let (folder, file) = build_id.split_at_checked(2)?;
    Some(format!("{DEBUG_FOLDER}/.build-id/{folder}/{file}.{suffix}").into())
}

/// The path that a section starts with, and what follows its NUL.
fn split_path(bytes: &[u8]) -> Option<(&Path, &[u8])> {
    let end = memchr::memchr(0, bytes)?;
    Some((Path::new(OsStr::from_bytes(&bytes[..end])), &bytes[end + 1..]))
}

fn debug_link(elf: &Elf) -> Option<(PathBuf, u32)> {
    let link = elf.section_bytes(".gnu_debuglink")?;
    let (path, rest) = split_path(&link)?;
    Some((path.file_name()?.into(), elf.endian.read_u32(*rest.last_chunk()?)))
}

/// The path and debug id of a file's supplement, from GNU's section or from DWARF 5's.
fn supplement_link(elf: &Elf) -> Option<(PathBuf, String)> {
    let link = match elf.section_bytes(".gnu_debugaltlink") {
        Some(link) => split_path(&link).map(|(path, id)| (path.into(), hexadecimal(id))),
        None => debug_sup(elf, false),
    };
    link.filter(|(_, id)| !id.is_empty())
}

/// The path and checksum in `.debug_sup`. Both files have that section, and a flag tells which is which.
fn debug_sup(elf: &Elf, is_supplement: bool) -> Option<(PathBuf, String)> {
    let section = elf.unpacked_section(".debug_sup")?;
    let ([_, _, flag], rest) = section.split_first_chunk()?;
    let (path, rest) = split_path(rest).filter(|_| (*flag != 0) == is_supplement)?;
    let mut rest = gimli::EndianSlice::new(rest, gimli::LittleEndian);
    let length = rest.read_uleb128().ok()?;
    Some((path.into(), hexadecimal(rest.get(..length as usize)?)))
}

impl Elf {
    /// By what other files refer to this one: its build id, or a DWARF 5 supplement's checksum.
    pub fn debug_id(&self) -> String {
        debug_sup(self, true).map_or_else(|| self.build_id.clone(), |(_, checksum)| checksum)
    }
}

fn crc32(contents: &Contents) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    contents.chunks(0, contents.size(), 256 * 1024).for_each(|chunk| hasher.update(&chunk));
    hasher.finalize()
}

/// MiniDebugInfo: a compressed ELF file inside the file, with the symbols that are not exported.
pub fn embedded(elf: &Elf) -> Option<Elf> {
    let packed = elf.section_bytes(".gnu_debugdata")?;
    let decoder = lzma_rust2::XzReader::new_mem_limit(&*packed, false, MAX_XZ_MEMORY_KIB);
    Elf::parse(unpack(decoder, packed.len(), MAX_MINI_DEBUG_INFO_BYTES)?.into())
}
