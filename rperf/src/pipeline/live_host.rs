//! What ingest may ask of the machine that it runs on.

use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use object::elf;
use rperf_common::branch::BranchType;

use super::open_files::{self, OpenFiles};
use super::proc_maps::{self, Line};
use crate::ingest::{
    AddressSpace, Generated, Host, MappedFile, Mapping, MappingOwner, Module, Modules, Names,
    branch_type_of,
};
use crate::perf::{FileIdentity, TaskId};
use crate::profile::{KERNEL, ModuleInfo, UNKNOWN};
use crate::sources::bpf::{KernelCode, KernelNames};
use crate::sources::{Accounts, Change, SharedSideBand, Task};
use crate::symbolize::advice_for;
use crate::symbols::{JitMap, Kallsyms, MapPlace, Root, Symbol, Symbols, running_build_id};
use crate::sys::{explain, process, procfs};
use crate::target::cgroups::CgroupPaths;

pub struct LiveHost {
    pub files: OpenFiles,
    side_band: SharedSideBand,
    cgroups: CgroupPaths,
    kernel_names: Option<KernelNames>,
    kernel_code: Option<KernelCode>,
    hides_kernel: bool,
    kernel: Option<Rc<Module>>,
    notes: Vec<String>,
    /// Each process's mappings of data, which the kernel is not asked to report. Read once a drain.
    data_maps: HashMap<u32, Vec<Mapping>>,
}

/// All time in a kernel that may not be sampled.
struct WholeKernel;

impl Symbols for WholeKernel {
    fn function_at(&self, _: u64) -> Option<Symbol> {
        Some(Symbol { name: "[kernel]".to_owned(), range: 0..u64::MAX, module: None })
    }
}

/// The kernel's list of names, which is read by the thread that first needs one.
struct ListedKernel(std::cell::OnceCell<Option<Box<dyn Symbols + Send>>>);

impl Symbols for ListedKernel {
    fn function_at(&self, address: u64) -> Option<Symbol> {
        let read = || -> Option<Box<dyn Symbols + Send>> {
            let list = Kallsyms::read(File::open("/proc/kallsyms").ok()?)?;
            Some(Box::new(list.image("_stext", list.address_of("_stext")?)?))
        };
        self.0.get_or_init(read).as_ref()?.function_at(address)
    }
}

impl LiveHost {
    pub fn new(
        side_band: SharedSideBand,
        kernel_names: Option<KernelNames>,
        kernel_code: Option<KernelCode>,
        hides_kernel: bool,
    ) -> Self {
        let (files, cgroups, kernel, notes, data_maps) = Default::default();
        Self {
            files,
            side_band,
            cgroups,
            kernel_names,
            kernel_code,
            hides_kernel,
            kernel,
            notes,
            data_maps,
        }
    }

    pub fn end_drain(&mut self, accounts: &mut Accounts) {
        self.data_maps.clear();
        self.notes.drain(..).chain(self.files.trouble.take()).for_each(|note| accounts.note(&note));
    }

    #[cold]
    fn open_kernel(&mut self, modules: &Modules) -> Rc<Module> {
        let names = match self.kernel_names.take() {
            Some(names) => Names::Memory(Box::new(names)),
            None if self.hides_kernel => Names::Memory(Box::new(WholeKernel)),
            None if KernelNames::are_allowed() => {
                Names::Memory(Box::new(ListedKernel(Default::default())))
            }
            None => {
                self.notes.push(explain::hidden_kernel_names());
                return modules.add(ModuleInfo::kernel(KERNEL), Names::None);
            }
        };
        let build_id = running_build_id("/sys/kernel/notes").filter(|_| !self.hides_kernel);
        let build_id = build_id.unwrap_or_default();
        modules.add(ModuleInfo { build_id, ..ModuleInfo::kernel(KERNEL) }, names)
    }

    /// Code that has been moved onto huge pages shows as memory between two parts of its file.
    /// This gives it back its file.
    fn as_part_of_file(
        &mut self,
        [before, memory, after]: [Line; 3],
        owner: MappingOwner,
        modules: &Modules,
    ) -> Option<Mapping> {
        let [before_file, after_file] =
            [before, after].map(|it| (it.mmap.file.device, it.mmap.file.inode));
        let is_inside = before.mmap.end == memory.mmap.start && memory.mmap.end == after.mmap.start;
        if !is_inside || before_file != after_file || before_file.1 == 0 {
            return None;
        }
        let first = before.mapping(process::now());
        let (start, end) = (memory.mmap.start, memory.mmap.end);
        let file_offset = match before.is_code {
            true => first.offset_of(start),
            // Between segments, offsets and addresses need not keep step.
            false => {
                let module = first.file.module.get_or_init(|| self.open(&first, owner, modules));
                let elf = module.file.as_ref()?.elf();
                let code = elf.segments.iter().find(|segment| segment.is_code)?;
                code.offset - code.offset % rustix::param::page_size() as u64
            }
        };
        Some(Mapping { start, end, file_offset, ..first })
    }
}

