//! One file's rules, made a page of code at a time, so that memory follows the code that runs.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use object::elf::{EM_AARCH64, EM_PPC64, EM_X86_64};
use rperf_common::config::Arch;
use rperf_common::unwind::{Base, PAGE_BYTES, Row, Rule};

use super::{cfi, go, target};
use crate::symbols::{Elf, FileSymbols, Symbols};

/// A program's entry code is no longer than this.
const ENTRY_BYTES: u64 = 128;
/// The unwind data that is run for one page. Its functions can all share one long entry.
const MAX_RUN_BYTES: usize = 1 << 20;

pub struct FileRules {
    /// `None` if the file could not be read.
    file: Option<Rc<FileSymbols>>,
    pages: RefCell<HashMap<u64, Rc<[Row]>>>,
    /// For whoever shares these rules with the kernel.
    pub id: Cell<u64>,
}

impl FileRules {
    pub fn new(file: Option<Rc<FileSymbols>>) -> Self {
        Self { file, pages: RefCell::default(), id: Cell::new(0) }
    }

    pub fn rule(&self, offset: u64) -> Rule {
        let rows = self.page(offset);
        rows[rows.partition_point(|row| row.offset() <= offset % PAGE_BYTES) - 1].rule()
    }

    /// The rows of the page that holds this file offset. The first is at the page's start.
    pub fn page(&self, offset: u64) -> Rc<[Row]> {
        let make = || {
            let rows = self.file.as_ref().and_then(|file| make_page(file, offset));
            rows.unwrap_or_else(|| Rc::new([Row::new(0, Rule::of(Base::Unknown))]))
        };
        Rc::clone(self.pages.borrow_mut().entry(offset / PAGE_BYTES).or_insert_with(make))
    }
}

/// The rule at each byte of a page. Later sources paint over earlier ones.
struct Canvas {
    addresses: Range<u64>,
    rules: Vec<Rule>,
}

impl Canvas {
    fn paint(&mut self, range: Range<u64>, rule: Rule) {
        let within = |address: u64| {
            (address.clamp(self.addresses.start, self.addresses.end) - self.addresses.start)
                as usize
        };
        if let Some(rules) = self.rules.get_mut(within(range.start)..within(range.end)) {
            rules.fill(rule);
        }
    }

    fn rows(&self) -> Rc<[Row]> {
        let runs = self.rules.chunk_by(Rule::eq);
        runs.scan(0, |offset, run| {
            Some(Row::new(std::mem::replace(offset, *offset + run.len() as u64), run[0]))
        })
        .collect()
    }
}

fn make_page(file: &FileSymbols, offset: u64) -> Option<Rc<[Row]>> {
    let elf = file.elf();
    let arch = match elf.machine {
        _ if !elf.is_64_bit => return None,
        EM_X86_64 => Arch::X86_64,
        EM_AARCH64 => Arch::Arm64,
        EM_PPC64 => Arch::Ppc64,
        _ => return None,
    };
    let start = elf.address_of(offset)?.checked_sub(offset % PAGE_BYTES)?;
    let page = start..start.checked_add(PAGE_BYTES)?;
    let mut canvas = Canvas {
        addresses: page.clone(),
        rules: vec![target(arch).chain_rule(); PAGE_BYTES as usize],
    };
    paint_frameless_code(&mut canvas, elf, arch);
    if arch == Arch::Arm64 && file.is_vdso() {
        paint_before_frames(&mut canvas, file, offset - offset % PAGE_BYTES);
    }

    let (mut context, mut next, mut run) = (gimli::UnwindContext::new(), page.end, 0);
    while let Some(entry) = file
        .eh_frame()
        .filter(|_| next > page.start)
        .and_then(|frames| frames.entry_before(next - 1))
    {
        run += entry.size();
        if run > MAX_RUN_BYTES {
            return None;
        }
        cfi::rules(arch, &entry, &page, &mut context, |range, rule| canvas.paint(range, rule));
        next = entry
            .parse()
            .map(|function| function.initial_address())
            .filter(|&start| start < next)
            .unwrap_or(0);
    }
    next = page.end;
    while let Some(function) = file
        .go_table()
        .filter(|_| next > page.start)
        .and_then(|table| table.function_before(next - 1))
    {
        go::rules(arch, &function, |range, rule| canvas.paint(range, rule));
        next = function.range.start.min(next - 1);
    }
    paint_signal_returns(&mut canvas, elf, arch, offset - offset % PAGE_BYTES);
    Some(canvas.rows())
}

