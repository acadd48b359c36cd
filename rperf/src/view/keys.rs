//! The sort keys. Each is defined here once: its names, header and value.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use anyhow::Result;

use super::{Row, branch_keys, load_keys};
use crate::error::nearest;
use crate::profile::{Id, Name, Profile, Sample, UNKNOWN, Unit, cgroup_owner};
use crate::usage;

/// What a key says about a sample.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Text(&'a str),
    Function {
        name: &'a Name,
        is_kernel: bool,
        is_inlined: bool,
    },
    /// A source file's short name, and a line of it.
    Line(&'a str, u32),
    /// An offset in a file or a function.
    Offset(&'a str, u64),
    Number(i64),
    /// A thread or process, and a name that it had.
    Task(i32, &'a str),
}

impl<'a> Value<'a> {
    /// The value as filters compare it and JSON gives it.
    pub fn plain(self) -> Cow<'a, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Function { name, .. } => name.demangled().into(),
            Self::Line(file, number) => format!("{file}:{number}").into(),
            Self::Offset(base, offset) => format!("{base}+{offset:#x}").into(),
            Self::Number(number) => number.to_string().into(),
            Self::Task(id, _) => id.to_string().into(),
        }
    }

    /// Orders values without demangling them.
    pub fn order(self) -> (i64, &'a str) {
        match self {
            Self::Text(text) => (0, text),
            Self::Function { name, .. } => (0, name.raw()),
            Self::Line(file, number) => (number.into(), file),
            Self::Offset(base, offset) => (offset as i64, base),
            Self::Number(number) => (number, ""),
            Self::Task(id, _) => (id.into(), ""),
        }
    }
}

/// What a source must keep for a key to have a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    Functions,
    Lines,
    Threads,
    Cpus,
    Cgroups,
    Branches,
    BranchFunctions,
    BranchLines,
    BranchCycles,
    Loads,
    DataAddresses,
    /// One of an access's three weights. A row shows that of one sample, or the sum of all.
    Weight {
        field: usize,
        is_sum: bool,
    },
}

#[derive(Debug)]
pub struct SortKey {
    pub name: &'static str,
    pub header: &'static str,
    pub about: &'static str,
    pub needs: Needs,
    /// Equal for samples that share a row.
    pub code: fn(&Profile, Sample) -> u64,
    pub value: fn(&Profile, Sample) -> Value<'_>,
}

pub type Key = &'static SortKey;

impl SortKey {
    /// What a table must count for the key to apply. Any will do for a key of [`Unit::Samples`].
    pub fn unit(&self) -> Unit {
        match self.needs {
            Needs::Branches | Needs::BranchFunctions | Needs::BranchLines | Needs::BranchCycles => {
                Unit::Branches
            }
            Needs::Loads | Needs::DataAddresses | Needs::Weight { .. } => Unit::Loads,
            _ => Unit::Samples,
        }
    }

    pub fn of_row<'a>(&self, profile: &'a Profile, row: &Row) -> Value<'a> {
        match (self.needs, (self.value)(profile, row.example)) {
            (Needs::Weight { is_sum: true, .. }, Value::Number(each)) => {
                Value::Number(each.saturating_mul(row.own.samples as i64))
            }
            (_, value) => value,
        }
    }
}

impl PartialEq for SortKey {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

fn text(profile: &Profile, name: Id<Name>) -> Value<'_> {
    Value::Text(profile.names[name].raw())
}

fn dso_name(profile: &Profile, sample: Sample) -> Id<Name> {
    profile.dsos[profile.function_at(sample.location).dso].name
}

fn comm(profile: &Profile, sample: Sample) -> &str {
    profile.names[profile.origins[sample.origin].comm].raw()
}

pub static COMM: SortKey = SortKey {
    name: "comm",
    header: "Command",
    about: "the thread's name",
    needs: Needs::Nothing,
    code: |profile, sample| profile.origins[sample.origin].comm.index() as u64,
    value: |profile, sample| Value::Text(comm(profile, sample)),
};

pub static THREAD: SortKey = SortKey {
    name: "pid",
    header: "Pid:Command",
    about: "the thread, as in perf",
    needs: Needs::Threads,
    code: |profile, sample| profile.origins[sample.origin].tid as u64,
    value: |profile, sample| Value::Task(profile.origins[sample.origin].tid, comm(profile, sample)),
};

static TID: SortKey = SortKey { name: "tid", header: "Tid:Command", about: "", ..THREAD };

static PROCESS: SortKey = SortKey {
    name: "tgid",
    header: "Tgid:Command",
    about: "the process",
    needs: Needs::Threads,
    code: |profile, sample| profile.origins[sample.origin].pid as u64,
    value: |profile, sample| Value::Task(profile.origins[sample.origin].pid, comm(profile, sample)),
};

pub static CPU: SortKey = SortKey {
    name: "cpu",
    header: "CPU",
    about: "the CPU's number",
    needs: Needs::Cpus,
    code: |profile, sample| profile.origins[sample.origin].cpu as u64,
    value: |profile, sample| Value::Number(profile.origins[sample.origin].cpu.into()),
};

