//! Finds and opens the file that a profile's code came from.

mod debuginfod;
mod held;
mod http;
mod naming;
mod search;
mod store;
mod vdso;

pub use self::debuginfod::Debuginfod;
pub use self::held::HeldFiles;
pub use self::naming::UNNAMED_NOTE;
pub use self::search::{Found, Missing, Need};
pub use self::store::{Store, is_same_build, parse as parse_elf};
pub use self::vdso::{VDSO, own_vdso};
