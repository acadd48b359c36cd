//! Walks user stacks. The same walker runs in the kernel, on live samples that the kernel could not
//! finish, and on recorded ones; they differ in where rules and stack words come from.

pub mod cache;
mod cut;
mod rule;
mod scratch;
mod walk;

pub use self::cut::Cut;
pub use self::rule::{Base, Row, Rule};
pub use self::scratch::Scratch;
pub use self::walk::{Registers, Step, Target};

/// The outermost address of a stack that does not reach its root.
pub const CUT: u64 = 1;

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
