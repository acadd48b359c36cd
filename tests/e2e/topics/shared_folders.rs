//! Output into a folder in which other users can plant things.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::harness::*;

crate::tests! {
    needs [Root];
    another_users_fifo_gets_nothing,
    planted_links_are_replaced_and_never_written_through,
    a_user_follows_no_planted_link,
    a_blocked_name_does_not_cost_the_run,
    p_refuses_what_was_planted [Program("tmux")],
}

const OTHER: Option<u32> = Some(1234);

fn shared() -> Scratch {
    let scratch = Scratch::new();
    fs::set_permissions(scratch.path(""), Permissions::from_mode(0o1777)).unwrap();
    scratch
}

fn plant_fifo(path: &str) {
    mkfifoat(CWD, path, Mode::from_raw_mode(0o666)).unwrap();
    lchown(path, OTHER, None).unwrap();
}

fn record(path: &str, steps: &str) -> Output {
    rperf(&format!("record {FAULTS} -o {path} -- {}", workload(steps)))
}

fn faults(path: &str) -> u64 {
    report(&format!("-s sym {path}")).sym("touch_page").samples()
}

fn another_users_fifo_gets_nothing() {
    let scratch = shared();
    let (path, later) = (scratch.path("file"), scratch.path("later"));
    plant_fifo(&path);
    record(&path, "faults=1").assert_refusal(1, &["another user's FIFO"]);
    // One that appears during the run is only a previous file.
    record(&later, &format!("faults=7 move={path}:{later}")).success();
    assert_eq!(faults(&later), 7);
}

fn planted_links_are_replaced_and_never_written_through() {
    let scratch = shared();
    let [path, old, precious, link] =
        ["file", "file.old", "precious", "link"].map(|name| scratch.path(name));
    fs::write(&precious, "precious").unwrap();
    fs::hard_link(&precious, &path).unwrap();
    symlink(&precious, &old).unwrap();
    record(&path, "faults=1").success();
    symlink(&precious, &link).unwrap();
    record(&path, &format!("faults=7 move={link}:{path}")).success();
    assert_eq!((faults(&path), fs::metadata(&path).unwrap().mode() & 0o777), (7, 0o600));
    assert_eq!(fs::read_to_string(precious).unwrap(), "precious");
}

fn a_user_follows_no_planted_link() {
    let scratch = shared();
    let [file, link, precious] = ["file", "link", "precious"].map(|name| scratch.path(name));
    record(&file, "faults=1").success();
    fs::write(&precious, "precious").unwrap();
    symlink(&precious, &link).unwrap();
    lchown(&link, OTHER, None).unwrap();
    [&file, &precious].iter().for_each(|own| lchown(own, Some(4321), None).unwrap());
    let rperf = scratch.copy(rperf_path(), "rperf");
    let steps = format!("user=4321 exec {rperf} report --flamegraph {link} {file}");
    Process::start(&workload(&steps)).finish().assert_refusal(1, &["symbolic link"]);
    assert_eq!(fs::read_to_string(precious).unwrap(), "precious");
}

fn a_blocked_name_does_not_cost_the_run() {
    let scratch = shared();
    let path = scratch.path("file");
    fs::write(&path, "previous").unwrap();
    scratch.path("file.old/blocked");
    let refused = record(&path, "faults=7");
    refused.assert_refusal(1, &[".old", "beside it"]);
    assert_eq!(
        faults(&scratch.path(word_after(&refused.stderr, "beside it as").trim_end_matches(':'))),
        7
    );
    assert_eq!(fs::read_to_string(path).unwrap(), "previous");
}

fn p_refuses_what_was_planted() {
    let terminal = Terminal::top(&format!("{FAULTS} -- {}", workload("faults=100")));
    terminal.expect(&["touch_page"], &[]);
    plant_fifo(&terminal.path("rperf.pb.gz"));
    terminal.press("P");
    terminal.expect(&["another user's FIFO"], &[]);
}
