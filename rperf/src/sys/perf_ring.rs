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

    /// Moves all unread records to the end of `bytes`, and gives the ring's new read position.
    pub fn take(&mut self, bytes: &mut Vec<u8>) -> u64 {
        let head =
            self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let tail = self.control(offset_of!(perf_event_mmap_page, data_tail));
        let size = self.map.len() - page_size();
        let start = tail.load(Ordering::Relaxed);
        let (unread, start) =
            ((head.wrapping_sub(start) as usize).min(size), start as usize % size);
        let before_wrap = unread.min(size - start);
        for (offset, length) in [(start, before_wrap), (0, unread - before_wrap)] {
            // SAFETY: within the data area, between tail and head, where the kernel does not write.
            bytes.extend_from_slice(unsafe {
                std::slice::from_raw_parts(self.map.as_ptr().add(page_size() + offset), length)
            });
        }
        tail.store(head, Ordering::Release);
        head
    }
}
