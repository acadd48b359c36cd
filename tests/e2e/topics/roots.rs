//! Stacks are whole only at a root that rperf can prove.

use crate::harness::*;

crate::tests! {
    needs [Root];
    frames_of_every_size_lead_to_the_root [Program("cc")],
    a_coroutine_is_whole_at_its_own_root [Program("cc")],
    code_without_unwind_data_is_analysed [Program("cc")],
    debug_frame_is_read_wherever_it_is [Program("x86_64-linux-gnu-gcc"), Program("objcopy")],
    musl_is_whole_however_it_is_linked [Program("musl-gcc")],
    musl_is_whole_without_symbols [Program("musl-gcc")],
    a_cfa_is_found_in_any_register_or_slot [Program("x86_64-linux-gnu-gcc")],
    a_null_frame_pointer_proves_no_root [Program("x86_64-linux-gnu-gcc")],
    openssl_is_whole [Program("openssl")],
    the_systems_go_is_whole [Program("go"), Program("gcc")],
    go_1_22_is_whole [Program("go1.22"), Program("gcc")],
    go_1_26_is_whole [Program("go1.26"), Program("gcc")],
    node_is_whole [Program("node")],
}

/// The page faults that roots.c takes.
const FAULT_COUNT: u64 = 50;
const NO_EH_FRAME: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

fn build(scratch: &Scratch, compiler: &str, flags: &str) -> String {
    let source = scratch.source("roots.c", include_str!("../../fixtures/roots.c"));
    let app = scratch.path("app");
    let usual = "-O2 -fomit-frame-pointer -fno-stack-clash-protection -pthread";
    Process::run(&format!("{compiler} {usual} -o {app} {source} {flags}"));
    app
}

/// Every fault under the last of `frames` has a whole stack, in which they follow each other.
#[track_caller]
fn assert_under(line: &str, frames: &[&str]) {
    Stacks::of_faults(line).assert_exactly(frames[frames.len() - 1], FAULT_COUNT, |stack| {
        !Stacks::is_cut(stack) && stack.windows(frames.len()).any(|run| run == frames)
    });
}

fn frames_of_every_size_lead_to_the_root() {
    let scratch = Scratch::new();
    let app = build(&scratch, "cc", "");
    assert_under(&format!("{app} realigned"), &["main", "faults", "realigned", "touch"]);
    assert_under(&format!("{app} filled"), &["in_thread", "faults", "filled_frame", "touch"]);
    assert_under(&format!("{app} huge"), &["main", "faults", "huge_frame", "touch"]);
    assert_under(&format!("{app} large"), &["main", "faults", "large_frame", "touch"]);
    assert_under(
        &format!("{app} large-in-thread"),
        &["in_thread", "faults", "large_frame", "touch"],
    );
}

fn a_coroutine_is_whole_at_its_own_root() {
    let scratch = Scratch::new();
    let app = build(&scratch, "cc", "-static");
    Stacks::of_faults(&format!("{app} coroutine")).assert_exactly("touch", FAULT_COUNT, |stack| {
        stack[1].replace('_', "") == "startcontext"
            && stack[2..] == ["coroutine", "faults", "touch"]
    });
}

fn code_without_unwind_data_is_analysed() {
    let scratch = Scratch::new();
    let app = build(&scratch, "cc", NO_EH_FRAME);
    assert_under(&format!("{app} plain"), &["main", "faults", "touch"]);
    assert_under(&format!("{app} library"), &["main", "faults", "format"]);
}

/// The analysis cannot follow a frame that is probed in a loop, so only the section can.
fn debug_frame_is_read_wherever_it_is() {
    let scratch = Scratch::new();
    let frames = ["main", "faults", "probed_frame", "touch"];
    for flags in ["-g", "-g -gz"] {
        let app = build(&scratch, "cc", &format!("{NO_EH_FRAME} -fstack-clash-protection {flags}"));
        assert_under(&format!("{app} probed"), &frames);
        Process::run(&format!("objcopy --only-keep-debug {app} {app}.debug"));
        Process::run(&format!("objcopy --strip-all --add-gnu-debuglink={app}.debug {app}"));
        assert_under(&format!("{app} probed"), &frames);
    }
}

fn musl_is_whole_however_it_is_linked() {
    for flags in ["", "-static"] {
        let scratch = Scratch::new();
        let app = build(&scratch, "musl-gcc", flags);
        assert_under(&format!("{app} library"), &["main", "faults", "format", "snprintf"]);
        assert_under(&format!("{app} thread"), &["in_thread", "faults", "format", "snprintf"]);
        Stacks::of_faults(&format!("{app} signal")).assert_exactly("touch", FAULT_COUNT, |stack| {
            let frames = ["main", "faults", "signalled", "raise", "on_signal", "touch"];
            !Stacks::is_cut(stack) && has_in_order(stack, &frames)
        });
    }
}

/// The same code must give stacks of the same depths with its symbols and without.
fn musl_is_whole_without_symbols() {
    for way in ["library", "thread"] {
        let [named, stripped] = ["", "-s"].map(|flags| {
            let scratch = Scratch::new();
            let app = build(&scratch, "musl-gcc", &format!("-static {NO_EH_FRAME} {flags}"));
            let stacks = Stacks::of_faults(&format!("{app} {way}"));
            let whole = |depth| stacks.period(|it| it.len() == depth && !Stacks::is_cut(it));
            (0..30)
                .find(|&depth| whole(depth) >= FAULT_COUNT)
                .unwrap_or_else(|| panic!("{}", stacks.0))
        });
        assert_eq!(named, stripped);
    }
}

