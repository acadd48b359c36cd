//! The compiled BPF object: its shared maps, and instances of its programs.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use aya_obj::btf::BtfFeatures;
use aya_obj::generated::{bpf_insn, bpf_prog_type};
use aya_obj::{EbpfSectionKind, Object, ProgramSection};
use rperf_common::config::{Config, SETTING_MARK};
use rustix::param::page_size;

use crate::sys::{bpf, explain};

/// The ELF parser needs its input aligned.
#[repr(align(8))]
struct Aligned<T: ?Sized>(T);

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../../../bpf/rperf.bpf.o"));
/// The same programs, which also tell through aya-log what they see.
static LOGGED: &Aligned<[u8]> = &Aligned(*include_bytes!("../../../bpf/logged.bpf.o"));

/// The number of entries and the size of each, for a map that is sized at run time.
#[derive(Clone, Copy)]
pub struct MapSize {
    pub name: &'static str,
    pub entries: usize,
    pub value_bytes: usize,
}

pub struct BpfObject {
    object: Object,
    maps: HashMap<String, OwnedFd>,
}

impl BpfObject {
    /// Creates the maps that all instances share.
    pub fn open(sizes: &[MapSize], is_logged: bool) -> Result<Self> {
        let bytes = if is_logged { &LOGGED.0 } else { &OBJECT.0 };
        let object = Object::parse(bytes).context("the built-in BPF object is damaged")?;
        let mut opened = Self { object, maps: HashMap::new() };
        opened.resize(sizes)?;
        Ok(opened)
    }

    /// Creates these maps anew, for the instances that are loaded from now on.
    pub fn resize(&mut self, sizes: &[MapSize]) -> Result<()> {
        let maps = self.object.maps.iter_mut();
        for (name, map) in maps.filter(|(_, map)| map.section_kind() != EbpfSectionKind::Rodata) {
            match sizes.iter().find(|size| size.name == name) {
                Some(size) => {
                    map.set_max_entries(size.entries as u32);
                    map.set_value_size(size.value_bytes as u32);
                }
                None if self.maps.contains_key(name) => continue,
                None if name == "DOORBELL" => map.set_max_entries(page_size() as u32),
                None => {}
            }
            // aya-log finds its ring by name.
            let own_name = format!("rperf_{}", name.to_lowercase());
            let created = bpf::create_map(if name == "AYA_LOGS" { name } else { &own_name }, map);
            let created = created.map_err(|error| explain::bpf("create a BPF map", &error))?;
            self.maps.insert(name.clone(), created);
        }
        Ok(())
    }

    pub fn map(&self, name: &str) -> BorrowedFd<'_> {
        self.maps[name].as_fd()
    }

    pub fn map_bytes(&self) -> usize {
        let maps = self.maps.keys().map(|name| &self.object.maps[name]);
        let values = maps.map(|map| map.max_entries() as usize * map.value_size().max(1) as usize);
        values.map(|bytes| page_size() + bytes.next_multiple_of(page_size())).sum()
    }

    /// Loads one instance of a program, with its own constants.
    pub fn load(&self, program: &str, config: &Config) -> Result<OwnedFd> {
        let mut object = self.object.clone();
        object
            .functions
            .values_mut()
            .for_each(|function| write_settings(&mut function.instructions, config));
        let features = BtfFeatures::new(true, true, true, false, true, true, true, true);
        let btf = object.fixup_and_sanitize_btf(&features)?.map(|btf| btf.to_bytes());
        let definitions = std::mem::take(&mut object.maps);
        let mut constants = HashMap::new();
        let failed = |error: io::Error| explain::bpf("load the BPF program", &error);
        for (name, map) in definitions.iter().filter(|(name, _)| !self.maps.contains_key(*name)) {
            constants.insert(name, bpf::create_constants("rperf_constants", map).map_err(failed)?);
        }
        let fd = |name| self.maps.get(name).unwrap_or_else(|| &constants[name]).as_raw_fd();
        let code_sections = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(
            definitions.iter().map(|(name, map)| (name.as_str(), fd(name), map)),
            &code_sections,
        )?;
        object.relocate_calls(&code_sections)?;
        let program = &object.programs[program];
        let kind = match program.section {
            ProgramSection::PerfEvent => bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT,
            _ => bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT,
        };
        let function = &object.functions[&program.function_key()];
        // The kernel wants types only for a program that has callbacks.
        let btf = btf
            .filter(|_| function.func_info.len() > 1)
            .map(|btf| bpf::load_btf(&btf))
            .transpose()
            .map_err(failed)?;
        bpf::load_program(kind, function, &program.license, btf.as_ref().map(AsFd::as_fd))
            .map_err(failed)
    }
}

/// Replaces each placeholder, a 64-bit immediate that spans two instructions, by its setting.
fn write_settings(code: &mut [bpf_insn], config: &Config) {
    const LOAD_IMMEDIATE: u8 = 0x18;
    let settings: &[u64] = bytemuck::cast_slice(std::slice::from_ref(config));
    for at in 1..code.len() {
        if code[at - 1].code == LOAD_IMMEDIATE && code[at].imm == SETTING_MARK {
            let value = settings[code[at - 1].imm as usize / 8];
            (code[at - 1].imm, code[at].imm) = (value as i32, (value >> 32) as i32);
        }
    }
}
