//! Loads the BPF side of a run: the shared memory, and a sampler for each event.

use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;

use anyhow::{Result, bail};
use rperf_common::config::{ANY_UID, Arch, Config, KernelOffsets};
use rperf_common::fold_log::{MAX_LOG_WORDS, MAX_RECORD_WORDS};

use super::btf::Btf;
use super::object::{BpfObject, MapSize};
use super::plan::{Plan, Scope};
use super::queries::{KernelNames, Peek};
use super::reader::Place;
use super::side_band::SideBand;
use crate::normalise::{Code, CodeInfo, KERNEL};
use crate::sys::doorbell::Doorbell;
use crate::sys::regions::{self, Regions};
use crate::usage;

/// With its index and the side-band ring, two such halves stay under 256 KiB a CPU.
const LOG_BYTES: usize = 82 * 1024;

/// The memory that the programs write to.
pub struct Logs {
    pub regions: Regions,
    /// The CPU of each region.
    pub places: Vec<Place>,
    pub map_bytes: usize,
}

pub struct Loaded {
    pub logs: Logs,
    pub doorbell: Doorbell,
    pub samplers: Vec<OwnedFd>,
    /// `None` if kernel names are hidden from this user.
    pub kernel: Option<Rc<Code>>,
}

pub fn load(plan: &Plan, events: usize, side_band: &SideBand) -> Result<Loaded> {
    let machine = &plan.machine;
    let cpus = plan.target.cpus.as_ref().unwrap_or(&machine.online);
    let places: Vec<Place> =
        cpus.iter().map(|cpu| Place { cpu, core_type: machine.core_type_of(cpu) }).collect();
    let log_words = log_words()?;
    let cpu_ids = cpus.iter().last().map_or(1, |last| last as usize + 1);
    let object = BpfObject::open(&[
        MapSize { name: "SLOTS", entries: cpu_ids, value_bytes: 8 },
        MapSize {
            name: "REGIONS",
            entries: places.len(),
            value_bytes: Regions::bytes_each(log_words),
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
    let config = Config {
        pid_namespace,
        pid_level,
        arch: own_arch()? as u64,
        event: 0,
        log_words: log_words as u64,
        cpus_are_dense: (cpu_ids == places.len()).into(),
        uid: plan.target.uid.map_or(ANY_UID, u64::from),
        tell_roots_apart: tell_roots_apart.into(),
        tell_cgroups_apart: plan.detail.cgroups.into(),
        offsets: offsets(&mut peek.btf)?,
    };
    drop(peek);
    let sampler = |event| object.load("rperf_sample", &Config { event, ..config });
    let names = KernelNames::are_allowed().then(|| KernelNames::load(&object)).transpose()?;
    Ok(Loaded {
        samplers: (0..events as u64).map(sampler).collect::<Result<_>>()?,
        kernel: names.map(|names| Code::in_memory(CodeInfo::kernel(KERNEL), names)),
        doorbell: Doorbell::new(object.map("DOORBELL").try_clone_to_owned()?)?,
        logs: Logs { regions, places, map_bytes: object.map_bytes() },
    })
}

fn log_words() -> Result<usize> {
    let Some(bytes) = std::env::var_os("RPERF_LOG_BYTES") else { return Ok(LOG_BYTES / 8) };
    let (least, most) = (512, 8 * (MAX_LOG_WORDS - MAX_RECORD_WORDS));
    let bytes = bytes
        .to_str()
        .and_then(|bytes| bytes.parse::<usize>().ok())
        .filter(|bytes| (least..=most).contains(bytes));
    Ok(bytes.ok_or_else(|| usage!("RPERF_LOG_BYTES must be a number from {least} to {most}"))? / 8
        + MAX_RECORD_WORDS)
}

fn own_arch() -> Result<Arch> {
    Ok(match std::env::consts::ARCH {
        "x86_64" => Arch::X86_64,
        "aarch64" => Arch::Arm64,
        "powerpc64" => Arch::Ppc64,
        other => bail!("rperf samples x86-64, arm64 and ppc64le, not {other}"),
    })
}

fn offsets(btf: &mut Btf) -> Result<KernelOffsets> {
    Ok(KernelOffsets {
        task_pid: btf.offset("task_struct.pid")?,
        task_tgid: btf.offset("task_struct.tgid")?,
        task_comm: btf.offset("task_struct.comm")?,
        task_group_leader: btf.offset("task_struct.group_leader")?,
        task_start_time: btf.offset("task_struct.start_time")?,
        task_exec_id: btf.offset("task_struct.self_exec_id")?,
        task_migrations: btf.offset("task_struct.se.nr_migrations")?,
        task_thread_pid: btf.offset("task_struct.thread_pid")?,
        pid_level: btf.offset("pid.level")?,
        pid_numbers: btf.offset("pid.numbers")?,
        context_event: btf.offset("bpf_perf_event_data_kern.event")?,
        event_parent: btf.offset("perf_event.parent")?,
        event_id: btf.offset("perf_event.id")?,
    })
}
