//! Groups a profile's samples into rows, for each event.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Options;
use super::keys::{COMM, Key};
use super::row::{Codes, Part, Row};
use crate::profile::{CUT, Count, Extra, Id, Location, Origin, Profile, Sample};

/// All that a key can depend on, besides the location.
type Reached = (Id<Origin>, Id<Extra>);

pub struct Grouped {
    pub rows: Rows,
    /// For each core type: all samples, and those that pass the filter.
    pub totals: Vec<Count>,
    pub shown: Vec<Count>,
    pub whole_stacks: Option<Vec<Count>>,
}

/// Rows in the order first seen, which can be found by their codes.
#[derive(Default)]
pub struct Rows {
    pub all: Vec<Row>,
    by_codes: HashTable<u32>,
    hasher: RandomState,
}

impl Rows {
    fn with_capacity(rows: usize) -> Self {
        let (all, by_codes) = (Vec::with_capacity(rows), HashTable::with_capacity(rows));
        Self { all, by_codes, hasher: RandomState::default() }
    }

    fn get(&self, codes: &Codes) -> Option<&Row> {
        let row = |&index: &u32| &self.all[index as usize];
        self.by_codes.find(self.hasher.hash_one(codes), |at| row(at).codes == *codes).map(row)
    }

    fn find_or_add(&mut self, codes: Codes, example: Sample, core_types: usize) -> u32 {
        let (all, hasher) = (&self.all, &self.hasher);
        let entry = self.by_codes.entry(
            hasher.hash_one(&codes),
            |&index| all[index as usize].codes == codes,
            |&index| hasher.hash_one(&all[index as usize].codes),
        );
        let index = *entry.or_insert(all.len() as u32).get();
        if index as usize == all.len() {
            self.all.push(Row::new(codes, example, core_types));
        }
        index
    }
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

/// For each frame, whether its stack was cut. Empty if none was.
fn cut_frames(profile: &Profile) -> Vec<bool> {
    let Some(cut) = profile.names.find(CUT) else { return Vec::new() };
    let mut is_cut = Vec::with_capacity(profile.frames.len());
    for (_, frame) in profile.frames.iter() {
        is_cut.push(match frame.callers.frame() {
            Some(outer) => is_cut[outer.index()],
            None => profile.function_at(frame.location).name == cut,
        });
    }
    is_cut
}

pub fn by_event(profile: &Profile, options: &Options) -> Vec<Grouped> {
    let core_types = profile.layout.core_types.len();
    let zeros = vec![Count::default(); core_types];
    // The usual table has a row for each function. Room that is not used costs nothing.
    let usual_rows = profile.functions.len() / profile.layout.events.len().max(1) * 9 / 8;
    let empty = |_| Grouped {
        rows: Rows::with_capacity(usual_rows),
        totals: zeros.clone(),
        shown: zeros.clone(),
        whole_stacks: (options.has_stacks(profile) && !profile.layout.has_unchecked_stacks)
            .then(|| zeros.clone()),
    };
    let mut events: Vec<Grouped> = profile.layout.events.iter().map(empty).collect();
    // For each row, the last sample that it was counted for: recursion counts once.
    let mut last_counted = vec![Vec::new(); events.len()];
    let has_children = options.has_children(profile);
    let (alike, cut_frames) = (alike_origins(profile, options), cut_frames(profile));
    // Only source lines tell the instructions of a function apart.
    let has_lines = options.detail().lines;
    // Samples reach locations in no order, and this is a sixth of their size.
    let place_of: Vec<u32> = (profile.locations.iter())
        .map(|(id, at)| if has_lines { id.index() } else { at.function.index() } as u32)
        .collect();
    let places = if has_lines { profile.locations.len() } else { profile.functions.len() };
    // For each place, the origin and extra that last reached it, and their row. Callers repeat endlessly.
    let mut last_rows: Vec<Option<(Reached, Option<u32>)>> = vec![None; places];
    let mut passes = options.filter.on(profile);
    for (index, (sample, count)) in profile.counts_of(options.unit).enumerate() {
        let (origin, like) =
            (&profile.origins[sample.origin], (alike[sample.origin.index()], sample.extra));
        let (event, core_type) = (usize::from(origin.event), usize::from(origin.core_type));
        let (grouped, last_counted) = (&mut events[event], &mut last_counted[event]);
        grouped.totals[core_type] += count;
        let is_cut = sample.callers.frame().and_then(|frame| cut_frames.get(frame.index()));
        if let Some(whole) = grouped.whole_stacks.as_mut().filter(|_| is_cut != Some(&true)) {
            whole[core_type] += count;
        }
        let mut is_shown = false;
        let mut count_frame = |location: Id<Location>, own: Count| {
            let frame = Sample { location, ..sample };
            let last_row = &mut last_rows[place_of[location.index()] as usize];
            last_row.take_if(|(reached, _)| *reached != like);
            let (_, row) = *last_row.get_or_insert_with(|| {
                let row = passes(frame).then(|| {
                    let codes = codes(profile, &options.keys, frame);
                    let row = grouped.rows.find_or_add(codes, frame, core_types);
                    last_counted.resize(grouped.rows.all.len(), usize::MAX);
                    row
                });
                (like, row)
            });
            let Some(row) = row.map(|row| row as usize) else { return };
            is_shown = true;
            if !has_children || std::mem::replace(&mut last_counted[row], index) != index {
                let row = &mut grouped.rows.all[row];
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
    // Precision changes nothing in what is counted.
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
        for row in &mut cycles.rows.all {
            let same = instructions.rows.get(&row.codes).into_iter().flat_map(|same| &same.parts);
            row.parts.iter_mut().zip(same).for_each(|(part, same)| part.instructions = same.own);
        }
    }
}
