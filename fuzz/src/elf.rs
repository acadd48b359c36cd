//! A program's symbols, unwind rules, Go table and DWARF.

use std::process::Command;
use std::rc::Rc;

use rperf::symbols::{Elf, FileSymbols, Root, Symbols, Variables};
use rperf::unwind::FileRules;
use tempfile::TempDir;

thread_local! {
    static FOLDER: TempDir = TempDir::new().unwrap();
}

pub fn run(bytes: &[u8]) -> bool {
    let Some(elf) = Elf::parse(bytes.to_vec().into()) else { return false };
    let code = elf.sections.iter().filter(|section| section.is_code).take(6);
    // In a debug file, only the address tells where the code was.
    let code = code.map(|it| (elf.code_offset_of(it.address).unwrap_or(it.offset), it.size));
    let places =
        code.flat_map(|(at, size)| (0..6).map(move |part| at.wrapping_add(size / 6 * part)));
    let offsets: Vec<u64> = places.collect();
    if let Some(variables) = Variables::read(&elf) {
        elf.sections.iter().take(40).for_each(|section| _ = variables.find(&elf, section.address));
    }
    // The same bytes also serve as its debug file, its supplement, its `.dwo` and its package.
    let folder = FOLDER.with(|folder| folder.path().to_owned());
    ["app-inlined.dwo", "app.dwp"]
        .iter()
        .for_each(|name| std::fs::write(folder.join(name), bytes).unwrap());
    let (roots, by_id) =
        (|| vec![Root::new(&folder).unwrap()], |_: &str| Elf::parse(bytes.to_vec().into()));
    elf.debug_id();
    let file = Rc::new(FileSymbols::with_fallback(elf, "/app".as_ref(), roots, by_id));
    let (rules, mut is_named) = (FileRules::new(Some(Rc::clone(&file))), false);
    for &offset in &offsets {
        let found = file.function_at(offset);
        assert!(found.iter().all(|it| it.range.contains(&offset) || offset == u64::MAX));
        is_named |= found.is_some();
        rules.rule(offset);
    }
    file.dwarf()
        .inspect(|dwarf| dwarf.resolve(&offsets, |index, _| assert!(index < offsets.len())));
    is_named
}

pub fn seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let (program, root) = (folder.path().join("app"), env!("CARGO_MANIFEST_DIR"));
    let compile = |flags: &str| {
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-shared", "-fPIC", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro"]);
        cc.args(flags.split(' ')).current_dir(root).arg("../tests/fixtures/inlined.c");
        assert!(cc.arg("-o").arg(&program).status().unwrap().success());
        std::fs::read(&program).unwrap()
    };
    let mut seeds =
        ["-g", "-gdwarf-4 -gz -Wl,--no-eh-frame-hdr", "-s", "-s go_table.c"].map(compile).to_vec();
    let mut change = |flags, script: &str| {
        compile(flags);
        let status = Command::new("sh").args(["-ec", script]).current_dir(&folder).status();
        assert!(status.unwrap().success());
        seeds.push(std::fs::read(&program).unwrap());
    };
    change("-g", "objcopy --only-keep-debug --compress-debug-sections=zlib-gnu app");
    change("-g", r"printf '\5\0\0shared\0\1\7' > sup; objcopy --add-section .debug_sup=sup app");
    change(
        "-g -gsplit-dwarf",
        "for part in info abbrev str str_offsets; do
             objcopy --dump-section .debug_$part.dwo=part app-inlined.dwo
             objcopy --add-section .debug_$part.dwo=part app
         done",
    );
    seeds
}
