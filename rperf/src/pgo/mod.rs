//! Profiles for compilers. [`Counts`] gathers what some profiles know of one build of one program, and
//! each other module writes that in a tool's own format.

mod blocks;
pub mod bolt;
mod counts;
pub mod gcov;
pub mod llvm;

pub use self::counts::{Counts, Gatherer};
