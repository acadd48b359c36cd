//! Gives (module, offset) its function, its inlined frames and its source line.

mod resolver;

pub use self::resolver::Resolver;
