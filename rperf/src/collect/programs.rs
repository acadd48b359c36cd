//! Loads the BPF side of a run: the shared memory, and a sampler for each event.

use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;

use anyhow::{Result, bail};
use rperf_common::branch::{Entry, Flags, MAX_ENTRIES};
use rperf_common::config::{ANY_UID, Arch, Config, KernelOffsets};
use rperf_common::fold_log::{MAX_LOG_WORDS, MAX_RECORD_WORDS, STACK_RECORD_WORDS};
use rperf_common::unwind::cache::RuleCache;
use rperf_common::unwind::{Method, Scratch};

use super::btf::Btf;
use super::choose::{Chosen, are_slow};
use super::object::{BpfObject, MapSize};
use super::plan::{Payload, Plan, Scope};
use super::queries::{KernelNames, Peek};
use super::reader::Place;
use super::rule_feed::RuleFeed;
use super::side_band::SideBand;
use super::stacks::{Stacks, own_target};
use crate::normalise::{Code, CodeInfo, KERNEL};
use crate::profile::Extras;
use crate::symbols::running_build_id;
use crate::sys::doorbell::Doorbell;
use crate::sys::regions::{self, Regions, SharedRules};
use crate::usage;

/// With its index and the side-band ring, two such halves stay under 256 KiB a CPU.
const LOG_BYTES: usize = 81 * 1024;
/// With the walker's memory too, these stay under 1 MiB a CPU.
pub const LARGE_LOG_BYTES: usize = 440 * 1024;

/// The memory that the programs write to.
pub struct Logs {
    pub regions: Regions,
    /// The CPU of each region.
    pub places: Vec<Place>,
    pub map_bytes: usize,
}

impl Logs {
    /// A quarter of each half stays free for the stacks that are cut once copies have filled the rest.
    pub fn allow_copies(&self, is_allowed: bool) {
        let words = if is_allowed { self.regions.log_words() * 3 / 4 } else { 0 };
        self.regions.states().for_each(|state| state.copy_allowance.set(words as u64));
    }
}

pub struct Loaded {
    pub logs: Logs,
    pub doorbell: Doorbell,
    pub stacks: Option<Stacks>,
    pub samplers: Vec<OwnedFd>,
    /// `None` if kernel names are hidden from this user.
    pub kernel: Option<Rc<Code>>,
}

pub fn load(plan: &Plan, events: &[Chosen], side_band: &SideBand) -> Result<Loaded> {
    let machine = &plan.machine;
    let cpus = plan.target.cpus.as_ref().unwrap_or(&machine.online);
    let places: Vec<Place> =
        cpus.iter().map(|cpu| Place { cpu, core_type: machine.core_type_of(cpu) }).collect();
    let has_branches = matches!(plan.payload, Payload::Branches(_));
    let log_words = log_words(plan.unwinding.is_some() || has_branches)?;
    let uses_rules = plan.unwinding == Some(Method::Rules);
    let cpu_ids = cpus.iter().last().map_or(1, |last| last as usize + 1);
    let object = BpfObject::open(&[
        MapSize { name: "SLOTS", entries: cpu_ids, value_bytes: 8 },
        MapSize {
            name: "REGIONS",
            entries: places.len(),
            value_bytes: Regions::bytes_each(log_words),
        },
        MapSize {
            name: "SCRATCH",
            entries: places.len(),
            value_bytes: if plan.unwinding.is_some() {
                size_of::<Scratch>()
            } else if has_branches {
                size_of::<[Entry; MAX_ENTRIES]>()
            } else {
                8
            },
        },
        MapSize {
            name: "RULES",
            entries: 1,
            value_bytes: if uses_rules { size_of::<RuleCache>() } else { 8 },
        },
    ])?;
    let mut slots = regions::map_private_array(object.map("SLOTS"), cpu_ids * 8)?;
    let slots: &mut [u64] = bytemuck::cast_slice_mut(&mut slots);
    slots.fill(u64::MAX);
    places.iter().zip(0..).for_each(|(place, slot)| slots[place.cpu as usize] = slot);
    let regions = Regions::new(object.map("REGIONS"), places.len(), log_words)?;

    let mut peek = Peek::load(&object)?;
    let rings =
        side_band.rings().filter(|(cpu, _)| cpus.contains(*cpu)).map(|(_, ring)| ring.as_raw_fd());
    for (slot, address) in peek.ring_positions(rings)?.into_iter().enumerate() {
        regions.state(slot).side_band_address.set(address);
    }
    let (pid_level, pid_namespace) = peek.pid_namespace()?;
    let tell_roots_apart = matches!(plan.target.scope, Scope::Tasks { .. });
    let target = own_target(own_arch()?);
    let config = Config {
        pid_namespace,
        pid_level,
        arch: target.arch,
        event: 0,
        log_words: log_words as u64,
        cpus_are_dense: (cpu_ids == places.len()).into(),
        uid: plan.target.uid.map_or(ANY_UID, u64::from),
        tell_roots_apart: tell_roots_apart.into(),
        tell_cgroups_apart: plan.detail.cgroups.into(),
        unwind_method: plan.unwinding.map_or(0, |method| method as u64),
        address_mask: target.address_mask,
        // A wake costs more than finishing a walk, so at a low rate those wait for the next drain.
        misses_per_wake: if are_slow(events) { 32 } else { 3 },
        offsets: offsets(&mut peek.btf, plan.payload == Payload::Load)?,
        ..extra_settings(plan.detail.extras)
    };
    drop(peek);
    let feed =
        uses_rules.then(|| SharedRules::new(object.map("RULES"))).transpose()?.map(RuleFeed::new);
    let program = match plan.payload {
        Payload::Nothing if plan.unwinding.is_some() => "rperf_stack",
        Payload::Nothing => "rperf_sample",
        Payload::Branches(_) => "rperf_branches",
        Payload::Load => "rperf_loads",
    };
    let sampler = |event| {
        let weight_mask = machine.weight_mask(&events[event as usize].event);
        object.load(program, &Config { event, weight_mask, ..config })
    };
    let names = KernelNames::are_allowed().then(|| KernelNames::load(&object)).transpose()?;
    Ok(Loaded {
        stacks: plan.unwinding.map(|method| Stacks::new(target, method, feed)),
        samplers: (0..events.len() as u64).map(sampler).collect::<Result<_>>()?,
        kernel: names.map(|names| Code::in_memory(running_kernel(), names)),
        doorbell: Doorbell::new(object.map("DOORBELL").try_clone_to_owned()?)?,
        logs: Logs { regions, places, map_bytes: object.map_bytes() },
    })
}

