//! The suffixes that compilers give to copies and pieces of a function.

use std::borrow::Cow;

/// What GCC and LLVM put before the number of a copy or a piece of a function.
const CLONES: [&str; 9] =
    ["isra", "constprop", "part", "clone", "lto_priv", "llvm", "__uniq", "specialized", "cold"];

/// A name without the numbered suffixes of its copies, such as `.isra.0` or ` [clone .part.1]`.
pub fn without_clones(raw: &str) -> Cow<'_, str> {
    if !raw.contains('.') {
        return raw.into();
    }
    let is_number = |word: &&str| {
        let digits = word.trim_end_matches(" [clone ").trim_end_matches(']');
        !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit())
    };
    let mut words = raw.split('.').peekable();
    let mut name = words.next().unwrap_or_default().to_owned();
    while let Some(word) = words.next() {
        let number = words.next_if(|next| CLONES.contains(&word) && is_number(next));
        let rest = number.map(|number| number.trim_start_matches(|c: char| c.is_ascii_digit()));
        // `.cold` stays: it is the same in every build, and in Go `main.cold` is a function.
        if number.is_none() || word == "cold" {
            name.extend([".", word]);
        }
        name.push_str(rest.unwrap_or_default());
    }
    name.replace(" [clone ]", "").into()
}
