//! A small program and a profile of it, for tests.

use object::elf;
use rperf_common::branch::BranchType;

use crate::binaries::HeldFiles;
use crate::profile::example::empty;
use crate::profile::{
    Branch, Callers, Count, Dso, Extra, Frame, Function, Id, Line, Location, Origin, Profile,
    Sample, Unit,
};
use crate::symbols::{Elf, FileSymbols};

/// The address at which a file is linked, and the offset of its first function.
pub const BASE: u64 = 0x40_0000;
pub const TEXT: u64 = 0x100;

/// Fields of these sizes in bytes.
fn fields<const N: usize>(sizes: [usize; N], values: [u64; N]) -> Vec<u8> {
    let field = |(size, value): (usize, u64)| value.to_le_bytes().into_iter().take(size);
    sizes.into_iter().zip(values).flat_map(field).collect()
}

/// An ELF file of these functions, one after another. One without a name gets no symbol.
pub fn binary(machine: u16, functions: &[(&str, &[u8])]) -> FileSymbols {
    let (mut code, mut names, mut symbols) = (Vec::new(), vec![0], vec![0; 24]);
    for (name, bytes) in functions {
        let (address, size) = (BASE + TEXT + code.len() as u64, bytes.len() as u64);
        let symbol = fields([4, 2, 2, 8, 8], [names.len() as u64, 0x12, 1, address, size]);
        symbols.extend(symbol.into_iter().filter(|_| !name.is_empty()));
        names.extend(name.bytes().chain([0]));
        code.extend(*bytes);
    }
    let (mut body, mut sections) = (Vec::new(), vec![0; 64]);
    for (kind, flags, bytes) in [(1, 6, &code), (2, 0, &symbols), (3, 0, &names)] {
        let (offset, size) = (TEXT + body.len() as u64, bytes.len() as u64);
        let header = [0, kind, flags, BASE + offset, offset, size, 3, 0, 0];
        sections.extend(fields([4, 4, 8, 8, 8, 8, 8, 8, 8], header));
        body.extend(bytes);
        body.resize(body.len().next_multiple_of(8), 0);
    }
    let (table, size) = (TEXT + body.len() as u64, TEXT + code.len() as u64);
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    file.extend(fields([2, 2, 4, 8, 8, 8, 4], [2, machine.into(), 1, 0, 64, table, 0]));
    file.extend(fields([2; 6], [64, 56, 1, 64, 4, 0]));
    file.extend(fields([4, 4, 8, 8, 8, 8, 8], [1, 5, 0, BASE, BASE, size, size]));
    file.resize(TEXT as usize, 0);
    let elf = Elf::parse([file, body, sections].concat().into()).unwrap();
    FileSymbols::new(elf, "app".as_ref(), Vec::new)
}

/// A place in `app`, by its distance from the first function. A leading `~` marks it as inlined.
pub fn location(profile: &mut Profile, (function, within): (&str, u64)) -> Id<Location> {
    let (name, build_id) = (profile.name("app"), profile.name(""));
    let dso = profile.dsos.intern(Dso { name, path: name, build_id, is_kernel: false });
    let (name, is_inlined) = (profile.name(function.trim_matches('~')), function.starts_with('~'));
    let function = profile.functions.intern(Function { dso, name, is_inlined });
    profile.locations.intern(Location { function, offset: TEXT + within })
}

/// A sample of a stack, outermost first.
pub fn sample(profile: &mut Profile, core_type: u16, stack: &[(&str, u64)]) -> Sample {
    let (comm, cgroup) = (profile.name("app"), profile.name(""));
    let origin =
        Origin { event: 0, core_type, cpu: core_type.into(), pid: 1, tid: 1, comm, cgroup };
    let mut frames = Vec::from_iter(stack.iter().map(|&frame| location(profile, frame)));
    let location = frames.pop().unwrap();
    let callers = frames.into_iter().fold(Callers::NONE, |callers, location| {
        profile.frames.intern(Frame { location, callers }).into()
    });
    profile.layout.has_stacks |= callers != Callers::NONE;
    Sample { origin: profile.origins.intern(origin), location, callers, extra: Extra::NONE }
}

pub fn add(profile: &mut Profile, core_type: u16, stack: &[(&str, u64)], samples: u64) {
    let sample = sample(profile, core_type, stack);
    profile.add(sample, Count { samples, period: 100 * samples });
}

thread_local! {
    static HELD: HeldFiles = HeldFiles::default();
}

/// Finds the file of the profile that the test has made last with [`of`].
pub fn finder() -> super::Finder {
    HELD.with(super::Finder::with_held).unwrap()
}

/// A profile of this file, without samples.
pub fn of(file: &FileSymbols, core_types: &[&str]) -> Profile {
    let mut profile = empty(&["cycles"], core_types);
    let any = location(&mut profile, ("", 0));
    HELD.with(|held| held.hold_binary(&profile, profile.function_at(any).dso, file.binary()));
    profile
}

/// `sum`, at 0, is a loop that calls `step`, at 0x11. `main`, at 0x15, calls `sum`.
pub fn program() -> FileSymbols {
    let sum = b"\x31\xc0\x48\x01\xf8\xe8\x07\0\0\0\x48\xff\xcf\x75\xf3\x90\xc3";
    let main = b"\xe8\xe6\xff\xff\xff\xff\xd0\xc3";
    binary(elf::EM_X86_64, &[("sum", sum), ("step", b"\x48\xd1\xe0\xc3"), ("main", main)])
}

/// On two core types, with source lines and branches.
pub fn flat() -> Profile {
    let mut profile = of(&program(), &["cpu_core", "cpu_atom"]);
    for (core_type, within, samples, number) in
        [(0, 2, 10, 4), (0, 10, 30, 3), (1, 2, 15, 4), (1, 13, 5, 3)]
    {
        add(&mut profile, core_type, &[("sum", within)], samples);
        let (at, file) = (location(&mut profile, ("sum", within)), profile.name("/src/sum.c"));
        profile.sources.lines.insert(at, Line { file, number });
    }
    add(&mut profile, 0, &[("step", 0x11)], 20);
    profile.layout.has_branches = true;
    for (from, to, is_mispredicted, samples) in
        [(13, ("sum", 2), false, 90), (13, ("sum", 2), true, 7), (5, ("step", 0x11), false, 98)]
    {
        let (source, is_mispredicted) =
            (location(&mut profile, ("sum", from)), Some(is_mispredicted));
        let branch = Branch {
            source,
            branch_type: BranchType::COND,
            is_mispredicted,
            cycles: 0,
            range: None,
        };
        let extra = profile.extras.intern(Extra::Branch(branch));
        let sample = Sample { extra, ..sample(&mut profile, 0, &[to]) };
        profile.add_to(Unit::Branches, sample, Count { samples, period: samples });
    }
    profile
}

/// With a function that is inlined into two others. A caller is the last byte of its call.
pub fn stacks() -> Profile {
    let mut profile = of(&program(), &["cpu"]);
    let main = ("main", 0x19);
    add(&mut profile, 0, &[main, ("sum", 2)], 10);
    add(&mut profile, 0, &[main, ("sum", 10), ("~twice", 10)], 20);
    add(&mut profile, 0, &[main, ("sum", 9), ("step", 0x11), ("~twice", 0x11)], 60);
    add(&mut profile, 0, &[("main", 0x1b), ("step", 0x14)], 10);
    profile
}
