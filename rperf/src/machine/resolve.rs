//! Finds the events that `-e` names.

use anyhow::{Error, Result};

use super::encode::{Base, Encoded};
use super::pmu::Pmu;
use super::syntax::{Term, Written, parse_list};
use super::{Event, Machine, Modifiers, Rate, generic, suggestion};
use crate::usage;

/// An event's terms, sorted into those for rperf and those for the PMU.
#[derive(Default)]
struct Settings {
    label: Option<String>,
    rate: Option<Rate>,
    fields: Vec<Term>,
}

/// An event's encodings, and how to spell it.
struct Found {
    encoded: Encoded,
    /// The PMU, if the user named one.
    pmu: Option<String>,
    /// The event, unless the user gave only terms.
    name: Option<String>,
}

impl Machine {
    /// The events in the lists given to `-e`, in order.
    pub fn events(&self, lists: &[String]) -> Result<Vec<Event>> {
        self.events_with(lists, &[])
    }

    /// Like `events`, for a command that has some `own` events besides the machine's.
    pub fn events_with(&self, lists: &[String], own: &[Event]) -> Result<Vec<Event>> {
        let mut items: Vec<(bool, Vec<Event>)> = Vec::new();
        for list in lists {
            for item in parse_list(list)? {
                let mut events: Vec<Event> = Vec::new();
                for written in &item.events {
                    let own = own.iter().find(|own| own.name.eq_ignore_ascii_case(written.head));
                    let event = own.cloned().map_or_else(|| self.event(written), Ok)?;
                    match events.iter_mut().find(|earlier| complements(earlier, &event)) {
                        Some(earlier) => earlier.encodings.extend(event.encodings),
                        None => events.push(event),
                    }
                }
                let twin = items.iter_mut().find(|(is_group, earlier)| {
                    (*is_group, earlier.len()) == (item.is_group, events.len())
                        && earlier.iter().zip(&events).all(|(a, b)| complements(a, b))
                });
                match twin {
                    Some((_, earlier)) => (earlier.iter_mut().zip(events))
                        .for_each(|(earlier, event)| earlier.encodings.extend(event.encodings)),
                    None => items.push((item.is_group, events)),
                }
            }
        }
        let groups = items.iter_mut().filter(|(is_group, _)| *is_group);
        for (group, (_, events)) in groups.enumerate() {
            events.iter_mut().for_each(|event| event.group = Some(group));
        }
        Ok(items.into_iter().flat_map(|(_, events)| events).collect())
    }

    fn event(&self, written: &Written) -> Result<Event> {
        let Settings { label, rate, fields } = settings(written.terms.iter().flatten())?;
        let pmus = if written.terms.is_some() { self.pmus_named(written.head)? } else { vec![] };
        let found = if pmus.is_empty() {
            self.find_anywhere(written, &fields)?
        } else {
            self.find_on(written.head, &pmus, fields)?
        };
        let first = &found.encoded.encodings[0];
        if first.kind == generic::TRACEPOINT {
            return Err(tracepoint(written.head));
        }
        let is_software = first.kind == generic::SOFTWARE;
        let is_named_by_pmu =
            label.is_none() && self.has_several_pmus() && self.is_core_pmu(&first.pmu);
        let mut modifiers: Modifiers = written.modifiers.parse()?;
        modifiers.max_precise |= found.encoded.needs_precise && modifiers.precise == 0;
        Ok(Event {
            name: label.unwrap_or_else(|| spell(written, &found, is_named_by_pmu)),
            is_clock: is_software && first.config[0] <= 1,
            is_software,
            is_named_by_pmu,
            modifiers,
            rate,
            group: None,
            scale: found.encoded.scale,
            encodings: found.encoded.encodings,
        })
    }

    /// The PMU of this name, or the numbered ones that it stands for: `imc` for `uncore_imc_0`.
    fn pmus_named(&self, typed: &str) -> Result<Vec<Pmu>> {
        if let Some(pmu) = self.core_pmus.iter().find(|pmu| pmu.name.eq_ignore_ascii_case(typed)) {
            return Ok(vec![pmu.clone()]);
        }
        let is_typed = |name: &str| name.eq_ignore_ascii_case(typed);
        let mut names = self.pmu_names();
        let is_exact = names.iter().any(|name| is_typed(name));
        names.retain(|name| {
            let family = Pmu::family(name);
            let is_member =
                is_typed(family) || family.strip_prefix("uncore_").is_some_and(is_typed);
            is_typed(name) || !is_exact && is_member && !self.is_core_pmu(name)
        });
        let mut pmus: Vec<_> =
            names.iter().filter_map(|name| Pmu::read(&self.root, name)).collect();
        if !pmus.is_empty() && pmus.iter().all(Pmu::is_offline) {
            return Err(usage!("every CPU of {typed} is offline; name the event without its PMU"));
        }
        pmus.retain(|pmu| !pmu.is_offline());
        Ok(pmus)
    }

