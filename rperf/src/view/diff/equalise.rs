//! Takes away detail that only one side has, which would show as code that came or went.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::SIDES;
use super::coverage::{Coverage, File, Label, TELLING_SAMPLES, Tally, lopsided};
use super::functions::unnamed_offset;
use crate::profile::{Function, Id, Profile, Renames, UNKNOWN};

/// A side that cannot name this share of a file has other symbols for it, or none.
const OTHER_SYMBOLS: f64 = 0.1;
/// A side without lines for this share of some code has not read its DWARF.
const NO_LINES: f64 = 0.25;
const NAMES_IN_A_NOTE: usize = 3;

/// What becomes of a function on both sides.
#[derive(Default)]
struct Fate {
    /// The row that it is added to.
    pool: Option<String>,
    /// Whether functions that are inlined in it count as it.
    absorbs: bool,
    /// Whether it is inlined on one side and real on the other, so that it has a match.
    was_inlined_or_outlined: bool,
    is_always_inlined: bool,
    loses_lines: bool,
}

/// For each sentence, the names that take the place of its `{}`.
#[derive(Default)]
struct Notes<'a>(BTreeMap<String, Vec<&'a str>>);

impl<'a> Notes<'a> {
    fn add(&mut self, sentence: impl Into<String>, name: &'a str) {
        let names = self.0.entry(sentence.into()).or_default();
        names.extend((names.last() != Some(&name)).then_some(name));
    }

    fn sentences(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(sentence, names)| {
            let (first, rest) = names.split_at(names.len().min(NAMES_IN_A_NOTE));
            let rest = (!rest.is_empty()).then(|| format!(" and {} more", rest.len()));
            sentence.replace("{}", &(first.join(", ") + &rest.unwrap_or_default()))
        })
    }
}

pub fn stacks(sides: &mut [Profile; 2], notes: &mut Vec<String>) {
    let has_stacks = sides.each_ref().map(|side| side.layout.has_stacks);
    if has_stacks[0] != has_stacks[1] {
        let side = usize::from(has_stacks[1]);
        sides[side].fold_inlined(|_, _| true);
        sides[side].drop_callers();
        notes.push(format!("only {} has call stacks; they are left out", SIDES[side]));
    }
}

/// Equalises the names, inlined functions and lines of each file, and names every function.
pub fn code(
    sides: &mut [Profile; 2],
    renames: &mut [Renames; 2],
    shows_lines: bool,
    all_notes: &mut Vec<String>,
) {
    let coverage = Coverage::of(sides, renames);
    let (mut fates, mut notes) = (HashMap::default(), Notes::default());
    for (name, file) in &coverage.files {
        let mut of_file: Vec<_> = file.functions.values().map(unchanged).collect();
        if name != UNKNOWN && file.sides.iter().all(|side| side.all > 0.0) {
            match side_with_other_symbols(file) {
                Some(side) => add_up(name, side, &mut of_file, &mut notes),
                None => {
                    pool_unnamed(name, file, &mut of_file, &mut notes);
                    equalise_inlined(name, file, &mut of_file, &mut notes);
                    if shows_lines {
                        equalise_lines(name, file, &mut of_file, &mut notes);
                    }
                }
            }
        }
        fates.extend(file.functions.keys().map(|function| (name, function)).zip(of_file));
    }
    all_notes.extend(notes.sentences());
    let unused = Fate::default();
    for ((side, renames), labels) in sides.iter_mut().zip(renames).zip(&coverage.labels) {
        let fates = labels.iter().map(|it| fates.get(&(&it.file, &it.name)).unwrap_or(&unused));
        apply(side, renames, labels, &fates.collect::<Vec<_>>());
    }
}

fn apply(profile: &mut Profile, renames: &mut Renames, labels: &[Label], fates: &[&Fate]) {
    let fate = |function: Id<Function>| fates[function.index()];
    if fates.iter().any(|fate| fate.absorbs) {
        profile.fold_inlined(|inlined, host| {
            fate(host).absorbs && !fate(inlined).was_inlined_or_outlined
        });
    }
    let Profile { sources, locations, .. } = profile;
    sources.inlined.clear();
    sources.lines.retain(|&location, _| !fate(locations[location].function).loses_lines);
    let renamed = |(label, fate): (&Label, &&Fate)| match &fate.pool {
        Some(pool) => (pool.clone(), false),
        None => (label.name.clone(), fate.is_always_inlined),
    };
    renames.functions = labels.iter().zip(fates).map(renamed).collect();
}

fn unchanged(sides: &[Tally; 2]) -> Fate {
    Fate { is_always_inlined: sides.iter().all(|it| it.inlined == it.all), ..Fate::default() }
}

