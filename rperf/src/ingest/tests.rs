//! Ingest, fed with made-up events on a machine that has no files.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use rperf_common::unwind::Cut;

use super::*;
use crate::perf::{FileIdentity, Mmap, TaskId};
use crate::profile::ModuleInfo;
use crate::sources::Span;

#[derive(Default)]
struct Machine {
    /// By pid: the file that a running process has mapped at 0x1000.
    running: HashMap<u32, &'static str>,
}

fn mmap(path: &str, start: u64) -> Mmap<'_> {
    let file = FileIdentity { path: path.as_bytes(), ..FileIdentity::default() };
    Mmap { start, end: start + 0x1000, file_offset: 0, file }
}

impl Host for Machine {
    const IS_LIVE: bool = true;

    fn file(&mut self, identity: FileIdentity, time: u64) -> Rc<MappedFile> {
        Rc::new(MappedFile::new(identity, time))
    }

    fn open(&mut self, mapping: &Mapping, _: MappingOwner, modules: &Modules) -> Rc<Module> {
        modules.add(ModuleInfo::file(&mapping.file.path, ""), Names::Missing)
    }

    fn open_generated(
        &mut self,
        _: &AddressSpace,
        owner: MappingOwner,
        modules: &Modules,
    ) -> Rc<Module> {
        modules.add(ModuleInfo::generated(owner.id.pid), Names::None)
    }

    fn kernel_module(&mut self, _: u64, _: &Modules) -> Option<&Module> {
        None
    }

    fn cgroup_path(&mut self, _: &Task) -> Option<Arc<str>> {
        None
    }

    fn read_mappings(&mut self, owner: MappingOwner, _: &Modules) -> Vec<Mapping> {
        let mmap = self.running.get(&owner.id.pid).map(|path| mmap(path, 0x1000));
        Vec::from_iter(mmap.map(|mmap| Mapping::new(&mmap, self.file(mmap.file, owner.time), 0)))
    }
}

struct Run {
    ingest: Ingest<Machine>,
    names: HashMap<u32, String>,
    /// That of the next samples.
    layout: u64,
}

