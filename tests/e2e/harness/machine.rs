//! Facts about the machine, and changes to it that are undone on drop.

use std::fs;
use std::path::PathBuf;

use super::is_guest;

/// The name and first CPU of each core PMU, in the order of those CPUs.
pub fn core_pmus() -> Vec<(String, usize)> {
    let describe = |folder: PathBuf| {
        let name = folder.file_name()?.to_str()?.to_owned();
        let cpus = fs::read_to_string(folder.join("cpus")).ok();
        let cpus = cpus.or((name == "cpu").then(|| "0".into()))?;
        Some((name, cpus.trim().split(['-', ',']).next()?.parse().ok()?))
    };
    let folders = fs::read_dir("/sys/bus/event_source/devices").unwrap();
    let mut pmus: Vec<_> = folders.filter_map(|entry| describe(entry.unwrap().path())).collect();
    pmus.sort_by_key(|(_, cpu)| *cpu);
    pmus
}

/// How many BPF programs, BPF maps and BTF objects there are. An event holds its program.
pub fn kernel_objects() -> [usize; 3] {
    const GET_NEXT_ID: [i32; 3] = [11, 12, 23];
    assert!(is_guest(), "others use this machine's kernel too");
    GET_NEXT_ID.map(|command| {
        let next = |&id: &u32| {
            let mut ids = [id, 0];
            // SAFETY: the attributes are the id to start after, and room for the next.
            let result = unsafe { libc::syscall(libc::SYS_bpf, command, ids.as_mut_ptr(), 8) };
            (result == 0).then_some(ids[1])
        };
        std::iter::successors(next(&0), next).count()
    })
}

/// A changed setting of the whole machine.
pub struct Setting {
    path: String,
    before: String,
}

impl Setting {
    pub fn kernel(name: &str, value: &str) -> Self {
        Self::new(format!("/proc/sys/kernel/{name}"), value)
    }

    pub fn offline(cpu: usize) -> Self {
        Self::new(format!("/sys/devices/system/cpu/cpu{cpu}/online"), "0")
    }

    fn new(path: String, value: &str) -> Self {
        assert!(is_guest(), "only a guest's settings may be changed");
        let before = fs::read_to_string(&path).unwrap();
        fs::write(&path, value).expect(&path);
        Self { path, before }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(&self.path, &self.before).expect(&self.path);
    }
}
