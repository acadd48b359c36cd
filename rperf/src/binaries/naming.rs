//! Names what a finished profile left unnamed, from the programs and debug files at hand now.

use std::cmp::Reverse;
use std::path::Path;

use foldhash::HashMap;

use super::store::{is_build_id, parse};
use super::{HeldFiles, Missing, Store};
use crate::profile::{Dso, Function, Id, Location, Name, Profile, UNKNOWN};
use crate::symbols::{FileSymbols, Symbols, open_regular};

/// Only the hottest are looked for, as a crafted profile can name a million files.
const MAX_FILES: usize = 512;
/// A note names so many files, each with at least this share of the samples.
const NOTED_FILES: usize = 3;
const NOTED_PERCENT: f64 = 1.0;
/// How such a note starts.
pub const UNNAMED_NOTE: &str = "no names for ";

/// A file of code that has locations without a name.
#[derive(Default)]
struct Unnamed {
    locations: Vec<Id<Location>>,
    /// The samples that fell on those.
    samples: u64,
}

/// The files that may gain names, hottest first. This opens nothing.
fn unnamed_files(profile: &Profile) -> Vec<(Id<Dso>, Unnamed)> {
    let is_unnamed = |function: &Function| {
        let Dso { path, is_kernel, .. } = profile.dsos[function.dso];
        let path = profile.names[path].raw();
        Name::is_placeholder(profile.names[function.name].raw())
            && !(is_kernel || path.is_empty() || path.starts_with('[') || path.starts_with("//"))
    };
    let is_unnamed = Vec::from_iter(profile.functions.iter().map(|(_, it)| is_unnamed(it)));
    if !is_unnamed.contains(&true) {
        return Vec::new();
    }
    let mut files = HashMap::<Id<Dso>, Unnamed>::default();
    for (id, location) in profile.locations.iter().filter(|(_, it)| is_unnamed[it.function.index()])
    {
        files.entry(profile.functions[location.function].dso).or_default().locations.push(id);
    }
    for (sample, count) in profile.samples() {
        let function = profile.locations[sample.location].function;
        if is_unnamed[function.index()] {
            let file = files.entry(profile.functions[function].dso).or_default();
            file.samples = file.samples.saturating_add(count.samples.max(1));
        }
    }
    // A file with names and no `app+0x…` had its symbol table. Its few stray samples are in stubs,
    // and reading the table again would name none.
    let (mut has_names, mut was_stripped) =
        (vec![false; profile.dsos.len()], vec![false; profile.dsos.len()]);
    for (id, Function { dso, name, .. }) in profile.functions.iter() {
        has_names[dso.index()] |= !is_unnamed[id.index()];
        was_stripped[dso.index()] |=
            is_unnamed[id.index()] && profile.names[*name].raw() != UNKNOWN;
    }
    let all = all_samples(profile);
    files.retain(|dso, file| {
        !has_names[dso.index()] || was_stripped[dso.index()] || percent(file, all) >= NOTED_PERCENT
    });
    let mut files = Vec::from_iter(files);
    files.sort_by_key(|(dso, file)| (Reverse(file.samples), dso.index()));
    files.truncate(MAX_FILES);
    files
}

/// Some of other tools' profiles have only periods, and then each entry counts as a sample.
fn all_samples(profile: &Profile) -> f64 {
    profile.samples().map(|(_, count)| count.samples.max(1) as f64).sum()
}

fn percent(file: &Unnamed, all: f64) -> f64 {
    100.0 * file.samples as f64 / all.max(1.0)
}

impl Store {
    /// Names what it can, and says in notes what stays unnamed. Gives the new locations, whose
    /// inlined functions and lines can now be looked up.
    pub fn name_by_build_id(&self, profile: &mut Profile) -> Vec<Id<Location>> {
        profile.notes.retain(|note| !note.starts_with(UNNAMED_NOTE));
        let (mut renaming, mut missing) = (Renaming::new(&self.held), HashMap::default());
        let files = unnamed_files(profile);
        for (dso, file) in &files {
            match self.find_dso(profile, *dso) {
                Ok(found) => renaming.add(*dso, &file.locations, &found.symbols, profile),
                Err(why) => drop(missing.insert(*dso, why)),
            }
        }
        let (is_changed, new) = (!renaming.new.is_empty(), renaming.apply(profile));
        // The old locations stay in their table, but they have no samples any more.
        let files = if is_changed { unnamed_files(profile) } else { files };
        let all = if files.is_empty() { 0.0 } else { all_samples(profile) };
        for (dso, file) in files.iter().take(NOTED_FILES) {
            let (share, Dso { name, .. }) = (percent(file, all), profile.dsos[*dso].clone());
            if share >= NOTED_PERCENT {
                let remedy = self.remedy(*dso, file, missing.get(dso).copied(), profile);
                let name = profile.names[name].raw();
                profile.note(&format!(
                    "{UNNAMED_NOTE}{share:.0}% of the samples, in {name}: {remedy}"
                ));
            }
        }
        new
    }

