//! Code in which a stack begins or changes hands, and whose unwind data is missing or misleading.

use memchr::memmem::find_iter;
use object::elf::{PT_DYNAMIC, PT_INTERP};
use rperf_common::config::Arch;
use rperf_common::unwind::{Register, Rule, RuleKind};

use super::analysis::{Code, Flow};
use super::rule_table::RuleTableBuilder;
use crate::symbols::{Elf, FileSymbols};

/// A program's entry code is no longer than this.
const ENTRY_BYTES: u64 = 256;

/// Some linkers give PLT stubs no unwind data. They have no frame.
pub fn fill_plt(table: &mut RuleTableBuilder, elf: &Elf) {
    let offset = if table.arch == Arch::X86_64 { 8 } else { 0 };
    let sections = [".plt", ".plt.sec", ".plt.got", ".iplt"].map(|name| elf.section(name));
    for stubs in sections.into_iter().flatten().filter(|stubs| stubs.is_code) {
        table.fill(stubs.addresses(), Rule::new(RuleKind::Offset, Register::SP, offset));
    }
}

/// The code at which the kernel starts a program or its dynamic loader.
pub fn add_entry(table: &mut RuleTableBuilder, file: &FileSymbols) -> Option<()> {
    let (elf, page) = (file.elf(), table.page());
    let entry = Some(elf.entry).filter(|&entry| entry != 0 && entry < page.end)?;
    // Older linkers give a library the address of its first function as its entry.
    let has = |kind| elf.segments.iter().any(|segment| segment.kind == kind);
    if let Some(function) = file.eh_frame().and_then(|frames| frames.function_bounds(entry)) {
        let is_program = has(PT_INTERP) || !has(PT_DYNAMIC);
        return (is_program && function.start == entry).then(|| table.set(function, Rule::ROOT));
    }
    (entry + ENTRY_BYTES > page.start).then_some(())?;
    if table.arch == Arch::Ppc64 {
        table.fill(entry..entry + ENTRY_BYTES / 2, Rule::ROOT);
    }
    // Entry code runs straight on until it jumps away, or calls a function that does not return.
    let bytes = elf.read_at_address(entry, ENTRY_BYTES)?;
    let (mut end, mut callees) = (entry, Vec::new());
    for instruction in (Code { arch: table.arch, start: entry, bytes: &bytes }).sweep() {
        match instruction.flow {
            _ if callees.contains(&Some(instruction.address)) => break,
            Flow::Padding if !callees.is_empty() => break,
            Flow::Branch(_) | Flow::Return | Flow::Invalid if callees.is_empty() => return None,
            Flow::Call(callee) => callees.push(callee),
            _ => {}
        }
        end = instruction.end;
        if !matches!(instruction.flow, Flow::Next | Flow::Padding | Flow::Call(_)) {
            break;
        }
    }
    table.fill(entry..end, Rule::ROOT);
    Some(())
}

/// Recognises by their instructions the return from a signal handler, the start of a thread in
/// musl, and the function that a coroutine of glibc's `makecontext` returns to.
///
/// `is_root` tells whether an FDE says that the code at an address has no caller.
pub fn add_known_code(table: &mut RuleTableBuilder, code: &Code, is_root: impl Fn(u64) -> bool) {
    let find = |pattern: &'static [u8]| {
        find_iter(code.bytes, pattern).map(move |at| {
            (code.start + at as u64, &code.bytes[..at], &code.bytes[at + pattern.len()..])
        })
    };
    let (signal_return, coroutine, markers): (&[u8], &[u8], &[&[u8]]) = match code.arch {
        // `mov $15, %rax; syscall`. `mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi`. `endbr64`.
        Arch::X86_64 => (
            b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
            b"\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff",
            &[b"\xf3\x0f\x1e\xfa"],
        ),
        // `mov x8, #139; svc #0`. `mov x0, x19`. `bti c`, or the `nop` in its place.
        Arch::Arm64 => (
            b"\x68\x11\x80\xd2\x01\0\0\xd4",
            b"\xe0\x03\x13\xaa",
            &[b"\x5f\x24\x03\xd5", b"\x1f\x20\x03\xd5"],
        ),
        Arch::Ppc64 => return,
    };
    for (start, ..) in find(signal_return) {
        // The walker looks up the byte before a return address.
        let range = start.saturating_sub(1)..start + signal_return.len() as u64;
        table.set(range, Rule::of(RuleKind::Signal));
    }
    for (start, before, after) in find(coroutine) {
        let marker = markers.iter().find(|marker| before.ends_with(marker));
        let entry = start - marker.map_or(0, |marker| marker.len() as u64);
        let last_byte = entry.saturating_sub(1)..entry;
        if code.arch == Arch::X86_64 {
            table.set(entry..start + coroutine.len() as u64, Rule::ROOT);
            table.fill(last_byte, Rule::of(RuleKind::BeforeEntry));
        } else if matches!(after, [first, _, _, 0xb5, _, _, _, 0x14..=0x17, ..] if first % 32 == 0)
            && is_root(entry)
        {
            // `cbnz x0` and `b` follow. Other code has these too, but is no root by its FDE.
            table.set(last_byte, Rule::of(RuleKind::BeforeEntry));
        }
    }
    if code.arch == Arch::X86_64 {
        // `syscall; test %eax, %eax; jnz parent`, and then the child's `xor %ebp, %ebp`.
        for (start, _, after) in find(b"\x0f\x05\x85\xc0\x75") {
            if let &[length @ ..0x40, 0x31, 0xed, ..] = after {
                table.set(start + 6..start + 6 + u64::from(length), Rule::ROOT);
            }
        }
    } else {
        // `ldp x1, x0, [sp], #16; blr x1; mov x8, #93; svc #0`: the child's call, then its exit.
        for (start, ..) in find(b"\xe1\x03\xc1\xa8\x20\0\x3f\xd6\xa8\x0b\x80\xd2\x01\0\0\xd4") {
            table.set(start..start + 16, Rule::ROOT);
        }
    }
}
