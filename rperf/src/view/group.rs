//! Groups a profile's samples into rows, for each event.

use foldhash::HashMap;

use super::Options;
use super::cuts::{self, Cuts};
use super::keys::{COMM, Key};
use super::numbering::Numbering;
use super::row::{Codes, Part, Row};
use crate::profile::{Count, Extra, Id, Location, Origin, Profile, Sample};

/// All that a key can depend on, besides the location.
type Reached = (Id<Origin>, Id<Extra>);

pub struct Grouped {
    /// In the order first seen.
    pub rows: Vec<Row>,
    by_codes: Numbering,
    /// For each core type: all samples, those that pass the filter, and those whose stacks were cut.
    pub totals: Vec<Count>,
    pub shown: Vec<Count>,
    pub cuts: Vec<Cuts>,
}

pub fn codes(profile: &Profile, keys: &[Key], sample: Sample) -> Codes {
    keys.iter().map(|key| (key.code)(profile, sample)).collect()
}

/// For each origin, the first of those that no sort key or filter tells from it.
pub fn alike_origins(profile: &Profile, options: &Options) -> Vec<Id<Origin>> {
    let Some((any, _)) = profile.counts_of(options.unit).next() else { return Vec::new() };
    let filter_keys = options.filter.conditions.iter().map(|condition| condition.key);
    let keys: Vec<Key> = options.keys.iter().copied().chain(filter_keys).chain([&COMM]).collect();
    let mut firsts = HashMap::default();
    let first_like = |(origin, Origin { event, .. }): (_, &Origin)| {
        *firsts.entry((*event, codes(profile, &keys, Sample { origin, ..any }))).or_insert(origin)
    };
    profile.origins.iter().map(first_like).collect()
}

pub fn by_event(profile: &Profile, options: &Options) -> Vec<Grouped> {
    let core_types = profile.layout.core_types.len();
    let zeros = vec![Count::default(); core_types];
    // The usual table has a row for each function. Capacity that stays unused is never paged in.
    let usual_rows = profile.functions.len() / profile.layout.events.len().max(1) * 9 / 8;
    let empty = |_| Grouped {
        rows: Vec::with_capacity(usual_rows),
        by_codes: Numbering::with_capacity(usual_rows),
        totals: zeros.clone(),
        shown: zeros.clone(),
        cuts: vec![Cuts::default(); core_types],
    };
    let mut events: Vec<Grouped> = profile.layout.events.iter().map(empty).collect();
    // For each row, the last sample that it was counted for: recursion counts once.
    let mut last_counted = vec![Vec::new(); events.len()];
    let has_children = options.has_children(profile);
    let (alike, cuts) = (alike_origins(profile, options), cuts::of_frames(profile));
    // Only source lines tell the instructions of a function apart.
    let has_lines = options.detail().lines;
    // Samples look locations up at random, and this list fits the cache where their table does not.
    let place_of: Vec<u32> = (profile.locations.iter())
        .map(|(id, at)| if has_lines { id.index() } else { at.function.index() } as u32)
        .collect();
    let places = if has_lines { profile.locations.len() } else { profile.functions.len() };
    // The same callers come up in most samples, so each place remembers the row that it last had.
    let mut last_rows: Vec<Option<(Reached, Option<u32>)>> = vec![None; places];
    let mut passes = options.filter.on(profile);
    for (index, (sample, count)) in profile.counts_of(options.unit).enumerate() {
        let (origin, like) =
            (&profile.origins[sample.origin], (alike[sample.origin.index()], sample.extra));
        let (event, core_type) = (usize::from(origin.event), usize::from(origin.core_type));
        let (grouped, last_counted) = (&mut events[event], &mut last_counted[event]);
        grouped.totals[core_type] += count;
        if let Some(&Some(reason)) = sample.callers.frame().and_then(|at| cuts.get(at.index())) {
            grouped.cuts[core_type].add(reason, count.samples);
        }
        let mut is_shown = false;
        let mut count_frame = |location: Id<Location>, own: Count| {
            let frame = Sample { location, ..sample };
            let last_row = &mut last_rows[place_of[location.index()] as usize];
            last_row.take_if(|(reached, _)| *reached != like);
            let (_, row) = *last_row.get_or_insert_with(|| {
                let row = passes(frame).then(|| {
                    let codes = codes(profile, &options.keys, frame);
                    let row = grouped.by_codes.place(&codes, &grouped.rows, |row| &row.codes);
                    if row as usize == grouped.rows.len() {
                        grouped.rows.push(Row::new(codes, frame, core_types));
                        last_counted.push(usize::MAX);
                    }
                    row
                });
                (like, row)
            });
            let Some(row) = row.map(|row| row as usize) else { return };
            is_shown = true;
            if !has_children || std::mem::replace(&mut last_counted[row], index) != index {
                let row = &mut grouped.rows[row];
                // A thread is shown with the name under which it did most.
                if count.period > row.weight() {
                    row.example = frame;
                }
                let children = if has_children { count } else { Count::default() };
                row.add(core_type, &Part { own, children, ..Part::default() });
            }
        };
        count_frame(sample.location, count);
        if has_children {
            profile.call_sites(sample.callers).for_each(|site| count_frame(site, Count::default()));
        }
        if is_shown {
            grouped.shown[core_type] += count;
        }
    }
    pair_instructions(profile, &mut events);
    events
}

/// Gives each row of cycles the instructions of the same row.
fn pair_instructions(profile: &Profile, events: &mut [Grouped]) {
    let names = || {
        profile
            .layout
            .events
            .iter()
            .map(|event| event.name.split_once(':').unwrap_or((&event.name, "")))
    };
    // The precision modifiers (`:p`, `:P`) do not change what an event counts.
    let modes = |modifiers: &str| modifiers.replace(['p', 'P'], "");
    for (cycles, (_, modifiers)) in names()
        .enumerate()
        .filter(|(_, (name, _))| matches!(*name, "cycles" | "cpu-cycles" | "cpu_cycles"))
    {
        let instructions = names().position(|(name, other)| {
            matches!(name, "instructions" | "inst_retired") && modes(other) == modes(modifiers)
        });
        let Some(Ok([cycles, instructions])) =
            instructions.map(|found| events.get_disjoint_mut([cycles, found]))
        else {
            continue;
        };
        let parts: HashMap<_, _> =
            instructions.rows.iter().map(|it| (&it.codes, &it.parts)).collect();
        for row in &mut cycles.rows {
            let same = parts.get(&row.codes).copied().into_iter().flatten();
            row.parts.iter_mut().zip(same).for_each(|(part, same)| part.instructions = same.own);
        }
    }
}
