//! A file of code that is held open, so that it can be read whatever becomes of its path.

use std::fmt;
use std::fs::Metadata;
use std::sync::{Arc, OnceLock, Weak};

use super::Elf;
use super::debug_file::DebugFiles;
use super::symbol_table::SymbolTable;

#[derive(Clone)]
pub struct Binary {
    pub(super) code: Arc<Elf>,
    pub(super) debug_files: DebugFiles,
    pub(super) tables: Weak<OnceLock<Vec<SymbolTable>>>,
    pub(super) opener: Weak<()>,
}

impl Binary {
    /// Whether the source that opened the file still has it open too.
    pub fn is_in_use(&self) -> bool {
        self.opener.strong_count() > 0
    }

    /// That of the file of code, and then that of its debug file if it has one.
    pub fn metadata(&self) -> impl Iterator<Item = Option<Metadata>> {
        [&self.code]
            .into_iter()
            .chain(&self.debug_files.separate)
            .map(|elf| elf.contents.metadata())
    }
}

impl fmt::Debug for Binary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "binary of build {}", self.code.build_id)
    }
}
