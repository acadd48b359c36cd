//! Branch stacks and memory accesses in recordings give known answers, through `rperf report` and
//! through the BPF code.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use libtest_mimic::{Completion, Trial};
use rperf::profile::{BranchStats, Detail, Extras};
use rperf::sources::bpf::TestRun;
use rperf_common::branch::{Entry, Flags, with_ranges};
use rperf_common::fold_log::{Kind, Record};
use rperf_common::load::Load;
use serde_json::Value;

use crate::{raw, reading};

const WITH_BRANCHES: [&str; 3] = ["lbr-skylake", "lbr-callchains", "lbr-zen4"];
const WEIGHT_KEYS: &str = "local_weight,local_ins_lat,local_p_stage_cyc";

pub fn trials() -> Vec<Trial> {
    let trial = |name: &str, needs_root: bool, test: fn(&Path)| {
        Trial::ignorable_test(format!("hardware::{name}"), move || {
            let Some(folder) = std::env::var_os("RPERF_CORPUS") else {
                return Ok(Completion::ignored_with("needs recordings: set RPERF_CORPUS"));
            };
            if needs_root && !rustix::process::geteuid().is_root() {
                return Ok(Completion::ignored_with("needs root"));
            }
            test(folder.as_ref());
            Ok(Completion::Completed)
        })
    };
    vec![
        trial("branch_rows_equal_perfs", false, branch_rows),
        trial("branch_statistics_are_exact", false, branch_statistics),
        trial("weights_are_named_by_the_recordings_architecture", false, weights),
        trial("data_sources_are_worded_as_by_perf", false, data_sources),
        trial("the_bpf_code_counts_the_same_branches", true, twin_branches),
        trial("the_bpf_code_counts_the_same_loads", true, twin_loads),
    ]
}

