//! Runs the end-to-end tests in QEMU guests, which have the kernels and PMUs that a
//! developer's machine lacks, and which a test may change at will.

mod boot;
mod cross;
mod debian;
mod guests;
mod initramfs;

use std::collections::HashMap;
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use xshell::Shell;

use self::debian::Kernel;
use self::guests::{GUESTS, Guest};

#[derive(clap::Args, Default)]
pub struct Options {
    /// The guests to boot [default: all]
    #[arg(value_name = "GUEST", value_parser = PossibleValuesParser::new(GUESTS.iter().map(|guest| guest.name)))]
    guests: Vec<String>,
    /// Run the tests whose names contain one of these, instead of each guest's own choice
    #[arg(last = true, value_name = "TEST_FILTER")]
    filters: Vec<String>,
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    let is_chosen = |guest: &&Guest| {
        options.guests.is_empty() || options.guests.iter().any(|name| name == guest.name)
    };
    let scratch = tempfile::tempdir()?;
    let mut builds = HashMap::new();
    let mut machines = Vec::new();
    for guest in GUESTS.iter().filter(is_chosen) {
        if !builds.contains_key(guest.arch.target) {
            builds.insert(guest.arch.target, cross::build(shell, guest.arch)?);
        }
        let filters = match options.filters.as_slice() {
            [] => guest.tests.concat().join("\n"),
            given => given.join("\n"),
        };
        let kernel = Kernel::fetch(shell, guest)?;
        let image = scratch.path().join(guest.name);
        initramfs::pack(shell, &image, &builds[guest.arch.target], &kernel, &filters)?;
        machines.push((guest, boot::command(shell, guest, &kernel, &image)?));
    }
    let failures = boot_all(machines)?;
    ensure!(failures.is_empty(), "failed in guests: {}", failures.join(", "));
    Ok(())
}

/// Boots as many guests at once as there are CPUs, and names those that failed.
fn boot_all(machines: Vec<(&Guest, Command)>) -> Result<Vec<String>> {
    let queue = Mutex::new(machines.into_iter());
    let next = || queue.lock().expect("no panic under the lock").next();
    let work = || {
        let mut failures = Vec::new();
        while let Some((guest, qemu)) = next() {
            let start = Instant::now();
            match boot::watch(guest.name, qemu) {
                Ok(()) => println!("{}: passed in {:.0?}", guest.name, start.elapsed()),
                Err(error) => failures.push(format!("{} ({error:#})", guest.name)),
            }
        }
        failures
    };
    let cpus = thread::available_parallelism()?.get();
    Ok(thread::scope(|scope| {
        let workers: Vec<_> = (0..cpus).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a worker panicked")).collect()
    }))
}
