//! Views as text and as documents.

pub mod columns;
pub mod file;
pub mod json;
pub mod names;
pub mod summary;
pub mod text;
pub mod units;
