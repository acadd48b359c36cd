//! Reads folded stacks: lines of `root;…;leaf COUNT`, as flame graph tools exchange them.

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;

use super::code::fileless;
use super::limits::{Budget, Resource, steps_to_decode};
use super::read::{NOT_A_PROFILE, intern_stack};
use crate::profile::{
    CoreTypeInfo, Count, Detail, Dso, EventInfo, EventPart, Extra, Function, Id, Layout, Location,
    Origin, Profile, Sample, UNKNOWN,
};

/// Periods are whole numbers, so a file with fractions is counted in these parts of a sample.
const PARTS: u64 = 1000;

/// Whether the bytes start as text. A pprof file has small numbers among its first bytes.
pub fn is_text(start: &[u8]) -> bool {
    encoding_rs::Encoding::for_bom(start).is_some()
        || !start.iter().take(64).any(|&byte| byte < b'\t')
}

/// The stack and the count of a line, with the count in [`PARTS`].
fn split(line: &str) -> Option<(&str, u128)> {
    let (stack, count) = line.rsplit_once([' ', '\t'])?;
    let parts = match count.parse::<u64>() {
        Ok(whole) => u128::from(whole) * u128::from(PARTS),
        Err(_) => {
            let count =
                count.parse().ok().filter(|count: &f64| count.is_finite() && *count >= 0.0)?;
            (count * PARTS as f64).round() as u128
        }
    };
    Some((stack.trim_end(), parts))
}

/// Each line that is neither blank nor a comment, after its number.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    // Files that were joined with `cat` have a byte order mark each.
    let lines = lines.map(|line| line.trim_start_matches('\u{feff}').trim());
    // A private method of JavaScript starts with `#` too, but with no space after it.
    let is_comment =
        |line: &str| line.starts_with("# ") || line.starts_with('#') && split(line).is_none();
    (1..).zip(lines).filter(move |(_, line)| !line.is_empty() && !is_comment(line))
}

/// Checks every line, and tells whether any count has a fraction.
fn check(text: &str, budget: &mut Budget) -> Result<bool> {
    let (mut has_fractions, mut stacks, mut with_two_counts) = (false, 0, 0);
    for (number, line) in lines(text) {
        budget.check(Resource::MessageBytes, line.len() as u64)?;
        budget.spend(Resource::Steps, steps_to_decode(line.len() / 4))?;
        let Some((stack, parts)) = split(line) else {
            ensure!(
                stacks > 0,
                "{NOT_A_PROFILE}: line {number} does not end in a space and a count"
            );
            bail!("line {number} is not a folded stack, as in `main;parse 30`; mend or remove it");
        };
        has_fractions |= parts % u128::from(PARTS) != 0;
        stacks += 1;
        with_two_counts += usize::from(split(stack).is_some());
    }
    ensure!(stacks > 0, "it is empty");
    ensure!(
        with_two_counts < stacks || !text.contains(';'),
        "each line has two counts, as a difference of profiles does; give the two to `rperf diff`"
    );
    Ok(has_fractions)
}

/// FlameGraph's scripts mark the kernel's, inlined and generated code at the end of a name.
fn location(frame: &str, profile: &mut Profile) -> Id<Location> {
    let (name, mark) = match frame.rsplit_once("_[") {
        Some((name, mark @ ("k]" | "i]" | "j]"))) => (name, mark),
        _ => return fileless(profile, if frame.is_empty() { UNKNOWN } else { frame }, 0),
    };
    let file = match mark {
        "k]" => "[kernel.kallsyms]",
        "j]" => "[JIT]",
        _ => UNKNOWN,
    };
    let [file, name, build_id] = [file, name, ""].map(|text| profile.name(text));
    let dso =
        profile.dsos.intern(Dso { name: file, path: file, build_id, is_kernel: mark == "k]" });
    let function = profile.functions.intern(Function { dso, name, is_inlined: mark == "i]" });
    profile.locations.intern(Location { function, offset: 0 })
}

pub fn read(bytes: &[u8], detail: Detail, mut budget: Budget) -> Result<Profile> {
    // Decoding makes a copy, in which each byte that is not valid takes three.
    if str::from_utf8(bytes).is_err() {
        budget.check(Resource::UnpackedBytes, 4 * bytes.len() as u64)?;
    }
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let has_fractions = check(&text, &mut budget)?;
    let name = if has_fractions { "millisamples" } else { "samples" }.to_owned();
    let parts = vec![Some(EventPart { name: name.clone(), ..EventPart::default() })];
    let mut profile = Profile::new(Layout {
        core_types: vec![CoreTypeInfo { name: "cpu".to_owned(), cpus: String::new() }],
        events: vec![EventInfo {
            name,
            unit: Some("count".to_owned()),
            parts,
            ..EventInfo::default()
        }],
        has_unchecked_stacks: true,
        lacks_instructions: true,
        ..Layout::default()
    });
    // Only some tools start a line with the command, so every part of it is taken for a frame.
    let (comm, cgroup) =
        (profile.name(""), profile.name(if detail.cgroups { UNKNOWN } else { "" }));
    let origin = Origin { event: 0, core_type: 0, cpu: -1, pid: -1, tid: -1, comm, cgroup };
    let origin = profile.origins.intern(origin);
    let (mut known, mut stack) = (HashMap::<&str, Id<Location>>::default(), Vec::new());
    for (frames, parts) in lines(&text).filter_map(|(_, line)| split(line)).filter(|it| it.1 > 0) {
        stack.clear();
        let frames = frames.trim_end_matches(';').rsplit(';');
        for frame in frames.filter(|frame| detail.inlined || !frame.ends_with("_[i]")) {
            let known_before = known.len();
            stack.push(*known.entry(frame).or_insert_with(|| location(frame, &mut profile)));
            if known.len() > known_before {
                budget.spend(Resource::Names, 1)?;
                budget.spend(Resource::TextBytes, frame.len())?;
            }
        }
        budget.advance(stack.len(), &profile)?;
        let (location, callers) = intern_stack(&stack, detail, &mut profile);
        let whole = |parts: u128| u64::try_from(parts).unwrap_or(u64::MAX);
        let samples = whole(parts.div_ceil(PARTS.into()));
        let period = if has_fractions { whole(parts) } else { samples };
        profile.add(
            Sample { origin, location, callers, extra: Extra::NONE },
            Count { samples, period },
        );
    }
    Ok(profile)
}
