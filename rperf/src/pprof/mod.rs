//! rperf's own file: a gzipped pprof profile. `docs/file-format.md` describes it.

mod extras;
mod labels;
mod metadata;
mod proto;
mod read;
mod spread;
#[cfg(test)]
mod tests;
mod value_types;
mod write;

pub use self::read::{looks_like_pprof, read};
pub use self::write::write;
