//! What a user without BPF may ask of the kernel.

use anyhow::{Error, Result, ensure};
use rperf_common::unwind::Method;
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use crate::machine::{Encoding, Event};
use crate::profile::Source;
use crate::sources::choose::Chosen;
use crate::sources::{Accounts, Plan, rate, side_band, this_machine};
use crate::sys::perf::{Attr, PerfEvent, Subject, abi};
use crate::sys::{explain, procfs};
use crate::target::Scope;
use crate::{unwind, usage};

/// The largest dump that fits in a record beside a callchain of the kernel.
const MAX_DUMP_BYTES: usize = 62 * 1024;
/// Each sample takes a whole dump's room, however little stack there is.
const SAMPLES_A_RING: usize = 8;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Whether only user code may be sampled.
    pub hides_kernel: bool,
    pub ring_bytes: usize,
    register_mask: u64,
}

fn probe(subject: Subject, cpu: u32, excludes_kernel: bool) -> std::io::Result<()> {
    let mut attr =
        Attr { size: size_of::<Attr>() as u32, type_: abi::PERF_TYPE_SOFTWARE, ..Attr::default() };
    attr.config = abi::PERF_COUNT_SW_DUMMY.into();
    attr.set_disabled(1);
    attr.set_exclude_kernel(excludes_kernel.into());
    PerfEvent::open(&attr, subject, Some(cpu), None).map(drop)
}

fn is_forbidden(result: &std::io::Result<()>) -> bool {
    result.as_ref().is_err_and(|it| matches!(it.raw_os_error(), Some(libc::EPERM | libc::EACCES)))
}

impl Limits {
    /// Fits `plan` to the rings. `no_bpf` is why BPF is not used, unless the user chose so.
    pub fn find(plan: &mut Plan, no_bpf: Option<Error>, accounts: &mut Accounts) -> Result<Self> {
        let (cpu, own) =
            (plan.machine.online.iter().next().unwrap_or(0), rustix::process::geteuid());
        let tasks = match &plan.target.scope {
            Scope::Tasks { pids, tids } => {
                procfs::check_running(pids, tids)?;
                [&pids[..], tids].concat()
            }
            Scope::Command => vec![0],
            Scope::Machine | Scope::Cgroups(_) => Vec::new(),
        };
        if tasks.is_empty() && is_forbidden(&probe(Subject::Everyone, cpu, true)) {
            return Err(explain::forbidden(None));
        }
        let is_refused = |&task: &u32| is_forbidden(&probe(Subject::Thread(task), cpu, true));
        if let Some(task) = tasks.into_iter().find(is_refused) {
            let owner = procfs::status_field(task, "Uid");
            let owner = owner.and_then(|ids| ids.split('\t').next()?.parse().ok());
            return Err(explain::forbidden(Some(owner.unwrap_or(own.as_raw()))));
        }
        if plan.target.uid.is_some() {
            let why = no_bpf.map_or("--no-bpf was given".to_owned(), |why| why.to_string());
            return Err(usage!(
                "-u needs BPF, and {why}; name the user's cgroup or processes instead"
            ));
        }

        let hides_kernel = is_forbidden(&probe(Subject::Thread(0), cpu, false));
        match no_bpf {
            Some(_) if !explain::missing_capabilities().is_empty() => accounts.note(match hides_kernel {
                true => "not root: sudo would add the kernel's functions and the briefest tasks, at less cost",
                false => "not root: sudo would add the briefest tasks, at less cost",
            }),
            Some(why) => accounts.note(&format!("sampling without BPF, which costs more: {why:#}")),
            None => {}
        }
        let has_dumps = plan.unwinding == Some(Method::Rules);
        let ring_bytes =
            lockable_bytes(plan.machine.online.len(), if has_dumps { 2 << 20 } else { 128 << 10 });
        // A ring lasts for 16 ms at least, as rperf cannot raise its priority to empty it sooner.
        let most = match has_dumps {
            true if ring_bytes < 16 * MAX_DUMP_BYTES => 499,
            true => rate::STEADY_HERTZ,
            false => u64::MAX,
        };
        // The rate stays as it begins: events that are opened anew would miss the tasks born meanwhile.
        plan.default_hertz = Some(plan.first_hertz().min(most));
        plan.source = Source::Ring;
        Ok(Self {
            hides_kernel,
            ring_bytes,
            register_mask: unwind::perf_register_mask(this_machine()?.0),
        })
    }

