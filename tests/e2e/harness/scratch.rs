//! A temporary folder of programs to profile.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::{Process, workload_path};

const FIXTURES: &[(&str, &str)] = &[
    ("Hot.java", include_str!("../../fixtures/Hot.java")),
    ("checksum.cc", include_str!("../../fixtures/checksum.cc")),
    ("hot.js", include_str!("../../fixtures/hot.js")),
    ("inlined.c", include_str!("../../fixtures/inlined.c")),
    ("leaf.go", include_str!("../../fixtures/leaf.go")),
    ("nested_plugin.c", include_str!("../../fixtures/nested_plugin.c")),
    ("sorted.c", include_str!("../../fixtures/sorted.c")),
    ("spin.c", include_str!("../../fixtures/spin.c")),
    ("plugin.c", include_str!("../../fixtures/plugin.c")),
    ("plugin_host.c", include_str!("../../fixtures/plugin_host.c")),
];

pub struct Scratch(TempDir);

impl Scratch {
    /// Every user may read it.
    pub fn new() -> Self {
        Self(tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap())
    }

    /// The path of `name`, whose folder then exists.
    pub fn path(&self, name: &str) -> String {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path.display().to_string()
    }

    pub fn copy(&self, from: impl AsRef<Path>, name: &str) -> String {
        fs::copy(from, self.path(name)).unwrap();
        self.path(name)
    }

    pub fn workload(&self, name: &str) -> String {
        self.copy(workload_path(), name)
    }

    /// A copy of the workload in which `spin_first` is called `symbol`. Its size, addresses and
    /// build id are the same, so only reading the right file tells the two apart.
    pub fn renamed_workload(&self, name: &str, symbol: &[u8; 10]) -> String {
        let path = self.workload(name);
        let mut bytes = fs::read(&path).unwrap();
        let places: Vec<usize> = memchr::memmem::find_iter(&bytes, b"spin_first\0").collect();
        for place in places {
            bytes[place..place + symbol.len()].copy_from_slice(symbol);
        }
        fs::write(&path, bytes).unwrap();
        path
    }

    /// Writes out one of the fixtures, and gives its path.
    pub fn fixture(&self, name: &str) -> String {
        let (_, text) = FIXTURES.iter().find(|(known, _)| *known == name).unwrap();
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    /// Compiles one of the C fixtures.
    #[track_caller]
    pub fn compile(&self, fixture: &str, name: &str, flags: &str) -> String {
        let (source, program) = (self.fixture(fixture), self.path(name));
        Process::run(&format!("cc -O1 -Wall -Wextra -Werror -o {program} {source} {flags}"));
        program
    }
}
