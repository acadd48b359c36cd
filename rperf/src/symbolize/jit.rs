//! The map in which a process names the code that it generates.

use std::sync::{Arc, OnceLock};

use super::unnamed::Unnamed;
use crate::ingest::Generated;
use crate::symbols::JitMap;
use crate::sys::{process, procfs};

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

pub fn advice_for(program: &str) -> Option<&'static str> {
    ADVICE.iter().find(|(runtime, _)| program.starts_with(runtime)).map(|(_, advice)| *advice)
}

pub fn is_advice(note: &str) -> bool {
    ADVICE.iter().any(|(_, advice)| note == *advice)
}

pub struct Jit {
    pub map: JitMap,
    pub unnamed: Unnamed,
    pub advice: Option<&'static str>,
    /// Whether the map has grown since unnamed samples were last looked up.
    pub has_grown: bool,
    process: Option<(u32, u64)>,
    replaced_at: Arc<OnceLock<u64>>,
}

impl Jit {
    pub fn new(Generated { open, process, replaced_at, advice }: Generated) -> Self {
        let unnamed = Unnamed::default();
        Self { map: open(), unnamed, advice, has_grown: false, process, replaced_at }
    }

    /// Reads what has been added to the map, and tells whether anything has.
    pub fn follow(&mut self, is_final: bool) -> bool {
        let Some((pid, start_ticks)) = self.process else { return false };
        // A later process of this pid writes to the same file name. No record tells of one that
        // is outside the target.
        let replaced_at = || {
            if let Some(other) = procfs::Start::of(pid).filter(|now| now.ticks != start_ticks) {
                self.replaced_at.get_or_init(|| other.time);
            }
            self.replaced_at.get().copied().map(process::date_of)
        };
        let has_grown = self.map.follow(replaced_at) | (is_final && self.map.finish());
        self.has_grown |= has_grown;
        has_grown
    }
}
