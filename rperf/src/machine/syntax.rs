//! The grammar of `-e`, apart from what any name means.

use anyhow::Result;

use crate::usage;

/// One event, or the events inside one pair of braces.
#[derive(Debug)]
pub struct Item<'a> {
    pub events: Vec<Written<'a>>,
    pub is_group: bool,
}

/// `head`, `head:modifiers` or `head/terms/modifiers`.
#[derive(Debug)]
pub struct Written<'a> {
    /// An event's name or, before terms, perhaps a PMU's.
    pub head: &'a str,
    pub terms: Option<Vec<Term>>,
    /// Its own, then its group's.
    pub modifiers: String,
}

/// `key` or `key=value`.
#[derive(Clone, Debug)]
pub struct Term {
    pub key: String,
    pub value: Option<String>,
}

impl Term {
    pub fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }

    /// The value, which is 1 for a bare flag.
    pub fn number(&self) -> Result<u64> {
        let Some(value) = &self.value else { return Ok(1) };
        let parsed = match value.to_ascii_lowercase().strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => value.parse(),
        };
        parsed.map_err(|_| usage!("{} needs a number such as 60 or 0x3c, not {value:?}", self.key))
    }
}

impl std::fmt::Display for Term {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.key)?;
        self.value.iter().try_for_each(|value| write!(formatter, "={value}"))
    }
}

pub fn parse_list(list: &str) -> Result<Vec<Item<'_>>> {
    if list.contains(char::is_control) {
        return Err(usage!("the event list {list:?} has a control character; remove it"));
    }
    split_at_commas(list)?.into_iter().map(parse_item).collect()
}

pub fn parse_terms(terms: &str) -> Result<Vec<Term>> {
    if terms.trim().is_empty() {
        return Ok(Vec::new());
    }
    let parse = |term: &str| {
        let (key, value) = term.split_once('=').map_or((term, None), |(k, v)| (k, Some(v)));
        let value = value.map(|value| value.trim().trim_matches('\'').to_owned());
        Term { key: key.trim().to_owned(), value }
    };
    Ok(split_at_commas(terms)?.into_iter().map(parse).collect())
}

/// The config that `r1a8` stands for.
pub fn raw_code(name: &str) -> Option<u64> {
    let name = name.to_ascii_lowercase();
    let digits = name.strip_prefix("r0x").or(name.strip_prefix('r'))?;
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

/// Splits at the commas that are outside braces, slashes and quotes.
fn split_at_commas(list: &str) -> Result<Vec<&str>> {
    let (mut in_braces, mut in_slashes, mut in_quotes) = (false, false, false);
    let (mut parts, mut start) = (Vec::new(), 0);
    for (index, character) in list.char_indices() {
        match character {
            '\'' => in_quotes = !in_quotes,
            _ if in_quotes => {}
            '/' => in_slashes = !in_slashes,
            _ if in_slashes => {}
            '{' if in_braces => return Err(usage!("groups do not nest, but do in {list:?}")),
            '}' if !in_braces => return Err(usage!("{list:?} lacks an opening {{")),
            '{' | '}' => in_braces = !in_braces,
            ',' if !in_braces => {
                parts.push(list[start..index].trim());
                start = index + 1;
            }
            _ => {}
        }
    }
    parts.push(list[start..].trim());
    let open = [(in_quotes, '\''), (in_slashes, '/'), (in_braces, '}')];
    if let Some((_, closer)) = open.iter().find(|(is_open, _)| *is_open) {
        return Err(usage!("{list:?} lacks a closing {closer}"));
    }
    if parts.contains(&"") {
        return Err(usage!("a name is missing in {list:?}; write a list such as cycles,faults"));
    }
    Ok(parts)
}

fn parse_item(text: &str) -> Result<Item<'_>> {
    let Some((members, after)) = text.strip_prefix('{').and_then(|rest| rest.rsplit_once('}'))
    else {
        return Ok(Item { events: vec![parse_event(text, "")?], is_group: false });
    };
    let Some(modifiers) = after.strip_prefix(':').or(after.is_empty().then_some("")) else {
        return Err(usage!(
            "{after:?} follows a group; write a comma, or modifiers as in {{a,b}}:u"
        ));
    };
    let events = split_at_commas(members)?.into_iter().map(|event| parse_event(event, modifiers));
    Ok(Item { events: events.collect::<Result<_>>()?, is_group: true })
}

fn parse_event<'a>(text: &'a str, group_modifiers: &str) -> Result<Written<'a>> {
    let sliced = text.split_once('/').and_then(|(head, rest)| Some((head, rest.rsplit_once('/')?)));
    let (head, terms, modifiers) = match sliced {
        Some((head, (terms, modifiers))) => {
            // perf prints `cpu_core/cycles:u/`, so people paste that.
            let inner = terms.rsplit_once(':').filter(|(_, letters)| {
                !terms.contains("name=") && letters.chars().all(|c| c.is_ascii_alphabetic())
            });
            let (terms, inner) = inner.unwrap_or((terms, ""));
            (head, Some(parse_terms(terms)?), inner.to_owned() + modifiers.trim_start_matches(':'))
        }
        None => {
            let (head, modifiers) = text.split_once(':').unwrap_or((text, ""));
            (head, None, modifiers.to_owned())
        }
    };
    let inherited = group_modifiers.chars().filter(|&letter| !modifiers.contains(letter));
    Ok(Written {
        head: head.trim(),
        terms,
        modifiers: modifiers.chars().chain(inherited).collect(),
    })
}