impl Run {
    fn new(running: &[(u32, &'static str)]) -> Self {
        let machine = Machine { running: running.iter().copied().collect() };
        Self {
            ingest: Ingest::new(machine, Detail::EVERYTHING, None),
            names: HashMap::default(),
            layout: 0,
        }
    }

    fn exec(&mut self, time: u64, pid: u32, path: &str) {
        let task = TaskId::main_thread(pid);
        self.ingest.event(time, Event::Comm { task, name: b"app", is_exec: true });
        self.map(time, pid, path, 0x1000);
    }

    fn map(&mut self, time: u64, pid: u32, path: &str, start: u64) {
        let task = TaskId::main_thread(pid);
        self.ingest.event(time, Event::Mmap { task, mmap: mmap(path, start) });
    }

    fn fork(&mut self, time: u64, parent: u32, child: u32) {
        let [parent, child] = [parent, child].map(TaskId::main_thread);
        self.ingest.event(time, Event::Fork { parent, child, inherits: true });
    }

    /// Gives each stack that the samples end up in, innermost first, with its count.
    fn count(&mut self, pid: u32, [first, last]: [u64; 2], sample: Sample) -> Vec<(String, u64)> {
        let task = Task {
            id: TaskId::main_thread(pid),
            layout: self.layout,
            span: Span { first, last },
            ..Task::default()
        };
        let thread = &mut self.ingest.thread(&task);
        self.ingest.sample(thread, sample);
        let batch = self.ingest.take_batch();
        self.names.extend(batch.opened.iter().map(|(id, info, _)| (id.0, info.name.clone())));
        let name = |frame| match frame {
            Frame::Code { module, offset } => format!("{}+{offset:x}", self.names[&module.0]),
            Frame::Cut(reason) => reason.name().to_owned(),
        };
        let stack = |counted: &Counted| {
            let site = |index: Option<u32>| Some(&batch.call_sites[index? as usize]);
            let callers = std::iter::successors(site(counted.callers), |inner| site(inner.callers));
            let frames = [counted.leaf].into_iter().chain(callers.map(|site| site.frame));
            (Vec::from_iter(frames.map(name)).join(" "), counted.count.samples)
        };
        batch.samples.iter().map(stack).collect()
    }

    fn at(&mut self, time: u64, pid: u32, address: u64) -> String {
        self.count(pid, [time; 2], samples(1, address)).remove(0).0
    }
}

fn samples(samples: u64, address: u64) -> Sample<'static> {
    Sample::flat(Address::User(address), Count { samples, period: samples })
}

#[test]
fn a_sample_gets_the_program_that_ran_at_its_time() {
    let mut run = Run::new(&[]);
    run.exec(10, 1, "/bin/sh");
    run.fork(20, 1, 2);
    run.exec(30, 2, "/bin/cc");
    assert_eq!([run.at(25, 2, 0x1010), run.at(35, 2, 0x1010)], ["sh+10", "cc+10"]);
    assert_eq!([run.at(35, 1, 0x1010), run.at(35, 1, 0x9000)], ["sh+10", "[unknown]+0"]);
}

#[test]
fn a_reused_pid_keeps_its_processes_apart() {
    let mut run = Run::new(&[]);
    run.exec(10, 1, "/bin/sh");
    run.exec(10, 2, "/bin/old");
    run.ingest.event(20, Event::Exit { task: TaskId::main_thread(2) });
    run.fork(30, 1, 2);
    assert_eq!([run.at(15, 2, 0x1000), run.at(35, 2, 0x1000)], ["old+0", "sh+0"]);
}

#[test]
fn a_child_that_has_gone_gets_the_mappings_of_its_running_parent() {
    let mut run = Run::new(&[(1, "/bin/server")]);
    run.fork(20, 1, 2);
    run.ingest.event(30, Event::Exit { task: TaskId::main_thread(2) });
    assert_eq!(run.at(25, 2, 0x1008), "server+8");
}

#[test]
fn only_processes_of_one_exec_share_their_program() {
    let mut run = Run::new(&[(1, "/bin/server"), (3, "/bin/other")]);
    let layouts = [(1, 77), (2, 77), (3, 88), (4, 0)];
    let places = layouts.map(|(pid, layout)| {
        run.layout = layout;
        run.at(50, pid, 0x1008)
    });
    assert_eq!(places, ["server+8", "server+8", "other+8", "[unknown]+0"]);
}

#[test]
fn a_process_that_has_loaded_a_library_shares_nothing() {
    let mut run = Run::new(&[(1, "/bin/server"), (2, "/bin/own")]);
    run.map(10, 1, "/plugin.so", 0x5000);
    run.layout = 77;
    assert_eq!([1, 2].map(|pid| run.at(50, pid, 0x1008)), ["server+8", "own+8"]);
}

#[test]
fn libraries_that_take_turns_share_samples_by_their_times() {
    let mut run = Run::new(&[]);
    run.exec(10, 1, "/bin/host");
    run.map(100, 1, "/a.so", 0x5000);
    run.map(400, 1, "/b.so", 0x5000);
    let counted = run.count(1, [100, 500], samples(40, 0x5004));
    assert_eq!(counted, [("b.so+4".into(), 10), ("a.so+4".into(), 30)]);
}

#[test]
fn nothing_is_guessed_while_records_are_lost() {
    let mut run = Run::new(&[(1, "/bin/later")]);
    run.exec(10, 1, "/bin/host");
    run.map(20, 1, "/a.so", 0x5000);
    run.ingest.lost(Lost::Between(Span { first: 100, last: 200 }));
    let places = [(50, 0x5000), (150, 0x5000), (250, 0x5000), (250, 0x1000)];
    assert_eq!(
        places.map(|(time, address)| run.at(time, 1, address)),
        ["a.so+0", "[lost mappings]+0", "[unknown]+0", "later+0"]
    );
}

#[test]
fn a_process_that_has_gone_after_lost_records_is_not_guessed_either() {
    let mut run = Run::new(&[]);
    run.exec(10, 1, "/bin/host");
    run.map(20, 1, "/a.so", 0x5000);
    run.ingest.lost(Lost::Between(Span { first: 100, last: 200 }));
    assert_eq!(run.at(250, 1, 0x5000), "[lost mappings]+0");
}

#[test]
fn a_walk_by_old_mappings_is_cut_at_replaced_code() {
    let mut run = Run::new(&[]);
    run.exec(10, 1, "/bin/host");
    run.map(20, 1, "/a.so", 0x5000);
    run.map(40, 1, "/b.so", 0x5000);
    let callchain = &[0x5002, 0x1003].map(Address::User);
    let mut stack = |walked_at| {
        run.count(1, [50; 2], Sample { callchain, walked_at, ..samples(1, 0x1001) }).remove(0).0
    };
    assert_eq!([stack(45), stack(30)], ["host+1 b.so+2 host+3", "host+1 b.so+2 replaced_code"]);
}

#[test]
fn callers_beyond_unknown_code_are_dropped() {
    let mut run = Run::new(&[]);
    run.exec(10, 1, "/bin/app");
    let callchain = &[0x1002, 0x9000, 0x1003].map(Address::User);
    let counted = run.count(1, [50; 2], Sample { callchain, ..samples(1, 0x1001) });
    assert_eq!(counted[0].0, format!("app+1 app+2 {}", Cut::UnknownCode.name()));
}

#[test]
fn processes_that_have_gone_are_forgotten() {
    let mut run = Run::new(&[]);
    run.exec(10, 1, "/bin/sh");
    for child in 2..1000 {
        run.fork(20, 1, child);
        run.ingest.event(30, Event::Exit { task: TaskId::main_thread(child) });
    }
    run.ingest.forget_before(40);
    assert_eq!(run.ingest.processes.count(), 1);
}
