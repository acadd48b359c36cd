//! The ways in which a function's name can be typed.

use crate::profile::Name;
use crate::view::names::{bare, without_qualifiers, without_tags};

/// How well a name fits, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Whole,
    WithoutSignature,
    WithoutScopes,
    InAnyCase,
    Shortened,
    /// The `.cold` part of a function that has the name.
    Cold,
    Part,
}

/// `f` for `f[abi:cxx11]<int>(char) const [clone .isra.0]`.
pub fn plain(name: &str) -> String {
    let name = bare(without_qualifiers(&without_tags(name)));
    let call = name.strip_suffix("()").filter(|rest| !rest.ends_with("operator"));
    // Rust's `f::<T>` leaves its colons behind.
    call.unwrap_or(&name).replace("()::", "::").replace("::::", "::").trim_end_matches("::").into()
}

/// `f<int>` for `f<int>(void (*)())`.
fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    let start = name.bytes().rposition(|byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    });
    start.filter(|_| name.ends_with(')')).map_or(name, |start| &name[..start])
}

/// The plain name, and for Rust's `<Type as Trait>::f` also `Type::f` and `Trait::f`.
pub fn paths(name: &str) -> Vec<String> {
    let mut paths = vec![plain(name)];
    let method = match name.split_once("<impl ") {
        Some((_, rest)) => plain(&format!("<{rest}")),
        None => paths[0].clone(),
    };
    if let Some((owners, function)) = method.strip_prefix('<').and_then(|it| it.split_once(">::")) {
        let owners = owners
            .split_once(" as ")
            .or(owners.split_once(" for "))
            .map_or(vec![owners], |(first, second)| vec![first, second]);
        paths.extend(owners.iter().map(|owner| format!("{owner}::{function}")));
    }
    paths
}

/// What follows each `::`, after the whole.
pub fn scoped(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| Some(name.split_once("::")?.1))
}

pub struct Typed<'a> {
    text: &'a str,
    lowercase: String,
}

impl<'a> Typed<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, lowercase: text.to_lowercase() }
    }

    /// A word that is in the raw name, however that is mangled.
    pub fn word(&self) -> &str {
        let name = self.text.split('(').find(|it| !it.is_empty()).unwrap_or_default();
        let mut words = name.rsplit(|c: char| !c.is_alphanumeric() && c != '_');
        words.find(|word| !word.is_empty()).unwrap_or(self.text)
    }

    pub fn fit(&self, name: &Name) -> Option<Fit> {
        let (typed, shown) = (self.text, name.demangled());
        if shown == typed || name.raw() == typed {
            return Some(Fit::Whole);
        }
        if typed.contains('…') {
            let forms = [shown.into(), without_tags(shown)];
            return forms.iter().filter_map(|form| self.fit_shortened(form)).min();
        }
        let has_text = |name: &str| name.to_lowercase().contains(&self.lowercase);
        // Template arguments and tags can part what is typed as one, as in `vector::push_back`.
        if !has_text(shown) && !typed.contains([':', '(']) {
            return has_text(name.raw()).then_some(Fit::Part);
        }
        let (untagged, paths) = (without_tags(shown), paths(shown));
        let unqualified = without_qualifiers(&untagged);
        let shorter = [&untagged, unqualified, without_parameters(unqualified)];
        let forms = || shorter.into_iter().chain(paths.iter().map(String::as_str));
        let fit = if forms().any(|name| name == typed) {
            Fit::WithoutSignature
        } else if paths.iter().flat_map(|path| scoped(path)).any(|name| name == typed) {
            Fit::WithoutScopes
        } else if (paths.iter().flat_map(|path| scoped(path)).chain([shown]))
            .any(|name| name.to_lowercase() == self.lowercase)
        {
            Fit::InAnyCase
        } else {
            return (has_text(shown) || forms().any(has_text)).then_some(Fit::Part);
        };
        Some(if name.raw().split('.').skip(1).any(|it| it == "cold") { Fit::Cold } else { fit })
    }

    /// Each `…` stands for any text.
    fn fit_shortened(&self, name: &str) -> Option<Fit> {
        let mut pieces = self.text.split('…');
        let (first, last) = (pieces.clone().next()?, pieces.clone().next_back()?);
        pieces.try_fold(name, |rest, piece| Some(rest.split_once(piece)?.1))?;
        let is_whole = name.starts_with(first) && name.ends_with(last);
        Some(if is_whole { Fit::Shortened } else { Fit::Part })
    }
}

#[cfg(test)]
mod tests {
    use super::Fit::*;
    use super::*;
    use crate::view::names;

    fn fit(typed: &str, name: &str) -> Option<Fit> {
        Typed::new(typed).fit(&Name::new(name))
    }

    #[test]
    fn what_compilers_add_to_a_name_need_not_be_typed() {
        for (typed, name, expected) in [
            ("run", "_ZN3big3runEli.constprop.0", WithoutScopes),
            ("big::run(long, int)", "_ZN3big3runEli.constprop.0.isra.0", WithoutSignature),
            ("run", "_ZN3big3runEli.cold", Cold),
            ("run", "run.part.0.lto_priv.12", WithoutSignature),
            ("run", "run.llvm.8123", WithoutSignature),
            ("name", "_ZN4shop4nameB5cxx11Ev", WithoutScopes),
            ("shop::name()", "_ZN4shop4nameB5cxx11Ev", WithoutSignature),
            ("anon", "_ZN12_GLOBAL__N_14anonEv", WithoutSignature),
            ("total", "_ZNK4shop4CartIiE5totalEv.isra.0", WithoutScopes),
            ("operator()", "shop::Cart<int>::operator()(int) const", WithoutScopes),
            ("f::Local::g", "f(int)::Local::g()", WithoutSignature),
            ("f", "f(int)::Local::g()", Part),
            ("f<int>", "f<int>(void (*)())", WithoutSignature),
            ("main", "main.part", Part),
            ("S::go", "<r::S as r::T>::go", WithoutScopes),
            ("T::go", "<r::S as r::T>::go", WithoutScopes),
            ("Vec::push", "<alloc::vec::Vec<u8>>::push", WithoutScopes),
            ("S::go", "r::<impl r::T<u8> for r::S>::go", WithoutScopes),
            ("u64::pow", "core::num::<impl u64>::pow", WithoutSignature),
            ("work", "r::work::<u32>", WithoutScopes),
        ] {
            assert_eq!(fit(typed, name), Some(expected), "{typed} in {name}");
        }
        assert_eq!(fit("R::go", "<r::S as r::T>::go"), None);
    }

    #[test]
    fn a_name_is_found_as_it_is_shown_at_any_width() {
        let name = "std::map<std::pair<int, long>, char>::at[abi:v1](int) const [clone .isra.0]";
        for width in 1..name.len() {
            assert_eq!(fit(&names::fit(name, width), name), Some(Shortened), "{width}");
        }
        assert_eq!([fit("map<…>::at", name), fit("std::set<…>::at(…)", name)], [Some(Part), None]);
    }
}
