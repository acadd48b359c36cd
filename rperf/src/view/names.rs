//! Makes names that any process can choose safe and short enough to show.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::view::clones::without_clones;

/// Whether a terminal would act on it, or it would reorder or break the line.
pub fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Escapes every character that [is active](is_active).
pub fn printable(name: &str) -> Cow<'_, str> {
    // The first test is much the quicker, and passes nearly every name.
    let is_plain = name.bytes().fold(true, |all, byte| all & (b' '..=b'~').contains(&byte));
    if is_plain || !name.contains(is_active) {
        return name.into();
    }
    let mut escaped = String::new();
    name.chars().for_each(|c| {
        if is_active(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    });
    escaped.into()
}

/// What follows a function's name in text and on the screen.
pub fn inlined_mark(is_inlined: bool) -> &'static str {
    if is_inlined { " (inlined)" } else { "" }
}

/// The width of printable text on a terminal.
pub fn columns(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
}

/// Shortens a name to `width` columns. It gives up the compiler's tags, qualifiers, template
/// arguments, innermost first, then parameters, and only then the middle of the name itself.
pub fn fit(name: &str, width: usize) -> Cow<'_, str> {
    if columns(name) <= width {
        return name.into();
    }
    let untagged = without_tags(name);
    let marked = |rest: &str| format!("{rest}{}", if rest.len() < name.len() { "…" } else { "" });
    let (qualified, unqualified) = (marked(&untagged), marked(without_qualifiers(&untagged)));
    let folded = |name: &str, depth| fold_brackets(name, *b"<>", depth);
    let whole = [&qualified, &unqualified].into_iter().cloned();
    let forms = [3, 2, 1].into_iter().flat_map(|depth| {
        [&qualified, &unqualified].into_iter().map(move |name| folded(name, depth))
    });
    let short = whole.chain(forms).find(|form| columns(form) <= width);
    short.unwrap_or_else(|| clip(&fold_brackets(&folded(&unqualified, 1), *b"()", 1), width)).into()
}

/// A name without what compilers add to it: ` [clone .isra.0]`, C's `.isra.0` and `[abi:cxx11]`.
pub fn without_tags(name: &str) -> Cow<'_, str> {
    let uncloned = without_clones(name.split_once(" [clone ").map_or(name, |(name, _)| name));
    let name = uncloned.trim_end_matches(".localalias").trim_end_matches(".cold");
    let Some((start, tagged)) = name.split_once("[abi:") else {
        return if name.len() == uncloned.len() { uncloned } else { name.to_owned().into() };
    };
    let rest = tagged.split("[abi:").map(|it| it.split_once(']').map_or(it, |(_, rest)| rest));
    [start].into_iter().chain(rest).collect()
}

/// `f()` for `f() const &`.
pub fn without_qualifiers(name: &str) -> &str {
    let qualifiers = [" &&", " &", " volatile", " const"];
    qualifiers.iter().fold(name, |name, qualifier| name.strip_suffix(qualifier).unwrap_or(name))
}

/// A function's name without its template arguments and parameters.
pub fn bare(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let short = fold_brackets(&fold_brackets(&name, *b"<>", 1), *b"()", 1);
    short.replace("<…>", "").replace("(…)", "")
}

/// Shortens a name for a narrow box: to its bare form, then by its outer scopes, then by its end.
pub fn caption(name: &str, width: usize) -> String {
    if name.width() <= width || width < 3 {
        return if name.width() <= width { name.to_owned() } else { String::new() };
    }
    let bare = bare(name);
    let mut rest = bare.as_str();
    while let Some((_, inner)) = rest.split_once("::").filter(|_| rest.width() > width) {
        rest = inner;
    }
    match rest.width() <= width {
        true => rest.to_owned(),
        false => within(rest.chars(), width - 1).chain(['…']).collect(),
    }
}

