//! Narrows a profile to the one event that a user names.

use anyhow::{Context, Result};

use crate::profile::{Count, EventInfo, EventPart, Origin, Profile, Sample};

/// Every name by which an event can be chosen, such as `alloc_objects, alloc_space`.
pub fn names(profile: &Profile) -> String {
    let events = profile.layout.events.iter();
    let names = events.flat_map(|event| event.samples_name.iter().chain([&event.name]));
    names.map(String::as_str).collect::<Vec<_>>().join(", ")
}

/// Keeps the event of this name, with its negative values if it has any.
pub fn keep_only(profile: &mut Profile, name: &str) -> Result<()> {
    let is_it = |known: &str| known.eq_ignore_ascii_case(name.trim());
    let find = |test: &dyn Fn(&EventInfo) -> bool| profile.layout.events.iter().position(test);
    let by_name = find(&|event| is_it(&event.name))
        .or_else(|| find(&|event| event.core_types().any(|(_, part)| is_it(&part.name))))
        .or_else(|| find(&|event| event.name.split_once(':').is_some_and(|(bare, _)| is_it(bare))))
        .or_else(|| find(&|event| event.is_clock && ["cpu", "cpu-clock"].into_iter().any(is_it)));
    let chosen =
        by_name.or_else(|| find(&|event| event.samples_name.as_deref().is_some_and(is_it)));
    let chosen = chosen.with_context(|| {
        format!("it has no event '{name}'; give --event one of {}", names(profile))
    })?;
    let negative =
        find(&|event| event.negative_of.as_ref() == Some(&profile.layout.events[chosen].name));
    let mut kept: Vec<usize> = [chosen].into_iter().chain(negative).collect();
    if by_name.is_none() {
        kept = kept.into_iter().map(|event| add_samples_as_event(profile, event, chosen)).collect();
    }
    profile.relabel(|origin| {
        let event = kept.iter().position(|&event| event == usize::from(origin.event))?;
        Some(Origin { event: event as u16, ..origin })
    });
    profile.layout.events =
        kept.iter().map(|&event| profile.layout.events[event].clone()).collect();
    Ok(())
}

/// Adds an event whose periods are the numbers of samples of `event`, and gives its index.
fn add_samples_as_event(profile: &mut Profile, event: usize, positive: usize) -> usize {
    let (events, index) = (&profile.layout.events, profile.layout.events.len());
    let name = events[event].samples_name.clone().unwrap_or_default();
    let part = |_: &EventPart| EventPart { name: name.clone(), ..EventPart::default() };
    let counted = EventInfo {
        unit: Some("count".to_owned()),
        negative_of: events[positive].samples_name.clone().filter(|_| event != positive),
        parts: events[event].parts.iter().map(|it| it.as_ref().map(part)).collect(),
        name,
        ..EventInfo::default()
    };
    profile.layout.events.push(counted);
    for (sample, Count { samples, .. }) in profile.samples().collect::<Vec<_>>() {
        let origin = profile.origins[sample.origin];
        if usize::from(origin.event) == event && samples > 0 {
            let origin = profile.origins.intern(Origin { event: index as u16, ..origin });
            profile.add(Sample { origin, ..sample }, Count { samples, period: samples });
        }
    }
    index
}
