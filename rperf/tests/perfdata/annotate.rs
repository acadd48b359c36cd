//! `rperf annotate` on recordings of what this machine cannot sample.

use std::fs;
use std::process::{Command, Output};

use perf_event_open_sys::bindings as abi;
use serde_json::Value;
use tempfile::TempDir;

use crate::symbols::{BUILD, LOADED_AT, build, with_kernel, with_library};
use crate::writer::{Writer, pair};

crate::trials![
    branches_are_counted_at_their_instructions,
    the_kernel_needs_the_vmlinux_of_its_build,
    another_build_is_refused_with_the_remedy,
];

/// With these files under `--symfs`.
fn annotate(writer: &Writer, name: &str, files: &[(&str, &[u8])]) -> Output {
    let folder = TempDir::new().unwrap();
    for (path, contents) in [("perf.data", &writer.file()[..])].iter().chain(files) {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    let mut rperf = Command::new(env!("CARGO_BIN_EXE_rperf"));
    rperf.args(["annotate", "--json", "--symfs=.", name]).current_dir(&folder).output().unwrap()
}

/// The rows that have this count, each with its distance from the first.
fn counted(output: &Output, field: &str) -> Vec<(u64, u64)> {
    let document: Value = serde_json::from_slice(&output.stdout).expect("it was annotated");
    let rows = document["tables"][0]["rows"].as_array().unwrap();
    let number = |row: &Value, field: &str| row[field].as_u64().unwrap();
    let within = |row| number(row, "offset") - number(&rows[0], "offset");
    rows.iter().map(|row| (within(row), number(row, field))).filter(|row| row.1 > 0).collect()
}

fn branches_are_counted_at_their_instructions() {
    let ((library, offset), inner) = (build("-shared"), LOADED_AT + 64);
    let mut writer = with_library(offset, &BUILD);
    writer.attrs[0][3] |= u64::from(abi::PERF_SAMPLE_BRANCH_STACK);
    writer.attrs[0][9] = abi::PERF_SAMPLE_BRANCH_ANY.into();
    let (mispredicted, predicted) = (1, 2);
    let entries = [
        [inner + 8, inner, mispredicted],
        [inner + 8, inner, predicted],
        [inner + 20, LOADED_AT, predicted],
        [LOADED_AT, inner, mispredicted],
    ];
    for _ in 0..3 {
        writer.sample_with(pair(10, 10), inner + 4, &[&[0, 4], entries.as_flattened()].concat());
    }
    let output = annotate(&writer, "inner", &[("opt/code.so", &library)]);
    assert_eq!(counted(&output, "samples"), [(4, 3)]);
    assert_eq!(counted(&output, "taken"), [(8, 6), (20, 3)]);
    assert_eq!(counted(&output, "mispredicted"), [(8, 3)]);
}

fn the_kernel_needs_the_vmlinux_of_its_build() {
    let list = b"ffffffff81000000 T _text\nffffffff81000040 t inner\nffffffff81000080 t outer\n";
    let names = (".debug/.build-id/ab/ababababababab000000000000000000000000/kallsyms", &list[..]);
    let whole =
        annotate(&with_kernel(), "inner", &[names, ("boot/vmlinux-9.9", &build("-shared").0)]);
    let text = |output: &Output| String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(!text(&whole).contains(r#""instruction":null"#), "{whole:?}");
    assert!(matches!(counted(&whole, "samples")[..], [(4 | 6, 1)]), "{whole:?}");
    let bare = text(&annotate(&with_kernel(), "inner", &[names]));
    assert!(bare.contains("no vmlinux of build abab"), "{bare}");
    assert!(bare.contains(r#""offset":6,"instruction":null,"percent":100.0"#), "{bare}");
}

fn another_build_is_refused_with_the_remedy() {
    let (library, offset) = build("-shared");
    let mut writer = with_library(offset, &[0xcd; 8]);
    let output = annotate(writer.sample(10, LOADED_AT), "_text", &[("opt/code.so", &library)]);
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    assert!(complaint.contains("give --symfs a folder that has build cdcd"), "{complaint}");
}
