//! Values of flags, in the forms in which people type them.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use crate::sys::users;

/// `90`, `1.5s` or `10m`.
pub fn duration(text: &str) -> Result<Duration> {
    const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);
    let text = text.trim();
    let mut units = text.split(|c: char| !c.is_alphabetic());
    ensure!(!units.any(|unit| unit == "M"), "M could be minutes or months; write m or months");
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    let usable = |duration: &Duration| (Duration::from_millis(1)..=LONGEST).contains(duration);
    parsed.filter(usable).context("give a time from 1ms to ten years, such as 90, 1.5s or 10m")
}

/// A positive whole number, which may end in `k`, `M` or `G`.
pub fn count(text: &str) -> Result<u64> {
    let text = text.trim().replace('_', "").to_lowercase();
    let scales = [("k", 1_000), ("m", 1_000_000), ("g", 1_000_000_000), ("", 1)];
    let parsed = scales.into_iter().find_map(|(suffix, scale)| {
        text.strip_suffix(suffix)?.trim_end().parse::<u64>().ok()?.checked_mul(scale)
    });
    parsed
        .filter(|&count| count > 0 && count <= i64::MAX as u64)
        .context("give a positive whole number, such as 999 or 10k")
}

/// `500M`, `500MB` or `2GiB`.
pub fn bytes(text: &str) -> Result<u64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim_end_matches('b');
    let base: f64 = if unit.ends_with('i') { 1024.0 } else { 1000.0 };
    let power =
        ["", "k", "m", "g", "t"].iter().position(|&known| known == unit.trim_end_matches('i'));
    let size = number.trim().parse::<f64>().ok().zip(power);
    size.map(|(number, power)| (number * base.powi(power as i32)) as u64)
        .filter(|&size| size > 0)
        .context("give a size, such as 500M or 2GiB")
}

pub fn percentage(text: &str) -> Result<f64> {
    let parsed = text.trim().trim_end_matches('%').trim_end().parse().ok();
    parsed
        .filter(|percent| (0.0..=100.0).contains(percent))
        .context("give a percentage from 0 to 100")
}

/// The items of repeated lists, separated by commas or line ends. Commas inside brackets belong to
/// a C++ name.
pub fn items(lists: &[String]) -> impl Iterator<Item = &str> {
    let split = |list| {
        let mut depth = 0usize;
        str::split(list, move |c| {
            depth = (depth + usize::from("<(".contains(c)))
                .saturating_sub(usize::from(">)".contains(c)));
            c == '\n' || (c == ',' && depth == 0)
        })
    };
    lists.iter().map(String::as_str).flat_map(split).map(str::trim).filter(|item| !item.is_empty())
}

/// Pids or tids, separated by commas or by white space, as `pidof` and `pgrep` print them.
pub fn ids(text: &str) -> Result<Vec<u32>> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let id = |word: &str| word.parse::<i32>().ok().filter(|&id| id > 0).map(|id| id as u32);
    let ids: Vec<u32> = words
        .map(|word| id(word).ok_or_else(|| anyhow!("give ids as numbers, such as 1234,1240")))
        .collect::<Result<_>>()?;
    ensure!(!ids.is_empty(), "the list of ids is empty");
    Ok(ids)
}

/// A uid, or a login name.
pub fn user(text: &str) -> Result<u32> {
    let text = text.trim();
    text.parse().or_else(|_| {
        let uid =
            users::uid_of(text).context("`id` cannot be run to look the name up; give a uid")?;
        uid.filter(|_| !text.is_empty())
            .context("there is no such user; give a login name or a uid")
    })
}

/// Names a character of the arguments that a complaint quotes, if it is one that web pages and word
/// processors put in place of the keyboard's. They look alike, so the complaint alone would puzzle.
pub fn look_alike(complaint: &str, arguments: &str) -> Option<String> {
    let mut named = arguments.chars().filter_map(|c| match c {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some((c, "dash", "type - or -- in its place")),
        '\u{2018}'..='\u{201f}' => Some((c, "quote", "type ' or \" in its place")),
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' => Some((c, "space", "type a plain one")),
        '\u{ad}' | '\u{200b}' | '\u{feff}' => Some((c, "invisible mark", "type the word anew")),
        _ => None,
    });
    let (c, what, remedy) = named.find(|(c, ..)| complaint.contains(*c))?;
    Some(format!("the command has a typographic {what} (U+{:04X}): {remedy}", u32::from(c)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_values_as_people_type_them() {
        assert_eq!(
            ["90", "1.5s", " 10m", "250ms"].map(|text| duration(text).unwrap().as_millis()),
            [90_000, 1500, 600_000, 250]
        );
        assert!(
            ["0", "-1", "nan", "1e30", "soon", "", "10M"]
                .iter()
                .all(|text| duration(text).is_err())
        );
        assert_eq!(["999", "10k", "1M"].map(|text| count(text).unwrap()), [999, 10_000, 1_000_000]);
        assert_eq!(["7", "1.5 MB", "2KiB"].map(|text| bytes(text).unwrap()), [7, 1_500_000, 2048]);
        assert_eq!(
            ["1.5 S", "1 Min"].map(|text| duration(text).unwrap().as_millis()),
            [1500, 60_000]
        );
        assert_eq!((count("4 k").unwrap(), percentage("5 %").unwrap()), (4000, 5.0));
        assert_eq!(items(&["a\r\nb c\n".to_owned()]).collect::<Vec<_>>(), ["a", "b c"]);
        assert_eq!(ids("1, 2\n3 ").unwrap(), [1, 2, 3]);
        assert_eq!([" root ", "1234"].map(|text| user(text).unwrap()), [0, 1234]);
        assert!(["", "--help", "no one"].iter().all(|text| user(text).is_err()));
        let lists = ["main, f(int, int),".to_owned(), "g<a, b>".to_owned()];
        assert_eq!(items(&lists).collect::<Vec<_>>(), ["main", "f(int, int)", "g<a, b>"]);
    }
}
