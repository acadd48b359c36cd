//! A model of what each kind of PMU refuses, which stands in for `perf_event_open` in tests. Its
//! rules are from Linux 6.12's drivers. It counts nothing.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use libc::{EINVAL, ENODATA, ENOENT, EOPNOTSUPP};

use super::perf::{Attr, PerfEvent, Subject, abi};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    /// As [`Sysfs::whole_alder_lake`](crate::machine::fixture::Sysfs::whole_alder_lake) describes it.
    IntelHybrid,
    /// With BRS, on Linux 6.1.
    Zen3,
    /// With LBRv2.
    Zen4,
    Arm,
    Apple,
    Power,
}

/// An event that the model has opened.
#[derive(Clone, Copy)]
pub struct Opened {
    pub attr: Attr,
    pub cpu: Option<u32>,
    /// The config of its group's leader.
    pub leader: Option<u64>,
    follows_thread: bool,
    descriptor: RawFd,
}

/// What reading an event gives: its count, time enabled and time running, or nothing at all.
pub type Counts = fn(&Opened) -> Option<[u64; 3]>;

thread_local!(static IN_USE: RefCell<Option<(Model, Counts, Vec<Opened>)>> = RefCell::default());

impl Model {
    /// Runs `work` on this thread with the model in place. Also gives the events that it has opened.
    pub fn run<T>(self, counts: Counts, work: impl FnOnce() -> T) -> (T, Vec<Opened>) {
        IN_USE.set(Some((self, counts, Vec::new())));
        (work(), IN_USE.take().unwrap().2)
    }

    fn check(self, event: &Opened) -> Result<(), i32> {
        let Opened { attr, cpu, leader, follows_thread, .. } = *event;
        let refuse = |is_wrong: bool, error| if is_wrong { Err(error) } else { Ok(()) };
        let samples = |field: u32| attr.sample_type & u64::from(field) != 0;
        let has_branches = samples(abi::PERF_SAMPLE_BRANCH_STACK);
        let wants_types =
            attr.branch_sample_type & u64::from(abi::PERF_SAMPLE_BRANCH_TYPE_SAVE) != 0;
        let is_sampling = attr.sample_period > 0;
        match self {
            _ if attr.type_ == abi::PERF_TYPE_SOFTWARE || attr.type_ >= 20 => Ok(()),
            Self::IntelHybrid => {
                let is_core = attr.type_ == 4 || attr.config >> 32 == 4;
                refuse(cpu.is_some_and(|cpu| (cpu < 16) != is_core), ENOENT)?;
                refuse(attr.precise_ip() > if is_core { 3 } else { 2 }, EOPNOTSUPP)?;
                refuse(attr.precise_ip() > 0 && !is_sampling, EINVAL)?;
                let is_metric = attr.type_ == 4 && attr.config & !0x0700 == 0x8000;
                refuse(is_metric && (is_sampling || leader != Some(0x0400)), EINVAL)?;
                let is_load = attr.type_ == 4 && attr.config == 0x01cd;
                refuse(
                    is_load && samples(abi::PERF_SAMPLE_DATA_SRC) && leader != Some(0x8203),
                    ENODATA,
                )
            }
            Self::Zen3 | Self::Zen4 if attr.type_ == 11 || attr.precise_ip() > 0 => {
                refuse(attr.precise_ip() > 2 || has_branches, EOPNOTSUPP)?;
                let excludes = attr.exclude_kernel() | attr.exclude_user() | attr.exclude_guest();
                refuse(excludes != 0 || !is_sampling, EINVAL)?;
                refuse(attr.freq() == 0 && !attr.sample_period.is_multiple_of(16), EINVAL)?;
                refuse(self == Self::Zen3 && follows_thread, EINVAL)
            }
            Self::Zen3 => refuse(
                has_branches && (attr.config != 0xc4 || attr.freq() == 1 || wants_types),
                EINVAL,
            ),
            Self::Zen4 => Ok(()),
            Self::Arm => refuse(has_branches, EOPNOTSUPP),
            Self::Apple => refuse(has_branches || attr.exclude_guest() == 0, EOPNOTSUPP),
            Self::Power => refuse(wants_types, EOPNOTSUPP),
        }
    }
}

pub fn is_in_use() -> bool {
    IN_USE.with_borrow(Option::is_some)
}

/// `None` unless a model is in place. The descriptor is a file that can be read a few times.
pub fn open(
    attr: &Attr,
    subject: Subject,
    cpu: Option<u32>,
    leader: Option<&PerfEvent>,
) -> Option<io::Result<OwnedFd>> {
    IN_USE.with_borrow_mut(|in_use| {
        let (model, counts, all) = in_use.as_mut()?;
        let leader =
            leader.and_then(|it| all.iter().rfind(|known| known.descriptor == it.as_raw_fd()));
        let mut file =
            File::from(rustix::fs::memfd_create("event", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        let (leader, follows_thread) =
            (leader.map(|it| it.attr.config), matches!(subject, Subject::Thread(_)));
        let event =
            Opened { attr: *attr, cpu, leader, follows_thread, descriptor: file.as_raw_fd() };
        Some(model.check(&event).map_err(io::Error::from_raw_os_error).map(|()| {
            let readings =
                counts(&event).map(|[count, enabled, running]| [[count, enabled, running, 0]; 4]);
            file.write_all(bytemuck::cast_slice(readings.as_slice()))
                .and_then(|()| file.rewind())
                .unwrap();
            all.push(event);
            file.into()
        }))
    })
}
