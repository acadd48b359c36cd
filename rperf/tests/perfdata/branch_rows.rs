//! Each branch of a stepped program gets its true callers, its lines, and its rank.

use std::collections::BTreeMap;
use std::fs;

use libtest_mimic::{Completion, Trial};
use rperf::profile::{Detail, Extra, Unit};
use serde_json::Value;

use crate::reading::read_with;
use crate::stepping::{Branch, ENTRIES, Link, Stepped, is_mispredicted};

pub fn trials() -> Vec<Trial> {
    let trial = |name: &str, test: fn(&Stepped)| {
        Trial::ignorable_test(format!("branch_rows::{name}"), move || {
            if !cfg!(target_arch = "x86_64") {
                return Ok(Completion::ignored_with("needs x86-64, to step a program"));
            }
            let stepped = Stepped::new("gcc", Link::Pie);
            stepped.save("perf.data", &stepped.with_branches(true));
            stepped.run("rperf report -g perf.data --pprof copy.pb.gz");
            test(&stepped);
            Ok(Completion::Completed)
        })
    };
    vec![
        trial("each_branch_has_the_callers_of_its_own_moment", callers),
        trial("the_worst_mispredicted_lines_come_first", worst_lines),
    ]
}

fn callers(stepped: &Stepped) {
    let function = |address| &*stepped.instructions[address].function;
    let mut expected = BTreeMap::<String, u64>::new();
    for branch in &stepped.branches {
        let frames = Vec::from_iter(branch.returns[0].iter().chain([&branch.from]).map(function));
        *expected.entry(frames.join(";")).or_default() += 1;
    }
    let recording = fs::read(stepped.folder.path().join("perf.data")).unwrap();
    let detail = Detail { inlined: false, ..Detail::EVERYTHING };
    let profile = read_with(&recording, detail, None).unwrap().profile;
    let mut found = BTreeMap::<String, u64>::new();
    for (sample, count) in profile.counts_of(Unit::Branches) {
        let Extra::Branch(branch) = profile.extras[sample.extra] else { panic!("not a branch") };
        let frames = [branch.source].into_iter().chain(profile.call_sites(sample.callers));
        let mut names =
            Vec::from_iter(frames.map(|at| profile.names[profile.function_at(at).name].raw()));
        names.reverse();
        *found.entry(names.join(";")).or_default() += count.samples;
    }
    assert_eq!(found, expected);

    let [original, copy] = ["perf.data", "copy.pb.gz"].map(|file| {
        let text = stepped.run(&format!("rperf report --stdio -b -g -s symbol_from {file}"));
        text[text.find("# Overhead").unwrap()..].to_owned()
    });
    assert!(original == copy && original.contains("--dispatch"), "{original}{copy}");
}

fn worst_lines(stepped: &Stepped) {
    let ends = |it: &Branch| {
        [it.from, it.to].map(|end| format!("{:x}", stepped.instructions[&end].own_address.unwrap()))
    };
    let mut by_ends = BTreeMap::<_, u64>::new();
    for (index, branch) in stepped.branches.iter().enumerate() {
        *by_ends.entry(ends(branch)).or_default() += u64::from(is_mispredicted(index % ENTRIES));
    }
    let mut expected = BTreeMap::<Vec<String>, u64>::new();
    for (ends, missed) in by_ends {
        let lines = stepped.run(&format!("addr2line -s -e BINARY {}", ends.join(" ")));
        let lines = lines.lines().map(|line| line.split(' ').next().unwrap().to_owned());
        *expected.entry(lines.collect()).or_default() += missed;
    }
    for file in ["perf.data", "copy.pb.gz"] {
        let report: Value =
            serde_json::from_str(&stepped.run(&format!("rperf report --json {file}"))).unwrap();
        let (mut found, mut last) = (BTreeMap::<_, u64>::new(), u64::MAX);
        for row in report["tables"][0]["rows"].as_array().unwrap() {
            let missed = row["mispredicted"].as_u64().unwrap();
            assert!(missed <= std::mem::replace(&mut last, missed), "{report}");
            let lines =
                ["srcline_from", "srcline_to"].map(|key| row[key].as_str().unwrap().to_owned());
            *found.entry(lines.to_vec()).or_default() += missed;
        }
        assert_eq!(found, expected, "{file}");
    }
    let nested = stepped.run("rperf report -H --stdio perf.data");
    let outermost = nested.lines().filter(|line| line.contains("%  branchy.c"));
    let missed =
        outermost.map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap());
    let missed = Vec::from_iter(missed);
    assert!(missed.len() > 10 && missed.is_sorted_by(|a, b| a >= b), "{nested}");
}