/// Even the names that such a side has may be other aliases, so none can be matched.
fn side_with_other_symbols(file: &File) -> Option<usize> {
    let has_offset_on_both = |(name, sides): &(&String, &[Tally; 2])| {
        unnamed_offset(name).is_some() && sides.iter().all(|side| side.all > 0.0)
    };
    // One nameless function proves nothing: it may be the PLT, which has no name in any build.
    let are_both_stripped =
        file.is_one_build() && file.functions.iter().filter(has_offset_on_both).count() > 1;
    let unnamed = lopsided(&file.sides, |it| it.unnamed).filter(|_| !are_both_stripped);
    let lacks = [unnamed, lopsided(&file.sides, |it| it.unknown)];
    lacks.into_iter().flatten().find(|&(_, share)| share >= OTHER_SYMBOLS).map(|(side, _)| side)
}

fn add_up<'a>(name: &'a str, side: usize, fates: &mut [Fate], notes: &mut Notes<'a>) {
    let pool = Some(format!("[all of {name}]"));
    fates.fill_with(|| Fate {
        pool: pool.clone(),
        absorbs: true,
        loses_lines: true,
        ..Fate::default()
    });
    notes.add(
        format!("{} lacks symbols for {{}}; functions are added up by file", SIDES[side]),
        name,
    );
}

/// Offsets mean nothing in another build, and a little nameless code may have a name there.
fn pool_unnamed<'a>(name: &'a str, file: &File, fates: &mut [Fate], notes: &mut Notes<'a>) {
    let poorer = lopsided(&file.sides, |it| it.unnamed);
    let mut pooled = 0.0;
    for ((function, sides), fate) in file.functions.iter().zip(fates) {
        let is_offset = unnamed_offset(function).is_some();
        let is_unmatched = poorer.is_some_and(|(side, share)| {
            let could_be_nameless = sides[1 - side].all <= 2.0 * share * file.sides[1 - side].all;
            let is_alone = sides[side].all == 0.0 || sides[1 - side].all == 0.0 && is_offset;
            is_alone && could_be_nameless && share < OTHER_SYMBOLS
        });
        if is_unmatched || is_offset && !file.is_one_build() {
            (fate.pool, fate.loses_lines) = (Some(UNKNOWN.to_owned()), true);
            pooled += sides[0].all + sides[1].all;
        }
    }
    if pooled >= TELLING_SAMPLES {
        notes.add(
            "nameless functions in {} cannot be matched; they are added up as [unknown]",
            name,
        );
    }
}

fn equalise_inlined<'a>(name: &'a str, file: &'a File, fates: &mut [Fate], notes: &mut Notes<'a>) {
    let only = |sides: &[Tally; 2]| {
        (0..2).find(|&side| sides[1 - side].hosting == 0.0 && sides[side].hosting > 0.0)
    };
    let in_file = only(&file.sides);
    for ((function, sides), fate) in file.functions.iter().zip(fates) {
        // A file can have DWARF for only some of its code, such as a library that is linked in.
        let in_function = only(sides).filter(|_| lopsided(sides, |it| it.hosting).is_some());
        fate.absorbs = in_file.or(in_function).is_some();
        let share = |side: usize| sides[side].all / file.sides[side].all;
        fate.was_inlined_or_outlined = (0..2).any(|side| {
            sides[side].inlined == sides[side].all
                && sides[1 - side].inlined == 0.0
                && 2.0 * share(1 - side) >= share(side)
        });
        if let Some(side) =
            in_file.or(in_function).filter(|&side| file.sides[side].hosting >= TELLING_SAMPLES)
        {
            let sentence = format!(
                "only {} has inlined functions in {{}}; those without a match count as their callers",
                SIDES[side]
            );
            notes.add(sentence, if in_file.is_some() { name } else { function });
        }
    }
}

fn equalise_lines<'a>(name: &'a str, file: &'a File, fates: &mut [Fate], notes: &mut Notes<'a>) {
    let lacking = |sides: &[Tally; 2]| {
        let lacking = lopsided(sides, |it| it.lineless).filter(|&(_, share)| share >= NO_LINES);
        let has_none =
            |side: usize| sides[side].all > 0.0 && sides[side].lineless == sides[side].all;
        let has_many = |side: usize| sides[side].all - sides[side].lineless >= TELLING_SAMPLES;
        lacking.map(|(side, _)| side).or((0..2).find(|&side| has_none(side) && has_many(1 - side)))
    };
    let in_file = lacking(&file.sides);
    for ((function, sides), fate) in file.functions.iter().zip(fates) {
        if let Some(side) = in_file.or(lacking(sides)) {
            fate.loses_lines = true;
            let sentence = format!(
                "{} lacks source lines for {{}}; lines are added up by function",
                SIDES[side]
            );
            notes.add(sentence, if in_file.is_some() { name } else { function });
        }
    }
    if in_file.is_none() && !file.is_one_build() && file.sides.iter().all(|it| it.lineless < it.all)
    {
        notes.add("the builds of {} differ, so a line that moved shows as gone and new", name);
    }
}
