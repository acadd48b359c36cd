//! Views as text and as documents.

pub mod annotation;
pub mod columns;
pub mod diff;
pub mod file;
pub mod flame_graph;
pub mod folded;
mod graph;
mod grid;
pub mod json;
pub mod summary;
pub mod text;
pub mod units;
