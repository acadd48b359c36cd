//! A program's symbols, unwind rules, Go table and DWARF.

use std::process::Command;
use std::rc::Rc;

use rperf::symbols::{Elf, FileSymbols, Symbols, Variables};
use rperf::unwind::FileRules;

pub fn run(bytes: &[u8]) -> bool {
    let Some(elf) = Elf::parse(bytes.to_vec().into()) else { return false };
    let code = elf.sections.iter().filter(|section| section.is_code).take(6);
    let places = code.flat_map(|it| (0..6).map(|part| it.offset.wrapping_add(it.size / 6 * part)));
    let offsets: Vec<u64> = places.collect();
    if let Some(variables) = Variables::read(&elf) {
        elf.sections.iter().take(40).for_each(|section| _ = variables.find(&elf, section.address));
    }
    let file = Rc::new(FileSymbols::new(elf, "/app".as_ref(), Vec::new));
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
    ["-g", "-gdwarf-4 -gz -Wl,--no-eh-frame-hdr", "-s", "-s go_table.c"].map(compile).to_vec()
}
