//! Maps of generated code that are late, hostile or another process's. Each test has its own `/tmp`.

use std::fs::{self, File};
use std::os::unix::fs::{chown, symlink};

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::harness::*;

crate::tests! {
    needs [Root];
    code_that_is_made_during_the_run_is_named,
    a_reused_pid_gets_no_names_of_the_other_process,
    a_map_that_is_not_the_processs_own_file_is_not_read,
    a_huge_or_garbled_map_costs_only_names,
}

/// Lives on for long enough to be met.
const LINGER: &str = "repeat=40 [ faults=1 sleep=10 ]";
/// A line for the workload's first slot.
const SECRET: &str = "2000000000 40 secret\n";

/// Profiles `steps` in namespaces in which `tmp` in the scratch folder is `/tmp`.
fn profile_with_tmp(scratch: &Scratch, prepare: impl FnOnce(&str), steps: &str) -> Profile {
    let tmp = scratch.path("tmp/");
    fs::create_dir_all(&tmp).unwrap();
    // The mount hides the originals if the checkout or cargo's target folder is below `/tmp`.
    scratch.copy(rperf_path(), "tmp/bin/rperf");
    scratch.workload("tmp/bin/app");
    let start = format!(
        "exec /tmp/bin/rperf top --json {FAULTS} -s dso,sym -- /tmp/bin/app workload {steps}"
    );
    let mut top =
        Process::waiting(&workload(&format!("namespaces [ bind={tmp}:/tmp wait {start} ]")));
    prepare(&tmp);
    top.resume();
    let mut output = top.finish();
    output.stdout = output.stdout.replace("waiting\n", "");
    Profile::parse(output)
}

#[track_caller]
fn assert_generated(profile: &Profile, expected: &[(&str, u64)]) {
    let rows = profile.rows().containing("dso", "[JIT]");
    let found = rows
        .names("sym")
        .into_iter()
        .map(|name| (rows.clone().with("sym", &*name).samples(), name));
    let expected: Vec<_> =
        expected.iter().map(|&(name, samples)| (samples, name.to_owned())).collect();
    assert_eq!(found.collect::<Vec<_>>(), expected, "{profile}");
}

fn code_that_is_made_during_the_run_is_named() {
    let steps = &format!(
        "announce=0:early jit-faults=0:10 {LINGER} announce=1:later jit-faults=1:100 \
                 jit-faults=2:1000 {LINGER} announce=2:named_afterwards"
    );
    let profile = profile_with_tmp(&Scratch::new(), |_| (), steps);
    assert_generated(&profile, &[("early", 10), ("later", 100), ("named_afterwards", 1000)]);
}

fn a_reused_pid_gets_no_names_of_the_other_process() {
    let process = |steps: &str| format!("fork-as=77 [ {steps} {LINGER} ] sleep=50");
    let nameless = process("jit-faults=0:10");
    let named = process("announce=0:named jit-faults=0:100");
    let late = process(&format!("jit-faults=1:1000 {LINGER} announce=1:late announce=0:wrong"));
    let profile =
        profile_with_tmp(&Scratch::new(), |_| (), &format!("{nameless} {named} {nameless} {late}"));
    assert_generated(&profile, &[("[unknown]", 20), ("late", 1000), ("named", 100)]);
}

/// Process 77 of user 1234 runs generated code. `make` is given its map's path and a file of secrets.
fn with_map(make: impl Fn(&str, &str)) -> Profile {
    let prepare = |tmp: &str| {
        let (map, other) = (format!("{tmp}/perf-77.map"), format!("{tmp}/other"));
        fs::write(&other, SECRET).unwrap();
        make(&map, &other);
        // Both count as written since the process began.
        let later = std::time::SystemTime::now() + std::time::Duration::from_secs(60);
        let files = [map, other].into_iter().filter(|path| std::path::Path::new(path).is_file());
        files.for_each(|path| File::open(path).unwrap().set_modified(later).unwrap());
    };
    profile_with_tmp(
        &Scratch::new(),
        prepare,
        &format!("fork-as=77 [ user=1234 jit-faults=0:100 {LINGER} ]"),
    )
}

fn a_map_that_is_not_the_processs_own_file_is_not_read() {
    fn node(path: &str, kind: FileType, device: u64) {
        mknodat(CWD, path, kind, Mode::from_raw_mode(0o666), device).unwrap();
    }
    fn owned_by(map: &str, other: &str, user: u32) {
        fs::copy(other, map).and_then(|_| chown(map, Some(user), None)).unwrap();
    }
    let makers: [fn(&str, &str); 6] = [
        |map, _| symlink("other", map).unwrap(),
        |map, other| fs::hard_link(other, map).unwrap(),
        |map, other| owned_by(map, other, 1235),
        |map, _| node(map, FileType::Fifo, 0),
        // An endless source of zeros.
        |map, _| node(map, FileType::CharacterDevice, makedev(1, 5)),
        |map, _| fs::create_dir(map).unwrap(),
    ];
    makers.into_iter().for_each(|make| assert_generated(&with_map(make), &[("[unknown]", 100)]));
    assert_generated(&with_map(|map, other| owned_by(map, other, 1234)), &[("secret", 100)]);
}

fn a_huge_or_garbled_map_costs_only_names() {
    let huge = with_map(|map, _| {
        fs::write(map, "2000000000 40 first\n").unwrap();
        File::options().write(true).open(map).unwrap().set_len(1 << 40).unwrap();
    });
    assert_generated(&huge, &[("first", 100)]);
    let garbled = with_map(|map, _| {
        let lines: [&[u8]; 5] = [
            b"ffffffffffffffff ffffffffffffffff a",
            b"-1 \xff\0",
            &[b' '; 9000],
            b"",
            b"0 ffffffffffffffff all\xff\n",
        ];
        fs::write(map, lines.join(&b'\n')).unwrap();
    });
    assert_generated(&garbled, &[("all\u{fffd}", 100)]);
}
