//! Turns (process, time, address) into a place in a file, for live samples and recordings alike.

mod address_space;
mod code;
mod processes;

pub use self::address_space::{AddressSpace, MappedFile, Mapping, Span};
pub use self::code::{Code, CodeInfo, KERNEL};
pub use self::processes::{Image, Processes};
