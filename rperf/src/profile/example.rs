//! Small profiles for tests.

use super::*;
use crate::machine::Rate;

/// A profile of these events on these core types, without samples.
pub fn empty(events: &[&str], core_types: &[&str]) -> Profile {
    let event = |name: &&str| {
        let part = |core_type| {
            let name = if core_types.len() > 1 {
                format!("{core_type}/{name}/")
            } else {
                (*name).to_owned()
            };
            Some(EventPart { name, ..EventPart::default() })
        };
        let parts = core_types.iter().map(part).collect();
        EventInfo {
            name: (*name).to_owned(),
            is_clock: name.ends_with("clock"),
            rate: Some(Rate::Frequency(2000)),
            parts,
            ..EventInfo::default()
        }
    };
    let core_type = |(cpu, name): (usize, &&str)| CoreTypeInfo {
        name: (*name).to_owned(),
        cpus: cpu.to_string(),
    };
    Profile::new(Layout {
        arch: "x86_64".to_owned(),
        core_types: core_types.iter().enumerate().map(core_type).collect(),
        events: events.iter().map(event).collect(),
        ..Layout::default()
    })
}

/// Adds samples of a stack such as `comm;app!main;libc!qsort`, outermost first. A function
/// such as `~mix` is inlined.
pub fn add(
    profile: &mut Profile,
    (event, core_type): (u16, u16),
    stack: &str,
    samples: u64,
    period: u64,
) {
    let (comm, frames) = stack.split_once(';').unwrap();
    let tid = comm.len() as i32;
    let (comm, nothing) = (profile.name(comm), profile.name(""));
    let origin =
        Origin { event, core_type, cpu: core_type.into(), pid: tid, tid, comm, cgroup: nothing };
    let mut locations = Vec::new();
    for (file, function) in frames.split(';').map(|frame| frame.split_once('!').unwrap()) {
        let name = profile.name(file);
        let dso = profile.dsos.intern(Dso {
            name,
            path: name,
            build_id: nothing,
            is_kernel: file.starts_with("[k"),
        });
        let name = profile.name(function.trim_start_matches('~'));
        let function = Function { dso, name, is_inlined: function.starts_with('~') };
        locations.push(
            profile
                .locations
                .intern(Location { function: profile.functions.intern(function), offset: 0 }),
        );
    }
    let location = locations.pop().unwrap();
    let callers = locations.into_iter().fold(Callers::NONE, |callers, location| {
        profile.frames.intern(Frame { location, callers }).into()
    });
    profile.layout.has_stacks |= callers != Callers::NONE;
    let sample =
        Sample { origin: profile.origins.intern(origin), location, callers, extra: Extra::NONE };
    profile.add(sample, Count { samples, period });
}

/// Adds samples of `app!work` whose stack ends in a cut with this mark.
pub fn add_cut(profile: &mut Profile, mark: u64, samples: u64) {
    let mut alone = Profile::new(profile.layout.clone());
    add(&mut alone, (0, 0), "app;[unknown]![cut];app!work", samples, samples);
    let (cut, location) = alone.locations.iter().map(|(id, at)| (id, *at)).next().unwrap();
    let marked = alone.locations.intern(Location { offset: mark, ..location });
    alone.replace_locations(&[(cut, marked)].into_iter().collect());
    profile.merge(&alone);
}

/// The same loop on a big and a little core, where it takes twice the cycles.
pub fn hybrid() -> Profile {
    let mut profile = empty(&["cycles", "instructions"], &["cpu_core", "cpu_atom"]);
    add(&mut profile, (0, 0), "worker;app!checksum", 100, 1_000_000);
    add(&mut profile, (1, 0), "worker;app!checksum", 100, 2_000_000);
    add(&mut profile, (0, 1), "helper1;app!checksum", 200, 2_000_000);
    add(&mut profile, (1, 1), "helper1;app!checksum", 100, 2_000_000);
    add(&mut profile, (0, 0), "worker;libc.so.6!memcpy", 60, 600_000);
    add(&mut profile, (0, 1), "helper1;[kernel.kallsyms]!clear_page", 40, 400_000);
    profile
}

/// A period of 1000 on two core types, with recursion, a shared callee and a stack that was cut.
pub fn stacks() -> Profile {
    let mut profile = empty(&["cycles"], &["cpu_core", "cpu_atom"]);
    for (core_type, stack, period) in [
        (0, "app;app!main;app!parse", 100),
        (0, "app;app!main;app!parse;app!parse", 150),
        (0, "app;app!main;app!parse;app!parse;libc!memcpy", 300),
        (1, "app;app!main;app!render;libc!memcpy", 200),
        (1, "app;app!main;app!render;libc!memcpy;[kernel]!page_fault", 196),
        (1, "app;app!main;app!tiny", 4),
        (1, "app;[unknown]![cut];libc![unknown]", 50),
    ] {
        add(&mut profile, (0, core_type), stack, period, period);
    }
    profile
}
