//! The ring buffer of a perf event.

use std::io;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use rustix::param::page_size;

use super::perf::PerfEvent;
use super::perf::abi::perf_event_mmap_page;

pub struct PerfRing {
    map: MmapRaw,
    event: PerfEvent,
}

impl PerfRing {
    /// `data_bytes` is a power of two, and at least a page.
    pub fn new(event: PerfEvent, data_bytes: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len(page_size() + data_bytes).map_raw(&event)?;
        Ok(Self { map, event })
    }

    pub fn event(&self) -> &PerfEvent {
        &self.event
    }

    pub fn mapped_bytes(&self) -> usize {
        self.map.len()
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: an aligned word of the control page, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    pub fn data_bytes(&self) -> usize {
        self.map.len() - page_size()
    }

    /// Shows `read` the unread records, in pieces that each hold whole ones. Gives the ring's new
    /// read position, and how many bytes were unread.
    pub fn read(&mut self, mut read: impl FnMut(&[u8])) -> (u64, usize) {
        let head =
            self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let tail = self.control(offset_of!(perf_event_mmap_page, data_tail));
        let (size, start) = (self.data_bytes(), tail.load(Ordering::Relaxed));
        let (unread, start) =
            ((head.wrapping_sub(start) as usize).min(size), start as usize % size);
        let before_wrap = unread.min(size - start);
        let [first, second] =
            [(start, before_wrap), (0, unread - before_wrap)].map(|(at, length)| {
                // SAFETY: within the data area, between tail and head, where the kernel does not write.
                unsafe {
                    std::slice::from_raw_parts(self.map.as_ptr().add(page_size() + at), length)
                }
            });
        // Records are aligned to 8 bytes, so a header is never split.
        let size_at = |at: usize| usize::from(u16::from_ne_bytes([first[at + 6], first[at + 7]]));
        let mut whole = if second.is_empty() { first.len() } else { 0 };
        while whole < first.len() && whole + size_at(whole) <= first.len() {
            whole += size_at(whole).max(8);
        }
        read(&first[..whole]);
        let rest = if whole < first.len() { whole + size_at(whole) - first.len() } else { 0 };
        let (end_of_split, second) = second.split_at(rest.min(second.len()));
        read(&[&first[whole..], end_of_split].concat());
        read(second);
        tail.store(head, Ordering::Release);
        (head, unread)
    }
}