    /// A clock keeps its name, as its time in the kernel is still counted.
    pub fn restrict(&self, event: &mut Event) -> Result<()> {
        const OF_SCHEDULER: [u32; 3] = [
            abi::PERF_COUNT_SW_CONTEXT_SWITCHES,
            abi::PERF_COUNT_SW_CPU_MIGRATIONS,
            abi::PERF_COUNT_SW_CGROUP_SWITCHES,
        ];
        if self.hides_kernel && !event.is_clock {
            let is_of_scheduler =
                |it: &Encoding| OF_SCHEDULER.map(u64::from).contains(&it.config[0]);
            ensure!(
                !(event.is_software && event.encodings.iter().any(is_of_scheduler)),
                "{} happen only in the kernel, which this user may not sample; {}",
                event.name,
                explain::privileges_remedy()
            );
            event.restrict_to_user_code();
        }
        Ok(())
    }

    pub fn ask_for_samples(&self, attr: &mut Attr, chosen: &Chosen, plan: &Plan) {
        let mut fields = abi::PERF_SAMPLE_IDENTIFIER
            | abi::PERF_SAMPLE_IP
            | abi::PERF_SAMPLE_TID
            | abi::PERF_SAMPLE_TIME
            | abi::PERF_SAMPLE_CPU;
        // With this field, a software event of a fixed period would fire on every occurrence.
        if chosen.fixed_period().is_none() {
            fields |= abi::PERF_SAMPLE_PERIOD;
        }
        if plan.detail.cgroups {
            fields |= abi::PERF_SAMPLE_CGROUP;
        }
        if plan.unwinding.is_some() {
            fields |= abi::PERF_SAMPLE_CALLCHAIN;
        }
        if plan.unwinding == Some(Method::Rules) {
            fields |= abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER;
            attr.set_exclude_callchain_user(1);
            attr.sample_regs_user = self.register_mask;
            attr.sample_stack_user = MAX_DUMP_BYTES.min(self.ring_bytes / SAMPLES_A_RING) as u32;
        }
        attr.sample_type = fields.into();
        // A record of a loss comes only with the next sample on that CPU, which may never come.
        attr.read_format = abi::PERF_FORMAT_LOST.into();
        attr.set_exclude_callchain_kernel(self.hides_kernel.into());
        if self.hides_kernel && attr.exclude_user() == 0 {
            attr.set_exclude_kernel(1);
            attr.set_exclude_hv(1);
        }
        attr.set_use_clockid(1);
        attr.clockid = libc::CLOCK_MONOTONIC;
        attr.set_watermark(1);
        attr.wakeup_watermark = self.ring_bytes as u32 / 4;
    }
}

/// The largest ring that each CPU can have, up to `wanted`.
fn lockable_bytes(cpus: usize, wanted: usize) -> usize {
    let page = rustix::param::page_size();
    let limit = getrlimit(Resource::Memlock).current;
    let limit = limit.filter(|_| !explain::has_capability(CapabilitySet::IPC_LOCK));
    let Some(limit) = limit else { return wanted };
    // All of a user's processes share the kernel's allowance, and each has its own limit on top.
    let allowance = 1024 * explain::sysctl("perf_event_mlock_kb").unwrap_or(516) as usize;
    let room =
        allowance.max(limit as usize / cpus).saturating_sub(side_band::RING_BYTES + 2 * page);
    wanted.min(1 << room.max(page).ilog2())
}
