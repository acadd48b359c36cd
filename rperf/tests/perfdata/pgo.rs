//! `rperf pgo` gives a stepped program's true counts, and agrees with LLVM's own converters.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use libtest_mimic::{Completion, Trial};
use perf_event_open_sys::bindings as abi;

use crate::stepping::{ENTRIES, LINKS, Link, Stepped};

const LLVM: &str = "/usr/lib/llvm-22/bin";

pub fn trials() -> Vec<Trial> {
    let trial = |name: &str, needs_llvm: bool, test: fn()| {
        Trial::ignorable_test(format!("pgo::{name}"), move || {
            let has_llvm = ["perf2bolt", "llvm-profgen", "clang"]
                .iter()
                .all(|it| Path::new(LLVM).join(it).exists());
            if !cfg!(target_arch = "x86_64") {
                return Ok(Completion::ignored_with("needs x86-64, to step a program"));
            } else if needs_llvm && !(has_llvm && std::env::var_os("RPERF_PEER_PERF").is_some()) {
                return Ok(Completion::ignored_with(
                    "needs LLVM 22 with BOLT, and RPERF_PEER_PERF",
                ));
            }
            test();
            Ok(Completion::Completed)
        })
    };
    vec![
        trial("edges_and_ranges_are_exact", false, edges_and_ranges),
        trial("plain_samples_are_exact", false, plain_samples),
        trial("filtered_branches_give_no_ranges", false, filtered_branches),
        trial("functions_go_by_their_mangled_names", false, mangled_names),
        trial("only_the_same_build_is_used", false, only_the_same_build),
        trial("perf2bolt_gets_the_same_edges_as_from_perf", true, same_as_perf2bolt),
        trial("the_llvm_profile_equals_llvm_profgens", true, same_as_profgen),
    ]
}

/// What `rperf pgo` makes of `perf.data`, which must be the same from rperf's own copy of that.
fn profile(stepped: &Stepped, format: &str) -> String {
    stepped.run("rperf report perf.data --pprof copy.pb.gz");
    let [original, copy] = ["perf.data", "copy.pb.gz"].map(|file| {
        stepped.run(&format!("rperf pgo --format {format} --binary BINARY -o - {file}"))
    });
    assert_eq!(original, copy);
    original
}

fn tally<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeMap<K, u64> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}

/// create_gcov's text has offsets in the file.
fn offset(stepped: &Stepped, link: Link, address: u64) -> Option<u64> {
    let base = if link == Link::FixedAddress { 0x40_0000 } else { 0 };
    Some(stepped.instructions[&address].own_address? - base)
}

fn edges_and_ranges() {
    for link in LINKS {
        let stepped = Stepped::new("gcc", link);
        stepped.save("perf.data", &stepped.with_branches(false));
        let offsets = |a, b| offset(&stepped, link, a).zip(offset(&stepped, link, b));
        let pairs = stepped.branches.chunks(ENTRIES).flat_map(<[_]>::array_windows);
        let ranges = tally(pairs.filter_map(|[older, newer]| offsets(older.to, newer.from)));
        let edges = tally(stepped.branches.iter().filter_map(|it| offsets(it.from, it.to)));
        let block = |counts: BTreeMap<(u64, u64), u64>, sign: &str| {
            let lines = counts.iter().map(|((a, b), count)| format!("{a:x}{sign}{b:x}:{count}\n"));
            format!("{}\n{}", counts.len(), String::from_iter(lines))
        };
        let expected = format!("{}0\n{}", block(ranges, "-"), block(edges, "->"));
        assert_eq!(profile(&stepped, "gcov"), expected, "{link:?}");
    }
}

fn plain_samples() {
    for link in LINKS {
        let stepped = Stepped::new("gcc", link);
        stepped.save("perf.data", &stepped.with_samples());
        let counts =
            tally(stepped.steps.iter().filter_map(|it| stepped.instructions[it].own_address));
        let lines = counts.iter().map(|(address, count)| format!("S {address:x} {count}\n"));
        assert_eq!(profile(&stepped, "bolt"), format!("E cycles:u\n{}", String::from_iter(lines)));

        // Each of these was called a known number of times, and one sample weighs 64.
        let llvm = profile(&stepped, "llvm");
        for (function, calls) in [("work", 1), ("dispatch", 300), ("collatz", 85)] {
            let head = llvm.lines().find(|it| it.starts_with(&format!("{function}:"))).unwrap();
            assert!(head.ends_with(&format!(":{}", 64 * calls)), "{llvm}");
        }
    }
}

