//! Finds the function at an offset of a file, or at an address of the kernel.
//!
//! Files are read with `pread` and never mapped: their owners can truncate them at any time, and
//! only the names of functions that were sampled are ever loaded.

mod allowance;
mod binary;
mod contents;
mod debug_file;
mod dwarf;
mod eh_frame;
mod elf;
mod file_symbols;
mod go;
mod jit_code;
mod jit_map;
mod jitdump;
mod kallsyms;
mod kernel_image;
mod plt;
mod scopes;
mod section_reader;
mod slots;
mod split_dwarf;
mod stamp;
mod symbol_table;
mod unpack;
mod variables;

use std::ops::Range;

pub use self::binary::Binary;
pub use self::contents::{Contents, Root, change_time, fd_path, open_regular};
pub use self::debug_file::build_id_path;
pub use self::dwarf::{DwarfFile, SourceFrame};
pub use self::elf::{Elf, build_id_in, hexadecimal};
pub use self::file_symbols::FileSymbols;
pub use self::go::GoFunction;
pub use self::jit_map::{JitMap, MapPlace};
pub use self::jitdump::is_jitdump;
pub use self::kallsyms::Kallsyms;
pub use self::kernel_image::{KernelImage, running_build_id};
pub use self::scopes::Scope;
pub use self::slots::{Slot, slots};
pub use self::stamp::{is_stamp, stamp_of_contents};
pub use self::variables::Variables;

/// A function, or the stretch of it around the offset that was asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Still mangled.
    pub name: String,
    pub range: Range<u64>,
    /// For kernel code: the module or BPF program that holds it, as perf names it.
    pub module: Option<String>,
}

impl Symbol {
    /// The same function, shifted so that address `from` lies at `to`. Nothing if `from` is outside it.
    fn moved(self, from: u64, to: u64) -> Option<Self> {
        let Range { start, end } = self.range;
        (start..end).contains(&from).then(|| Self {
            range: to.saturating_sub(from - start)..to.saturating_add(end - from),
            ..self
        })
    }
}

pub trait Symbols {
    fn function_at(&self, offset: u64) -> Option<Symbol>;
}