/// The settings that say what is kept of branches and memory accesses.
pub fn extra_settings(extras: Extras) -> Config {
    Config {
        branch_flag_mask: Flags::mask(extras.cycles),
        weight_mask: u64::MAX,
        keep_weights: extras.weights.into(),
        keep_data_addresses: extras.data_addresses.into(),
        ..Config::default()
    }
}

fn log_words(is_large: bool) -> Result<usize> {
    let Some(bytes) = std::env::var_os("RPERF_LOG_BYTES") else {
        return Ok(if is_large { LARGE_LOG_BYTES } else { LOG_BYTES } / 8);
    };
    let longest_record = if is_large { STACK_RECORD_WORDS } else { MAX_RECORD_WORDS };
    let (least, most) = (512, 8 * (MAX_LOG_WORDS - longest_record));
    let bytes = bytes
        .to_str()
        .and_then(|bytes| bytes.parse::<usize>().ok())
        .filter(|bytes| (least..=most).contains(bytes));
    Ok(bytes.ok_or_else(|| usage!("RPERF_LOG_BYTES must be a number from {least} to {most}"))? / 8
        + longest_record)
}

pub fn own_arch() -> Result<Arch> {
    Ok(match std::env::consts::ARCH {
        "x86_64" => Arch::X86_64,
        "aarch64" => Arch::Arm64,
        "powerpc64" => Arch::Ppc64,
        other => bail!("rperf samples x86-64, arm64 and ppc64le, not {other}"),
    })
}

pub fn offsets(btf: &mut Btf, reads_loads: bool) -> Result<KernelOffsets> {
    let mut of_load = |field| if reads_loads { btf.offset(field) } else { Ok(0) };
    Ok(KernelOffsets {
        context_data: of_load("bpf_perf_event_data_kern.data")?,
        data_flags: of_load("perf_sample_data.sample_flags")?,
        data_source: of_load("perf_sample_data.data_src")?,
        data_weight: of_load("perf_sample_data.weight")?,
        data_address: of_load("perf_sample_data.addr")?,
        task_pid: btf.offset("task_struct.pid")?,
        task_tgid: btf.offset("task_struct.tgid")?,
        task_comm: btf.offset("task_struct.comm")?,
        task_group_leader: btf.offset("task_struct.group_leader")?,
        task_start_time: btf.offset("task_struct.start_time")?,
        task_exec_id: btf.offset("task_struct.self_exec_id")?,
        task_migrations: btf.offset("task_struct.se.nr_migrations")?,
        task_thread_pid: btf.offset("task_struct.thread_pid")?,
        task_flags: btf.offset("task_struct.flags")?,
        task_mm: btf.offset("task_struct.mm")?,
        mm_start_code: btf.offset("mm_struct.start_code")?,
        mm_start_stack: btf.offset("mm_struct.start_stack")?,
        mm_exe_file: btf.offset("mm_struct.exe_file")?,
        file_inode: btf.offset("file.f_inode")?,
        inode_number: btf.offset("inode.i_ino")?,
        inode_generation: btf.offset("inode.i_generation")?,
        inode_super_block: btf.offset("inode.i_sb")?,
        super_block_device: btf.offset("super_block.s_dev")?,
        pid_level: btf.offset("pid.level")?,
        pid_numbers: btf.offset("pid.numbers")?,
        context_event: btf.offset("bpf_perf_event_data_kern.event")?,
        event_parent: btf.offset("perf_event.parent")?,
        event_id: btf.offset("perf_event.id")?,
    })
}

fn running_kernel() -> CodeInfo {
    let build_id = running_build_id("/sys/kernel/notes").unwrap_or_default();
    CodeInfo { build_id, ..CodeInfo::kernel(KERNEL) }
}
