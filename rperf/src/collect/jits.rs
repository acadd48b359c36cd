//! The live processes that generate code, and the maps in which they name it.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use rustix::time::{ClockId, clock_gettime};

use super::procfs;
use crate::normalise::{Code, CodeInfo};
use crate::profile::{Precision, Profile};
use crate::symbols::{JitMap, MapPlace, Root};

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
    started: u64,
    advice: Option<&'static str>,
    /// Whether its map has grown since unnamed samples were last looked up.
    has_news: bool,
}

#[derive(Default)]
pub struct Jits {
    by_pid: HashMap<u32, Jit>,
    /// The advice that processes which have gone were in need of.
    owed_advice: Vec<&'static str>,
}

impl Jits {
    /// The code in all the anonymous mappings of a process.
    pub fn code(&mut self, pid: u32) -> Rc<Code> {
        let (info, started) = (CodeInfo::generated(pid), start_ticks(pid));
        if let Some(jit) = self.by_pid.get(&pid)
            && started.is_none_or(|started| started == jit.started)
        {
            return Rc::clone(&jit.code);
        }
        let found = started.and_then(|started| Some((started, place(pid, started)?)));
        let Some((started, place)) = found else { return Code::nameless(info) };
        let code = Code::generated(info, JitMap::new(place));
        let jit = Jit { code: Rc::clone(&code), started, advice: advice(pid), has_news: false };
        self.by_pid.insert(pid, jit);
        code
    }

    /// Reads what has been added to the maps.
    pub fn follow(&mut self) {
        self.by_pid.values_mut().for_each(|jit| jit.has_news |= jit.code.follow_map());
    }

    /// Names the samples that came before their lines, and lets go of processes that have gone.
    pub fn settle(&mut self, precision: Precision, profile: &mut Profile) {
        let mut named = HashMap::default();
        for jit in self.by_pid.values_mut() {
            if std::mem::take(&mut jit.has_news) {
                named.extend(jit.code.name_late(precision, profile));
            }
        }
        profile.replace_locations(&named);
        let needed = |jit: &Jit| jit.advice.filter(|_| jit.code.lacks_map());
        let gone = self
            .by_pid
            .extract_if(|&pid, jit| Rc::strong_count(&jit.code) == 1 && !procfs::exists(pid));
        self.owed_advice.extend(gone.filter_map(|(_, jit)| needed(&jit)));
        self.owed_advice.sort_unstable();
        self.owed_advice.dedup();
        profile.notes.retain(|note| ADVICE.iter().all(|(_, advice)| note != advice));
        let advice = self.by_pid.values().filter_map(needed).chain(self.owed_advice.clone());
        advice.for_each(|advice| profile.note(advice));
    }
}

/// When the process started, in clock ticks since the boot.
fn start_ticks(pid: u32) -> Option<u64> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok().filter(|_| procfs::is_ours())?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}

/// The folder is held open, as some maps are only written as the process exits.
fn place(pid: u32, start_ticks: u64) -> Option<MapPlace> {
    /// File systems stamp their files with a coarse clock.
    const SLACK: Duration = Duration::from_secs(1);
    let last_number = |field| procfs::status_field(pid, field)?.rsplit('\t').next()?.parse().ok();
    let started = start_ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    let age = uptime.saturating_sub(Duration::from_secs_f64(started));
    Some(MapPlace {
        tmp: Root::new(format!("/proc/{pid}/root")).ok()?.folder("tmp".as_ref()).ok()?,
        pid: last_number("NSpid")?,
        owner: Some(last_number("Uid")?),
        not_before: SystemTime::now() - age - SLACK,
    })
}

fn advice(pid: u32) -> Option<&'static str> {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let name = program.file_name()?.to_str()?;
    ADVICE.iter().find(|(runtime, _)| name.starts_with(runtime)).map(|(_, advice)| *advice)
}
