//! A running agent, and questions for it.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;

use super::{Cgroup, Process, rperf_path, workload};

/// An agent, and a cgroup for the work that it is to see.
pub struct Agent {
    pub process: Process,
    pub cgroup: Cgroup,
}

impl Agent {
    /// It watches only its cgroup.
    pub fn start(flags: &str) -> Self {
        Self::under("", flags)
    }

    pub fn under(wrapper: &str, flags: &str) -> Self {
        let cgroup = Cgroup::new("agent.service");
        Self::launch(wrapper, &format!("-G {} {flags}", cgroup.name), cgroup)
    }

    pub fn on_whole_machine(wrapper: &str, flags: &str) -> Self {
        assert!(super::is_guest(), "only a guest may be watched whole");
        Self::launch(wrapper, flags, Cgroup::new("agent.service"))
    }

    fn launch(wrapper: &str, flags: &str, cgroup: Cgroup) -> Self {
        let line = format!("{wrapper} {} agent -v --max-overhead 100 {flags}", rperf_path());
        let agent = Self { process: Process::start(&line), cgroup };
        agent.await_log("INFO sampling", 1);
        agent
    }

    #[track_caller]
    pub fn await_log(&self, text: &str, times: usize) -> String {
        self.process.await_output(|output| output.stderr.matches(text).count() >= times).stderr
    }

    pub fn await_more_files(&self) {
        self.await_log("wrote", self.process.output().stderr.matches("wrote").count() + 2);
    }

    pub fn work(&self, steps: &str) -> Process {
        Process::start(&workload(&format!("cgroup={} {steps}", self.cgroup.folder)))
    }

    /// Keeps the process until its samples are in a file. One that joins a cgroup brings no records
    /// of its mappings, so it must live until the agent has read them.
    pub fn work_until_written(&self, steps: &str) {
        let work = self.work(&format!("{steps} wait"));
        work.await_pause();
        self.await_more_files();
    }

    pub fn address(&self) -> String {
        word_after(&self.await_log("address=", 1), "address=")
    }

    /// The sum of the series that begin so.
    #[track_caller]
    pub fn metric(&self, start: &str) -> f64 {
        let text = get(&self.address(), "/metrics", "");
        let series = text.lines().filter(|line| line.starts_with(start));
        let values = series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no {start} in {text}"))
    }

    pub fn stop(self) {
        self.process.signal(Signal::TERM);
        self.process.finish().success();
    }
}

pub fn word_after(text: &str, mark: &str) -> String {
    text.split_once(mark).unwrap().1.split_whitespace().next().unwrap().to_owned()
}

pub fn get(address: &str, path: &str, headers: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).unwrap();
    let mut response = Vec::new();
    stream.read_to_end(&mut response).ok();
    String::from_utf8_lossy(&response).into_owned()
}
