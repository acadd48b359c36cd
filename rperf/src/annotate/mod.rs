//! The inside of one function: its instructions, their source lines and their counts.
//!
//! A [`Listing`] is read once, from the file that ran. [`Counts`] are a view of the profile, which
//! a live screen takes anew at each refresh.

mod arm64;
mod counts;
mod decode;
#[cfg(test)]
pub mod example;
mod finder;
mod listing;
mod matching;
mod permission;
mod references;
mod source;
mod source_files;
mod spelling;
mod subject;
#[cfg(test)]
mod tests;
mod x86;

pub use self::counts::{Counts, Tally, by_origin};
pub use self::decode::{Flow, Syntax};
pub use self::finder::Finder;
pub use self::listing::{Gap, Instruction, Listing};
pub use self::matching::{Candidates, Match};
pub use self::references::Reference;
pub use self::source::{Source, SourceLine};
pub use self::source_files::SourcePaths;
pub use self::subject::{File, Host, Subject, hosts};
