//! Finds the files and commands of one profile that go by another name in the other.
//!
//! A name that both sides have is never paired with another, so different files stay apart.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::functions::{lasting_name, unnamed_offset};
use crate::profile::{Profile, Renames, UNKNOWN};

/// All generated code, whose "file" is named after its process.
const JIT: &str = "[JIT]";
/// The kernel cuts a command's name to this many bytes.
const COMM_BYTES: usize = 15;
/// Two files are one if they share one in this many of the smaller one's functions.
const SHARED_ONE_IN: usize = 4;
/// A function that is in more files than this identifies none.
const MOST_HOLDERS: usize = 16;

/// The names that only one side has, until they are paired.
struct Pairing<'a> {
    alone: [BTreeSet<&'a str>; 2],
    pairs: Vec<(&'a str, &'a str)>,
}

impl<'a> Pairing<'a> {
    fn new([before, after]: [BTreeSet<&'a str>; 2]) -> Self {
        Self { alone: [&before - &after, &after - &before], pairs: Vec::new() }
    }

    fn pair(&mut self, old: &'a str, new: &'a str) {
        if self.alone[0].contains(old) && self.alone[1].remove(new) {
            self.alone[0].remove(old);
            self.pairs.push((old, new));
        }
    }

    /// Pairs names that are the only ones of their sides with some key.
    fn pair_by<K: Ord>(&mut self, key: impl Fn(usize, &'a str) -> Option<K>) {
        let mut groups = BTreeMap::<K, [Vec<&str>; 2]>::new();
        for (side, names) in self.alone.iter().enumerate() {
            for (key, name) in names.iter().filter_map(|&name| Some((key(side, name)?, name))) {
                groups.entry(key).or_default()[side].push(name);
            }
        }
        for [old, new] in groups.into_values() {
            if let ([old], [new]) = (&old[..], &new[..]) {
                self.pair(old, new);
            }
        }
    }

    fn renames(&self) -> HashMap<String, String> {
        self.pairs.iter().map(|&(old, new)| (old.to_owned(), new.to_owned())).collect()
    }
}

#[derive(Default)]
struct File<'a> {
    build_id: &'a str,
    is_kernel: bool,
    functions: Vec<&'a str>,
}

fn files(profile: &Profile) -> HashMap<&str, File<'_>> {
    let mut files = HashMap::<&str, File>::default();
    for (_, function) in profile.functions.iter() {
        let dso = &profile.dsos[function.dso];
        let file = files.entry(profile.names[dso.name].raw()).or_default();
        (file.build_id, file.is_kernel) = (profile.names[dso.build_id].raw(), dso.is_kernel);
        file.functions.push(profile.names[function.name].raw());
    }
    files
}

/// For each side, the names that it shares with the other.
pub fn find(profiles: [&Profile; 2], notes: &mut Vec<String>) -> [Renames; 2] {
    let files = profiles.map(files);
    let comms = profiles.map(|profile| {
        let comms = profile.origins.iter().map(|(_, origin)| profile.names[origin.comm].raw());
        comms.collect::<BTreeSet<_>>()
    });
    let paired_files = pair_files(&files, &comms);
    let mut commands = Pairing::new(comms);
    paired_files.pairs.iter().for_each(|(old, new)| commands.pair(comm_of(old), comm_of(new)));
    let with_files = commands.pairs.len();
    commands.pair_by(|_, _| Some(()));
    for (old, new) in paired_files.pairs.iter().chain(&commands.pairs[with_files..]) {
        notes.push(format!("'{old}' is compared with '{new}', and shown by that name"));
    }
    let mut renames = [0, 1].map(|side| {
        let generated = files[side].keys().filter(|name| is_generated(name));
        let files = generated.map(|&name| (name.to_owned(), JIT.to_owned())).collect();
        Renames { files, ..Renames::default() }
    });
    renames[0].files.extend(paired_files.renames());
    renames[0].commands = commands.renames();
    renames[0].sources = pair_sources(profiles).renames();
    renames
}

