//! Symbolizes offsets in one ELF file. Each of its tables is loaded when it is first needed.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use object::elf::{EM_X86_64, SHT_DYNSYM, SHT_SYMTAB};

use super::debug_file::DebugFiles;
use super::eh_frame::EhFrame;
use super::go::GoTable;
use super::plt::Plt;
use super::symbol_table::SymbolTable;
use super::{Binary, DwarfFile, Elf, Root, Symbol, Symbols, debug_file};

/// The threads that unwind and that name may both need them.
type SharedTables = Arc<OnceLock<Vec<SymbolTable>>>;

pub struct FileSymbols {
    elf: Arc<Elf>,
    debug_files: DebugFiles,
    short_name: String,
    dwarf: OnceCell<Option<Arc<DwarfFile>>>,
    tables: SharedTables,
    plt: OnceCell<Option<Plt>>,
    eh_frame: OnceCell<Option<EhFrame>>,
    go_table: OnceCell<Option<GoTable>>,
    /// Lets a [`Binary`] tell whether this still exists.
    alive: Arc<()>,
}

impl FileSymbols {
    /// `roots` gives the places in which `path` and its debug file are looked for.
    pub fn new(elf: Elf, path: &Path, roots: impl FnOnce() -> Vec<Root>) -> Self {
        Self::with_fallback(elf, path, roots, |_| None)
    }

    /// Asks `by_id` for the debug files that the roots lack, by [debug id](Elf::debug_id).
    pub fn with_fallback(
        elf: Elf,
        path: &Path,
        roots: impl FnOnce() -> Vec<Root>,
        by_id: impl Fn(&str) -> Option<Elf>,
    ) -> Self {
        let debug_files = DebugFiles::find(&elf, path, roots, by_id);
        Self::of_parts(Arc::new(elf), debug_files, path)
    }

    pub fn of_binary(binary: &Binary, path: &Path) -> Self {
        let symbols = Self::of_parts(Arc::clone(&binary.code), binary.debug_files.clone(), path);
        Self { tables: binary.tables.upgrade().unwrap_or_default(), ..symbols }
    }

    fn of_parts(elf: Arc<Elf>, debug_files: DebugFiles, path: &Path) -> Self {
        Self {
            elf,
            debug_files,
            short_name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            alive: Arc::default(),
            dwarf: OnceCell::new(),
            tables: SharedTables::default(),
            plt: OnceCell::new(),
            eh_frame: OnceCell::new(),
            go_table: OnceCell::new(),
        }
    }

    /// The file, and then its debug file if it has one.
    fn files(&self) -> impl Iterator<Item = &Arc<Elf>> {
        [&self.elf].into_iter().chain(&self.debug_files.separate)
    }

    /// Whether it has more names than a stripped file.
    pub fn has_symtab(&self) -> bool {
        self.files().any(|elf| elf.has_symtab())
    }

    pub fn elf(&self) -> &Elf {
        &self.elf
    }

    /// The separate debug file, if one was found.
    pub fn debug_file(&self) -> Option<&Arc<Elf>> {
        self.debug_files.separate.as_ref()
    }

    pub fn binary(&self) -> Binary {
        Binary {
            code: Arc::clone(&self.elf),
            debug_files: self.debug_files.clone(),
            tables: Arc::downgrade(&self.tables),
            opener: Arc::downgrade(&self.alive),
        }
    }

    /// The addresses of the functions that the symbol table gives this name.
    pub fn addresses_of(&self, name: &str) -> Vec<u64> {
        self.tables().iter().flat_map(|table| table.starts_of(name)).collect()
    }

    /// Whether the symbol table has this name, for a function or for anything else.
    pub fn has_symbol(&self, name: &str) -> bool {
        let wanted = format!("\0{name}\0");
        let mut tables = self.files().filter_map(|elf| elf.section_bytes(".strtab"));
        tables.any(|names| memchr::memmem::find(&names, wanted.as_bytes()).is_some())
    }

    /// The names of functions in the symbol table that hold this text.
    pub fn names_with(&self, text: &str) -> Vec<String> {
        self.tables().iter().flat_map(|table| table.names_with(text)).collect()
    }

