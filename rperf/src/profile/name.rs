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

    /// For `app+0x1230`, which stands for a function of a stripped file: its address in that file.
    pub fn placeholder_address(&self) -> Option<u64> {
        placeholder_address(&self.raw)
    }

    /// Whether a function's raw name only stands in for one that a debug file may yet give.
    pub fn is_placeholder(raw: &str) -> bool {
        raw == super::UNKNOWN || placeholder_address(raw).is_some()
    }

    /// The name of a function as its author wrote it.
    pub fn demangled(&self) -> &str {
        self.demangled
            .get_or_init(|| demangle(&self.raw).map(Box::from))
            .as_deref()
            .unwrap_or(&self.raw)
    }
}

fn placeholder_address(raw: &str) -> Option<u64> {
    let digits = raw.bytes().rev().take_while(u8::is_ascii_hexdigit).count();
    let (file, address) = raw.split_at(raw.len() - digits);
    file.ends_with("+0x").then(|| u64::from_str_radix(address, 16).ok())?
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

/// `Stdlib.List.map_12` for `camlStdlib__List__map_12`, as perf shows it. The number tells
/// namesakes apart.
///
/// A module and its function are parted by `__` up to OCaml 5.0 and by `.` since, and `$3e` is a
/// byte. Where a `$` parts them, as in some builds of 5.4, the byte is `$$3e`.
fn demangle_ocaml(raw: &str) -> Option<String> {
    let starts_module = |text: &str| text.starts_with(|first: char| first.is_ascii_uppercase());
    let symbol = raw.strip_prefix("caml").filter(|symbol| starts_module(symbol))?;
    let (head, tail) = symbol.split_at(symbol.find(['.', '$']).unwrap_or(symbol.len()));
    let has_dollars = tail.starts_with('$') && starts_module(head.rsplit("__").next()?);
    let has_underscores = !has_dollars && !tail.starts_with('.');
    if has_underscores && !head.contains("__") {
        return None;
    }
    let (mut rest, mut bytes) = (tail, head.replace("__", ".").into_bytes());
    while let Some(next) = rest.chars().next() {
        let escaped = rest.strip_prefix(if has_dollars { "$$" } else { "$" });
        let byte =
            escaped.and_then(|it| Some((u8::from_str_radix(it.get(..2)?, 16).ok()?, &it[2..])));
        let separator = match next {
            '$' if has_dollars => rest.strip_prefix('$'),
            _ => rest.strip_prefix("__").filter(|_| has_underscores),
        };
        let (byte, after) = match byte.or(separator.map(|after| (b'.', after))) {
            Some(decoded) => decoded,
            None => (u8::try_from(next).ok().filter(u8::is_ascii)?, &rest[1..]),
        };
        bytes.push(byte);
        rest = after;
    }
    String::from_utf8(bytes).ok()
}

fn demangle(raw: &str) -> Option<String> {
    if !raw.starts_with("_Z") && !raw.starts_with("_R") {
        return demangle_ocaml(raw);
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

    #[test]
    fn demangles_each_of_ocamls_schemes() {
        for (raw, shown) in [
            ("camlLedger__tally_81", "Ledger.tally_81"),
            ("camlStdlib__list__map_236", "Stdlib.list.map_236"),
            ("camlLedger__$3e$3e$3d_90", "Ledger.>>=_90"),
            ("camlLedger__go$27_90@plt", "Ledger.go'_90@plt"),
            ("camlA__anon_fn$5ba$2eml$3a1$2c2$2d$2d9$5d_7", "A.anon_fn[a.ml:1,2--9]_7"),
            ("camlStdlib__List.map_236", "Stdlib.List.map_236"),
            ("camlLedger.a__b$27_3", "Ledger.a__b'_3"),
            ("camlLedger.caf$c3$a9_3", "Ledger.café_3"),
            ("camlStdlib__Map$add_436", "Stdlib.Map.add_436"),
            ("camlFib$$$5e$$2a_272", "Fib.^*_272"),
            ("caml_alloc__small", "caml_alloc__small"),
            ("camlZip_open", "camlZip_open"),
        ] {
            assert_eq!(Name::new(raw).demangled(), shown);
        }
    }
}
