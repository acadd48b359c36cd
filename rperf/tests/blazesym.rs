//! blazesym is the oracle for functions, inlined frames and lines, in real programs.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use blazesym::symbolize::source::{Elf as ElfSource, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};
use libtest_mimic::{Arguments, Completion, Trial};
use rperf::binaries::parse_elf;
use rperf::symbols::{FileSymbols, Root, Symbols, Variables, open_regular};

const ADDRESSES: u64 = 2000;

/// Each script prints the path of a program, or fails if this machine lacks something. With it
/// comes whether the program has DWARF.
const PROGRAMS: [(&str, bool, &str); 9] = [
    ("node", false, "command -v node"),
    ("rustc", false, "ls $(rustc --print sysroot)/lib/librustc_driver-*"),
    ("libc", true, "dpkg -s libc6-dbg >&2; cc -print-file-name=libc.so.6"),
    ("cpp", true, "c++ -O2 -g $CPP -o app"),
    ("cpp_dwarf_4_compressed", true, "c++ -O2 -gdwarf-4 -gz $CPP -o app"),
    ("cpp_lto", true, "c++ -O2 -g -flto $CPP -o app"),
    ("cpp_dwz", true, "c++ -O2 -g $CPP -o app; cp app plain; cp app 2; dwz -m $PWD/shared app 2"),
    ("rust", true, "rustc -O -g $RUST -o app"),
    ("rust_package", true, "rustc -O -g -Csplit-debuginfo=packed $RUST -o app"),
];

fn main() -> ExitCode {
    let trial = |(name, has_dwarf, script): (&str, bool, &'static str)| {
        Trial::ignorable_test(name, move || {
            let folder = tempfile::tempdir()?;
            let Some(program) = make(script, folder.path()) else {
                return Ok(Completion::ignored_with(format!("cannot run `{script}`")));
            };
            compare(&program, has_dwarf);
            Ok(Completion::Completed)
        })
    };
    libtest_mimic::run(&Arguments::from_args(), PROGRAMS.map(trial).into()).exit_code()
}

fn make(script: &str, folder: &Path) -> Option<PathBuf> {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures");
    let mut shell = Command::new("sh");
    shell.env("CPP", fixtures.join("containers.cc")).env("RUST", fixtures.join("inlined.rs"));
    let output = shell.args(["-ec", script]).current_dir(folder).output().ok()?;
    let printed = String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?;
    folder.join(printed.lines().next().unwrap_or("app")).canonicalize().ok()
}

fn compare(path: &Path, has_dwarf: bool) {
    let elf = parse_elf(open_regular(path).unwrap()).unwrap();
    let ours = FileSymbols::new(elf, path, || vec![Root::new("/").unwrap()]);
    let text = ours.elf().section(".text").unwrap();
    let offsets = Vec::from_iter((0..ADDRESSES).map(|n| text.offset + text.size * n / ADDRESSES));
    let address = |offset| ours.elf().address_of(offset).unwrap();
    let theirs = Symbolizer::builder().enable_demangling(false).build();

    let with_symtab = match ours.debug_file() {
        Some(debug) => rperf::symbols::build_id_path(&debug.build_id, "debug").unwrap(),
        None => path.to_owned(),
    };
    let source = Source::Elf(ElfSource { debug_syms: false, ..ElfSource::new(with_symtab) });
    let mut compared = 0;
    // blazesym also names the tables that assembly keeps among its code.
    let variables = Variables::read(ours.elf()).unwrap_or_default();
    for &offset in offsets.iter().filter(|&&at| variables.find(ours.elf(), address(at)).is_none()) {
        let found = theirs.symbolize_single(&source, Input::VirtOffset(address(offset))).unwrap();
        // blazesym lets a symbol without a size reach over the padding and labels after it.
        let Some(expected) = found.into_sym().filter(|it| it.size.is_some_and(|size| size > 0))
        else {
            continue;
        };
        let found = ours.function_at(offset).unwrap_or_else(|| panic!("no name for {expected:?}"));
        let is_alias = || address(found.range.start) == expected.addr;
        assert!(found.name == expected.name || is_alias(), "{found:?} is not {expected:?}");
        compared += 1;
    }
    assert!(compared > ADDRESSES / 2, "only {compared} functions were compared");
    if !has_dwarf {
        return;
    }

    // blazesym misses the names that dwz has moved, so it reads the program as it was before.
    let plain = Some(path.with_file_name("plain")).filter(|plain| plain.exists());
    let (source, mut inlined) = (Source::Elf(ElfSource::new(plain.as_deref().unwrap_or(path))), 0);
    let file_name = |path: &str| path.rsplit('/').next().unwrap().to_owned();
    let line = |at: Option<&CodeInfo>| Some((file_name(at?.file.to_str()?), at?.line?));
    ours.dwarf().unwrap().resolve(&offsets, |index, frames| {
        let input = Input::VirtOffset(address(offsets[index]));
        let expected = theirs.symbolize_single(&source, input).unwrap().into_sym();
        let Some(expected) = expected.filter(|it| it.code_info.is_some()) else { return };
        let inner = expected.inlined.iter();
        let inner = inner.map(|it| (Some(it.name.to_string()), line(it.code_info.as_ref())));
        let expected = [(None, line(expected.code_info.as_deref()))].into_iter().chain(inner);
        let found = frames.into_iter().map(|frame| {
            (frame.function, frame.line.map(|(path, number)| (file_name(&path), number)))
        });
        // Line 0 means that there is none.
        let expected = expected.map(|(name, line)| (name, line.filter(|line| line.1 != 0)));
        let found = Vec::from_iter(found);
        assert_eq!(found, Vec::from_iter(expected), "at {input:x?}");
        inlined += u64::from(found.len() > 1);
    });
    assert!(inlined > ADDRESSES / 20, "only {inlined} inlined functions were compared");
}
