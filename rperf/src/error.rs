//! Errors that the user's own words caused.

use std::fmt;

/// Wrong usage, which exits with status 2. Every other error exits with 1.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Makes an [`anyhow::Error`] of wrong usage from a format string.
#[macro_export]
macro_rules! usage {
    ($($message:tt)*) => { anyhow::Error::new($crate::error::Usage(format!($($message)*))) };
}

/// The known name that `typed` most likely means, if one is close.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let likeness =
        |name: &str| strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase());
    let scored = known.into_iter().map(|name| (likeness(name), name));
    scored
        .filter(|(likeness, _)| *likeness >= 0.5)
        .min_by(|a, b| b.0.total_cmp(&a.0))
        .map(|(_, name)| name)
}
