//! Each module imports only those below it, so that any stage can be read and tested without the later ones.

use std::fs;
use std::path::Path;

/// Lowest first.
const ORDER: &str = "error machine sys symbols unwind perf profile history target view pprof binaries \
                     sources ingest symbolize pipeline annotate pgo output stat tui agent cli";
/// What stages may not import, though it is below them.
const APART: [(&str, &[&str]); 4] = [
    ("profile", &["sys", "symbols", "unwind", "perf"]),
    ("sources", &["binaries", "view", "pprof"]),
    ("ingest", &["target", "view", "pprof"]),
    ("symbolize", &["sources", "target", "view", "pprof"]),
];

/// Tests may import anything.
fn source_of(path: &Path) -> String {
    let Ok(entries) = fs::read_dir(path) else {
        let name = path.to_string_lossy();
        let is_source = name.ends_with(".rs") && !name.ends_with("tests.rs");
        return if is_source { fs::read_to_string(path).unwrap() } else { String::new() };
    };
    entries.map(|entry| source_of(&entry.unwrap().path())).collect()
}

#[test]
fn modules_import_only_those_below_them() {
    let order = Vec::from_iter(ORDER.split_whitespace());
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let rank = order.iter().position(|known| *known == module);
        let above = &order[rank.unwrap_or_else(|| panic!("{module} has no place in ORDER")) + 1..];
        let apart = APART.iter().filter(|(known, _)| *known == module).flat_map(|(_, it)| *it);
        for import in source_of(&path).split("crate::").skip(1) {
            let group = import.strip_prefix('{').and_then(|rest| rest.split('}').next());
            for path in group.map_or(vec![import], |group| group.split(',').collect()) {
                let name = path.trim().split(|c: char| !c.is_ascii_lowercase()).next().unwrap();
                let is_forbidden = above.iter().chain(apart.clone()).any(|it| *it == name);
                assert!(!is_forbidden, "{module} imports {name}");
            }
        }
    }
}