pub static CORE_TYPE: SortKey = SortKey {
    name: "core_type",
    header: "Core type",
    about: "the kind of core",
    needs: Needs::Nothing,
    code: |profile, sample| profile.origins[sample.origin].core_type.into(),
    value: |profile, sample| {
        Value::Text(
            &profile.layout.core_types[usize::from(profile.origins[sample.origin].core_type)].name,
        )
    },
};

static CGROUP: SortKey = SortKey {
    name: "cgroup",
    header: "Cgroup",
    about: "the cgroup's path",
    needs: Needs::Cgroups,
    code: |profile, sample| profile.origins[sample.origin].cgroup.index() as u64,
    value: |profile, sample| text(profile, profile.origins[sample.origin].cgroup),
};

/// The part of a sample's cgroup that `find` picks.
fn owner(profile: &Profile, sample: Sample, find: fn(&str) -> Option<&str>) -> &str {
    find(profile.names[profile.origins[sample.origin].cgroup].raw()).unwrap_or(UNKNOWN)
}

/// Part of a name has no id of its own.
fn text_code(text: &str) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(text)
}

static SYSTEMD_UNIT: SortKey = SortKey {
    name: "systemd_unit",
    header: "Unit",
    about: "the systemd service or scope",
    needs: Needs::Cgroups,
    code: |profile, sample| text_code(owner(profile, sample, cgroup_owner::unit)),
    value: |profile, sample| Value::Text(owner(profile, sample, cgroup_owner::unit)),
};

static CONTAINER: SortKey = SortKey {
    name: "container_id",
    header: "Container",
    about: "the container's id",
    needs: Needs::Cgroups,
    code: |profile, sample| text_code(owner(profile, sample, cgroup_owner::container_id)),
    value: |profile, sample| Value::Text(owner(profile, sample, cgroup_owner::container_id)),
};

pub static DSO: SortKey = SortKey {
    name: "dso",
    header: "Shared Object",
    about: "the program, library or module",
    needs: Needs::Nothing,
    code: |profile, sample| dso_name(profile, sample).index() as u64,
    value: |profile, sample| text(profile, dso_name(profile, sample)),
};

pub static SYMBOL: SortKey = SortKey {
    name: "sym",
    header: "Symbol",
    about: "the function",
    needs: Needs::Functions,
    // As in perf, functions of one name in two files are two rows.
    code: |profile, sample| {
        let function = profile.function_at(sample.location);
        u64::from(function.is_inlined) << 62
            | (dso_name(profile, sample).index() as u64) << 32
            | function.name.index() as u64
    },
    value: |profile, sample| {
        let function = profile.function_at(sample.location);
        Value::Function {
            name: &profile.names[function.name],
            is_kernel: profile.dsos[function.dso].is_kernel,
            is_inlined: function.is_inlined,
        }
    },
};

pub static SOURCE_LINE: SortKey = SortKey {
    name: "srcline",
    header: "Source:Line",
    about: "the source line, or the function if it has none",
    needs: Needs::Lines,
    code: |profile, sample| match profile.sources.lines.get(&sample.location) {
        Some(line) => 1 << 63 | (line.file.index() as u64) << 32 | u64::from(line.number),
        None => (SYMBOL.code)(profile, sample),
    },
    value: |profile, sample| match profile.sources.lines.get(&sample.location) {
        Some(line) => {
            let path = profile.names[line.file].raw();
            Value::Line(path.rsplit('/').next().unwrap_or(path), line.number)
        }
        None => Value::Text(profile.names[profile.function_at(sample.location).name].demangled()),
    },
};

/// A key without a description is another name for one that has.
pub static ALL: &[Key] = &[
    &COMM,
    &PROCESS,
    &THREAD,
    &TID,
    &CPU,
    &CORE_TYPE,
    &CGROUP,
    &SYSTEMD_UNIT,
    &CONTAINER,
    &DSO,
    &SYMBOL,
    &SOURCE_LINE,
];

/// The keys that a live table starts with.
pub fn live_order(unit: Unit) -> &'static [Key] {
    static BY_FUNCTION: [Key; 2] = [&DSO, &SYMBOL];
    if unit == Unit::Branches { &branch_keys::TOP_ORDER } else { &BY_FUNCTION }
}

/// [`ALL`], and the keys of branches and memory accesses.
pub fn of_every_unit() -> impl Iterator<Item = Key> + Clone {
    ALL.iter().chain(&branch_keys::ALL).chain(&load_keys::ALL).copied()
}

pub fn parse(typed: &str) -> Result<Key> {
    let name = typed.to_lowercase();
    let name = if name == "symbol" { SYMBOL.name } else { &name };
    let names = || of_every_unit().map(|key| key.name);
    of_every_unit().find(|key| key.name == name).ok_or_else(|| {
        match nearest(name, names().chain(["symbol"])) {
            Some(meant) => usage!("unknown sort key '{typed}'; did you mean {meant}?"),
            None => usage!(
                "unknown sort key '{typed}'; choose from {}",
                names().collect::<Vec<_>>().join(", ")
            ),
        }
    })
}