fn in_assembly(scratch: &Scratch, function: &str) -> String {
    let assembly = scratch.source("frames.s", include_str!("../../fixtures/frames_x86.s"));
    build(scratch, "x86_64-linux-gnu-gcc", &format!("-DASSEMBLY={function} {assembly}"))
        + " assembly"
}

fn a_cfa_is_found_in_any_register_or_slot() {
    for frames in [
        &["cfa_in_r9"][..],
        &["cfa_in_indexed_slot"],
        &["without_cfi"],
        &["cfa_in_r15", "without_cfi"],
    ] {
        let scratch = Scratch::new();
        let line = in_assembly(&scratch, frames[0]);
        assert_under(&line, &[&["main", "faults"], frames, &["touch"]].concat());
    }
}

fn a_null_frame_pointer_proves_no_root() {
    let scratch = Scratch::new();
    let stacks = Stacks::of_faults(&in_assembly(&scratch, "unprovable"));
    stacks.assert_exactly("touch", FAULT_COUNT, |stack| {
        Stacks::is_cut(stack) && stack[2..] == ["unprovable", "touch"]
    });
}

/// It is slow enough that the log holds all the stacks that are copied while rules are first read.
fn clock_flags() -> String {
    format!("{CLOCK} -g --no-inline -F 499")
}

fn openssl_is_whole() {
    let ciphers = ["aes-128-gcm", "aes-256-cbc", "aes-128-ctr", "aes-256-xts", "chacha20-poly1305"];
    let digests = ["sha1", "sha256", "sha512", "sha3-256", "md5"];
    let mut works =
        [ciphers, digests].concat().iter().map(|name| format!("-evp {name}")).collect::<Vec<_>>();
    works.extend(["rsa2048", "ecdsap256", "ecdhx25519"].map(String::from));
    // The mask hides AVX2, ADX, the SHA instructions and AVX-512, so that other assembly runs.
    for mask in ["", "OPENSSL_ia32cap=~0:0"] {
        for work in &works {
            let line = format!("env {mask} openssl speed -seconds 1 -bytes 4096 {work}");
            let stacks = Stacks::of(&clock_flags(), &line);
            stacks.assert_whole();
            // The rest is the loader's work, and the kernel's at the start and the end.
            let from_main = stacks.period(|stack| has_in_order(stack, &["__libc_start_main"]));
            assert!(from_main * 10 >= stacks.period(|_| true) * 9, "{}", stacks.0);
        }
    }
}

fn assert_go_is_whole(go: &str) {
    let scratch = Scratch::new();
    let plain = scratch.source("switches.go", include_str!("../../fixtures/switches.go"));
    let cgo = scratch.source("switches_cgo.go", include_str!("../../fixtures/switches_cgo.go"));
    let app = scratch.path("app");
    for flags in ["", "-ldflags=-s", "-buildmode=pie -ldflags=-s"] {
        for cgo in ["", &cgo] {
            // A first build compiles Go's library too, and can outlast the limit of `Process`.
            let mut build = command(&format!("{go} build {flags} -o {app} {plain} {cgo}"));
            let built = build.envs([("CC", "gcc"), ("CGO_ENABLED", "1")]).output().unwrap();
            assert!(built.status.success(), "{built:?}");
            let stacks = Stacks::of(&clock_flags(), &app);
            stacks.assert_whole();
            let assert_joined = |frames: &[&str]| {
                let is_joined = |stack: &[&str]| {
                    stack[1].starts_with("runtime.goexit") && has_in_order(stack, frames)
                };
                assert!(stacks.period(is_joined) > 0, "no {frames:?} with {flags}: {}", stacks.0);
            };
            assert_joined(&["runtime.main", "main.main", "main.compute"]);
            assert_joined(&["main.growFresh", "main.grow", "runtime.newstack"]);
            assert_joined(&[
                "main.main",
                "main.passMessages",
                "runtime.systemstack",
                "runtime.ready",
            ]);
            assert_joined(&["main.main", "main.readClock", "time.now", "clock_gettime"]);
            if !cgo.is_empty() {
                assert_joined(&[
                    "main.main",
                    "main.callC",
                    "runtime.cgocall",
                    "runtime.asmcgocall",
                ]);
                assert_joined(&["main.main", "main.callBack", "cgocallback", "main.compute"]);
            }
        }
    }
}

fn the_systems_go_is_whole() {
    assert_go_is_whole("go");
}

fn go_1_22_is_whole() {
    assert_go_is_whole("go1.22");
}

fn go_1_26_is_whole() {
    assert_go_is_whole("go1.26");
}

/// V8's builtins are part of the program's file, and have frame pointers but no unwind data.
fn node_is_whole() {
    let scratch = Scratch::new();
    let script = "while (process.cpuUsage().user < 3e6)
        JSON.parse(JSON.stringify([...Array(2000).keys()].map(a => ({ a })))).sort((x, y) => y.a - x.a)";
    let line = format!("node {}", scratch.source("builtins.js", script));
    Stacks::of(&clock_flags(), &line).assert_whole();
}
