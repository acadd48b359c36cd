//! `rperf pgo`: a profile for a compiler.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use super::input_args::{self, InputArgs};
use super::warn;
use crate::binaries::parse_elf;
use crate::output::file::Destination;
use crate::pgo::llvm::SampleProfile;
use crate::pgo::{Counts, Gatherer, bolt, gcov};
use crate::profile::{Detail, Extras};
use crate::symbols::open_regular;

const EXAMPLES: &str = "\
Examples:
  rperf record -b -- ./app              # without -b if the machine has no branch stacks
  rperf pgo --format bolt --binary app -o app.pa
  perf2bolt --pa -p app.pa -o app.fdata app && llvm-bolt app -data app.fdata -o app.bolt
  rperf pgo --format llvm --binary app -o app.prof /var/lib/rperf --since 7d
  clang -O2 -g -fprofile-sample-use=app.prof app.c";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Pre-aggregated text for perf2bolt --pa
    Bolt,
    /// A sample profile for clang -fprofile-sample-use
    #[value(alias = "clang")]
    Llvm,
    /// Text for create_gcov --profiler=text, and so for gcc -fauto-profile
    #[value(alias = "gcc")]
    Gcov,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// rperf's files, perf.data, or folders of them [default: rperf.pb.gz, else perf.data]
    #[arg(value_name = "PROFILE")]
    paths: Vec<PathBuf>,
    /// The same as PROFILE
    #[arg(short, long = "input", value_name = "PROFILE")]
    inputs: Vec<PathBuf>,
    /// Which tool the profile is for
    #[arg(long, ignore_case = true)]
    format: Format,
    /// The program or library that ran. Only the samples of this very build are used
    #[arg(long, value_name = "PATH")]
    binary: PathBuf,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    input: InputArgs,
}

/// Only offsets are needed, so no other program is opened.
const DETAIL: Detail = Detail {
    names: false,
    threads: false,
    cpus: false,
    cgroups: false,
    stacks: false,
    inlined: false,
    extras: Extras { cycles: false, callers: false, loads: false, ..Detail::EVERYTHING.extras },
    ..Detail::EVERYTHING
};

pub fn run(args: Args) -> Result<()> {
    let shown = args.binary.display();
    let file =
        open_regular(&args.binary).with_context(|| format!("cannot open --binary {shown}"))?;
    let elf = parse_elf(file).with_context(|| {
        format!("{shown} is not an ELF file; give --binary the program that ran")
    })?;
    ensure!(
        elf.has_code(),
        "{shown} holds only debug information; give --binary the program, and --symfs this file's folder"
    );
    let paths = input_args::or_default([&args.inputs[..], &args.paths].concat())?;
    // A recording has the name that any links lead to.
    let path = args.binary.canonicalize()?;
    let is_input = |output: PathBuf| {
        output == path || paths.iter().flat_map(|it| it.canonicalize()).any(|it| it == output)
    };
    ensure!(
        !args.output.canonicalize().is_ok_and(is_input),
        "-o would overwrite an input; name another file"
    );
    let destination = Destination::check(&args.output)?;

    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let gatherer = Mutex::new(Gatherer::new(elf, name));
    args.input.visit(&paths, DETAIL, &|profile| {
        gatherer.lock().unwrap_or_else(PoisonError::into_inner).add(profile)
    })?;
    let (elf, counts, mut evidence) =
        gatherer.into_inner().unwrap_or_else(PoisonError::into_inner).finish()?;
    match args.format {
        Format::Bolt => destination.write(|out| bolt::write(out, &elf, &counts))?,
        Format::Gcov => destination.write(|out| gcov::write(out, &elf, &counts))?,
        Format::Llvm => {
            let file = args.input.symbols.finder()?.store.symbols(elf, &path);
            let profile = SampleProfile::new(&file, &counts)?;
            evidence.warnings.extend(profile.warning());
            destination.write(|out| profile.write(out))?
        }
    }
    evidence.warnings.iter().for_each(|warning| warn(warning));
    let hint = match (args.format, &counts) {
        (Format::Bolt, Counts::Samples { .. }) => "; give perf2bolt --pa --ba",
        (Format::Gcov, Counts::Samples { .. }) => "; give create_gcov --use_lbr=false",
        _ => "",
    };
    warn(&format!("wrote {}, from {}{hint}", args.output.display(), evidence.summary));
    Ok(())
}
