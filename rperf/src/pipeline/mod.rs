//! Joins a source to the stages that turn its samples into a profile.

pub use crate::perfdata::{Input, Request, is_perf_data, read as read_perf_data};
