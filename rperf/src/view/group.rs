//! Groups a profile's samples into rows, for each event.

use foldhash::HashMap;

use super::Options;
use super::cuts::{self, Cuts};
use super::inclusive::{Path, Preorder};
use super::keys::{COMM, Key};
use super::numbering::Numbering;
use super::row::{Codes, Part, Row};
use crate::profile::{Count, Extra, Id, Origin, Profile, Sample};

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

/// Finds the row of a frame, and adds it if it is new.
struct RowFinder<'a, Passes> {
    profile: &'a Profile,
    keys: &'a [Key],
    passes: Passes,
    alike: &'a [Id<Origin>],
    /// By location, an index into `last_rows`. This list fits the cache where their table does not.
    place_of: Vec<u32>,
    /// The same functions come up in most samples, so each remembers the row that it last had.
    last_rows: Vec<Option<(Reached, Option<u32>)>>,
}

impl<Passes: FnMut(Sample) -> bool> RowFinder<'_, Passes> {
    /// `None` if the filter hides the frame.
    #[inline]
    fn row(&mut self, frame: Sample, grouped: &mut Grouped) -> Option<u32> {
        let like = (self.alike[frame.origin.index()], frame.extra);
        let last_row = &mut self.last_rows[self.place_of[frame.location.index()] as usize];
        last_row.take_if(|(reached, _)| *reached != like);
        let find = || {
            let row = (self.passes)(frame).then(|| {
                let codes = codes(self.profile, self.keys, frame);
                let row = grouped.by_codes.place(&codes, &grouped.rows, |row| &row.codes);
                if row as usize == grouped.rows.len() {
                    grouped.rows.push(Row::new(codes, frame, grouped.totals.len()));
                }
                row
            });
            (like, row)
        };
        last_row.get_or_insert_with(find).1
    }
}

impl Grouped {
    #[inline]
    fn add(&mut self, row: u32, core_type: usize, sample: Sample, part: Part) {
        let row = &mut self.rows[row as usize];
        // A thread is shown with the name under which it did most.
        if part.weight() > row.weight() {
            row.example = sample;
        }
        row.add(core_type, &part);
    }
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
    let (alike, cuts) = (alike_origins(profile, options), cuts::of_frames(profile));
    // Only source lines tell the instructions of a function apart.
    let has_lines = options.detail().lines;
    let places = if has_lines { profile.locations.len() } else { profile.functions.len() };
    let mut finder = RowFinder {
        profile,
        keys: &options.keys,
        passes: options.filter.on(profile),
        alike: &alike,
        place_of: (profile.locations.iter())
            .map(|(id, at)| if has_lines { id.index() } else { at.function.index() } as u32)
            .collect(),
        last_rows: vec![None; places],
    };
    let has_children = options.has_children(profile);
    for (sample, count) in profile.counts_of(options.unit) {
        let origin = &profile.origins[sample.origin];
        let (grouped, core_type) =
            (&mut events[usize::from(origin.event)], usize::from(origin.core_type));
        grouped.totals[core_type] += count;
        if let Some(&Some(reason)) = sample.callers.frame().and_then(|at| cuts.get(at.index())) {
            grouped.cuts[core_type].add(reason, count.samples);
        }
        if !has_children && let Some(row) = finder.row(sample, grouped) {
            grouped.add(row, core_type, sample, Part { own: count, ..Part::default() });
            grouped.shown[core_type] += count;
        }
    }
    if has_children {
        add_with_children(&mut finder, options, &mut events);
    }
    pair_instructions(profile, &mut events);
    events
}

fn add_with_children(
    finder: &mut RowFinder<impl FnMut(Sample) -> bool>,
    options: &Options,
    events: &mut [Grouped],
) {
    let (profile, alike) = (finder.profile, finder.alike);
    let preorder = Preorder::of(&profile.frames);
    // Within one of these groups, a frame has the same row and core type in every stack.
    let mut groups = HashMap::default();
    let mut number = |key| {
        let next = groups.len() as u64;
        *groups.entry(key).or_insert(next)
    };
    let group_of: Vec<u64> = (profile.origins.iter().zip(alike))
        .map(|((_, origin), like)| number((*like, origin.core_type)))
        .collect();
    let place = |((sample, _), index): ((Sample, Count), u32)| {
        (group_of[sample.origin.index()] << 32 | u64::from(preorder.rank(sample.callers)), index)
    };
    let mut order: Vec<(u64, u32)> = profile.counts_of(options.unit).zip(0..).map(place).collect();
    order.sort_unstable_by_key(|(place, _)| *place);

    let mut path = Path::default();
    for group in order.chunk_by(|a, b| a.0 >> 32 == b.0 >> 32) {
        let id = profile.count_at(options.unit, group[0].1 as usize).0.origin;
        let origin = profile.origins[id];
        let (grouped, core_type) =
            (&mut events[usize::from(origin.event)], usize::from(origin.core_type));
        let leave = |path: &mut Path, rank, grouped: &mut Grouped| {
            path.leave(rank, |row, children| {
                let example = Sample { origin: id, ..grouped.rows[row as usize].example };
                grouped.add(row, core_type, example, Part { children, ..Part::default() })
            })
        };
        for &(place, index) in group {
            let (sample, count) = profile.count_at(options.unit, index as usize);
            leave(&mut path, place as u32, grouped);
            path.enter(sample.callers, (&profile.frames, &preorder), |location| {
                finder.row(Sample { location, ..sample }, grouped)
            });
            path.count(count);
            let row = finder.row(sample, grouped);
            if let Some(row) = row {
                let children = if path.has(row) { Count::default() } else { count };
                grouped.add(
                    row,
                    core_type,
                    sample,
                    Part { own: count, children, ..Part::default() },
                );
            }
            if row.is_some() || path.is_shown() {
                grouped.shown[core_type] += count;
            }
        }
        leave(&mut path, u32::MAX, grouped);
    }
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
