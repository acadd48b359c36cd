//! Loads the BPF side of a run: the shared memory, and a sampler for each event.

use std::os::fd::OwnedFd;

use anyhow::Result;
use rperf_common::branch::{Entry, MAX_ENTRIES};
use rperf_common::config::{ANY_UID, Config, KernelOffsets};
use rperf_common::fold_log::{MAX_LOG_WORDS, MAX_RECORD_WORDS, STACK_RECORD_WORDS};
use rperf_common::members::Members;
use rperf_common::unwind::cache::RuleCache;
use rperf_common::unwind::{Method, Scratch};

use super::btf::Btf;
use super::object::{BpfObject, MapSize};
use super::queries::KernelReader;
use crate::machine::Rate;
use crate::profile::Extras;
use crate::sources::choose::Chosen;
use crate::sources::{Payload, Plan, this_machine};
use crate::sys::regions::{self, Regions};
use crate::target::Scope;
use crate::usage;

/// With its index and the side-band ring, two such halves stay under 256 KiB a CPU.
const LOG_BYTES: usize = 81 * 1024;
/// With the walker's memory too, these stay under 1 MiB a CPU.
pub const LARGE_LOG_BYTES: usize = 440 * 1024;

#[derive(Clone, Copy)]
pub struct Cpu {
    pub number: u32,
    pub core_type: u16,
}

pub struct Programs {
    pub object: BpfObject,
    pub config: Config,
    pub reader: KernelReader,
    /// Each CPU's log, in the order of `cpus`.
    pub regions: Regions,
    pub cpus: Vec<Cpu>,
    /// For each event, the program for its copies on CPUs, and for those on single threads.
    pub for_cpus: Vec<OwnedFd>,
    pub for_threads: Vec<OwnedFd>,
}

/// The maps that have an entry for each CPU.
fn sizes_by_cpu(plan: &Plan) -> Result<([MapSize; 3], usize)> {
    let has_branches = matches!(plan.payload, Payload::Branches(_));
    let (cpus, log_words) = (plan.cpus(), log_words(plan.unwinding.is_some() || has_branches)?);
    let scratch_bytes = match plan.unwinding {
        Some(_) => size_of::<Scratch>(),
        None if has_branches => size_of::<[Entry; MAX_ENTRIES]>(),
        None => 8,
    };
    let numbers = cpus.iter().last().map_or(1, |last| last as usize + 1);
    let sizes = [
        MapSize { name: "SLOTS", entries: numbers, value_bytes: 8 },
        MapSize {
            name: "REGIONS",
            entries: cpus.len(),
            value_bytes: Regions::bytes_each(log_words),
        },
        MapSize { name: "SCRATCH", entries: cpus.len(), value_bytes: scratch_bytes },
    ];
    Ok((sizes, log_words))
}

impl Programs {
    pub fn load(plan: &Plan, events: &[Chosen]) -> Result<Self> {
        let single = |name, bytes, is_used| MapSize {
            name,
            entries: 1,
            value_bytes: if is_used { bytes } else { 8 },
        };
        let (by_cpu, log_words) = sizes_by_cpu(plan)?;
        let shared = [
            single("RULES", size_of::<RuleCache>(), plan.unwinding == Some(Method::Rules)),
            single("MEMBERS", size_of::<Members>(), plan.has_members()),
        ];
        let object = BpfObject::open(&[&by_cpu[..], &shared].concat(), plan.logs_bpf)?;
        let mut reader = KernelReader::load(&object)?;
        let (pid_level, pid_namespace) = reader.pid_namespace()?;
        let (is_command, (_, target)) = (plan.target.scope == Scope::Command, this_machine()?);
        let is_slow = events.iter().all(|chosen| matches!(chosen.rate, Rate::Frequency(..=100)));
        let config = Config {
            pid_namespace,
            pid_level,
            arch: target.arch,
            log_words: log_words as u64,
            uid: plan.target.uid.map_or(ANY_UID, u64::from),
            first_exec_id: if is_command { reader.exec_id()? + 1 } else { 0 },
            tell_cgroups_apart: plan.detail.cgroups.into(),
            unwind_method: plan.unwinding.map_or(0, |method| method as u64),
            address_mask: target.address_mask,
            // A wake costs more than finishing a walk, so at a low rate those wait for the next drain.
            misses_per_wake: if is_slow { 32 } else { 3 },
            attaches_branches: matches!(plan.payload, Payload::Branches(_)).into(),
            attaches_loads: (plan.payload == Payload::Load).into(),
            offsets: offsets(reader.btf()?, plan.payload == Payload::Load)?,
            ..extra_settings(plan.detail.extras)
        };
        reader.close_btf();
        let regions = Regions::new(object.map("REGIONS"), plan.cpus().len(), log_words)?;
        let (cpus, for_cpus, for_threads) = Default::default();
        let mut programs = Self { object, config, reader, regions, cpus, for_cpus, for_threads };
        programs.load_samplers(plan, events)?;
        Ok(programs)
    }

