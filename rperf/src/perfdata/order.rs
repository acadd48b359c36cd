//! Puts records in the order of time.
//!
//! perf empties each CPU's ring in turn and then marks the end of a round. No later record is
//! older than the newest of the round before, so at each mark all up to that time can go.

use anyhow::Result;

use super::record::Record;

/// When this much is waiting, the older half goes without a mark.
const MAX_WAITING_BYTES: usize = 128 << 20;

#[derive(Clone, Copy)]
struct Waiting {
    time: u64,
    offset: u32,
    length: u16,
    misc: u16,
    event: u16,
    kind: u8,
}

#[derive(Default)]
pub struct Queue {
    waiting: Vec<Waiting>,
    bodies: Vec<u8>,
    newest: u64,
    newest_of_last_round: u64,
}

/// Takes a record and the index of its event.
pub trait Deliver: FnMut(Record, u16) -> Result<()> {}

impl<T: FnMut(Record, u16) -> Result<()>> Deliver for T {}

impl Queue {
    /// `record` is one of the kernel's.
    #[inline]
    pub fn push(&mut self, time: u64, record: Record, event: u16, to: impl Deliver) -> Result<()> {
        self.waiting.push(Waiting {
            time,
            offset: self.bodies.len() as u32,
            length: record.body.len() as u16,
            misc: record.misc,
            event,
            kind: record.kind as u8,
        });
        self.bodies.extend_from_slice(record.body);
        self.newest = self.newest.max(time);
        if self.bodies.len() + size_of_val(&*self.waiting) > MAX_WAITING_BYTES {
            return self.release(|waiting| waiting.len().div_ceil(2), to);
        }
        Ok(())
    }

    pub fn finish_round(&mut self, to: impl Deliver) -> Result<()> {
        let safe = std::mem::replace(&mut self.newest_of_last_round, self.newest);
        self.release(|waiting| waiting.partition_point(|record| record.time <= safe), to)
    }

    pub fn finish(&mut self, to: impl Deliver) -> Result<()> {
        self.release(<[Waiting]>::len, to)
    }

    fn release(
        &mut self,
        how_many: impl Fn(&[Waiting]) -> usize,
        mut deliver: impl Deliver,
    ) -> Result<()> {
        // Stable, and quick on the sorted runs that the rings give.
        self.waiting.sort_by_key(|record| record.time);
        for record in self.waiting.drain(..how_many(&self.waiting)) {
            let body = &self.bodies[record.offset as usize..][..record.length.into()];
            deliver(Record { kind: record.kind.into(), misc: record.misc, body }, record.event)?;
        }
        self.waiting.sort_by_key(|record| record.offset);
        let mut end = 0;
        for record in &mut self.waiting {
            let start = std::mem::replace(&mut record.offset, end as u32) as usize;
            self.bodies.copy_within(start..start + usize::from(record.length), end);
            end += usize::from(record.length);
        }
        self.bodies.truncate(end);
        Ok(())
    }
}
