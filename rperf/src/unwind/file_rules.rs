//! One file's rules, made a page of code at a time, so that memory follows the code that runs.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use object::elf::{EM_AARCH64, EM_PPC64, EM_X86_64, PT_LOAD};
use rperf_common::config::Arch;
use rperf_common::unwind::{PAGE_BYTES, Row, Rule, RuleKind};

use super::analysis::{Analysis, Code, Flow, analyse, keeps_frame_pointers};
use super::debug_frame::DebugFrame;
use super::rule_table::RuleTableBuilder;
use super::{cfi, go, landmarks, target};
use crate::symbols::{Elf, FileSymbols, Symbols};

/// The unwind data that is run for one page. Its functions can all share one long CIE.
pub const MAX_RUN_BYTES: usize = 1 << 20;
/// Code without unwind data is analysed in blocks of this size. As much again on each side is
/// read too, since a function's entry, its returns and its callers can be there.
const BLOCK_BYTES: u64 = 32 << 10;
/// Known code that starts or ends on another page is found within this distance.
const MARGIN_BYTES: u64 = 96;

pub struct FileRules {
    /// `None` if the file could not be read.
    file: Option<Rc<FileSymbols>>,
    pages: RefCell<HashMap<u64, Rc<[Row]>>>,
    debug_frame: OnceCell<Option<DebugFrame>>,
    analyses: RefCell<HashMap<Range<u64>, Analysis>>,
    /// For whoever shares these rules with the kernel.
    pub id: Cell<u64>,
}

impl FileRules {
    pub fn new(file: Option<Rc<FileSymbols>>) -> Self {
        Self {
            file,
            pages: RefCell::default(),
            debug_frame: OnceCell::new(),
            analyses: RefCell::default(),
            id: Cell::new(0),
        }
    }

    pub fn rule(&self, offset: u64) -> Rule {
        let rows = self.page(offset);
        rows[rows.partition_point(|row| row.offset() <= offset % PAGE_BYTES) - 1].rule()
    }

    /// The rows of the page that holds this file offset. The first is at the page's start.
    pub fn page(&self, offset: u64) -> Rc<[Row]> {
        let make =
            || self.make_page(offset).unwrap_or_else(|| Rc::new([Row::new(0, Rule::UNKNOWN)]));
        Rc::clone(self.pages.borrow_mut().entry(offset / PAGE_BYTES).or_insert_with(make))
    }

    fn make_page(&self, offset: u64) -> Option<Rc<[Row]>> {
        let file = self.file.as_deref()?;
        let elf = file.elf();
        let arch = match elf.machine {
            _ if !elf.is_64_bit => return None,
            EM_X86_64 => Arch::X86_64,
            EM_AARCH64 => Arch::Arm64,
            EM_PPC64 => Arch::Ppc64,
            _ => return None,
        };
        let address = elf.address_of(offset)?;
        let mut table = RuleTableBuilder::new(arch, address.checked_sub(offset % PAGE_BYTES)?)?;
        let page = table.page();
        let segment = segment_around(elf, address)?;
        let around =
            clip(page.start.saturating_sub(MARGIN_BYTES)..page.end + MARGIN_BYTES, &segment);
        let bytes =
            elf.read_at_address(around.start, around.end - around.start).unwrap_or_default();
        let code = Code { arch, start: around.start, bytes: &bytes };

        add_eh_frame(&mut table, file)?;
        go::add_functions(&mut table, file);
        landmarks::fill_plt(&mut table, elf);
        landmarks::add_entry(&mut table, file);
        landmarks::add_known_code(&mut table, &code, |address| is_root(file, arch, address));
        let text = text_around(elf, &page, &segment);
        if gaps_with_code(&table, &code, &text).is_empty() && arch != Arch::Ppc64 {
            return Some(table.rows());
        }
        let debug_frame = self.debug_frame.get_or_init(|| DebugFrame::read(file));
        debug_frame.iter().for_each(|frames| _ = frames.fill(&mut table));
        if arch == Arch::Ppc64 {
            table.fill(page, Rule::of(RuleKind::BackChain));
        }
        for gap in gaps_with_code(&table, &code, &text) {
            self.fill_by_analysis(&mut table, file, gap, &text);
        }
        Some(table.rows())
    }

    fn fill_by_analysis(
        &self,
        table: &mut RuleTableBuilder,
        file: &FileSymbols,
        gap: Range<u64>,
        text: &Range<u64>,
    ) {
        // A gap that reaches the edge of the page goes on beyond it.
        let (page, mut range) = (table.page(), gap.clone());
        let block = page.start - page.start % BLOCK_BYTES;
        if gap.start == page.start {
            let before = file.eh_frame().and_then(|frames| frames.fde_before(gap.start));
            let described = before.and_then(|fde| Some(fde.parse()?.end_address())).unwrap_or(0);
            range.start = block.saturating_sub(BLOCK_BYTES).max(described.min(gap.start));
        }
        if gap.end == page.end {
            range.end = block + 2 * BLOCK_BYTES;
        }
        let mut analyses = self.analyses.borrow_mut();
        let analysis = analyses.entry(clip(range, text)).or_insert_with_key(|range| {
            let bytes = file.elf().read_at_address(range.start, range.end - range.start);
            let code =
                Code { arch: table.arch, start: range.start, bytes: &bytes.unwrap_or_default() };
            if is_embedded_blob(file, &page) && keeps_frame_pointers(&code) {
                return Analysis { rules: Vec::new(), keeps_frame_pointers: true };
            }
            let last = RefCell::default();
            analyse(&code, &|address| starts_function(file, address, &mut last.borrow_mut()))
        });
        analysis
            .rules
            .iter()
            .for_each(|(range, rule)| table.fill(clip(range.clone(), &gap), *rule));
        if analysis.keeps_frame_pointers {
            table.fill(gap, target(table.arch).chain_rule());
        }
    }
}

