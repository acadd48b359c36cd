//! rperf's own file: a gzipped pprof profile. `docs/file-format.md` describes it.

mod budget;
mod container;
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

pub use self::container::looks_like_pprof;
pub use self::read::read;
pub use self::write::write;
