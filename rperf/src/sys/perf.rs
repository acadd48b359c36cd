//! `perf_event_open`, and the calls on an open event.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub use perf_event_open_sys::bindings::{self as abi, perf_event_attr as Attr};
use perf_event_open_sys::ioctls;

use super::explain;
use crate::machine::{Encoding, Modifiers};

/// Whose activity an event counts.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    Everyone,
    /// A thread; 0 is the calling one.
    Thread(u32),
    /// An open cgroup folder.
    Cgroup(BorrowedFd<'a>),
}

/// A disabled event that counts `encoding`.
pub fn attr(encoding: &Encoding, modifiers: &Modifiers) -> Attr {
    let mut attr = Attr { size: size_of::<Attr>() as u32, type_: encoding.kind, ..Attr::default() };
    attr.config = encoding.config[0];
    attr.config1 = encoding.config[1];
    attr.config2 = encoding.config[2];
    attr.config3 = encoding.config[3];
    attr.set_disabled(1);
    attr.set_exclude_user(modifiers.exclude_user.into());
    attr.set_exclude_kernel(modifiers.exclude_kernel.into());
    attr.set_exclude_hv(modifiers.exclude_hv.into());
    attr.set_exclude_guest(modifiers.exclude_guest.into());
    attr.set_exclude_host(modifiers.exclude_host.into());
    attr.set_exclude_idle(modifiers.exclude_idle.into());
    attr.set_pinned(modifiers.pinned.into());
    attr.set_precise_ip(if modifiers.max_precise { 3 } else { modifiers.precise.into() });
    attr
}

/// Opens the best form of an event that its PMU takes, and gives that form. The error is the one for
/// the plainest form that the user's modifiers allow.
pub fn open_best(
    wanted: Attr,
    modifiers: &Modifiers,
    open: impl Fn(&Attr) -> io::Result<PerfEvent>,
) -> io::Result<(Attr, PerfEvent)> {
    let types = u64::from(abi::PERF_SAMPLE_BRANCH_TYPE_SAVE);
    let least_precise = if modifiers.max_precise { 0 } else { wanted.precise_ip() };
    let mut forms = Vec::new();
    for precise in (least_precise..=wanted.precise_ip()).rev() {
        let mut form = wanted;
        form.set_precise_ip(precise);
        forms.push(form);
        // POWER and AMD's BRS refuse to tell the types of branches.
        if form.branch_sample_type & types != 0 {
            form.branch_sample_type ^= types;
            forms.push(form);
        }
    }
    let mut refusal = io::ErrorKind::Unsupported.into();
    for mut form in forms {
        refusal = match open(&form) {
            Ok(event) => return Ok((form, event)),
            Err(error) if explain::is_unsupported(&error) => error,
            Err(error) => return Err(error),
        };
        // Apple's PMU cannot count guests, and wants to be told so. IBS refuses to be told.
        if !modifiers.exclude_guest && !modifiers.exclude_host {
            form.set_exclude_guest(1);
            if let Ok(event) = open(&form) {
                return Ok((form, event));
            }
        }
    }
    Err(refusal)
}

/// What an event and its inherited copies have counted so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub count: u64,
    /// Nanoseconds for which the event was enabled, and those in which it was on a counter.
    pub enabled: u64,
    pub running: u64,
    /// It is pinned and found no counter, after which the kernel tells nothing of it.
    pub is_evicted: bool,
}

#[derive(Debug)]
pub struct PerfEvent(OwnedFd);

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl PerfEvent {
    /// Opens an event on one CPU, or on whichever its thread runs on.
    pub fn open(
        attr: &Attr,
        subject: Subject,
        cpu: Option<u32>,
        leader: Option<&PerfEvent>,
    ) -> io::Result<Self> {
        #[cfg(test)]
        if let Some(opened) = super::pmu_model::open(attr, subject, cpu, leader) {
            return opened.map(Self);
        }
        let mut attr = *attr;
        attr.read_format |=
            u64::from(abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING);
        let (pid, flags) = match subject {
            Subject::Everyone => (-1, 0),
            Subject::Thread(tid) => (tid as i32, 0),
            Subject::Cgroup(folder) => (folder.as_raw_fd(), abi::PERF_FLAG_PID_CGROUP),
        };
        let cpu = cpu.map_or(-1, |cpu| cpu as i32);
        let leader = leader.map_or(-1, AsRawFd::as_raw_fd);
        let flags = (flags | abi::PERF_FLAG_FD_CLOEXEC).into();
        // SAFETY: `attr` is whole and states its own size; the result is a new descriptor.
        unsafe {
            let fd =
                check(perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, leader, flags))?;
            Ok(Self(OwnedFd::from_raw_fd(fd)))
        }
    }

    pub fn set_program(&self, program: BorrowedFd) -> io::Result<()> {
        // SAFETY: the argument is a plain integer.
        check(unsafe { ioctls::SET_BPF(self.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
    }

    /// Sends its records to the ring of another event on the same CPU.
    pub fn set_output(&self, ring: &PerfEvent) -> io::Result<()> {
        // SAFETY: the argument is a plain integer.
        check(unsafe { ioctls::SET_OUTPUT(self.as_raw_fd(), ring.as_raw_fd()) }).map(drop)
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    pub fn enable(&self) -> io::Result<()> {
        #[cfg(test)]
        if super::pmu_model::is_in_use() {
            return Ok(());
        }
        // SAFETY: the argument is a plain integer.
        check(unsafe { ioctls::ENABLE(self.as_raw_fd(), 0) }).map(drop)
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the argument is a plain integer.
        check(unsafe { ioctls::DISABLE(self.as_raw_fd(), 0) }).map(drop)
    }

    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one word to `id`.
        check(unsafe { ioctls::ID(self.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    pub fn read(&self) -> io::Result<Reading> {
        self.read_with_lost().map(|(reading, _)| reading)
    }

    /// Also gives the samples that found the ring full, if the event has `PERF_FORMAT_LOST`.
    pub fn read_with_lost(&self) -> io::Result<(Reading, u64)> {
        let mut words = [0u64; 4];
        let is_evicted = rustix::io::read(&self.0, bytemuck::bytes_of_mut(&mut words))? == 0;
        let [count, enabled, running, lost] = words;
        Ok((Reading { count, enabled, running, is_evicted }, lost))
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for PerfEvent {
    fn as_raw_fd(&self) -> i32 {
        self.0.as_raw_fd()
    }
}
