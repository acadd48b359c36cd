//! The program under the profiler: a list of steps, each `NAME` or `NAME=ARGUMENT:ARGUMENT`.
//!
//! Some steps apply to a block, as in `fork=3 [ pin=0 spin=first:20 ]`. Work is measured in
//! milliseconds of the thread's CPU time, so that a busy machine changes no answer.

mod branches;
mod frames;
mod generated;
mod kernel;
mod tasks;
mod work;

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

pub fn run(mut steps: &[String]) {
    while let Some((step, rest)) = steps.split_first() {
        if step == "exec" {
            panic!("cannot run {rest:?}: {}", Command::new(&rest[0]).args(&rest[1..]).exec());
        }
        let (block, rest) = split_block(rest);
        perform(step, || run(block));
        steps = rest;
    }
}

fn perform(step: &str, block: impl Fn() + Sync) {
    let (name, text) = step.split_once('=').unwrap_or((step, ""));
    let arguments: Vec<&str> = text.split(':').collect();
    let number = || arguments[arguments.len() - 1].parse::<u64>().expect(step);
    let first_number = || arguments[0].parse::<u64>().expect(step);
    match name {
        "spin" => work::spin(arguments[0], number()),
        "rounds" => work::run_rounds(number()),
        "faults" => work::fault(number(), |_| ()),
        "renaming-faults" => work::fault_under_many_names(number()),
        "slow-faults" => work::fault_slowly(number()),
        "jit-faults" => generated::fault(first_number(), number()),
        "announce" => generated::announce(first_number(), arguments[1]),
        "branch-mix" => branches::mix(number()),
        "touch-variable" => branches::touch_variable(),
        "vdso" => work::call_vdso(number()),
        "random" => kernel::read_random_bytes(number()),
        "hash" => kernel::hash(arguments[0], number()),
        "map-lookups" => kernel::look_up_in_bpf_map(number()),
        "load-bpf" => kernel::load_bpf_program(text),
        "run-bpf" => kernel::run_bpf_program(number()),

        "say" => println!("{text}"),
        "wait" => wait(),
        "sleep" => thread::sleep(Duration::from_millis(number())),
        "exit" => std::process::exit(number() as i32),
        "copy" => drop(fs::copy(arguments[0], arguments[1]).expect(step)),
        "move" => fs::rename(arguments[0], arguments[1]).expect(step),
        "delete" => fs::remove_file(text).expect(step),

        "account" => tasks::write_cpu_time(text),
        "name" => tasks::rename(text),
        "pin" => tasks::pin(number() as usize),
        "user" => tasks::become_user(number() as u32),
        "service" => tasks::become_service(first_number() as u32, &arguments[1..]),
        "file-limit" => tasks::limit_files(number()),
        "cgroup" => fs::write(format!("{text}/cgroup.procs"), "0").expect(step),
        "bind" => tasks::bind(arguments[0], arguments[1]),
        "hung-mount" => tasks::mount_hung(arguments[0], Duration::from_millis(number())),
        "overlay" => tasks::mount_overlay(arguments[0], arguments[1], arguments[2]),

        "descend" => frames::descend(number(), &block),
        "tree" => frames::tree(number(), &block),
        "large-frame" => frames::large_frame(&block),
        "qsort" => frames::through_qsort(&block),
        "signal" => frames::in_signal_handler(&block),

        "repeat" => (0..number()).for_each(|_| block()),
        "thread" => thread::scope(|scope| drop(scope.spawn(&block))),
        "burst" => tasks::burst(number(), &block),
        "leave" => tasks::outlive_main_thread(&block),
        "threads" => tasks::crowd(number(), &block),
        "fork" => (0..number()).for_each(|_| tasks::reap(tasks::fork(None, &block))),
        "fork-as" => tasks::reap(tasks::fork(Some(number() as i32), &block)),
        "background-as" => drop(tasks::fork(Some(number() as i32), &block)),
        "keep-forking" => tasks::keep_forking(&block),
        "namespaces" => tasks::in_new_namespaces(&block),
        _ => panic!("no such step: {step}"),
    }
}

/// Splits a leading `[ … ]` from what follows it.
fn split_block(steps: &[String]) -> (&[String], &[String]) {
    if steps.first().is_none_or(|word| word != "[") {
        return (&[], steps);
    }
    let mut depth = 0;
    let end = steps.iter().position(|word| {
        depth += i32::from(word == "[") - i32::from(word == "]");
        depth == 0
    });
    let end = end.expect("a block ends");
    (&steps[1..end], &steps[end + 1..])
}

fn wait() {
    println!("waiting");
    await_input();
}

/// Ends the workload if the test has gone away.
fn await_input() {
    std::io::stdin().read_exact(&mut [0]).expect("the test says when to go on");
}

/// Passes on the result of a C function that fails with -1.
#[track_caller]
fn checked<T: PartialOrd + Default>(result: T) -> T {
    assert!(result >= T::default(), "{}", std::io::Error::last_os_error());
    result
}