/// Whether a page lies in a long stretch without unwind data, in a file that otherwise has it. Such
/// is a runtime's pregenerated code, like V8's builtins, whose jumps the analysis cannot follow.
fn is_embedded_blob(file: &FileSymbols, page: &Range<u64>) -> bool {
    let last_end = |address| Some(file.eh_frame()?.fde_before(address)?.parse()?.end_address());
    let is_long = last_end(page.start)
        .is_some_and(|end| end.saturating_add(BLOCK_BYTES) < page.start)
        || last_end(page.end + BLOCK_BYTES).is_some_and(|end| end < page.end);
    is_long && last_end(u64::MAX).is_some_and(|end| end > page.end)
}

fn clip(range: Range<u64>, bounds: &Range<u64>) -> Range<u64> {
    let start = range.start.max(bounds.start);
    start..range.end.min(bounds.end).max(start)
}

fn segment_around(elf: &Elf, address: u64) -> Option<Range<u64>> {
    let loaded = elf.segments.iter().filter(|segment| segment.kind == PT_LOAD);
    loaded.map(|it| it.address..it.address.saturating_add(it.size)).find(|it| it.contains(&address))
}

/// A segment of code can hold data too. This is the span of the sections of code that touch the page.
fn text_around(elf: &Elf, page: &Range<u64>, segment: &Range<u64>) -> Range<u64> {
    let code = elf.sections.iter().filter(|section| section.is_code).map(|it| it.addresses());
    let near = code.filter(|section| !clip(section.clone(), page).is_empty());
    let span = near.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end));
    span.map_or(segment.clone(), |span| clip(span, segment))
}

/// The ranges without rules, other than the padding between functions.
fn gaps_with_code(table: &RuleTableBuilder, code: &Code, text: &Range<u64>) -> Vec<Range<u64>> {
    let has_code = |gap: &Range<u64>| {
        let bytes =
            code.bytes.get(gap.start.wrapping_sub(code.start) as usize..).unwrap_or_default();
        let gap_code = Code { start: gap.start, bytes, ..*code };
        let mut instructions = gap_code.sweep().take_while(|it| it.address < gap.end);
        code.arch == Arch::Ppc64
            || instructions.any(|it| !matches!(it.flow, Flow::Padding | Flow::Trap))
    };
    let gaps = table.gaps().into_iter().map(|gap| clip(gap, text));
    gaps.filter(|gap| !gap.is_empty() && has_code(gap)).collect()
}

/// `None` if the page's FDEs are too long to run.
fn add_eh_frame(table: &mut RuleTableBuilder, file: &FileSymbols) -> Option<()> {
    let page = table.page();
    let (mut context, mut next, mut bytes_left) =
        (gimli::UnwindContext::new(), page.end, MAX_RUN_BYTES);
    while let Some(entry) =
        file.eh_frame().filter(|_| next > page.start).and_then(|frames| frames.fde_before(next - 1))
    {
        bytes_left = bytes_left.checked_sub(entry.size())?;
        let Some(fde) = entry.parse().filter(|fde| fde.initial_address() < next) else { break };
        cfi::add_fde(table, &entry.section(), entry.bases(), &fde, &mut context);
        next = fde.initial_address();
    }
    Some(())
}

/// Whether an FDE says that the code at `address` has no caller.
fn is_root(file: &FileSymbols, arch: Arch, address: u64) -> bool {
    let first_rule = || {
        let entry = file.eh_frame()?.fde_before(address)?;
        let mut table = RuleTableBuilder::new(arch, address)?;
        cfi::add_fde(
            &mut table,
            &entry.section(),
            entry.bases(),
            &entry.parse()?,
            &mut gimli::UnwindContext::new(),
        );
        Some(table.rows()[0].rule())
    };
    first_rule() == Some(Rule::ROOT)
}

/// `last` holds the offsets inside the function that was found last, to spare most look-ups.
fn starts_function(file: &FileSymbols, address: u64, last: &mut Range<u64>) -> bool {
    let offset = file.elf().code_offset_of(address).filter(|offset| !last.contains(offset));
    offset.and_then(|offset| file.function_at(offset)).is_some_and(|function| {
        *last = function.range.start.saturating_add(1)..function.range.end;
        // The cold part of a function has a symbol too, but is entered with the function's frame.
        Some(function.range.start) == offset && !function.name.contains(".cold")
    })
}
