//! Measures one symbolizer on one job: `symbolizers rperf|blazesym names|dwarf|kernel [FILE]`.
//! docs/symbols.md has the results.

use std::collections::HashSet;
use std::fs::File;

use blazesym::symbolize::source::{Elf as ElfSource, Kernel, Source};
use blazesym::symbolize::{Input, Symbolizer};
use rperf::symbols::{Contents, Elf, FileSymbols, Kallsyms, Root, Symbols};

/// Samples come in clusters, as in a profile: so many places, with ten instructions at each.
const PLACES: u64 = 300;

fn sampled(start: u64, size: u64) -> Vec<u64> {
    (0..10 * PLACES).map(|n| start + size / PLACES * (n / 10) + n % 10 * 4).collect()
}

/// Gives the number of frames that it found.
fn with_rperf(job: &str, path: &str, places: &[u64]) -> Option<usize> {
    if job == "kernel" {
        let list =
            Kallsyms::read(File::open("/proc/kallsyms").ok()?)?.image("_stext", places[0])?;
        return Some(places.iter().filter_map(|&address| list.function_at(address)).count());
    }
    let file = FileSymbols::new(open(path)?, path.as_ref(), || Vec::from_iter(Root::new("/")));
    let names =
        HashSet::<_>::from_iter(places.iter().filter(|&&at| file.function_at(at).is_some()));
    let mut frames = names.len();
    if job == "dwarf" {
        file.dwarf()?.resolve(places, |_, found| frames += found.len().saturating_sub(1));
    }
    Some(frames)
}

fn with_blazesym(job: &str, path: &str, places: &[u64]) -> Option<usize> {
    let (source, input) = match job {
        "kernel" => {
            let kernel = Kernel { vmlinux: blazesym::MaybeDefault::None, ..Kernel::default() };
            (Source::Kernel(kernel), Input::AbsAddr(places))
        }
        _ => {
            // Only with `debug_syms` does it find a stripped file's debug file.
            let debug_syms = job == "dwarf" || !open(path)?.has_symtab();
            (
                Source::Elf(ElfSource { debug_syms, ..ElfSource::new(path) }),
                Input::FileOffset(places),
            )
        }
    };
    let symbolizer = Symbolizer::builder().enable_demangling(false);
    let symbolizer =
        symbolizer.enable_code_info(job == "dwarf").enable_inlined_fns(job == "dwarf").build();
    let found = symbolizer.symbolize(&source, input).ok()?;
    Some(found.iter().filter_map(|it| Some(1 + it.as_sym()?.inlined.len())).sum())
}

fn open(path: &str) -> Option<Elf> {
    Elf::parse(Contents::new(File::open(path).ok()?).ok()?)
}

fn kernel_start() -> Option<u64> {
    let lines =
        std::io::BufRead::lines(std::io::BufReader::new(File::open("/proc/kallsyms").ok()?));
    let line = lines.map_while(Result::ok).find(|line| line.ends_with(" _stext"))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok()
}

fn main() {
    let [tool, job, path] = [1, 2, 3].map(|index| std::env::args().nth(index).unwrap_or_default());
    let places = match &*job {
        "kernel" => kernel_start().map(|start| sampled(start, 8 << 20)),
        _ => open(&path).and_then(|elf| elf.section(".text").map(|it| sampled(it.offset, it.size))),
    };
    let run = if tool == "blazesym" { with_blazesym } else { with_rperf };
    let frames = run(&job, &path, &places.expect("it has no code")).expect("it has no symbols");
    let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    let status = std::fs::read_to_string("/proc/self/status").expect("there is a /proc");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
    let milliseconds = cpu.tv_sec * 1000 + cpu.tv_nsec / 1_000_000;
    println!("{tool} {job} {path}: {frames} frames, {milliseconds} ms, {}", peak.trim());
}
