//! Real recordings give perf's own answers.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use libtest_mimic::{Completion, Trial};
use rperf::pipeline::Input;
use rperf::profile::Detail;
use serde_json::Value;

use crate::damage;
use crate::reading::{FILES, Rows, read, read_input};

pub fn trials() -> Vec<Trial> {
    let trial = |name: &str, test: fn(&Path)| {
        Trial::ignorable_test(format!("corpus::{name}"), move || {
            let Some(folder) = std::env::var_os("RPERF_CORPUS") else {
                return Ok(Completion::ignored_with("needs recordings: set RPERF_CORPUS"));
            };
            test(folder.as_ref());
            Ok(Completion::Completed)
        })
    };
    vec![
        trial("rows_by_comm_and_dso_equal_perfs", rows_equal_perfs),
        trial("the_second_compressed_record_is_read", second_compressed_record),
        trial("core_types_and_losses_are_kept", core_types_and_losses),
        trial("mutations_never_panic", mutations),
    ]
}

fn recordings(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.extension() == Some("data".as_ref())).collect();
    paths.sort();
    assert!(!paths.is_empty(), "{} has no recordings", folder.display());
    paths
}

fn expected(json: &[u8]) -> Rows {
    let (report, mut rows) = (serde_json::from_slice::<Value>(json).unwrap(), Rows::new());
    for table in report["tables"].as_array().unwrap() {
        for row in table["rows"].as_array().unwrap() {
            let key = [&table["event"], &row["comm"], &row["dso"]];
            let sum = rows.entry(key.map(|text| text.as_str().unwrap().to_owned())).or_default();
            sum.0 += row["samples"].as_u64().unwrap();
            sum.1 += row["period"].as_u64().unwrap();
        }
    }
    rows
}

fn rows_equal_perfs(folder: &Path) {
    let mut compared = 0;
    for path in recordings(folder) {
        let Ok(json) = fs::read(path.with_extension("rows.json")) else { continue };
        let open = || File::open(&path).unwrap();
        let from_file = read_input(Input::File(&open()), FILES, None).unwrap();
        assert_eq!(from_file.rows(), expected(&json), "{}", path.display());
        assert_eq!(from_file.warnings, [""; 0], "{}", path.display());
        let streamed = read_input(Input::Stream(&mut open()), Detail::EVERYTHING, None).unwrap();
        assert_eq!(streamed.rows(), expected(&json), "{} as a stream", path.display());
        compared += 1;
    }
    assert!(compared > 0);
}

/// perf 6.12 cannot read these, so the test asks only for all of each file to be understood.
fn second_compressed_record(folder: &Path) {
    for (name, comm) in [("zstd2.data", "sleep"), ("pipe-zstd2.data", "fib_example")] {
        let reading = read(&fs::read(folder.join(name)).unwrap());
        assert_eq!(reading.warnings, [""; 0], "{name}");
        assert!(
            reading.rows().keys().any(|[_, found, dso]| found == comm && !dso.starts_with('['))
        );
    }
}

fn core_types_and_losses(folder: &Path) {
    let layout = |name: &str| read(&fs::read(folder.join(name)).unwrap()).profile.layout;
    let three = layout("made-hybrid-three-types.data");
    let events: Vec<_> =
        three.events.iter().map(|it| (&*it.name, it.core_types().count())).collect();
    assert_eq!(events, [("cycles", 3), ("instructions", 3)]);

    let idle = layout("hybrid-idle-atom.data");
    let types: Vec<_> = idle.core_types.iter().map(|it| (&*it.name, &*it.cpus)).collect();
    assert_eq!(types, [("cpu_core", "0-3"), ("cpu_atom", "4-11")]);
    assert!(idle.events.len() == 1 && !idle.can_merge());

    assert_eq!(layout("lost-samples.data").parts_mut().map(|part| part.lost).sum::<u64>(), 2);
    assert_eq!(layout("made-loads-ppc64le.data").arch, "ppc64le");
}

fn mutations(folder: &Path) {
    for path in recordings(folder) {
        let bytes = fs::read(path).unwrap();
        if bytes.len() < 256 * 1024 {
            damage::survives_mutations(&bytes, 24);
        }
    }
}
