//! Puts the records of several rings in the order of time.

use super::record::Record;

#[derive(Clone, Copy)]
struct Waiting {
    time: u64,
    offset: u32,
    length: u16,
    misc: u16,
    event: u16,
    kind: u8,
}

/// Holds records of the kernel's, each with its time and the index of its event.
#[derive(Default)]
pub struct Queue {
    waiting: Vec<Waiting>,
    bodies: Vec<u8>,
}

impl Queue {
    #[inline]
    pub fn push(&mut self, time: u64, record: Record, event: u16) {
        self.waiting.push(Waiting {
            time,
            offset: self.bodies.len() as u32,
            length: record.body.len() as u16,
            misc: record.misc,
            event,
            kind: record.kind as u8,
        });
        self.bodies.extend_from_slice(record.body);
    }

    pub fn append(&mut self, other: Self) {
        if self.waiting.is_empty() {
            *self = other;
            return;
        }
        let start = self.bodies.len() as u32;
        let moved = |record: Waiting| Waiting { offset: start + record.offset, ..record };
        self.waiting.extend(other.waiting.into_iter().map(moved));
        self.bodies.extend(other.bodies);
    }

    pub fn bytes(&self) -> usize {
        self.bodies.len() + size_of_val(&*self.waiting)
    }

    /// The time by which half of the records had been written.
    pub fn median_time(&mut self) -> u64 {
        self.waiting.sort_by_key(|record| record.time);
        self.waiting.get(self.waiting.len() / 2).map_or(0, |record| record.time)
    }

    /// Hands on the records up to `time`, oldest first.
    pub fn release<E>(
        &mut self,
        time: u64,
        mut deliver: impl FnMut(u64, Record, u16) -> Result<(), E>,
    ) -> Result<(), E> {
        // This sort is stable, and quick on the sorted runs that the rings give.
        self.waiting.sort_by_key(|record| record.time);
        let due = self.waiting.partition_point(|record| record.time <= time);
        for Waiting { time, offset, length, misc, event, kind } in self.waiting.drain(..due) {
            let body = &self.bodies[offset as usize..][..length.into()];
            deliver(time, Record { kind: kind.into(), misc, body }, event)?;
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
