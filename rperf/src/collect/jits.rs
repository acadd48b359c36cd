//! The live processes that generate code, and the maps in which they name it.

use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use rustix::time::{ClockId, clock_gettime};

use super::procfs;
use crate::normalise::{Code, CodeInfo};
use crate::profile::{Precision, Profile};
use crate::symbols::{JitMap, MapPlace, Root};
use crate::sys::process;

/// By the start of a program's name, how to make it write a map.
const ADVICE: [(&str, &str); 4] = [
    ("node", "node's generated code has no names; run it with --perf-basic-prof"),
    (
        "java",
        "Java's generated code has no names; run it with -XX:+PreserveFramePointer, and either add \
         -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit or run `jcmd PID Compiler.perfmap`",
    ),
    ("python", "Python's generated code has no names; run it with -X perf"),
    ("dotnet", ".NET's generated code has no names; run it with DOTNET_PerfMapEnabled=1"),
];

struct Jit {
    code: Rc<Code>,
    start: Start,
    /// When another process got its pid.
    replaced_at: Option<u64>,
    /// When `/proc` was last asked about that.
    compared_at: u64,
    advice: Option<&'static str>,
    /// Whether its map has grown since unnamed samples were last looked up.
    has_news: bool,
}

impl Jit {
    /// Notices a later process of its pid that no record has told of.
    fn compare(&mut self, current: Option<Start>) {
        let other = current.filter(|current| current.ticks != self.start.ticks);
        self.replaced_at = self.replaced_at.or(other.map(|other| other.time));
        self.compared_at = current.map_or(self.compared_at, |current| current.read_at);
    }

    /// A JIT maps code many times a second, and a sampled successor's fork has a record.
    fn is_trusted_at(&self, time: u64) -> bool {
        const TRUSTED_NANOSECONDS: u64 = 2_000_000_000;
        let trusted = self.start.time..self.compared_at + TRUSTED_NANOSECONDS;
        self.replaced_at.is_none() && trusted.contains(&time)
    }
}

#[derive(Default)]
pub struct Jits {
    /// Oldest first.
    by_pid: HashMap<u32, Vec<Jit>>,
    /// The advice that processes which have gone were in need of.
    owed_advice: Vec<&'static str>,
}

impl Jits {
    /// The code in all the anonymous mappings of the process that had `pid` at `time`.
    pub fn code(&mut self, pid: u32, time: u64) -> Rc<Code> {
        let latest = self.by_pid.get(&pid).and_then(|jits| jits.last());
        if let Some(jit) = latest.filter(|jit| jit.is_trusted_at(time)) {
            return Rc::clone(&jit.code);
        }
        let (info, current) = (CodeInfo::generated(pid), Start::of(pid));
        for jit in self.by_pid.get_mut(&pid).into_iter().flatten() {
            jit.compare(current);
            if time >= jit.start.time && jit.replaced_at.is_none_or(|replaced| time < replaced) {
                return Rc::clone(&jit.code);
            }
        }
        let start = current.filter(|start| start.time <= time);
        let found = start.and_then(|start| Some((start, place(pid, start)?)));
        let Some((start, place)) = found else { return Code::nameless(info) };
        let (code, advice) = (Code::generated(info, JitMap::new(place)), advice(pid));
        let jit = Jit {
            code: Rc::clone(&code),
            start,
            replaced_at: None,
            compared_at: start.read_at,
            advice,
            has_news: false,
        };
        self.by_pid.entry(pid).or_default().push(jit);
        code
    }

    pub fn on_fork(&mut self, pid: u32, time: u64) {
        let earlier = self.by_pid.get_mut(&pid).into_iter().flatten();
        for jit in earlier.filter(|jit| jit.start.read_at < time) {
            jit.replaced_at.get_or_insert(time);
        }
    }

    /// Reads what has been added to the maps.
    pub fn follow(&mut self) {
        for (&pid, jits) in &mut self.by_pid {
            for jit in jits {
                jit.has_news |= Rc::clone(&jit.code).follow_map(|| {
                    jit.compare(Start::of(pid));
                    jit.replaced_at.map(process::date_of)
                });
            }
        }
    }

    /// Names the samples that came before their lines, and lets go of processes that have gone.
    pub fn settle(&mut self, precision: Precision, profile: &mut Profile) {
        let mut named = HashMap::default();
        for jit in self.by_pid.values_mut().flatten() {
            if std::mem::take(&mut jit.has_news) {
                named.extend(jit.code.name_late(precision, profile));
            }
        }
        profile.replace_locations(&named);
        let needed = |jit: &Jit| jit.advice.filter(|_| jit.code.lacks_map());
        self.by_pid.retain(|&pid, jits| {
            let has_gone = |jit: &mut Jit| {
                Rc::strong_count(&jit.code) == 1
                    && (jit.replaced_at.is_some() || !procfs::exists(pid))
            };
            self.owed_advice.extend(jits.extract_if(.., has_gone).filter_map(|jit| needed(&jit)));
            !jits.is_empty()
        });
        self.owed_advice.sort_unstable();
        self.owed_advice.dedup();
        profile.notes.retain(|note| ADVICE.iter().all(|(_, advice)| note != advice));
        let advice =
            self.by_pid.values().flatten().filter_map(needed).chain(self.owed_advice.clone());
        advice.for_each(|advice| profile.note(advice));
    }
}

/// When a process started.
#[derive(Clone, Copy)]
struct Start {
    /// Since the boot.
    ticks: u64,
    /// On the clock of samples, and up to a tick early.
    time: u64,
    /// A time at which the process existed.
    read_at: u64,
}

impl Start {
    fn of(pid: u32) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok().filter(|_| procfs::is_ours())?;
        let stat = String::from_utf8_lossy(&stat);
        let ticks: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
        let started = Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32;
        let read_at = process::now();
        let age =
            Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?.saturating_sub(started);
        Some(Self { ticks, time: read_at.saturating_sub(age.as_nanos() as u64), read_at })
    }
}

/// The folder is held open, as some maps are only written as the process exits.
fn place(pid: u32, start: Start) -> Option<MapPlace> {
    let last_number = |field| procfs::status_field(pid, field)?.rsplit('\t').next()?.parse().ok();
    Some(MapPlace {
        tmp: Root::new(format!("/proc/{pid}/root")).ok()?.folder("tmp".as_ref()).ok()?,
        pid: last_number("NSpid")?,
        owner: Some(last_number("Uid")?),
        not_before: process::date_of(start.time),
    })
}

fn advice(pid: u32) -> Option<&'static str> {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let name = program.file_name()?.to_str()?;
    ADVICE.iter().find(|(runtime, _)| name.starts_with(runtime)).map(|(_, advice)| *advice)
}
