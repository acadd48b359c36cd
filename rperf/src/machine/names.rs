//! What an event's name alone tells, for live events and recorded ones alike.

use super::generic;

/// Splits `cycles:u` at its colon. The name of a tracepoint stays whole.
pub(super) fn split_modifiers(name: &str) -> (&str, &str) {
    // Recordings may carry modifiers that `-e` does not take.
    let are_modifiers = |letters: &str| letters.chars().all(|c| "ukhpPGHIDSWebR".contains(c));
    name.rsplit_once(':').filter(|(_, letters)| are_modifiers(letters)).unwrap_or((name, ""))
}

/// An event's name without its core PMU, which is the same on every core type:
/// `cpu_atom/cycles/u`, `cpu_core/cycles:u/` and `armv8_cortex_a53/cpu_cycles/u` give `cycles:u`.
pub fn bare_event_name(name: &str, core_pmus: &[&str]) -> String {
    let (inside, outer) = match name.split_once('/') {
        None => (name, ""),
        Some((pmu, rest)) => match rest.rsplit_once('/') {
            Some(parts) if core_pmus.contains(&pmu) => parts,
            _ => return name.to_owned(),
        },
    };
    let (body, inner) = split_modifiers(inside);
    let body = match body {
        "cpu_cycles" => "cycles",
        "inst_retired" => "instructions",
        _ => body,
    };
    match format!("{inner}{}", outer.trim_start_matches(':')) {
        modifiers if modifiers.is_empty() => body.to_owned(),
        modifiers => format!("{body}:{modifiers}"),
    }
}

/// The usual name of a generic event, however it is spelt: `cpu/cpu-cycles/u` gives `cycles`.
pub fn generic_event_name(name: &str) -> Option<&'static str> {
    let bare = bare_event_name(name, &[name.split('/').next()?]);
    generic::find(split_modifiers(&bare).0).map(|(event, _)| event.names[0].as_str())
}

/// What an event counts, however it is spelt, and the letters of the modes to which it is limited.
pub fn counted_by(name: &str) -> (String, String) {
    let bare = bare_event_name(name, &["cpu"]);
    let (body, modifiers) = split_modifiers(&bare);
    let modes = ["u", "k"].into_iter().filter(|mode| modifiers.contains(mode)).collect::<String>();
    let what = generic_event_name(name).unwrap_or(body).to_lowercase();
    (what, if modes == "uk" { String::new() } else { modes })
}

/// The usual name of the generic event with this type and code.
pub fn numbered_event_name(kind: u32, config: u64) -> Option<&'static str> {
    let event = generic::ALL.iter().find(|event| (event.kind, event.config) == (kind, config))?;
    Some(&event.names[0])
}

/// Whether one count means the same on every core type. An instruction or a miss does. A cycle or
/// a pipeline slot does not, and nothing is known of a raw code.
pub fn adds_up_across_core_types(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(['/', ',', ':']);
    let first = words.next().unwrap_or_default();
    let has_pmu = name.contains('/') && generic::find(first).is_none();
    let event = if has_pmu { words.next().unwrap_or_default() } else { first };
    let mentions = |words: &[&str]| words.iter().any(|word| event.contains(word));
    // These terms turn a count of occurrences into a count of cycles.
    let counts_cycles = name.split(['/', ',']).any(|term| term.starts_with("cmask"));
    if counts_cycles
        || event.contains('=')
        || mentions(&["cycle", "stall", "slot", "topdown", "clk", "uop", "pending", "walk_active"])
    {
        return false;
    }
    generic::find(event).is_some()
        || mentions(&["inst", "br_", "branch", "miss", "refill", "cache", "tlb", "load", "store"])
        || mentions(&["mem_access", "ld_retired", "st_retired", "pc_write", "exc_"])
}
