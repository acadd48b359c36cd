//! rperf's own process: its clocks, its limits, and what it passes to a command.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

static FILE_LIMIT_AT_START: OnceLock<Rlimit> = OnceLock::new();

fn read_clock(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// Now, in nanoseconds on the clock of samples and side-band records.
pub fn now() -> u64 {
    // The kernel's records ignore time namespaces, which shift the clock that rperf reads.
    static SHIFT: OnceLock<i64> = OnceLock::new();
    let shift = SHIFT.get_or_init(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let mut numbers =
            offsets.split_whitespace().skip(1).map(|number| number.parse().unwrap_or(0i64));
        numbers.next().unwrap_or(0) * 1_000_000_000 + numbers.next().unwrap_or(0)
    });
    (read_clock(ClockId::Monotonic).as_nanos() as u64).wrapping_add_signed(-shift)
}

/// The date of a past time on that clock.
pub fn date_of(time: u64) -> SystemTime {
    SystemTime::now() - Duration::from_nanos(now().saturating_sub(time))
}

pub fn cpu_time() -> Duration {
    read_clock(ClockId::ProcessCPUTime)
}

/// The user and system time of all children that have been waited for.
pub fn children_cpu_times() -> [Duration; 2] {
    // SAFETY: zeroes are a valid `rusage`, which is all that the call writes to.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
}

/// The user's thousands separator, which is empty in the C locale, and decimal point.
pub fn number_punctuation() -> [String; 2] {
    // SAFETY: the locale is used only if it exists, and its strings are copied before it is freed.
    unsafe {
        let locale = libc::newlocale(libc::LC_NUMERIC_MASK, c"".as_ptr(), std::ptr::null_mut());
        if locale.is_null() {
            return [String::new(), ".".to_owned()];
        }
        let marks = [libc::THOUSEP, libc::RADIXCHAR].map(|item| {
            std::ffi::CStr::from_ptr(libc::nl_langinfo_l(item, locale))
                .to_string_lossy()
                .into_owned()
        });
        libc::freelocale(locale);
        marks
    }
}

/// Lets the calling thread run as soon as it wakes, however busy the CPUs are, if rperf may.
/// It must do little each time.
pub fn run_thread_promptly() {
    let priority = libc::sched_param { sched_priority: 1 };
    // SAFETY: the call only reads `priority`.
    if unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) } != 0 {
        rustix::process::setpriority_process(None, -20).ok();
    }
}

pub fn resident_bytes() -> u64 {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = statm.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok());
    pages.unwrap_or(0) * rustix::param::page_size() as u64
}

/// Raises the soft limits on open files and locked memory to the hard ones.
pub fn raise_limits() {
    FILE_LIMIT_AT_START.get_or_init(|| getrlimit(Resource::Nofile));
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        // If this fails, the call that meets the limit reports it.
        setrlimit(resource, Rlimit { current: maximum, maximum }).ok();
    }
}

pub fn file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Gives a command the limit on open files that rperf started with: `select` needs a low one.
pub fn restore_limits(command: &mut Command) {
    if let Some(&limit) = FILE_LIMIT_AT_START.get().filter(|limit| limit.current != limit.maximum) {
        // SAFETY: one system call, which neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    }
}

/// A copy of some of rperf's own memory. Unlike `/proc/self/mem`, this works with file capabilities.
pub fn copy_own_memory(range: std::ops::Range<u64>) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0u8; (range.end - range.start) as usize];
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: range.start as *mut _, iov_len: bytes.len() };
    // SAFETY: the kernel checks the source, and the destination is `bytes`.
    match unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) } {
        -1 => Err(std::io::Error::last_os_error()),
        _ => Ok(bytes),
    }
}

/// Has the allocator keep large blocks that are freed, for a caller that soon needs as much again.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these calls only set numbers, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
    }
}
