//! A function's name without the parts that change from build to build.

use crate::profile::Name;
use crate::view::clones::without_clones;

const RUST_HASH_DIGITS: usize = 16;

/// The result is demangled.
pub fn lasting_name(raw: &str) -> String {
    let name = Name::new(&without_clones(raw));
    let name = name.demangled();
    // Other tools' files hold names that are demangled already, some with their hash.
    let is_hash = |hash: &str| {
        hash.len() == RUST_HASH_DIGITS && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(name, |(path, _)| path).into()
}

/// The digits of a name such as `app+0x11f0`, which a function without a symbol gets.
pub fn unnamed_offset(name: &str) -> Option<&str> {
    let (_, digits) = name.rsplit_once("+0x")?;
    u64::from_str_radix(digits, 16).ok().map(|_| digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_what_a_rebuild_changes_and_nothing_else() {
        for (raw, lasting) in [
            ("parse.isra.0", "parse"),
            ("parse.constprop.3.isra.0", "parse"),
            ("parse.part.0.cold", "parse.cold"),
            ("parse.cold.12", "parse.cold"),
            ("parse.__uniq.2417.llvm.88123", "parse"),
            ("_ZN4shop3sumEi.constprop.0", "shop::sum(int)"),
            ("shop::sum(int) [clone .isra.0] [clone .part.1]", "shop::sum(int)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.5", "core::fmt::write"),
            ("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"),
            ("core::fmt::write::h0123456789abcdef", "core::fmt::write"),
        ] {
            assert_eq!(lasting_name(raw), lasting);
        }
        for name in ["main.cold", "main.part", "main.main.func1.2", "net.init.0", "a::hash", "."] {
            assert_eq!(lasting_name(name), name);
        }
    }
}