    pub fn resize(&mut self, plan: &Plan, events: &[Chosen]) -> Result<()> {
        let (sizes, log_words) = sizes_by_cpu(plan)?;
        self.object.resize(&sizes)?;
        self.regions = Regions::new(self.object.map("REGIONS"), plan.cpus().len(), log_words)?;
        self.load_samplers(plan, events)
    }

    fn load_samplers(&mut self, plan: &Plan, events: &[Chosen]) -> Result<()> {
        let cpu = |number| Cpu { number, core_type: plan.machine.core_type_of(number) as u16 };
        self.cpus = plan.cpus().iter().map(cpu).collect();
        let numbers = self.cpus.last().map_or(1, |last| last.number as usize + 1);
        let mut slots = regions::map_private_array(self.object.map("SLOTS"), numbers * 8)?;
        let slots: &mut [u64] = bytemuck::cast_slice_mut(&mut slots);
        slots.fill(u64::MAX);
        self.cpus.iter().zip(0..).for_each(|(cpu, slot)| slots[cpu.number as usize] = slot);
        let copy_words = self.regions.log_words() as u64 * 3 / 4;
        self.regions.states().for_each(|state| state.copy_allowance.set(copy_words));

        let name = match plan.payload {
            _ if plan.unwinding.is_some() => "rperf_stack",
            Payload::Nothing => "rperf_sample",
            Payload::Branches(_) => "rperf_branches",
            Payload::Load => "rperf_loads",
        };
        let load = |is_needed: bool, only_members: bool| {
            let sampler = |(chosen, event): (&Chosen, u64)| {
                let config = Config {
                    event,
                    cpus_are_dense: (numbers == self.cpus.len()).into(),
                    only_members: only_members.into(),
                    skips_idle: chosen.event.modifiers.exclude_idle.into(),
                    weight_mask: plan.machine.weight_mask(&chosen.event),
                    samples_every_op: chosen.event.samples_every_op().into(),
                    ..self.config
                };
                self.object.load(name, &config)
            };
            events.iter().zip(0..).filter(|_| is_needed).map(sampler).collect::<Result<Vec<_>>>()
        };
        let (has_threads, has_others) = match &plan.target.scope {
            Scope::Tasks { pids, tids } => (!tids.is_empty(), !pids.is_empty()),
            _ => (false, true),
        };
        (self.for_cpus, self.for_threads) =
            (load(has_others, plan.has_members())?, load(has_threads, false)?);
        Ok(())
    }
}

/// The settings that say what is kept of branches and memory accesses.
pub fn extra_settings(extras: Extras) -> Config {
    Config {
        branch_flag_mask: extras.branch_mask(),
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

pub fn offsets(btf: &mut Btf, reads_loads: bool) -> Result<KernelOffsets> {
    let reads_sample_data = reads_loads || cfg!(target_arch = "powerpc64");
    let mut of_sample = |field| if reads_sample_data { btf.offset(field) } else { Ok(0) };
    Ok(KernelOffsets {
        context_data: of_sample("bpf_perf_event_data_kern.data")?,
        data_flags: of_sample("perf_sample_data.sample_flags")?,
        data_source: of_sample("perf_sample_data.data_src")?,
        data_weight: of_sample("perf_sample_data.weight")?,
        data_address: of_sample("perf_sample_data.addr")?,
        data_ip: of_sample("perf_sample_data.ip")?,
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
        task_clear_child_tid: btf.offset("task_struct.clear_child_tid")?,
        mm_start_code: btf.offset("mm_struct.start_code")?,
        mm_start_stack: btf.offset("mm_struct.start_stack")?,
        mm_mmap_base: btf.offset("mm_struct.mmap_base")?,
        mm_code_pages: btf.offset("mm_struct.exec_vm")?,
        mm_exe_file: btf.offset("mm_struct.exe_file")?,
        file_inode: btf.offset("file.f_inode")?,
        inode_number: btf.offset("inode.i_ino")?,
        inode_generation: btf.offset("inode.i_generation")?,
        inode_super_block: btf.offset("inode.i_sb")?,
        super_block_device: btf.offset("super_block.s_dev")?,
        pid_level: btf.offset("pid.level")?,
        pid_numbers: btf.offset("pid.numbers")?,
        // Only a kernel with cgroups has this, and needs it.
        task_cgroups: btf.offset("task_struct.cgroups").unwrap_or(0),
    })
}