fn filtered_branches() {
    let stepped = Stepped::new("gcc", Link::Pie);
    let mut calls = stepped.with_branches(false);
    stepped.save("all.data", &calls);
    calls.attrs[0][9] = abi::PERF_SAMPLE_BRANCH_ANY_CALL.into();
    stepped.save("perf.data", &calls);
    stepped.run("rperf report perf.data all.data --pprof mixed.pb.gz");
    let mixed = stepped.run("rperf pgo --format bolt --binary BINARY -o - mixed.pb.gz");
    for text in [profile(&stepped, "bolt"), mixed] {
        assert!(text.lines().skip(1).all(|line| line.starts_with("S ")), "{text}");
    }
}

/// GCC's DWARF has no linkage name for a static function.
fn mangled_names() {
    let stepped = Stepped::new("g++", Link::Pie);
    stepped.save("perf.data", &stepped.with_branches(false));
    let llvm = profile(&stepped, "llvm");
    assert!(llvm.starts_with("_ZL7collatzj:") && llvm.contains(" _ZL8dispatchjj:300\n"), "{llvm}");
}

fn only_the_same_build() {
    let (stepped, other) =
        (Stepped::new("gcc", Link::Pie), Stepped::new("gcc -fno-inline", Link::Pie));
    stepped.save("same.data", &stepped.with_branches(false));
    stepped.save("other.data", &other.with_branches(false));
    let pgo = |files: &str| {
        let mut rperf = Command::new(env!("CARGO_BIN_EXE_rperf"));
        rperf
            .args(["pgo", "--format", "bolt", "--binary", "stepped", "-o", "-"])
            .args(files.split(' '));
        let output = rperf.current_dir(&stepped.folder).output().unwrap();
        (output.status.success(), output.stdout, String::from_utf8(output.stderr).unwrap())
    };
    let (alone, both, wrong) = (pgo("same.data"), pgo("same.data other.data"), pgo("other.data"));
    assert!(alone.0 && alone.2.contains("too few"), "{}", alone.2);
    assert!(both.1 == alone.1 && both.2.contains("of another stepped"), "{}", both.2);
    assert!(
        !wrong.0 && wrong.1.is_empty() && wrong.2.contains("the build that ran"),
        "{}",
        wrong.2
    );
}

/// With a recording, and the `perf` that LLVM's converters read it through.
fn for_llvm(compiler: &str, link: Link) -> Stepped {
    let stepped = Stepped::new(compiler, link);
    stepped.save("perf.data", &stepped.with_branches(false));
    let perf = stepped.folder.path().join("perf");
    let peer = std::env::var("RPERF_PEER_PERF").unwrap();
    fs::write(&perf, format!("#!/bin/sh\nPATH=${{PATH#*:}} exec {peer} \"$@\"\n")).unwrap();
    fs::set_permissions(&perf, fs::Permissions::from_mode(0o755)).unwrap();
    stepped
}

fn read(stepped: &Stepped, name: &str) -> String {
    fs::read_to_string(stepped.folder.path().join(name)).unwrap()
}

fn same_as_perf2bolt() {
    for link in LINKS {
        let stepped = for_llvm("gcc", link);
        stepped.run("rperf report perf.data --pprof copy.pb.gz");
        stepped.run("rperf pgo --format bolt --binary BINARY -o direct.pa perf.data");
        stepped.run("rperf pgo --format bolt --binary BINARY -o copy.pa copy.pb.gz");
        let inputs = ["-p perf.data", "--pa -p direct.pa", "--pa -p copy.pa"];
        let [expected, direct, copy] = inputs.map(|input| {
            stepped.run(&format!("{LLVM}/perf2bolt {input} -o edges.fdata BINARY"));
            let mut edges = Vec::from_iter(read(&stepped, "edges.fdata").lines().map(String::from));
            edges.sort();
            edges
        });
        assert!(expected.len() > 30, "{expected:?}");
        assert_eq!(direct, expected, "{link:?}");
        assert_eq!(copy, expected, "{link:?}");
    }
}

fn same_as_profgen() {
    let clang = format!("{LLVM}/clang -fdebug-info-for-profiling");
    for (compiler, link) in
        LINKS.map(|link| (&*clang, link)).into_iter().chain([("gcc", Link::Pie)])
    {
        let stepped = for_llvm(compiler, link);
        fs::write(stepped.folder.path().join("found.prof"), profile(&stepped, "llvm")).unwrap();
        stepped.run(&format!(
            "{LLVM}/llvm-profgen --perfdata perf.data --binary BINARY --format text --output expected.prof"
        ));
        // LLVM reads both, and writes them in one order.
        let [expected, found] = ["expected", "found"].map(|name| {
            stepped.run(&format!("{LLVM}/llvm-profdata merge --sample --text {name}.prof"))
        });
        assert!(expected.contains("collatz_step:"), "{expected}");
        assert_eq!(found, expected, "{compiler} {link:?}");
    }
}
