//! BPF arrays, and the kernel's BTF, mapped into rperf.

use std::io;
use std::os::fd::BorrowedFd;

use memmap2::{Mmap, MmapMut, MmapOptions, MmapRaw};
use rperf_common::cpu_state::CpuState;
use rperf_common::fold_log::{HEAD_WORDS, Log};
use rperf_common::members::Members;
use rperf_common::unwind::cache::RuleCache;

const STATE_WORDS: usize = size_of::<CpuState>() / 8;

/// Maps an array that no program touches while rperf does.
pub fn map_private_array(map: BorrowedFd, bytes: usize) -> io::Result<MmapMut> {
    // SAFETY: only this process has the map, and it runs the programs that use it.
    unsafe { MmapOptions::new().len(bytes).map_mut(&map) }
}

/// The bytes of a constant file in sysfs. Linux maps its BTF since 6.16, which saves copying 6 MB.
pub fn map_kernel_file(path: &str) -> io::Result<Mmap> {
    let mut file = std::fs::File::open(path)?;
    // SAFETY: the kernel never changes these bytes.
    unsafe { MmapOptions::new().map_copy_read_only(&file) }.or_else(|_| {
        let mut copy = MmapMut::map_anon(file.metadata()?.len() as usize)?;
        io::Read::read_exact(&mut file, &mut copy)?;
        copy.make_read_only()
    })
}

/// A map's one value, which programs and rperf use at the same time.
pub struct Shared<T>(MmapRaw, std::marker::PhantomData<T>);

pub type SharedRules = Shared<RuleCache>;

/// # Safety
/// The type must consist of atomics alone.
pub unsafe trait AllAtomic {}
// SAFETY: it holds only arrays of `SharedWord`.
unsafe impl AllAtomic for RuleCache {}
// SAFETY: so does this.
unsafe impl AllAtomic for Members {}

impl<T: AllAtomic> Shared<T> {
    pub fn new(map: BorrowedFd) -> io::Result<Self> {
        Ok(Self(MmapOptions::new().len(size_of::<T>()).map_raw(&map)?, std::marker::PhantomData))
    }
}

impl<T: AllAtomic> std::ops::Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is aligned and as long as a `T`, which is all atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

/// Each CPU's [`CpuState`] and two log halves.
pub struct Regions {
    map: MmapRaw,
    log_words: usize,
    count: usize,
}

impl Regions {
    pub fn bytes_each(log_words: usize) -> usize {
        (8 * (STATE_WORDS + 2 * (HEAD_WORDS + log_words))).next_multiple_of(align_of::<CpuState>())
    }

    pub fn new(map: BorrowedFd, count: usize, log_words: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len(count * Self::bytes_each(log_words)).map_raw(&map)?;
        Ok(Self { map, log_words, count })
    }

    fn start(&self, slot: usize) -> *mut u64 {
        assert!(slot < self.count);
        self.map.as_mut_ptr().wrapping_add(slot * Self::bytes_each(self.log_words)).cast()
    }

    pub fn state(&self, slot: usize) -> &CpuState {
        // SAFETY: a region starts with an aligned `CpuState`, which is all atomics.
        unsafe { &*self.start(slot).cast() }
    }

    pub fn states(&self) -> impl Iterator<Item = &CpuState> {
        (0..self.count).map(|slot| self.state(slot))
    }

    pub fn log_words(&self) -> usize {
        self.log_words
    }

    /// The half that the program does not write to.
    pub fn idle_half(&mut self, slot: usize) -> Log<'_> {
        let words = HEAD_WORDS + self.log_words;
        let half = STATE_WORDS + (1 - self.state(slot).active_half()) * words;
        // SAFETY: the half is within the region. `take_half` saw the last program out of it, and
        // it cannot become active again while `self` is borrowed.
        Log::new(unsafe { std::slice::from_raw_parts_mut(self.start(slot).add(half), words) })
    }
}