impl Host for LiveHost {
    const IS_LIVE: bool = true;

    fn file(&mut self, identity: FileIdentity, time: u64) -> Rc<MappedFile> {
        Rc::new(MappedFile::new(identity, time))
    }

    fn open(&mut self, mapping: &Mapping, owner: MappingOwner, modules: &Modules) -> Rc<Module> {
        self.files.module(mapping, owner, modules)
    }

    fn open_generated(
        &mut self,
        _: &AddressSpace,
        owner: MappingOwner,
        modules: &Modules,
    ) -> Rc<Module> {
        let pid = owner.id.pid;
        // A later process may have the pid by now.
        let start = procfs::Start::of(pid).filter(|start| start.time <= owner.time);
        let task = start.and_then(|_| procfs::running_thread(pid));
        let last_number =
            |field| procfs::status_field(pid, field)?.rsplit('\t').next()?.parse().ok();
        // The folder is held open, as some maps are only written as the process exits.
        let place = || {
            Some(MapPlace {
                tmp: Root::new(format!("/proc/{}/root", task?))
                    .ok()?
                    .folder("tmp".as_ref())
                    .ok()?,
                pid: last_number("NSpid")?,
                owner: Some(last_number("Uid")?),
                not_before: process::date_of(start?.time),
            })
        };
        let program = task.and_then(|task| std::fs::read_link(format!("/proc/{task}/exe")).ok());
        let advice = program.and_then(|program| advice_for(program.file_name()?.to_str()?));
        let (place, process) = (place(), Some((pid, start.map_or(0, |start| start.ticks))));
        let open = Box::new(|| place.map(JitMap::new).unwrap_or_default());
        let names =
            Names::Generated(Generated { open, process, replaced_at: Arc::default(), advice });
        modules.add(ModuleInfo::generated(pid), names)
    }

    #[inline]
    fn kernel_module(&mut self, _: u64, modules: &Modules) -> Option<&Module> {
        if self.kernel.is_none() {
            self.kernel = Some(self.open_kernel(modules));
        }
        self.kernel.as_deref()
    }

    fn cgroup_path(&mut self, task: &Task) -> Option<Arc<str>> {
        let path = self.cgroups.path(task.cgroup, task.id.tid, task.span.last);
        path.or_else(|| Some(UNKNOWN.into()))
    }

    fn read_mappings(&mut self, owner: MappingOwner, modules: &Modules) -> Vec<Mapping> {
        let (TaskId { pid, tid }, now) = (owner.id, process::now());
        let mut maps = proc_maps::read(tid);
        if maps.is_empty()
            && let Some(other) = procfs::running_thread(pid).filter(|&it| it != tid)
        {
            maps = proc_maps::read(other);
        }
        let (lines, mut found) = (Vec::from_iter(proc_maps::lines(&maps)), Vec::new());
        for (index, line) in lines.iter().enumerate().filter(|(_, line)| proc_maps::is_code(line)) {
            let Some(mapping) = proc_maps::parse(line).map(|line| line.mapping(now)) else {
                continue;
            };
            let parse = |index: usize| proc_maps::parse(lines.get(index)?);
            let around = || Some([parse(index.checked_sub(1)?)?, parse(index)?, parse(index + 1)?]);
            let around = mapping.file.is_memory().then(around).flatten();
            let moved = around.and_then(|lines| self.as_part_of_file(lines, owner, modules));
            found.push(moved.unwrap_or(mapping));
        }
        // What was read must not be newer than the samples.
        for change in self.side_band.changes_since(pid, owner.time) {
            match change {
                Change::Everything => found.clear(),
                Change::Range { start, end } => {
                    found.retain(|it| it.end <= start || end <= it.start)
                }
            }
        }
        found
    }

    fn data_file(&mut self, task: TaskId, address: u64) -> Option<Rc<MappedFile>> {
        let all = self.data_maps.entry(task.pid).or_insert_with(|| {
            let maps = proc_maps::read(task.tid);
            proc_maps::lines(&maps).filter_map(proc_maps::parse).map(|it| it.mapping(0)).collect()
        });
        let mapped = all.get(all.partition_point(|mapping| mapping.end <= address))?;
        (mapped.start <= address).then(|| Rc::clone(&mapped.file))
    }

    fn kernel_branch_type(&mut self, address: u64) -> Option<BranchType> {
        let machine = match std::env::consts::ARCH {
            "x86_64" => elf::EM_X86_64,
            "aarch64" => elf::EM_AARCH64,
            _ => elf::EM_PPC64,
        };
        Some(branch_type_of(self.kernel_code.as_mut()?.read(address)?, machine, Default::default()))
    }

    fn open_jitdump(&mut self, mapping: &Mapping, owner: MappingOwner) -> Option<File> {
        open_files::open_growing(mapping, owner)
    }

    fn is_alive(&self, pid: u32) -> bool {
        procfs::exists(pid)
    }
}
