//! Makes the inputs of the `large` scenario by profiling real programs. They are kept for later runs.

use std::fmt::Write;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::arena::Arena;
use super::recording;
use super::scenarios::{Program, SERVICES};
use crate::target_dir;

const CLASSES: usize = 400;
const METHODS: usize = 250;
const MINUTES_IN_A_DAY: usize = 24 * 60;

/// Runs `make` on a spare path, and renames the result, unless an earlier run has.
pub fn kept(name: &str, make: impl FnOnce(&PathBuf) -> Result<()>) -> Result<PathBuf> {
    let folder = target_dir().join("bench");
    let (path, unfinished) = (folder.join(name), folder.join(format!("unfinished-{name}")));
    if !path.exists() {
        fs::create_dir_all(&folder)?;
        make(&unfinished)?;
        fs::rename(unfinished, &path)?;
    }
    Ok(path)
}

fn succeed(command: &mut Command) -> Result<()> {
    ensure!(command.stdout(Stdio::null()).status()?.success(), "{command:?} failed");
    Ok(())
}

/// A program whose functions have the long names of templates, and all take some time.
fn write_many_functions(source: &mut impl io::Write) -> Result<()> {
    const ARGUMENTS: &str = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESt6vectorIlSaIlEE";
    let mut main = String::new();
    for class in 0..CLASSES {
        let mut calls = String::new();
        let mut define = |name: String, method: &str, body: &str| {
            let symbol = format!("_ZN4shop6detail8table{class:03}I{ARGUMENTS}E{method}ERKS7_m");
            writeln!(source, "void {name}(void) asm(\"{symbol}\"); void {name}(void) {{{body}}}")
        };
        for method in 0..METHODS {
            let rounds = 200_000 + 4_000_000 / (1 + class * method);
            let body = format!("for (register long i = {rounds}; i--;);");
            define(format!("f{class}_{method}"), &format!("7find{method:03}"), &body)?;
            write!(calls, "f{class}_{method}();")?;
        }
        define(format!("f{class}"), "3run", &calls)?;
        write!(main, "f{class}();")?;
    }
    writeln!(source, "int main(void) {{{main}}}")?;
    Ok(source.flush()?)
}

pub fn many_functions(command: impl Fn(Program) -> Command) -> Result<PathBuf> {
    let program = kept("many-functions", |program| {
        let source = program.with_extension("c");
        write_many_functions(&mut BufWriter::new(File::create(&source)?))?;
        succeed(Command::new("gcc").arg(&source).arg("-o").arg(program))?;
        Ok(fs::remove_file(source)?)
    })?;
    kept("many-functions.pb.gz", |file| {
        let mut rperf = command(Program::Rperf);
        succeed(rperf.args(["record", "-g", "-F", "20000", "-o"]).arg(file).arg("--").arg(program))
    })
}

/// Each file has the samples of a minute at the agent's usual rate. Thirty are recorded, and repeat.
pub fn day(command: impl Fn(Program) -> Command, arena: &Arena) -> Result<PathBuf> {
    kept("day", |day| {
        let (recorded, _running) = (arena.scratch.join("minutes"), arena.start(&SERVICES)?);
        let mut rperf = command(Program::Rperf);
        rperf.args([
            "agent",
            "-F",
            "1140",
            "--interval",
            "1",
            "--duration",
            "30",
            "--max-overhead",
            "100",
            "-G",
        ]);
        succeed(rperf.arg(arena.expand("{cgroup}")?).arg("--dir").arg(&recorded))?;
        let files = fs::read_dir(recorded)?.flatten().map(|entry| entry.path());
        let files: Vec<_> = files.filter(|path| path.extension() == Some("gz".as_ref())).collect();
        fs::create_dir_all(day)?;
        for (minute, file) in (0..MINUTES_IN_A_DAY).zip(files.iter().cycle()) {
            let time = format!("20260101T{:02}{:02}00.000Z", minute / 60, minute % 60);
            fs::copy(file, day.join(format!("rperf-agent-{time}-60000ms.pb.gz")))?;
        }
        Ok(())
    })
}

pub fn perf_data(command: impl Fn(Program) -> Command) -> Result<PathBuf> {
    Ok(recording::record(recording::without_settings(command), recording::LONG_SECONDS)?.path)
}
