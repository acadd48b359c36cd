//! Names what a memory access touched.

use super::{MappedFile, Mapping};
use crate::profile::{ModuleInfo, Name, UNKNOWN};

#[derive(PartialEq, Eq, Hash)]
pub struct DataName {
    pub object: String,
    /// A variable and an offset in it, or else the address.
    pub symbol: String,
}

/// How many mappings may lie between a file's code and its variables.
const NEIGHBOURS: usize = 6;

/// `mappings` are the process's, in order. `mapped` is what lies at `address`.
pub fn name(address: u64, mappings: &[Mapping], mapped: Option<&MappedFile>) -> DataName {
    let below = &mappings[..mappings.partition_point(|mapping| mapping.start <= address)];
    let mut near = below.iter().rev().take(NEIGHBOURS);
    let (file, symbol) = near
        .find_map(|mapping| Some((Some(&*mapping.file), variable(mapping, address)?)))
        .unwrap_or_else(|| (mapped, format!("{address:#018x}")));
    let object = match file {
        None => UNKNOWN.to_owned(),
        Some(file) if file.path.as_os_str().is_empty() => "anon".to_owned(),
        Some(file) => ModuleInfo::file(&file.path, "").name,
    };
    DataName { object, symbol }
}

/// Zeroed variables lie in no mapping of their file, so the mapping of its code says where they are.
fn variable(mapping: &Mapping, address: u64) -> Option<String> {
    let module = mapping.file.module.get()?;
    let file = module.file.as_ref()?.elf();
    let segment = file.segments.iter().find(|segment| segment.is_code)?;
    let start = mapping.start.checked_add(segment.offset.checked_sub(mapping.file_offset)?)?;
    start.checked_add(segment.size).filter(|&end| end <= mapping.end)?;
    let own_address = segment.address.wrapping_add(address.wrapping_sub(start));
    let (name, offset) = module.variables().find(file, own_address)?;
    Some(format!("{}+{offset:#x}", Name::new(&name).demangled()))
}
