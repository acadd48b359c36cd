//! A BPF ring buffer that carries no data and only wakes its reader.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use rustix::param::page_size;

pub struct Doorbell {
    consumer: MmapRaw,
    producer: MmapRaw,
    map: OwnedFd,
}

impl Doorbell {
    pub fn new(map: OwnedFd) -> io::Result<Self> {
        let consumer = MmapOptions::new().len(page_size()).map_raw(&map)?;
        let producer = MmapOptions::new()
            .offset(page_size() as u64)
            .len(page_size())
            .map_raw_read_only(&map)?;
        Ok(Self { consumer, producer, map })
    }

    pub fn silence(&self) {
        // SAFETY: each page starts with an aligned position, and lives as long as `self`.
        unsafe {
            let written = self.producer.as_ptr().cast::<u64>().read_volatile();
            AtomicU64::from_ptr(self.consumer.as_mut_ptr().cast())
                .store(written, Ordering::Release);
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}