    /// Resolves `pmu/terms/`.
    fn find_on(&self, typed: &str, pmus: &[Pmu], mut fields: Vec<Term>) -> Result<Found> {
        let pmu = &pmus[0];
        let suits_pmu = |base: &Base| match base {
            Base::Generic(event) if event.kind == generic::SOFTWARE => pmu.kind == event.kind,
            Base::Generic(_) => self.is_core_pmu(&pmu.name),
            _ => true,
        };
        let flags = pmu.fields();
        let is_name = |(_, term): &(usize, &Term)| {
            term.value.is_none() && !flags.iter().any(|flag| term.is(flag))
        };
        let names = || fields.iter().enumerate().filter(is_name);
        let mut named = names().find_map(|(index, term)| {
            let base = Base::find(&term.key, pmus).filter(|(base, _)| suits_pmu(base));
            Some((index, base.or_else(|| Base::find_alias(&term.key, pmus))?))
        });
        if let Some((index, term)) =
            names().next().filter(|_| named.is_none() && self.is_core_pmu(&pmu.name))
        {
            named = Base::find_vendor(&term.key, pmus)?.map(|found| (index, found));
        }
        let (base, name) = match named {
            Some((index, (base, name))) => {
                fields.remove(index);
                (base, Some(name))
            }
            None => (Base::Raw(0), None),
        };
        let pmu = if pmu.name.eq_ignore_ascii_case(typed) { &pmu.name } else { typed };
        Ok(Found { encoded: self.encode(base, pmus, &fields)?, pmu: Some(pmu.to_owned()), name })
    }

    /// Resolves an event that is named without a PMU.
    fn find_anywhere(&self, written: &Written, fields: &[Term]) -> Result<Found> {
        let others;
        let mut pmus = &self.core_pmus;
        let mut named = Base::find(written.head, pmus);
        if named.is_none() {
            named = Base::find_vendor(written.head, pmus)?;
        }
        if named.is_none() {
            others = self.other_pmus();
            pmus = &others;
            named = Base::find_alias(written.head, pmus);
        }
        let (base, name) = named.ok_or_else(|| self.unknown(written, pmus))?;
        Ok(Found { encoded: self.encode(base, pmus, fields)?, pmu: None, name: Some(name) })
    }

    pub fn has_vendor_tree(&self) -> bool {
        super::vendor::tree(&self.root).is_some()
    }

    fn unknown(&self, written: &Written, others: &[Pmu]) -> Error {
        let Written { head, terms, modifiers } = written;
        let pmus = || self.core_pmus.iter().chain(others);
        if head.eq_ignore_ascii_case("mem") && !modifiers.is_empty() {
            return usage!("breakpoint events are not supported; `rperf list` shows what is");
        }
        if terms.is_none() && modifiers.len() > 1 && modifiers.parse::<Modifiers>().is_err() {
            return tracepoint(&format!("{head}:{modifiers}"));
        }
        let generic = generic::ALL.iter().flat_map(|event| &event.names);
        let vendors =
            self.core_pmus.iter().flat_map(Pmu::vendor_events).flatten().map(|it| &it.name);
        let events =
            generic.chain(pmus().flat_map(Pmu::aliases)).chain(vendors).map(String::as_str);
        if terms.is_none() && head.contains('.') && self.has_core_pmu() && !self.has_vendor_tree() {
            return usage!(
                "unknown event {head:?}; for a vendor's names, put perf's pmu-events tree in /{}, as `rperf list --help` shows",
                super::vendor::FOLDER
            );
        }
        if terms.is_none() {
            return usage!("unknown event {head:?}; {}", suggestion(head, events));
        }
        let hint = match self.core_pmu_names().join(" or ") {
            _ if !head.eq_ignore_ascii_case("cpu") => {
                suggestion(head, pmus().map(|pmu| pmu.name.as_str()).chain(events))
            }
            names if names.is_empty() => "it has no hardware counters, so use cpu-clock".to_owned(),
            names => format!("use {names}"),
        };
        usage!("this machine has no PMU {head:?}; {hint}")
    }
}

fn tracepoint(name: &str) -> Error {
    usage!("{name} is a tracepoint, which rperf does not support; `rperf list` shows the events")
}

fn settings<'a>(terms: impl Iterator<Item = &'a Term>) -> Result<Settings> {
    let mut settings = Settings::default();
    for term in terms {
        if term.is("name") {
            let label = term.value.clone().filter(|label| !label.is_empty());
            settings.label = Some(label.ok_or_else(|| usage!("name needs a value: name=NAME"))?);
        } else if term.is("period") || term.is("freq") {
            // The kernel refuses a period with its top bit set.
            let number = term.number()?;
            if term.value.is_none() || !(1..1 << 63).contains(&number) {
                return Err(usage!("{0} needs a positive number, as in {0}=1000", term.key));
            }
            let rate = if term.is("freq") { Rate::Frequency } else { Rate::Period };
            settings.rate = Some(rate(number));
        } else {
            settings.fields.push(term.clone());
        }
    }
    Ok(settings)
}

/// The event as it was written, with tidy spaces and letter case.
fn spell(written: &Written, found: &Found, without_pmu: bool) -> String {
    let modifiers = &written.modifiers;
    let term = |term: &Term| match &found.name {
        Some(name) if term.is(name) => name.clone(),
        _ => term.to_string(),
    };
    let mut parts: Vec<String> = written.terms.iter().flatten().map(term).collect();
    let head = found.pmu.as_ref().or(found.name.as_ref()).cloned().unwrap_or_default();
    if written.terms.is_some() && !without_pmu {
        return format!("{head}/{}/{modifiers}", parts.join(","));
    }
    if found.pmu.is_none() {
        parts.insert(0, head);
    }
    let colon = if modifiers.is_empty() { "" } else { ":" };
    format!("{}{colon}{modifiers}", parts.join(","))
}

/// Whether two events are the same one, on different core PMUs.
fn complements(a: &Event, b: &Event) -> bool {
    let shares_pmu = a.encodings.iter().any(|x| b.encodings.iter().any(|y| x.pmu == y.pmu));
    a.is_named_by_pmu && b.is_named_by_pmu && a.name == b.name && !shares_pmu
}