    pub fn dwarf(&self) -> Option<&Arc<DwarfFile>> {
        let find = || {
            let debug = Arc::clone(self.files().find(|elf| elf.has_dwarf())?);
            let others = self.debug_files.clone();
            Some(Arc::new(DwarfFile { code: Arc::clone(&self.elf), debug, others }))
        };
        self.dwarf.get_or_init(find).as_ref()
    }

    /// Whether names are missing because the file, or its debug file, has changed.
    pub fn has_failed(&self) -> bool {
        self.files().any(|elf| elf.contents.has_failed())
    }

    pub fn is_vdso(&self) -> bool {
        self.short_name == "[vdso]"
    }

    pub fn eh_frame(&self) -> Option<&EhFrame> {
        self.eh_frame
            .get_or_init(|| self.elf.has_code().then(|| EhFrame::read(&self.elf))?)
            .as_ref()
    }

    pub fn go_table(&self) -> Option<&GoTable> {
        self.go_table.get_or_init(|| GoTable::read(&self.elf)).as_ref()
    }

    fn tables(&self) -> &[SymbolTable] {
        self.tables.get_or_init(|| {
            if let Some(full) = self.files().find_map(|elf| SymbolTable::read(elf, SHT_SYMTAB)) {
                return vec![full];
            }
            let embedded = debug_file::embedded(&self.elf)
                .and_then(|mini| SymbolTable::read(&Arc::new(mini), SHT_SYMTAB));
            SymbolTable::read(&self.elf, SHT_DYNSYM).into_iter().chain(embedded).collect()
        })
    }

    fn named(&self, address: u64) -> Option<(String, Range<u64>)> {
        self.tables()
            .iter()
            .find_map(|table| table.find(address))
            .or_else(|| self.go_table()?.find(address))
    }

    /// A function that has no name but whose bounds the unwind data marks.
    fn unnamed(&self, address: u64) -> Option<(String, Range<u64>)> {
        let bounds = self.eh_frame()?.function_bounds(address)?;
        let name = self
            .vdso_entry_to(bounds.start)
            .unwrap_or_else(|| format!("{}+{:#x}", self.short_name, bounds.start));
        // Callers remember the range, so it must leave out the named code that the bounds enclose.
        let tables = self.tables().iter().map(|table| table.gap_around(address));
        let gaps = tables.chain(self.plt().and_then(|plt| plt.gap_around(address)));
        Some((name, gaps.fold(bounds, |all, gap| all.start.max(gap.start)..all.end.min(gap.end))))
    }

    fn plt(&self) -> Option<&Plt> {
        self.plt.get_or_init(|| Plt::read(&self.elf)).as_ref()
    }

    /// The vDSO's exported functions can be a single jump to an unnamed body.
    fn vdso_entry_to(&self, body: u64) -> Option<String> {
        const END_BRANCH: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
        const JUMP: &[u8] = &[0xe9];
        let jumps_to_body = |&entry: &u64| {
            let code = self.elf.read_at_address(entry, 9).unwrap_or_default();
            let operand = code.strip_prefix(END_BRANCH).unwrap_or(&code).strip_prefix(JUMP);
            operand.and_then(<[u8]>::split_first_chunk).is_some_and(|(distance, rest)| {
                let next = entry + (code.len() - rest.len()) as u64;
                next.wrapping_add_signed(i32::from_le_bytes(*distance).into()) == body
            })
        };
        let table =
            self.tables().first().filter(|_| self.is_vdso() && self.elf.machine == EM_X86_64)?;
        Some(table.find(table.starts().find(jumps_to_body)?)?.0)
    }
}

impl Symbols for FileSymbols {
    fn function_at(&self, offset: u64) -> Option<Symbol> {
        let address = self.elf.address_of(offset)?;
        let (name, range) = self
            .named(address)
            .or_else(|| self.plt()?.find(&self.elf, address))
            .or_else(|| self.unnamed(address))?;
        Symbol { name, range, module: None }.moved(address, offset)
    }
}
