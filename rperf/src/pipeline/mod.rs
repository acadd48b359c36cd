//! Joins a source to the stages that turn its samples into a profile.
//!
//! ```text
//! source ─ events ─→ ingest ─ (module, offset) ─→ symbolize ─→ Profile
//! ```
//!
//! Live, each stage has a thread of its own, with a bounded queue before it. Only the first drops
//! samples when its queue is full, and it counts them as lost.

mod collector;
mod live_host;
mod open_files;
mod proc_maps;
mod recorded;
mod recorded_host;
mod recorded_kernel;
mod threads;

pub use self::collector::Collector;
pub use self::recorded::{Request, read_perf_data};
pub use crate::sources::perfdata::{Input, is_perf_data};
