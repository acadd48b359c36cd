//! Finds and opens the file that a profile's code came from.

mod store;
mod vdso;

pub use self::store::{Store, has_code, is_same_build, parse as parse_elf};
pub use self::vdso::{VDSO, own_vdso};
