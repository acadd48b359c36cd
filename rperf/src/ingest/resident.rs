//! The files that a process can never unload: its program, and the libraries that it links to.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::Endian;
use object::elf::{DT_NEEDED, SHT_DYNAMIC};

use super::{AddressSpace, Host, Ingest, Mapping, MappingOwner};
use crate::binaries::VDSO;
use crate::perf::TaskId;
use crate::symbols::Elf;

/// More libraries than any program links to. Each costs a pass over the mappings.
const MAX_LIBRARIES: usize = 512;

/// The names in a file's `DT_NEEDED` entries.
fn needed(elf: &Elf) -> Option<Vec<String>> {
    let dynamic = elf.section_of_kind(SHT_DYNAMIC).filter(|_| elf.is_64_bit)?;
    let strings = elf.sections.get(dynamic.link as usize)?;
    let entries = elf.contents.read(dynamic.offset, dynamic.size.min(16 * MAX_LIBRARIES as u64))?;
    let name = |&[tag, offset]: &[[u8; 8]; 2]| {
        let is_needed = elf.endian.read_i64(tag) == DT_NEEDED;
        let start =
            strings.offset.checked_add(elf.endian.read_u64(offset)).filter(|_| is_needed)?;
        elf.contents.read_name(start, strings.offset.saturating_add(strings.size))
    };
    Some(entries.as_chunks().0.as_chunks().0.iter().filter_map(name).collect())
}

/// `libz.so.1` is a link to `libz.so.1.2.13`.
fn is_library(mapping: &Mapping, name: &str) -> bool {
    let file = mapping.file.path.file_name().unwrap_or_default().as_bytes();
    matches!(file.strip_prefix(name.as_bytes()), Some([] | [b'.' | b' ', ..]))
}

impl<H: Host> Ingest<H> {
    pub(super) fn resident_files<'a>(
        &mut self,
        space: &'a AddressSpace,
        owner: MappingOwner,
    ) -> &'a [PathBuf] {
        space.resident.get_or_init(|| {
            let (mut found, mut next) = (Vec::from_iter(space.program()), 0);
            while let Some(&mapping) = found.get(next).filter(|_| next < MAX_LIBRARIES) {
                let open = || self.host.open(mapping, owner, &self.modules);
                let file = mapping.file.module.get_or_init(open).file.as_ref();
                for name in file.and_then(|file| needed(file.elf())).unwrap_or_default() {
                    if !found.iter().any(|known| is_library(known, &name)) {
                        found.extend(space.mappings().iter().find(|it| is_library(it, &name)));
                    }
                }
                next += 1;
            }
            found.iter().map(|mapping| mapping.file.path.clone()).chain([VDSO.into()]).collect()
        })
    }

    /// Whether a new mapping only moves code onto huge pages. Programs do that by copying their
    /// code to fresh memory at its own address, where its file goes on describing it.
    pub(super) fn is_copy_of_code(&mut self, id: TaskId, new: &Mapping) -> bool {
        if !new.file.is_memory() {
            return false;
        }
        let image = self.processes.at(id.pid, new.since);
        let holds_it = |old: &&Mapping| !old.file.is_memory() && new.end <= old.end;
        let Some(old) = image.space.find(new.start).filter(holds_it).cloned() else { return false };
        let owner = MappingOwner { id, time: new.since, ancestors: image.ancestors };
        let space = image.space.clone();
        self.resident_files(&space, owner).contains(&old.file.path)
            && old.file.module.get().is_some_and(|module| module.file.is_some())
    }
}