/// Code that linkers and the dynamic loader leave without unwind data.
fn paint_frameless_code(canvas: &mut Canvas, elf: &Elf, arch: Arch) {
    let leaf = Rule::new(Base::StackPointer, if arch == Arch::X86_64 { 8 } else { 0 }, 0, 0);
    for stubs in [".plt", ".plt.sec", ".plt.got", ".iplt"]
        .into_iter()
        .filter_map(|name| elf.section(name))
        .filter(|stubs| stubs.is_code)
    {
        canvas.paint(stubs.addresses(), leaf);
    }
    if elf.entry != 0 {
        canvas.paint(elf.entry..elf.entry.saturating_add(ENTRY_BYTES), Rule::of(Base::Root));
    }
}

/// Arm's vDSO has no unwind data. Until a function there has set its frame pointer, which some
/// never do, only the link register leads to its caller.
fn paint_before_frames(canvas: &mut Canvas, file: &FileSymbols, page_offset: u64) {
    // A mask and a value: `add x29, sp, #N`, and `stp x29, x30, [sp, #-N]!`.
    const SET_FRAME_POINTER: (u32, u32) = (0xffc0_03ff, 0x9100_03fd);
    const PUSH_FRAME_RECORD: (u32, u32) = (0xffc0_7fff, 0xa980_7bfd);
    let (mut offset, shift) = (page_offset, canvas.addresses.start.wrapping_sub(page_offset));
    while offset < page_offset + PAGE_BYTES {
        offset += 4;
        let Some(Range { start, end }) =
            file.function_at(offset - 4).map(|function| function.range)
        else {
            continue;
        };
        let code = file.elf().contents.read(start, end - start).unwrap_or_default();
        let mut frame_bytes = 0;
        for (instruction, at) in
            code.as_chunks::<4>().0.iter().zip((start.wrapping_add(shift)..).step_by(4))
        {
            canvas.paint(at..at + 4, Rule::new(Base::StackPointer, frame_bytes, 0, 0));
            let word = u32::from_le_bytes(*instruction);
            if word & SET_FRAME_POINTER.0 == SET_FRAME_POINTER.1 {
                break;
            } else if word & PUSH_FRAME_RECORD.0 == PUSH_FRAME_RECORD.1 {
                frame_bytes = 8 * (128 - u64::from(word >> 15 & 127));
            }
        }
        offset = offset.max(end);
    }
}

/// The `rt_sigreturn` call that a signal handler returns to often has no unwind data either.
fn paint_signal_returns(canvas: &mut Canvas, elf: &Elf, arch: Arch, page_offset: u64) {
    let call: &[u8] = match arch {
        Arch::X86_64 => &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
        Arch::Arm64 => &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4],
        Arch::Ppc64 => return,
    };
    let length =
        (PAGE_BYTES + call.len() as u64).min(elf.contents.size().saturating_sub(page_offset));
    for at in
        memchr::memmem::find_iter(&elf.contents.read(page_offset, length).unwrap_or_default(), call)
    {
        // The walker looks up the byte before a return address.
        let start = canvas.addresses.start.saturating_add(at as u64);
        canvas.paint(
            start.saturating_sub(1)..start.saturating_add(call.len() as u64),
            Rule::of(Base::Signal),
        );
    }
}
