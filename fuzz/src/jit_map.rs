//! A map of generated code, which grows and is then written anew.

use std::time::SystemTime;

use rperf::symbols::{JitMap, MapPlace, Root, Symbols};
use tempfile::TempDir;

thread_local! {
    static TMP: TempDir = TempDir::new().unwrap();
}

pub fn run(bytes: &[u8]) -> bool {
    let folder = TMP.with(|tmp| tmp.path().to_owned());
    let write = |bytes| std::fs::write(folder.join("perf-7.map"), bytes).unwrap();
    let open = || {
        let tmp = Root::new(&folder).unwrap();
        JitMap::new(MapPlace { tmp, pid: 7, owner: None, not_before: SystemTime::UNIX_EPOCH })
    };
    let (first, second) = bytes.split_at(bytes.len() / 2);
    write(first);
    let followed = open();
    write(bytes);
    followed.follow(|| None);
    let whole = open();
    for address in (0..0x60).step_by(4).chain([u64::MAX - 1, u64::MAX]) {
        let found = whole.function_at(address);
        assert!(found.iter().all(|symbol| symbol.range.contains(&address)));
        assert_eq!(found, followed.function_at(address));
    }
    write(second);
    followed.follow(|| None);
    !whole.is_empty()
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![
        b"10 20 JS:*outer a.js:1\n0x18 0x4 inner\n28 10 overlap\nfffffffffffffff0 f last\n"
            .to_vec(),
    ]
}
