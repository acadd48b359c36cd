//! Names come only from the very build that was recorded.

use std::fs;
use std::process::Command;

use object::Endianness;
use object::read::elf::ElfFile64;
use object::read::{Object, ObjectSegment, ObjectSymbol};
use perf_event_open_sys::bindings as abi;
use rperf::profile::Detail;
use tempfile::TempDir;

use crate::reading::{Reading, read_with};
use crate::writer::{KERNEL, KERNEL_START, USER, Writer, pair, text};

crate::trials![
    a_file_is_used_only_if_its_build_id_matches,
    a_caller_is_its_call_instruction,
    unnamed_code_does_not_hide_the_names_inside_it,
    calls_come_from_the_branch_stack_with_lbr_call_graphs,
    another_kernel_gets_no_names_and_keeps_no_addresses,
    a_kernel_is_named_from_the_cache_or_its_vmlinux,
    a_module_is_named_from_its_file,
];

pub const BUILD: [u8; 8] = [0xab; 8];
const CACHE_ENTRY: &str = ".debug/.build-id/ab/ababababababab000000000000000000000000";
pub const LOADED_AT: u64 = 0x7f00_0000_0000;
/// Three functions of 64 bytes each, one after another.
const SOURCE: &str = "
    .text
    .irp name, _text, inner, outer
    .globl \\name
    .type \\name, %function
    \\name: .fill 64
    .size \\name, 64
    .endr";

/// An ELF file, and the offset in it of its first function.
pub fn build(kind: &str) -> (Vec<u8>, u64) {
    build_from(SOURCE, kind)
}

fn build_from(source: &str, kind: &str) -> (Vec<u8>, u64) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("code.s"), format!("{source}\n")).unwrap();
    let mut gcc = Command::new("gcc");
    gcc.args([kind, "-nostdlib", "-Wl,--build-id=0xabababababababab", "code.s", "-o", "code"]);
    assert!(gcc.current_dir(&folder).status().unwrap().success());
    let bytes = fs::read(folder.path().join("code")).unwrap();
    let elf = ElfFile64::<Endianness>::parse(&*bytes).unwrap();
    let address = elf.symbol_by_name("_text").unwrap().address();
    let segment = elf.segments().filter(|segment| segment.address() <= address).last();
    let offset = segment.map_or(0, |it| address - it.address() + it.file_range().0);
    (bytes, offset)
}

fn read_beside(writer: &Writer, path: &str, contents: &[u8]) -> Reading {
    let symfs = TempDir::new().unwrap();
    let path = symfs.path().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
    read_with(&writer.file(), Detail::EVERYTHING, Some(symfs.path())).unwrap()
}

/// Maps the library so that its first function lies at [`LOADED_AT`].
pub fn with_library(offset: u64, build_id: &[u8]) -> Writer {
    let mut writer = Writer::new(&["e"]);
    let head = [pair(10, 10), LOADED_AT, 0x1000, offset];
    writer.timed(abi::PERF_RECORD_MMAP, USER, &head, &text("/opt/code.so"));
    writer.build_id(USER, "/opt/code.so", build_id);
    writer
}

fn a_file_is_used_only_if_its_build_id_matches() {
    let (library, offset) = build("-shared");
    let cached = format!("{CACHE_ENTRY}/elf");
    for (build_id, path, name, warning) in [
        (BUILD, "opt/code.so", "inner", None),
        (BUILD, &*cached, "inner", None),
        (BUILD, CACHE_ENTRY, "inner", None),
        ([0xcd; 8], "opt/code.so", "[unknown]", Some("it is no longer the build that ran")),
        (BUILD, "opt/other.so", "[unknown]", Some("it is not on this machine")),
    ] {
        let mut writer = with_library(offset, &build_id);
        writer.sample(10, LOADED_AT + 70).sample(10, LOADED_AT + 70);
        let reading = read_beside(&writer, path, &library);
        assert_eq!(reading.functions(), [name], "{path}");
        assert_eq!(reading.warnings.len(), usize::from(warning.is_some()));
        assert!(reading.warnings.iter().all(|line| line.contains(warning.unwrap())));
    }
}