fn pair_files<'a>(
    files: &[HashMap<&'a str, File<'a>>; 2],
    comms: &[BTreeSet<&str>; 2],
) -> Pairing<'a> {
    let names = |side: usize| files[side].keys().copied().filter(|name| !is_generated(name));
    let mut pairing = Pairing::new([0, 1].map(|side| names(side).collect()));
    pairing.pair_by(|side, name| Some(files[side][name].build_id).filter(|id| !id.is_empty()));
    pairing.pair_by(|side, name| Some((files[side][name].is_kernel, without_version(name))));
    pair_by_functions(&mut pairing, files);
    pairing.pair_by(|side, name| {
        let has_main = files[side][name].functions.contains(&"main");
        (has_main || comms[side].contains(comm_of(name))).then_some(())
    });
    pairing
}

/// Those that share most functions are paired first.
fn pair_by_functions<'a>(pairing: &mut Pairing<'a>, files: &[HashMap<&'a str, File<'a>>; 2]) {
    if pairing.alone.iter().any(BTreeSet::is_empty) {
        return;
    }
    let is_telling = |name: &&&str| {
        ![UNKNOWN, "main", "_start", "_init", "_fini"].contains(name)
            && unnamed_offset(name).is_none()
            && !name.ends_with("@plt")
    };
    let mut holders = HashMap::<(bool, String), [Vec<&str>; 2]>::default();
    let mut sizes = HashMap::default();
    for (side, names) in pairing.alone.iter().enumerate() {
        for &name in names {
            let file = &files[side][name];
            let functions = file.functions.iter().filter(is_telling);
            let functions: HashSet<String> = functions.map(|raw| lasting_name(raw)).collect();
            sizes.insert(name, functions.len());
            for function in functions {
                holders.entry((file.is_kernel, function)).or_default()[side].push(name);
            }
        }
    }
    let mut shared = HashMap::<_, usize>::default();
    for [old, new] in holders.values().filter(|[old, new]| old.len() + new.len() <= MOST_HOLDERS) {
        for pair in old.iter().flat_map(|&old| new.iter().map(move |&new| (old, new))) {
            *shared.entry(pair).or_default() += 1;
        }
    }
    let mut shared: Vec<_> = shared.into_iter().collect();
    shared.sort_unstable_by_key(|&(pair, count)| (Reverse(count), pair));
    for ((old, new), count) in shared {
        if count * SHARED_ONE_IN >= sizes[old].min(sizes[new]) {
            pairing.pair(old, new);
        }
    }
}

/// Two builds may come from two checkouts, so only the ends of their paths agree.
fn pair_sources(profiles: [&Profile; 2]) -> Pairing<'_> {
    let mut pairing = Pairing::new(profiles.map(|profile| {
        profile.sources.lines.values().map(|line| profile.names[line.file].raw()).collect()
    }));
    for depth in (1..=4).rev() {
        pairing.pair_by(|_, path| Some(path.rsplit('/').take(depth).collect::<Vec<_>>()));
    }
    pairing
}

fn comm_of(file: &str) -> &str {
    &file[..file.floor_char_boundary(COMM_BYTES)]
}

/// `[JIT] tid 7`, `perf-7.map`, or `jitted-7-1.so` from `perf inject`.
fn is_generated(file: &str) -> bool {
    let rest: String = file.chars().filter(|c| !c.is_ascii_digit()).collect();
    ["[JIT] tid ", "perf-.map", "jitted--.so"].contains(&&*rest)
}

/// The words of a file's name, without version numbers and cargo's hashes.
fn without_version(file: &str) -> Vec<&str> {
    let is_version = |word: &str| {
        word.bytes().all(|digit| digit.is_ascii_digit())
            || word.len() == 16 && word.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    file.split(['.', '-']).filter(|word| !is_version(word)).collect()
}
