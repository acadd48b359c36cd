//! Turns (process, time, address) into a place in a file, for live samples and recordings alike.

mod address_space;
mod caller_chain;
mod code;
mod code_info;
mod data;
mod instruction;
mod processes;
mod ranges;
mod unnamed;

pub use self::address_space::{AddressSpace, MappedFile, Mapping, Span};
pub use self::caller_chain::CallerChain;
pub use self::code::{Code, OVERWRITTEN, Place, Run};
pub use self::code_info::{CodeInfo, KERNEL};
pub use self::data::name_data;
pub use self::instruction::arm64 as arm64_branch_type;
pub use self::processes::{Image, Processes};
