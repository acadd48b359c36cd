//! Questions that rperf puts to the kernel through its query programs.

use std::cell::RefCell;
use std::ffi::CStr;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use memmap2::MmapMut;
use rperf_common::config::{ANSWER_BYTES, Config};

use super::btf::Btf;
use super::object::BpfObject;
use crate::symbols::{Symbol, Symbols};
use crate::sys::{bpf, regions};

struct Query {
    program: OwnedFd,
    answer: MmapMut,
}

impl Query {
    fn load(object: &BpfObject, program: &str, answer: &str) -> Result<Self> {
        let answer = regions::map_private_array(object.map(answer), ANSWER_BYTES)?;
        Ok(Self { program: object.load(program, &Config::default())?, answer })
    }

    /// The answer lies in the map, where the next question overwrites it.
    fn ask(&mut self, argument: u64) -> std::io::Result<&[u8]> {
        bpf::run(self.program.as_fd(), &[argument]).map(|()| &*self.answer)
    }
}

/// Follows pointers from rperf's own task.
pub struct KernelReader {
    query: Query,
    btf: Option<Btf>,
    /// The offsets on the way from a task to its table of files, and from a file to a ring's position.
    to_files: Vec<u64>,
    to_position: Vec<u64>,
}

impl KernelReader {
    pub fn load(object: &BpfObject) -> Result<Self> {
        let mut btf = Btf::of_kernel()?;
        let mut offsets = |fields: [&str; 3]| -> Result<Vec<u64>> {
            fields.into_iter().map(|field| btf.offset(field)).collect()
        };
        let to_files = offsets(["task_struct.files", "files_struct.fdt", "fdtable.fd"])?;
        let to_position = offsets(["file.private_data", "perf_event.rb", "perf_buffer.head"])?;
        let query = Query::load(object, "rperf_peek", "WORD")?;
        Ok(Self { query, btf: Some(btf), to_files, to_position })
    }

    pub fn btf(&mut self) -> Result<&mut Btf> {
        self.btf.as_mut().context("the kernel's BTF has been closed")
    }

    /// It takes megabytes, and [`ring_position`](Self::ring_position) does without it.
    pub fn close_btf(&mut self) {
        self.btf = None;
    }

    fn word(&mut self, address: u64) -> Result<u64> {
        let answer = self.query.ask(address).context("cannot run a BPF program")?;
        Ok(bytemuck::pod_read_unaligned(&answer[..8]))
    }

    fn own_field(&mut self, field: &str) -> Result<u64> {
        let address = self.word(0)? + self.btf()?.offset(field)?;
        self.word(address)
    }

    /// How many execs have led to rperf.
    pub fn exec_id(&mut self) -> Result<u64> {
        self.own_field("task_struct.self_exec_id")
    }

    /// The depth and address of rperf's pid namespace.
    pub fn pid_namespace(&mut self) -> Result<(u64, u64)> {
        let pid = self.own_field("task_struct.thread_pid")?;
        let [level, numbers] =
            [self.btf()?.offset("pid.level")?, self.btf()?.offset("pid.numbers")?];
        let level = self.word(pid + level)? & u64::from(u32::MAX);
        Ok((level, self.word(pid + numbers + 16 * level + 8)?))
    }

    /// The address of the write position of a perf event's ring.
    pub fn ring_position(&mut self, event: RawFd) -> Result<u64> {
        let mut steps = [&self.to_files[..], &[8 * event as u64], &self.to_position].concat();
        let (position, task) = (steps.pop().unwrap_or(0), self.word(0)?);
        Ok(steps.into_iter().try_fold(task, |base, offset| self.word(base + offset))? + position)
    }
}

/// Reads the kernel's instructions as they are now, after all its patching of itself.
pub struct KernelCode(Query);

impl KernelCode {
    pub fn load(object: &BpfObject) -> Result<Self> {
        Query::load(object, "rperf_code", "CODE").map(Self)
    }

    /// Enough bytes for one instruction; zeros where nothing can be read.
    pub fn read(&mut self, address: u64) -> Option<&[u8]> {
        self.0.ask(address).ok()?.get(..16)
    }
}

/// Asks the kernel for one name at a time. Reading all of `/proc/kallsyms` costs 45 ms and 7 MB,
/// and would miss modules and BPF programs that are loaded later.
pub struct KernelNames(RefCell<Query>);

impl KernelNames {
    pub fn load(object: &BpfObject) -> Result<Self> {
        Ok(Self(Query::load(object, "rperf_name", "NAME")?.into()))
    }

    /// Whether the machine's policy lets this user map kernel addresses to names.
    pub fn are_allowed() -> bool {
        let Ok(kallsyms) = std::fs::File::open("/proc/kallsyms") else { return false };
        let mut lines = BufReader::with_capacity(512, kallsyms).lines().map_while(Result::ok);
        let function = lines.find(|line| line.contains(" T ") || line.contains(" t "));
        function.is_some_and(|line| !line.trim_start_matches('0').starts_with(' '))
    }
}

impl Symbols for KernelNames {
    fn function_at(&self, address: u64) -> Option<Symbol> {
        parse_name(
            &CStr::from_bytes_until_nul(self.0.borrow_mut().ask(address).ok()?)
                .ok()?
                .to_string_lossy(),
            address,
        )
    }
}

/// Reads `name+0xoffset/0xsize [module]`.
fn parse_name(text: &str, address: u64) -> Option<Symbol> {
    let (name, place) = text.split_once("+0x")?;
    let (place, module) =
        place.split_once(' ').map_or((place, None), |(place, module)| (place, Some(module)));
    let (offset, size) = place.split_once("/0x")?;
    let start = address.checked_sub(u64::from_str_radix(offset, 16).ok()?)?;
    let end =
        start.saturating_add(u64::from_str_radix(size, 16).ok()?).max(address.saturating_add(1));
    // perf treats each BPF program as a file of its own.
    let is_program = name
        .strip_prefix("bpf_prog_")
        .and_then(|rest| rest.get(..16))
        .is_some_and(|tag| u64::from_str_radix(tag, 16).is_ok());
    let module = if is_program { Some(name) } else { module };
    Some(Symbol { name: name.to_owned(), range: start..end, module: module.map(str::to_owned) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_kernels_three_kinds_of_name() {
        let parsed = |text: &str| {
            parse_name(text, 0x1010).map(|symbol| (symbol.name, symbol.range, symbol.module))
        };
        assert_eq!(
            parsed("bpf_prog_run+0x10/0x80"),
            Some(("bpf_prog_run".into(), 0x1000..0x1080, None))
        );
        assert_eq!(
            parsed("map+0x0/0x8 [ext4]"),
            Some(("map".into(), 0x1010..0x1018, Some("[ext4]".into())))
        );
        let program = "bpf_prog_0123456789abcdef_filter";
        assert_eq!(parsed(&format!("{program}+0x1/0x9")).unwrap().2.unwrap(), program);
        assert_eq!(parsed("0xffffffffc0000000"), None);
    }
}
