//! What a body of code is called in a profile.

use std::path::Path;

use super::{Dso, Function, Id, Profile};

pub const KERNEL: &str = "[kernel.kallsyms]";

#[derive(Clone, Debug, Default)]
pub struct ModuleInfo {
    pub name: String,
    pub path: String,
    pub build_id: String,
    pub is_kernel: bool,
}

impl ModuleInfo {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), path: name.to_owned(), ..Self::default() }
    }

    pub fn kernel(name: &str) -> Self {
        Self { is_kernel: true, ..Self::named(name) }
    }

    pub fn generated(pid: u32) -> Self {
        Self::named(&format!("[JIT] tid {pid}"))
    }

    pub fn file(path: &Path, build_id: &str) -> Self {
        Self {
            name: path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned(),
            path: path.to_string_lossy().into_owned(),
            build_id: build_id.to_owned(),
            is_kernel: false,
        }
    }

    pub fn dso(&self, profile: &mut Profile) -> Id<Dso> {
        let dso = Dso {
            name: profile.name(&self.name),
            path: profile.name(&self.path),
            build_id: profile.name(&self.build_id),
            is_kernel: self.is_kernel,
        };
        profile.dsos.intern(dso)
    }

    pub fn function(&self, name: &str, profile: &mut Profile) -> Id<Function> {
        let dso = self.dso(profile);
        profile.function_in(dso, name)
    }
}

impl Profile {
    pub fn function_in(&mut self, dso: Id<Dso>, name: &str) -> Id<Function> {
        let name = self.name(name);
        self.functions.intern(Function { dso, name, is_inlined: false })
    }
}
