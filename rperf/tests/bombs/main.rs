//! Small files that ask for a great deal. `rperf report` refuses each within 256 MB.
//!
//! With `--nocapture`, each test prints the CPU time and the memory that it took.

mod perf_data;
mod pprof;
#[path = "../perfdata/writer.rs"]
#[expect(dead_code, reason = "the tests that own it use the rest")]
mod writer;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// Runs `rperf report` in its most demanding form, and gives its status and its last message.
fn report(file: &Path) -> (i32, String) {
    let errors = tempfile::NamedTempFile::new().unwrap();
    // A process starts with the peak memory of the one that forked it, so a small shell does that.
    // Its child waits for the end of its input, which comes only once the shell has exited and left
    // the child to this process.
    let script = r#"exec 3<&0
        (read -r _ <&3; exec "$0" report --json -s comm,pid,sym --pprof /dev/null "$1") >/dev/null 2>"$2" &
        echo $!"#;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
    let rperf = std::env::var("RPERF_BIN").unwrap_or(env!("CARGO_BIN_EXE_rperf").into());
    let mut shell = Command::new("sh");
    let started = shell.args(["-c", script, &rperf]).args([file, errors.path()]);
    let mut shell = started.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let input = shell.stdin.take();
    let printed = shell.wait_with_output().unwrap().stdout;
    drop(input);
    let pid = String::from_utf8(printed).unwrap().trim().parse().unwrap();
    // SAFETY: zeros are a valid `rusage`, and the call writes only to it and to the status.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        assert_eq!(libc::wait4(pid, &mut status, 0, &mut usage), pid);
        (status, usage)
    };
    let seconds =
        [usage.ru_utime, usage.ru_stime].map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6);
    let (megabytes, test) = (usage.ru_maxrss * 1024 / 1_000_000, std::thread::current());
    let name = test.name().unwrap_or_default();
    let size = file.metadata().unwrap().len();
    println!("{name}: {size} bytes, {:.2} s, {megabytes} MB", seconds[0] + seconds[1]);
    let errors = std::fs::read_to_string(errors).unwrap();
    assert!(libc::WIFEXITED(status) && megabytes <= 256, "{status:#x}, {megabytes} MB");
    (libc::WEXITSTATUS(status), errors.lines().last().unwrap_or_default().to_owned())
}

fn report_on(bytes: &[u8]) -> (i32, String) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    report(file.path())
}

#[track_caller]
fn assert_refused(bytes: &[u8], why: &str) {
    let (status, message) = report_on(bytes);
    assert!(status == 1 && message.contains(why), "{status}: {message:.300}");
}