    /// The same for another tool's files that have no build id: as `go tool pprof` does, it takes
    /// the program that is at the path.
    pub fn name_by_path(&self, profile: &mut Profile) -> Vec<Id<Location>> {
        let mut renaming = Renaming::new(&self.held);
        for (dso, file) in unnamed_files(profile) {
            let Dso { path, build_id, .. } = profile.dsos[dso];
            let path = Path::new(profile.names[path].raw());
            let at_path = || Some(self.symbols(parse(open_regular(path).ok()?)?, path).into());
            let find = || self.find_dso(profile, dso).ok().map(|it| it.symbols).or_else(at_path);
            if let Some(symbols) = profile.names[build_id].raw().is_empty().then(find).flatten() {
                renaming.add(dso, &file.locations, &symbols, profile);
            }
        }
        renaming.apply(profile)
    }

    fn remedy(
        &self,
        dso: Id<Dso>,
        file: &Unnamed,
        why: Option<Missing>,
        profile: &Profile,
    ) -> String {
        let Dso { path, build_id, .. } = profile.dsos[dso];
        let [path, build_id] = [path, build_id].map(|name| profile.names[name].raw());
        let has_address = |&id: &Id<Location>| {
            let name = &profile.names[profile.function_at(id).name];
            profile.locations[id].offset != 0 || name.placeholder_address().is_some()
        };
        if !file.locations.iter().any(has_address) {
            return "the profile has no addresses in it; record again while it can be read".into();
        }
        let local = match why {
            Some(missing) => missing.explain(path.as_ref(), build_id),
            None if is_build_id(build_id) => {
                format!("give --symfs a folder that has the debug file of build {build_id}")
            }
            None => "build it with symbols, or with a build id to find its debug file by".into(),
        };
        let may_ask = is_build_id(build_id) && self.debuginfod.is_none();
        local + if may_ask { ", or try --debuginfod" } else { "" }
    }
}

struct Renaming<'a> {
    held: &'a HeldFiles,
    new: HashMap<Id<Location>, Id<Location>>,
    /// The new locations whose offsets are known to be instructions of their functions.
    exact: Vec<Id<Location>>,
}

impl<'a> Renaming<'a> {
    fn new(held: &'a HeldFiles) -> Self {
        Self { held, new: HashMap::default(), exact: Vec::new() }
    }

    fn add(
        &mut self,
        dso: Id<Dso>,
        old: &[Id<Location>],
        symbols: &FileSymbols,
        profile: &mut Profile,
    ) {
        let (elf, mut names) = (symbols.elf(), NameCache::default());
        let has_symtab = symbols.has_symtab();
        for &id in old {
            let Location { function, offset } = profile.locations[id];
            let start = profile.names[profile.functions[function].name].placeholder_address();
            // A file that is as stripped as it was has nothing new to say about those.
            if start.is_some() && !has_symtab {
                continue;
            }
            // Some tools give no mapping for a program with fixed addresses, so these are not offsets.
            let is_address = || elf.address_of(offset).is_none();
            let offset = elf.code_offset_of(offset).filter(|_| is_address()).unwrap_or(offset);
            let mut name_at = |offset| names.at(offset, symbols, profile);
            let at_start = start.and_then(|start| name_at(elf.code_offset_of(start)?));
            // A debug file's offsets are only inferred, so they must agree with the function's start.
            let is_sure = |name: &_| elf.has_code() || start.is_none() || at_start == Some(*name);
            let exact = (offset != 0).then(|| name_at(offset)).flatten().filter(is_sure);
            let Some(name) = exact.or(at_start) else { continue };
            let function = profile.functions.intern(Function { dso, name, is_inlined: false });
            let new = profile.locations.intern(Location { function, offset });
            if new == id {
                continue;
            }
            self.new.insert(id, new);
            let sources = &mut profile.sources;
            if let Some(inlined) = sources.inlined.remove(&id) {
                sources.inlined.insert(new, inlined);
            }
            match sources.lines.remove(&id) {
                Some(line) => drop(sources.lines.insert(new, line)),
                None => self.exact.extend(exact.map(|_| new)),
            }
        }
        if let Some(dwarf) = symbols.dwarf().filter(|_| !profile.layout.lacks_instructions) {
            self.held.hold_dwarf(profile, dso, dwarf);
        }
    }

    fn apply(self, profile: &mut Profile) -> Vec<Id<Location>> {
        profile.replace_locations(&self.new);
        self.exact
    }
}

/// Each name costs a read of the file, and most offsets lie in a function that was seen before.
#[derive(Default)]
struct NameCache(std::collections::BTreeMap<u64, (u64, Id<Name>)>);

impl NameCache {
    fn at(
        &mut self,
        offset: u64,
        symbols: &FileSymbols,
        profile: &mut Profile,
    ) -> Option<Id<Name>> {
        let known = self.0.range(..=offset).next_back().filter(|(_, (end, _))| offset < *end);
        known.map(|(_, (_, name))| *name).or_else(|| {
            let symbol = symbols.function_at(offset)?;
            let name = profile.name(&symbol.name);
            self.0.insert(symbol.range.start, (symbol.range.end, name));
            Some(name)
        })
    }
}
