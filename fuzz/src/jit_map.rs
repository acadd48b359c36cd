//! A perf map or jitdump file, which grows and is then written anew.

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
        let not_before = SystemTime::UNIX_EPOCH;
        let map = JitMap::new(MapPlace { tmp, pid: 7, owner: None, not_before });
        map.add_dump(std::fs::File::open(folder.join("perf-7.map")).unwrap());
        map.follow(|| None);
        map
    };
    let (first, second) = bytes.split_at(bytes.len() / 2);
    write(first);
    let followed = open();
    write(bytes);
    followed.follow(|| None);
    let whole = open();
    assert_eq!(whole.finish(), followed.finish());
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
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let header = words(&[u32::from_be_bytes(*b"JiTD"), 1, 40, 62, 0, 7, 0, 0, 0, 0]);
    let load = words(&[0, 64, 0, 0, 7, 7, 0x10, 0, 0x10, 0, 8, 0, 1, 0]);
    let moved = words(&[1, 64, 0, 0, 7, 7, 0x40, 0, 0x10, 0, 0x40, 0, 8, 0, 1, 0]);
    vec![
        [header, load, b"hotLoop\0".into(), moved].concat(),
        b"10 20 JS:*outer a.js:1\n0x18 0x4 inner\n28 10 overlap\nfffffffffffffff0 f last\n"
            .to_vec(),
    ]
}
