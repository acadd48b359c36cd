//! rperf's own file, a gzipped pprof profile, and other tools' profiles: pprof and folded stacks.
//! `docs/file-format.md` describes them.

mod code;
mod container;
mod extras;
mod folded;
#[cfg(test)]
mod folded_tests;
#[cfg(test)]
mod foreign_tests;
mod ids;
mod labels;
mod limits;
mod metadata;
mod padding;
mod proto;
mod pruning;
mod read;
mod spread;
#[cfg(test)]
mod tests;
mod used;
mod value_types;
mod write;

pub use self::container::looks_like_pprof;
pub use self::limits::{Limits, MAX_FILE_BYTES, REMEDY};
pub use self::read::{NOT_A_PROFILE, may_read, read};
pub use self::write::write;