/// Breaks text into lines of `width` columns: at spaces, and inside words that are longer.
pub fn wrapped(text: &str, width: usize) -> Vec<String> {
    textwrap::wrap(text, width.max(1)).into_iter().map(Cow::into_owned).collect()
}

/// Shortens any text to `width` columns by leaving out its middle.
pub fn clip(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let room = width.saturating_sub(1);
    let tail: Vec<char> = within(text.chars().rev(), room - room / 3).collect();
    within(text.chars(), room / 3)
        .chain((width > 0).then_some('…'))
        .chain(tail.into_iter().rev())
        .collect()
}

fn within(chars: impl Iterator<Item = char>, mut room: usize) -> impl Iterator<Item = char> {
    chars.take_while(move |c| {
        room.checked_sub(c.width().unwrap_or(0).max(1)).inspect(|left| room = *left).is_some()
    })
}

/// Replaces what is nested `limit` deep in these brackets with an ellipsis.
fn fold_brackets(name: &str, [open, close]: [u8; 2], limit: usize) -> String {
    let mut short = String::with_capacity(name.len());
    // Rust's `<T as Trait>::f` starts with a bracket that holds the name's best part.
    let limit = limit + usize::from(open == b'<' && name.starts_with('<'));
    let (mut depth, mut kept_from) = (0, 0);
    for at in memchr::memchr2_iter(open, close, name.as_bytes()) {
        let (before, is_open) = (&name[..at], name.as_bytes()[at] == open);
        // No operator has more than three signs, and a crafted name can have thousands in a row.
        let signs = before.bytes().rev().take(3).take_while(|byte| b"<>=".contains(byte)).count();
        if before[..at - signs].ends_with("operator") || before.ends_with('-') {
            continue;
        }
        if is_open {
            depth += 1;
            if depth == limit {
                short.push_str(&name[kept_from..=at]);
                short.extend((name.as_bytes().get(at + 1) != Some(&close)).then_some('…'));
            }
        } else if depth > 0 {
            kept_from = if depth == limit { at } else { kept_from };
            depth -= 1;
        }
    }
    short + if depth < limit { &name[kept_from..] } else { "" }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn gives_up_the_least_telling_parts_first() {
        let name = "std::map<std::pair<int, long>, char>::find(std::pair<int, long> const&)";
        assert_eq!(
            fit(name, 65),
            "std::map<std::pair<…>, char>::find(std::pair<int, long> const&)"
        );
        assert_eq!(fit(name, 30), "std::map<…>::find(…)");
        assert_eq!(fit(name, 13), "std:…:find(…)");
        assert_eq!(
            fit("<alloc::Vec<some::long::Type> as Drop>::drop", 32),
            "<alloc::Vec<…> as Drop>::drop"
        );
    }

    #[test]
    fn gives_up_tags_and_qualifiers_before_the_name() {
        let name = "shop::Cart<long>::total() const [clone .isra.0]";
        assert_eq!(
            [40, 30, 23].map(|width| fit(name, width)),
            [
                "shop::Cart<long>::total() const…",
                "shop::Cart<long>::total()…",
                "shop::Cart<…>::total()…"
            ]
        );
        assert_eq!(fit("tcp_ack.constprop.0.isra.0", 12), "tcp_ack…");
        assert_eq!(fit("name[abi:cxx11](int)", 12), "name(int)…");
    }

    #[test]
    fn captions_keep_the_innermost_name() {
        let name = "std::map<int, char>::find(int const&)";
        let captions = [40, 20, 9, 4, 3, 2].map(|width| caption(name, width));
        assert_eq!(captions, [name, "std::map::find", "map::find", "find", "fi…", ""]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_name_fits_and_is_inert(name in "[a-c<>()\\x1b\\n\\u{9b}界-]{0,60}", width in 0usize..40) {
            let name = printable(&name);
            prop_assert!(caption(&name, width).width() <= width);
            let shown = fit(&name, width);
            prop_assert!(shown.width() <= width && !shown.contains(char::is_control));
        }
    }
}