fn report(file: &Path, flags: &str) -> String {
    let mut rperf = Command::new(env!("CARGO_BIN_EXE_rperf"));
    let output = rperf.arg("report").arg(file).args(flags.split_whitespace()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The first table, which must be the same from rperf's own copy of the recording.
fn table(file: &Path, flags: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("copy.pb.gz");
    report(file, &format!("{flags} --pprof {}", copy.display()));
    let [original, copy] = [file, &copy].map(|file| {
        serde_json::from_str::<Value>(&report(file, &format!("--json {flags}"))).unwrap()["tables"]
            [0]
        .take()
    });
    assert_eq!(original, copy, "{}", file.display());
    original
}

fn json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn samples_by(rows: &Value, keys: &str) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for row in rows.as_array().unwrap() {
        let values: Vec<_> = keys.split(',').map(|key| row[key].to_string()).collect();
        *sums.entry(values.join(" ").replace('"', "")).or_default() +=
            row["samples"].as_u64().unwrap();
    }
    sums
}

fn true_weights(folder: &Path) -> BTreeMap<String, u64> {
    samples_by(&json(&folder.join("made-loads.truth.json")), "var1_dw,var2_w,var3_w")
}

fn branch_rows(folder: &Path) {
    const KEYS: &str = "dso_from,dso_to,mispredict";
    for name in WITH_BRANCHES {
        let perf = &json(&folder.join(format!("{name}.branches.json")))["tables"][0];
        let ours = table(&folder.join(format!("{name}.data")), &format!("-s {KEYS}"));
        assert_eq!(samples_by(&ours["rows"], KEYS), samples_by(&perf["rows"], KEYS), "{name}");
        assert_eq!(ours["period"], perf["period"], "{name}");
    }
}

fn branch_statistics(folder: &Path) {
    let file = folder.join("made-branch-types.data");
    let truth = &json(&folder.join("made-branch-types.stats.json"))["branch_stats"];
    assert_eq!(&table(&file, "")["branch_stats"], truth);
    let by_type = samples_by(&table(&file, "-s branch_type")["rows"], "branch_type");
    assert_eq!(by_type["IND_CALL"], truth["IND_CALL"]);
    let text = report(&file, "");
    assert!(text.contains("\n#\n# Branch Statistics:\n#\nCOND_FWD:  20.5%\nCOND_BWD:  22.7%\n"));
    assert!(text.ends_with("COND_RET:   0.8%\n    ERET:   0.3%\n     IRQ:   0.6%\n"), "{text}");
    assert!(table(&file, "--no-branch-stack")["branch_stats"].is_null());
}

fn weights(folder: &Path) {
    for (arch, is_power) in [("ppc64le", true), ("x86_64", false)] {
        let file = folder.join(format!("made-loads-{arch}.data"));
        let rows = &table(&file, &format!("--mem-mode -s {WEIGHT_KEYS}"))["rows"];
        assert_eq!(samples_by(rows, WEIGHT_KEYS), true_weights(folder));
        let text = report(&file, "--mem-mode");
        let headed =
            ["Finish Cyc", "Dispatch Cyc", "Local INSTR Latency"].map(|it| text.contains(it));
        assert_eq!(headed, [is_power, is_power, !is_power], "{text}");
        let heaviest = &table(&file, "--mem-mode -s weight")["rows"][0];
        assert_eq!(heaviest["weight"], heaviest["period"]);
    }
}

fn data_sources(folder: &Path) {
    let file = folder.join("loads-skylake.data");
    let table = table(&file, "--mem-mode");
    let by = |keys| {
        let sums = samples_by(&table["rows"], keys).into_iter();
        sums.map(|(values, samples)| format!("{samples} {values}")).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(table["period"], 1725);
    assert_eq!(by("mem"), "4 L1 hit, 1 L2 hit, 4 L3 hit, 5 LFB/MAB hit");
    assert_eq!(by("tlb,locked"), "11 L1 or L2 hit No, 2 L1 or L2 hit Yes, 1 L2 miss No");
    assert_eq!(by("snoop,blocked"), "14 None N/A");
    assert_eq!(by("dso_daddr"), "9 [unknown], 4 anon, 1 borglet");
}

/// Gives `read` the kind, count, values and key of each record.
fn drain(program: &mut TestRun, mut read: impl FnMut(Kind, u64, &[u64], &[u64])) {
    program.drain(|log| {
        assert_eq!(log.head.tallies[0].lost, 0);
        for record in log.records() {
            if let Record::Samples { kind, count, values, key, .. } = record {
                read(kind, count.into(), values, key);
            }
        }
    });
}

fn twin_branches(folder: &Path) {
    let mut program = TestRun::load(Detail::EVERYTHING.extras).unwrap();
    for name in WITH_BRANCHES.into_iter().chain(["made-branch-types"]) {
        let file = fs::read(folder.join(format!("{name}.data"))).unwrap();
        let (mut fed, mut folded) = (BTreeMap::<Entry, u64>::new(), BTreeMap::new());
        let mut stats = BranchStats::default();
        for samples in raw::samples(&file).chunks(100) {
            for entries in samples.iter().map(raw::entries) {
                program.sample_branches(&entries).unwrap();
                for entry in with_ranges(&entries, Flags::mask(true, true)) {
                    *fed.entry(entry).or_default() += 1;
                }
            }
            drain(&mut program, |kind, count, values, key| match kind {
                Kind::Branch => *folded.entry(key.try_into().unwrap()).or_default() += count,
                _ => stats.add(bytemuck::cast_slice(values).iter().map(|&it: &u32| it.into())),
            });
        }
        assert!(!fed.is_empty() && fed == folded, "{name}");
        let mut read = reading::read(&file).profile.layout;
        assert_eq!(stats, read.parts_mut().map(|part| &part.branches).sum(), "{name}");
    }
}

fn twin_loads(folder: &Path) {
    let file = fs::read(folder.join("made-loads-ppc64le.data")).unwrap();
    for weights in [true, false] {
        let mut program = TestRun::load(Extras { weights, ..Extras::default() }).unwrap();
        for sample in raw::samples(&file) {
            let [first, second, third] = sample.weights;
            let load = Load {
                code_address: sample.ip,
                source: sample.data_source,
                weights: first | second << 32 | third << 48,
                data_address: sample.address,
            };
            program.sample_load(load).unwrap();
        }
        let (mut by_weights, mut latency) = (BTreeMap::new(), 0);
        drain(&mut program, |_, count, values, key| {
            let name = format!("{} {} {}", key[2] as u32, (key[2] >> 32) as u16, key[2] >> 48);
            *by_weights.entry(name).or_default() += count;
            latency += values[1];
        });
        assert_eq!(latency, 79798);
        assert_eq!(by_weights == true_weights(folder), weights);
    }
}
