//! What the benchmark runs, and what it hopes to see.

pub struct Scenario {
    pub name: &'static str,
    pub title: &'static str,
    pub workload: Workload,
    pub tools: &'static [Tool],
    /// The label of the tool that ratios are to.
    pub reference: &'static str,
    pub targets: &'static [Target],
}

pub struct Workload {
    /// Commands, run from `bench/` and dealt out until every CPU has one. Each writes a byte to
    /// standard output for each unit of work.
    pub workers: &'static [&'static [&'static str]],
    /// A profile of this workload shows at least one of these.
    pub names: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Rperf,
    Perf,
    Bpftrace,
    ProfileBee,
}

pub struct Tool {
    pub label: &'static str,
    pub program: Program,
    /// Joined into one list. `{cgroup}` becomes the cgroup's name, `{cgroup_id}` its id, and `{pid}`
    /// that of the first worker.
    pub arguments: &'static [&'static [&'static str]],
    pub shows_rows: bool,
    /// Arguments of a second run of the program, on what the first wrote. Its cost is added.
    pub afterwards: &'static [&'static str],
}

/// A goal for the tool with this label.
pub struct Target(pub &'static str, pub Goal);

pub enum Goal {
    /// The tool with this label uses at least this many times the CPU.
    TimesLessCpu(&'static str, f64),
    /// Peak RSS plus kernel memory is at most this share of that tool's peak RSS.
    MemoryShare(&'static str, f64),
    FirstRowsMilliseconds(f64),
    /// CPU with BPF time, and memory, each exceed another tool's by at most this percentage.
    PercentAbove(&'static str, f64),
    /// Of one CPU, start-up included.
    PercentOfCpu(f64),
    /// Of all CPUs, which the workload keeps busy.
    PercentOfMachine(f64),
    /// Peak RSS plus kernel memory.
    Megabytes(f64),
    PercentLost(f64),
    /// The file of the tool with this label is at least this many times as large.
    TimesSmallerFile(&'static str, f64),
}

const SAMPLING: &[&str] = &["-e", "cpu-clock", "-F", "4000", "-G", "{cgroup}"];
const TEXT_TOP: &[&str] = &["top", "--stdio", "-d", "2", "-E", "40"];
const BPFTRACE_TOP: &str = "
    config = { max_map_keys = 32768 }
    profile:hz:4000 /cgroup == {cgroup_id}/ { @[comm, kstack(1), ustack(1)] = count(); }
    interval:s:2 { print(@, 40); clear(@); }";

pub const fn top(
    label: &'static str,
    program: Program,
    arguments: &'static [&'static [&'static str]],
) -> Tool {
    Tool { label, program, arguments, shows_rows: true, afterwards: &[] }
}

const TEXT: Tool = top("rperf top --stdio", Program::Rperf, &[TEXT_TOP, SAMPLING]);
pub const TUI: Tool = top("rperf top (TUI)", Program::Rperf, &[&["top", "-d", "2"], SAMPLING]);
const SPLIT: Tool = top(
    "rperf top --stdio, two core types",
    Program::Rperf,
    &[TEXT_TOP, SAMPLING, &["--core-type", "a=0", "--core-type", "b=1"]],
);
const PERF_TOP: Tool = top("perf top --stdio", Program::Perf, &[TEXT_TOP, SAMPLING]);
pub const PERF_TUI: Tool =
    top("perf top (TUI)", Program::Perf, &[&["top", "--tui", "-d", "2"], SAMPLING]);
const BPFTRACE: Tool = top("bpftrace", Program::Bpftrace, &[&["-e", BPFTRACE_TOP]]);
const PERF_RECORD: Tool = Tool {
    label: "perf record",
    program: Program::Perf,
    // perf record takes a cgroup only beside -a. Build ids are work for the report, so skip them.
    arguments: &[&["record", "-a", "--no-buildid", "--no-buildid-cache"], SAMPLING],
    shows_rows: false,
    afterwards: &[],
};
const RECORD: Tool = Tool {
    label: "rperf record",
    program: Program::Rperf,
    arguments: &[&["record"], SAMPLING],
    ..PERF_RECORD
};
const AGENT: Tool = Tool {
    label: "rperf agent",
    arguments: &[&["agent", "--dir", ".", "-G", "{cgroup}"]],
    ..RECORD
};
const STACKS: Tool = top("rperf top -g --stdio", Program::Rperf, &[TEXT_TOP, SAMPLING, &["-g"]]);
const STACKS_TUI: Tool =
    top("rperf top -g (TUI)", Program::Rperf, &[&["top", "-d", "2", "-g"], SAMPLING]);
const PERF_STACKS: Tool = top("perf top -g --stdio", Program::Perf, &[TEXT_TOP, SAMPLING, &["-g"]]);
const PERF_DWARF: Tool = Tool {
    label: "perf record --call-graph dwarf, then report",
    arguments: &[
        &["record", "-a", "--no-buildid", "--no-buildid-cache", "--call-graph", "dwarf"],
        SAMPLING,
    ],
    afterwards: &["report", "--stdio", "--no-inline"],
    ..PERF_RECORD
};

pub const SERVICES: Workload = Workload {
    workers: &[&["python3", "service.py"], &["node", "service.mjs"]],
    names: &["python", "node"],
};
const COMPILERS: Workload = Workload { workers: &[&["sh", "compile.sh"]], names: &["cc1"] };
const FLAT_PROFILERS: &[Tool] = &[TEXT, SPLIT, TUI, PERF_TOP, PERF_TUI, PERF_RECORD, BPFTRACE];

const BY_PID: &[&str] = &["-g", "-e", "cpu-clock", "-F", "4000", "-p", "{pid}"];
const RECORD_PID: Tool =
    Tool { label: "rperf record -g", arguments: &[&["record"], BY_PID], ..RECORD };
const PROFILE_BEE: Tool = Tool {
    label: "profile-bee --dwarf",
    program: Program::ProfileBee,
    arguments: &[&["--dwarf", "--frequency=4000", "--time=0", "--pid={pid}", "--output=out.pb.gz"]],
    ..RECORD
};
const RECORD_STACKS: Tool = Tool { arguments: &[&["record", "-g"], SAMPLING], ..RECORD_PID };

/// Text is held against perf's text, and the screen against perf's screen.
const fn flat_targets(times_less_cpu: f64) -> [Target; 6] {
    [
        Target(TEXT.label, Goal::TimesLessCpu(PERF_TOP.label, times_less_cpu)),
        Target(TEXT.label, Goal::MemoryShare(PERF_TOP.label, 0.5)),
        Target(TUI.label, Goal::TimesLessCpu(PERF_TUI.label, times_less_cpu)),
        Target(TUI.label, Goal::MemoryShare(PERF_TUI.label, 0.5)),
        Target(TUI.label, Goal::FirstRowsMilliseconds(500.0)),
        Target(SPLIT.label, Goal::PercentAbove(TEXT.label, 5.0)),
    ]
}

pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "services",
        title: "Long-running programs (python, node)",
        workload: SERVICES,
        tools: FLAT_PROFILERS,
        reference: PERF_TOP.label,
        targets: &flat_targets(20.0),
    },
    Scenario {
        name: "compilers",
        title: "A storm of short compiler runs",
        workload: COMPILERS,
        tools: FLAT_PROFILERS,
        reference: PERF_TOP.label,
        targets: &flat_targets(10.0),
    },
    Scenario {
        name: "crowd",
        title: "Five hundred long-running processes for each CPU",
        workload: Workload { workers: &[&["sh", "build_and_run.sh", "crowd.c"]], names: &["libc"] },
        tools: &[TEXT, TUI, PERF_TOP, PERF_TUI],
        reference: PERF_TOP.label,
        targets: flat_targets(10.0).split_at(5).0,
    },
    Scenario {
        name: "idle",
        title: "An idle cgroup",
        workload: Workload { workers: &[&["sleep", "infinity"]], names: &[] },
        tools: &[TEXT, TUI, PERF_TOP],
        reference: PERF_TOP.label,
        targets: &[
            Target(TEXT.label, Goal::PercentOfCpu(0.1)),
            Target(TUI.label, Goal::PercentOfCpu(0.1)),
        ],
    },
    Scenario {
        name: "record",
        title: "Recording long-running programs",
        workload: SERVICES,
        tools: &[RECORD, PERF_RECORD],
        reference: PERF_RECORD.label,
        targets: &[Target(RECORD.label, Goal::TimesSmallerFile(PERF_RECORD.label, 20.0))],
    },
    Scenario {
        name: "agent",
        title: "Always-on profiling of long-running programs",
        workload: SERVICES,
        tools: &[AGENT],
        reference: AGENT.label,
        targets: &[
            Target(AGENT.label, Goal::PercentOfMachine(0.05)),
            Target(AGENT.label, Goal::Megabytes(25.0)),
        ],
    },
    Scenario {
        name: "stacks",
        title: "Call stacks of long-running programs",
        workload: SERVICES,
        tools: &[STACKS, STACKS_TUI, PERF_STACKS],
        reference: PERF_STACKS.label,
        targets: &[
            Target(STACKS.label, Goal::TimesLessCpu(PERF_STACKS.label, 10.0)),
            Target(STACKS.label, Goal::MemoryShare(PERF_STACKS.label, 0.5)),
            Target(STACKS.label, Goal::PercentLost(0.1)),
        ],
    },
    Scenario {
        name: "compiler-stacks",
        title: "Call stacks of a storm of short compiler runs",
        workload: COMPILERS,
        tools: &[STACKS, PERF_DWARF],
        reference: PERF_DWARF.label,
        targets: &[
            Target(STACKS.label, Goal::TimesLessCpu(PERF_DWARF.label, 10.0)),
            Target(STACKS.label, Goal::PercentLost(1.0)),
        ],
    },
    Scenario {
        name: "walk",
        title: "A warm walk of 32 frames",
        workload: Workload {
            workers: &[&["sh", "build_and_run.sh", "nested.c"]],
            names: &["nested"],
        },
        tools: &[STACKS],
        reference: STACKS.label,
        targets: &[],
    },
    Scenario {
        name: "process",
        title: "Call stacks of one python process",
        workload: Workload { workers: &[&["python3", "service.py"]], names: &["python"] },
        tools: &[RECORD_PID, PROFILE_BEE],
        reference: PROFILE_BEE.label,
        targets: &[
            Target(RECORD_PID.label, Goal::TimesLessCpu(PROFILE_BEE.label, 10.0)),
            Target(RECORD_PID.label, Goal::MemoryShare(PROFILE_BEE.label, 0.5)),
        ],
    },
    Scenario {
        name: "maze",
        title: "Recording deep stacks that never repeat",
        workload: Workload { workers: &[&["sh", "build_and_run.sh", "maze.c"]], names: &["maze"] },
        tools: &[RECORD_STACKS],
        reference: RECORD_STACKS.label,
        targets: &[Target(RECORD_STACKS.label, Goal::PercentLost(0.001))],
    },
];
