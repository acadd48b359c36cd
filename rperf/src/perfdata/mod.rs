//! Reads perf's recordings.
//!
//! Records flow through once: [`container`] finds them, [`compressed`] unpacks them, [`order`] puts
//! them in the order of time, and [`replay`] follows the processes and counts the samples.

mod attr;
mod binaries;
mod bytes;
mod compressed;
mod container;
mod events;
mod extras;
mod features;
mod kernel;
mod layout;
mod locate;
mod order;
mod record;
mod replay;
pub mod sample;
mod session;
mod threads;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;

pub use self::attr::Attr;
pub use self::container::is_perf_data;
use crate::profile::{Detail, Profile};

pub enum Input<'a> {
    /// A regular file.
    File(&'a File),
    /// Any recording from its first byte.
    Stream(&'a mut dyn Read),
}

pub struct Request<'a> {
    pub detail: Detail,
    /// A folder that stands for the root of the recorded machine.
    pub symfs: Option<&'a Path>,
    /// Is told how many bytes have been read so far.
    pub progress: &'a dyn Fn(u64),
    /// Is given one line for each thing that the profile lacks.
    pub warn: &'a dyn Fn(&str),
}

/// A recording that is cut short or damaged gives its intact samples and a warning.
pub fn read(input: Input, request: &Request) -> Result<Profile> {
    session::read(container::open(input)?, request)
}
