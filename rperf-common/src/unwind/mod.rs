//! Walks user stacks. The same walker runs in the kernel, on live samples that the kernel could not
//! finish, and on recorded ones; they differ in where rules and stack words come from.

pub mod cache;
mod cut;
pub mod go;
mod registers;
mod rule;
mod scratch;
mod stack_copy;
mod walk;

pub use self::cut::Cut;
pub use self::registers::{Register, Registers};
pub use self::rule::{Row, Rule, RuleKind, SavedRegisters, Slot};
pub use self::scratch::{CopyProgress, Scratch, Window};
pub use self::stack_copy::{FOOTER_WORDS, StackCopy};
pub use self::walk::{Memory, Step, Target};

/// Rules are looked up and cached by pages of code of this size.
pub const PAGE_BYTES: u64 = 4096;

/// How a run finds the callers in user code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// By each file's unwind data.
    Rules,
    FramePointers,
    /// By the kernel's own walk of frame pointers, where reading user memory is not safe.
    KernelHelper,
}
