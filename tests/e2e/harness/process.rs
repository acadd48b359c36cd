//! Child processes whose output can be watched, and which do not outlive their test.

use std::fmt;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use tempfile::NamedTempFile;

use super::eventually;

/// Splits `line` at spaces; there is no quoting.
pub fn command(line: &str) -> Command {
    let mut words = line.split(' ').filter(|word| !word.is_empty());
    let mut command = Command::new(words.next().expect("a program"));
    command.args(words).stdin(Stdio::null());
    command
}

pub fn workload_path() -> String {
    std::env::current_exe().unwrap().display().to_string()
}

/// The command line of a [workload](crate::workload).
pub fn workload(steps: &str) -> String {
    format!("{} workload {steps}", workload_path())
}

pub struct Process {
    child: Child,
    description: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    resumptions: usize,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with(command, |file| file.reopen().unwrap().into())
    }

    /// Like `spawn`, but the output goes to `sink`.
    pub fn spawn_into(command: &mut Command, sink: impl Into<Stdio>) -> Self {
        Self::spawn_with(command, |_| sink.into())
    }

    fn spawn_with(command: &mut Command, sink: impl FnOnce(&NamedTempFile) -> Stdio) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdout(sink(&stdout)).stderr(stderr.reopen().unwrap()).process_group(0);
        let description = format!("{command:?}").replace("\" \"", " ");
        let child = command.spawn().unwrap_or_else(|error| panic!("{description}: {error}"));
        Self { child, description, stdout, stderr, resumptions: 0 }
    }

    /// Starts a command line with an input that [`resume`](Self::resume) writes to.
    pub fn start(line: &str) -> Self {
        Self::spawn(command(line).stdin(Stdio::piped()))
    }

    /// Starts a workload and lets it reach its `wait` step.
    #[track_caller]
    pub fn waiting(line: &str) -> Self {
        let process = Self::start(line);
        process.await_pause();
        process
    }

    /// Runs a command line that must succeed.
    #[track_caller]
    pub fn run(line: &str) -> Output {
        Self::spawn(&mut command(line)).finish().success()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Signals it and its children, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        process::kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Lets a workload go on from its `wait` step.
    pub fn resume(&mut self) {
        self.resumptions += 1;
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Waits until a workload is at its next `wait` step.
    #[track_caller]
    pub fn await_pause(&self) {
        self.await_output(|output| output.stdout.matches("waiting\n").count() > self.resumptions);
    }

    #[track_caller]
    pub fn await_output(&self, is_ready: impl Fn(&Output) -> bool) -> Output {
        let output = eventually(|| {
            let output = self.output();
            let is_over = is_ready(&output) || output.status.is_some();
            if is_over { Ok(output) } else { Err(format!("still waiting for {output}")) }
        });
        assert!(is_ready(&output), "ended too soon: {output}");
        output
    }

    #[track_caller]
    pub fn finish(&self) -> Output {
        self.await_output(|output| output.status.is_some())
    }

    /// What each of its descriptors is.
    pub fn descriptors(&self) -> Vec<String> {
        let links = std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().flatten();
        let targets = links.filter_map(|link| std::fs::read_link(link.path()).ok());
        targets.map(|target| target.display().to_string()).collect()
    }

    /// What it has printed so far.
    pub fn output(&self) -> Output {
        // The child stays a zombie until `drop`, so that no stranger can get its group's id.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let end = process::waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap();
        let status =
            end.and_then(|end| end.exit_status().or(end.terminating_signal().map(|n| 128 + n)));
        let text = |file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned();
        let (stdout, stderr) = (text(&self.stdout), text(&self.stderr));
        Output { description: self.description.clone(), status, stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        process::kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
        self.child.wait().ok();
    }
}

pub struct Output {
    pub description: String,
    /// As a shell gives it; `None` while the process runs.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.status, Some(0), "{self}");
        self
    }

    /// Asserts a failure that is told in one line, which has all of `words`.
    #[track_caller]
    pub fn assert_refusal(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{self}");
        let is_one_line = self.stderr.lines().count() == 1 && self.stdout.is_empty();
        assert!(is_one_line && self.stderr.starts_with("rperf: "), "not one clear line: {self}");
        for word in words {
            assert!(self.stderr.contains(word), "{word:?} is not mentioned: {self}");
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { description, status, stdout, stderr } = self;
        write!(
            formatter,
            "{description}\nstatus: {status:?}\nstdout: {stdout:.3000}\nstderr: {stderr:.3000}"
        )
    }
}
