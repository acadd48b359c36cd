//! Makes one profile of two, in which the same things have the same names.

use anyhow::Result;

use super::functions::lasting_name;
use super::{Diff, SIDES, equalise, events, renames};
use crate::profile::{EventInfo, Layout, Origin, Precision, Profile, Renames};
use crate::view::{Options, keys};

impl Diff {
    /// `jitter` is the percentage by which the same code may differ from run to run.
    pub fn new(mut sides: [Profile; 2], mut options: Options, jitter: f64) -> Result<Self> {
        let mut notes = inherited_notes(&sides);
        let pairs = events::pair(sides.each_ref().map(|side| &side.layout), &mut notes)?;
        let durations = sides.each_ref().map(|side| side.duration);
        equalise::stacks(&mut sides, &mut notes);
        let mut renames = renames::find(sides.each_ref(), &mut notes);
        // Rows of files or commands are the same whatever is known of the code.
        let detail = options.detail();
        let mut of_code = Vec::new();
        equalise::code(&mut sides, &mut renames, detail.lines, &mut of_code);
        notes.extend(of_code.into_iter().filter(|_| detail.precision > Precision::File));
        rename_filter(&mut options, &renames);

        let mut profile = Profile::new(Layout {
            arch: sides[1].layout.arch.clone(),
            core_types: sides[1].layout.core_types.clone(),
            has_stacks: sides[1].layout.has_stacks,
            has_unchecked_stacks: true,
            ..Layout::default()
        });
        // One kind of core is the same as another, whatever its PMU is called.
        if !sides.iter().any(|side| side.layout.is_hybrid()) {
            sides[0].layout.core_types.clone_from(&profile.layout.core_types);
        }
        let core_types = sides.each_ref().map(|side| profile.layout.add_core_types(&side.layout));
        for (index, (mut side, core_types)) in sides.into_iter().zip(core_types).enumerate() {
            let mut events = vec![None; side.layout.events.len()];
            for pair in &pairs {
                events[pair[index]] = Some(profile.layout.events.len() as u16);
                let event = &side.layout.events[pair[index]];
                let mut parts = vec![None; profile.layout.core_types.len()];
                for (core_type, part) in event.core_types() {
                    parts[usize::from(core_types[core_type])] = Some(part.clone());
                }
                profile.layout.events.push(EventInfo { parts, ..event.clone() });
            }
            side.relabel(|origin: Origin| events[usize::from(origin.event)].map(|_| origin));
            let events = events.into_iter().map(Option::unwrap_or_default).collect();
            profile.add_renamed(&side, events, core_types, &renames[index]);
        }
        equalise_core_types(&mut profile.layout, &mut options, &mut notes);
        profile.notes = notes;
        Ok(Self { profile, options, durations, jitter })
    }
}

/// A note that only one side has says which.
fn inherited_notes(sides: &[Profile; 2]) -> Vec<String> {
    let mut notes = Vec::new();
    for (index, side) in sides.iter().enumerate() {
        for note in &side.notes {
            match sides[1 - index].notes.contains(note) {
                true => notes.extend((index == 0).then(|| note.clone())),
                false => notes.push(format!("{}: {note}", SIDES[index])),
            }
        }
    }
    notes
}

/// Gives both sides the same tables.
fn equalise_core_types(layout: &mut Layout, options: &mut Options, notes: &mut Vec<String>) {
    let pairs = layout.events.len() / 2;
    let (before, after) = layout.events.split_at_mut(pairs);
    let mut differ = false;
    for (old, new) in before.iter_mut().zip(after) {
        for (old, new) in old.parts.iter_mut().zip(&mut new.parts) {
            differ |= old.is_some() != new.is_some();
            if old.is_some() || new.is_some() {
                _ = (old.get_or_insert_default(), new.get_or_insert_default());
            }
        }
    }
    if differ {
        options.merge = true;
        notes.push("the profiles have different core types, which are merged".to_owned());
    } else if layout.can_merge() && !options.merge {
        notes.push(
            "work that moved between core types shows as a change; see --hybrid-merge".into(),
        );
    }
}

/// Lets a filter name things as either side does.
fn rename_filter(options: &mut Options, renames: &[Renames; 2]) {
    for condition in &mut options.filter.conditions {
        for value in &mut condition.values {
            let new = if condition.key == &keys::SYMBOL {
                Some(lasting_name(value))
            } else if condition.key == &keys::DSO {
                renames.iter().find_map(|side| side.files.get(value)).cloned()
            } else {
                renames[0].commands.get(value).cloned()
            };
            new.into_iter().for_each(|new| *value = new);
        }
    }
}
