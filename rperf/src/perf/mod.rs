//! The perf ABI: attributes, and the one parser of records and samples, from a ring or from a file.

pub mod attr;
pub mod fields;
pub mod order;
pub mod record;
pub mod sample;
mod side_band;

pub use self::attr::Attr;
pub use self::side_band::{Event, FileIdentity, Mmap, TaskId};
