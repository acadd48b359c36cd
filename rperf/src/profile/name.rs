//! Names as they were found, demangled only when they are shown.

use std::borrow::Borrow;
use std::cell::OnceCell;
use std::fmt::Write;
use std::hash::{Hash, Hasher};

use cpp_demangle::DemangleOptions;

/// Crafted back-references can make a name expand exponentially. Past these, it stays mangled.
const MAX_DEMANGLED_BYTES: usize = 64 * 1024;
const MAX_GROWTH: usize = 100;

#[derive(Clone, Debug)]
pub struct Name {
    raw: Box<str>,
    demangled: OnceCell<Option<Box<str>>>,
}

impl Name {
    pub fn new(raw: &str) -> Self {
        Self { raw: raw.into(), demangled: OnceCell::new() }
    }

    pub fn raw(&self) -> &str {
        &self.raw
    }

    /// The name of a function as its author wrote it.
    pub fn demangled(&self) -> &str {
        self.demangled
            .get_or_init(|| demangle(&self.raw).map(Box::from))
            .as_deref()
            .unwrap_or(&self.raw)
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.raw.hash(state);
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.raw
    }
}

/// A text, and the most bytes that it may have.
struct Bounded(String, usize);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > self.1 { Err(std::fmt::Error) } else { Ok(()) }
    }
}

fn demangle(raw: &str) -> Option<String> {
    if !raw.starts_with("_Z") && !raw.starts_with("_R") {
        return None;
    }
    let (symbol, version) = raw.split_at(raw.find('@').unwrap_or(raw.len()));
    let mut text = Bounded(String::new(), MAX_DEMANGLED_BYTES.min(MAX_GROWTH * symbol.len()));
    // Rust first: its legacy mangling is also valid C++, with a hash at the end.
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return write!(text, "{rust:#}").ok().map(|()| text.0 + version);
    }
    let options = DemangleOptions::new().no_return_type();
    cpp_demangle::Symbol::new(symbol).ok()?.structured_demangle(&mut text, &options).ok()?;
    Some(text.0 + version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demangles_cpp_and_both_rust_schemes() {
        for (raw, shown) in [
            ("main", "main"),
            ("_ZN4shop8checksumEPKcm", "shop::checksum(char const*, unsigned long)"),
            ("_Znwm@plt", "operator new(unsigned long)@plt"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
            ("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"),
            ("_Zgarbage", "_Zgarbage"),
        ] {
            assert_eq!(Name::new(raw).demangled(), shown);
        }
    }
}
