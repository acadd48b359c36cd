//! Finds the symbols that were stripped from a file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::Endian;

use super::unpack::unpack;
use super::{Contents, Elf, Root};

const DEBUG_FOLDER: &str = "/usr/lib/debug";
const MAX_CHECKSUM_BYTES: u64 = 64 << 20;
const MAX_MINI_DEBUG_INFO_BYTES: u64 = 64 << 20;
/// Room for the dictionary of `xz -9`.
const MAX_XZ_MEMORY_KIB: u32 = 80 * 1024;

/// The separate debug file of the file at `path`, by build id or by debug link.
pub fn separate(elf: &Elf, path: &Path, roots: &[Root]) -> Option<Elf> {
    let open = |candidate: &Path, accept: &dyn Fn(&Elf) -> bool| {
        let found = roots
            .iter()
            .filter_map(|root| Contents::new(root.open(candidate).ok()?).ok())
            .filter(|debug| may_describe(debug, &elf.contents))
            .filter_map(Elf::parse);
        found.filter(|debug| debug.build_id == elf.build_id).find(accept)
    };
    let by_build_id = || {
        let (folder, file) = elf.build_id.split_at_checked(2)?;
        open(Path::new(&format!("{DEBUG_FOLDER}/.build-id/{folder}/{file}.debug")), &|_| true)
    };
    by_build_id().or_else(|| {
        let (name, checksum) = debug_link(elf)?;
        // A build id does not cover names, so the checksum is compared too where that is quick.
        let matches = |debug: &Elf| match debug.contents.size() {
            ..=MAX_CHECKSUM_BYTES => crc32(&debug.contents) == checksum,
            _ => !elf.build_id.is_empty(),
        };
        let folder = path.parent()?;
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        [folder.to_owned(), folder.join(".debug"), mirrored]
            .iter()
            .find_map(|folder| open(&folder.join(&name), &matches))
    })
}

/// A program's owner chooses where its debug link leads. That must not be to the names in another
/// user's private file, and nobody else may choose the names of a program.
fn may_describe(debug: &Contents, program: &Contents) -> bool {
    let Some(debug) = debug.metadata() else { return false };
    match debug.uid() {
        owner if program.metadata().is_some_and(|program| program.uid() == owner) => true,
        0 => debug.mode() & libc::S_IROTH != 0,
        owner => owner == rustix::process::geteuid().as_raw(),
    }
}

fn debug_link(elf: &Elf) -> Option<(PathBuf, u32)> {
    let link = elf.section_bytes(".gnu_debuglink")?;
    let name = Path::new(OsStr::from_bytes(link.split(|&byte| byte == 0).next()?)).file_name()?;
    Some((name.into(), elf.endian.read_u32(*link.last_chunk()?)))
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