fn unnamed_code_does_not_hide_the_names_inside_it() {
    let source = "
        .text
        .cfi_startproc
        .fill 64
        .type _text, %function
        _text: .fill 64
        .size _text, 64
        .cfi_endproc";
    let (library, offset) = build_from(source, "-shared");
    let mut writer = with_library(offset - 64, &BUILD);
    writer.sample(10, LOADED_AT).sample(10, LOADED_AT + 64);
    let mut functions = read_beside(&writer, "opt/code.so", &library).functions();
    functions.sort();
    assert_eq!(functions, ["_text".to_owned(), format!("code.so+{:#x}", offset - 64)]);
}

fn a_caller_is_its_call_instruction() {
    let (library, offset) = build("-shared");
    let [first, inner, outer] = [0, 64, 128].map(|start| LOADED_AT + start);
    let (user, kernel) = (abi::PERF_CONTEXT_USER, abi::PERF_CONTEXT_KERNEL);
    let mut writer = with_library(offset, &BUILD);
    // A call at the very end of a function returns to the start of the next.
    writer.stack(first, &[user, first, outer, outer + 64]);
    writer.stack(KERNEL_START, &[kernel, KERNEL_START, user, inner, inner]);
    let reading = read_beside(&writer, "opt/code.so", &library);
    assert_eq!(reading.functions(), ["_text inner outer", "[unknown] inner _text"]);
    assert!(reading.profile.layout.has_stacks);
}

fn calls_come_from_the_branch_stack_with_lbr_call_graphs() {
    let (library, offset) = build("-shared");
    let [first, inner, outer] = [0, 64, 128].map(|start| LOADED_AT + start);
    let mut writer = with_library(offset, &BUILD);
    writer.attrs[0][3] |= u64::from(abi::PERF_SAMPLE_BRANCH_STACK);
    writer.attrs[0][9] = abi::PERF_SAMPLE_BRANCH_CALL_STACK.into();
    let chain = [3, abi::PERF_CONTEXT_USER, first, 0xbad];
    let calls = [2, inner, first, 0, outer, inner, 0];
    writer.sample_with(pair(10, 10), first, &[&chain[..], &calls].concat());
    assert_eq!(read_beside(&writer, "opt/code.so", &library).functions(), ["_text inner outer"]);
}

pub fn with_kernel() -> Writer {
    let mut writer = Writer::new(&["e"]);
    writer.build_id(KERNEL, "[kernel.kallsyms]", &BUILD);
    writer.map_kernel(KERNEL_START, "[kernel.kallsyms]_text").sample(10, KERNEL_START + 70);
    writer
}

fn another_kernel_gets_no_names_and_keeps_no_addresses() {
    let reading = read_with(&with_kernel().file(), Detail::EVERYTHING, None).unwrap();
    assert_eq!(reading.functions(), ["[unknown]"]);
    assert!(reading.profile.locations.iter().all(|(_, location)| location.offset == 0));
    assert!(matches!(&reading.warnings[..], [one] if one.contains("[kernel.kallsyms]")));
}

fn a_kernel_is_named_from_the_cache_or_its_vmlinux() {
    let list = b"ffffffff81000000 T _text\nffffffff81000040 t inner\nffffffff81000080 t outer\n";
    let (cached, vmlinux) = (format!("{CACHE_ENTRY}/kallsyms"), build("-shared").0);
    for (path, contents) in [(&*cached, &list[..]), ("vmlinux", &vmlinux)] {
        let reading = read_beside(&with_kernel(), path, contents);
        assert_eq!(reading.functions(), ["inner"], "{path}");
        assert_eq!(reading.stacks(|at| reading.profile.locations[at].offset.to_string()), ["6"]);
    }
}

fn a_module_is_named_from_its_file() {
    let mut writer = Writer::new(&["e"]);
    writer.build_id(KERNEL, "/lib/modules/code.ko", &BUILD);
    writer.map_kernel(KERNEL_START, "/lib/modules/code.ko").sample(10, KERNEL_START + 130);
    assert_eq!(read_beside(&writer, "lib/modules/code.ko", &build("-r").0).functions(), ["outer"]);
}
