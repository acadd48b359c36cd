//! Reads perf's recordings.
//!
//! Records flow through once: [`container`] finds them, [`compressed`] unpacks them, [`session`]
//! puts them in the order of time, and [`records`] hands them on.

mod compressed;
mod container;
mod events;
mod features;
mod layout;
mod records;
mod session;

use std::fs::File;
use std::io::Read;

pub use self::container::{Recording, is_perf_data, open};
pub use self::features::{Features, module_name};
pub use self::records::{Progress, Summary};

pub enum Input<'a> {
    /// A regular file.
    File(&'a File),
    /// Any recording from its first byte.
    Stream(&'a mut dyn Read),
}
