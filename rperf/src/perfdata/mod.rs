//! Reads perf's recordings.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail};

use crate::profile::{Detail, Profile};

pub enum Input<'a> {
    /// A regular file.
    File(&'a File),
    /// Any recording from its first byte.
    Stream(&'a mut dyn Read),
}

pub struct Request<'a> {
    pub detail: Detail,
    pub symfs: Option<&'a Path>,
    pub progress: &'a dyn Fn(u64),
    pub warn: &'a dyn Fn(&str),
}

/// Whether a file that begins so is perf's, even of a variant that [`read`] refuses.
pub fn is_perf_data(first_bytes: &[u8]) -> bool {
    [b"PERFILE2", b"2ELIFREP", b"PERFFILE", b"ELIFFREP"]
        .iter()
        .any(|magic| first_bytes.starts_with(*magic))
}

pub fn read(_input: Input, _request: &Request) -> Result<Profile> {
    bail!("this build cannot read perf.data")
}
