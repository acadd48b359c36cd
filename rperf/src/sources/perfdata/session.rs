//! One pass over a recording's records.

use std::io::{self, Read};

use anyhow::{Result, ensure};

use super::compressed::Unpacker;
use super::container::Recording;
use super::records::{Progress, Records, Summary};
use crate::perf::order::Queue;
use crate::perf::record::{self, Front, Record};
use crate::perf::{Attr, attr};
use crate::profile::Detail;
use crate::sources::Sink;

const CHUNK_BYTES: u64 = 128 * 1024;
/// When this much waits for the end of a round, the older half goes without it.
const MAX_WAITING_BYTES: usize = 128 << 20;

impl Recording<'_> {
    /// Tells `sink` all that is intact. `check` is called after each record, and may refuse to go on.
    pub fn replay<S: Sink>(
        self,
        detail: Detail,
        sink: &mut S,
        check: &mut dyn FnMut(&mut S, &Progress) -> Result<()>,
    ) -> Result<Summary> {
        let Recording { events, features, records: mut input, start, flaw, .. } = self;
        let records = Records::new(events, features, detail, sink, check);
        let mut session =
            Session { queue: Queue::default(), newest: 0, newest_of_last_round: 0, records };
        let damage = session.read_records(&mut input, start)?;
        session.release(u64::MAX)?;
        let has_events = !session.records.events.all.is_empty();
        ensure!(has_events, "it ends before it names any event; record again");
        Ok(session.records.finish(flaw.map(str::to_owned).or(damage)))
    }
}

/// perf empties each CPU's ring in turn and then marks the end of a round. No later record is
/// older than the newest of the round before, so at each mark all up to that time can go.
struct Session<'a, S: Sink> {
    queue: Queue,
    newest: u64,
    newest_of_last_round: u64,
    records: Records<'a, S>,
}

impl<S: Sink> Session<'_, S> {
    fn release(&mut self, time: u64) -> Result<()> {
        self.queue.release(time, |_, record, event| self.records.apply(record, event))
    }

    /// Says what is wrong if the records do not end cleanly.
    fn read_records(&mut self, input: &mut dyn Read, start: u64) -> Result<Option<String>> {
        let truncated = || Some("the recording is truncated".to_owned());
        let damaged = |offset| Ok(Some(format!("the recording is damaged at byte {offset}")));
        let mut unpacker: Option<Unpacker> = None;
        // `offset` is that of the buffer's first byte.
        let (mut buffer, mut offset) = (Vec::with_capacity(2 * CHUNK_BYTES as usize), start);
        while input.take(CHUNK_BYTES).read_to_end(&mut buffer)? > 0 {
            self.records.progress.input_bytes = offset + buffer.len() as u64;
            let mut used = 0;
            while let Some(rest) = buffer.get(used as usize..) {
                let record = match Record::at_front(rest) {
                    Front::Whole(record) => record,
                    Front::Partial => break,
                    Front::Damaged => return damaged(offset + used),
                };
                if let Some(packed) = packed_bytes(record) {
                    let unpacker = match &mut unpacker {
                        Some(unpacker) => unpacker,
                        none => none.insert(Unpacker::new()?),
                    };
                    if !unpacker.unpack(packed, |record| self.take(record))? {
                        return damaged(offset + used);
                    }
                } else {
                    self.take(record)?;
                }
                used = (used + record.size() as u64).saturating_add(record.payload());
            }
            let beyond = used.saturating_sub(buffer.len() as u64);
            if io::copy(&mut input.take(beyond), &mut io::sink())? < beyond {
                return Ok(truncated());
            }
            buffer.drain(..(used - beyond) as usize);
            offset += used;
        }
        let is_whole = buffer.is_empty() && !unpacker.is_some_and(|it| it.is_inside_record());
        Ok(if is_whole { None } else { truncated() })
    }

    #[inline]
    fn take(&mut self, record: Record) -> Result<()> {
        if record.kind >= record::HEADER_ATTR {
            return self.take_from_perf(record);
        }
        let records = &mut self.records;
        let Some(event) = records.events.of(record) else {
            records.skip(record);
            return Ok(());
        };
        let described = &records.events.all[usize::from(event)];
        // Where only samples have times, the order of the file is the best there is.
        match described.time_of(record).filter(|_| described.attr.has_trailers()) {
            None | Some(0 | u64::MAX) => records.apply(record, event),
            Some(time) => {
                self.queue.push(time, record, event);
                self.newest = self.newest.max(time);
                if self.queue.bytes() <= MAX_WAITING_BYTES {
                    return Ok(());
                }
                let median = self.queue.median_time();
                self.release(median)
            }
        }
    }

    fn take_from_perf(&mut self, record: Record) -> Result<()> {
        const UPDATES_NAME: u64 = 2;
        let (records, mut fields) = (&mut self.records, record.fields());
        records.progress.named_bytes += record.body.len() as u64;
        records.check()?;
        match record.kind {
            record::FINISHED_ROUND => {
                let safe = std::mem::replace(&mut self.newest_of_last_round, self.newest);
                self.release(safe)?;
            }
            record::HEADER_ATTR => {
                let size = fields.u64().map_or(0, |first| (first >> 32) as usize);
                let parts = record.body.split_at_checked(size.max(attr::OLDEST_SIZE));
                if let Some((attr, ids)) = parts {
                    records.events.add(Attr::parse(attr), ids.as_chunks().0)?;
                }
            }
            record::FEATURE => {
                if let Some(feature) = fields.u64() {
                    records.features.borrow_mut().read(feature, fields, &mut records.events)?;
                    records.update_machine();
                }
            }
            record::EVENT_UPDATE if fields.u64() == Some(UPDATES_NAME) => {
                if let Some(event) = fields.u64().and_then(|id| records.events.with_id(id)) {
                    records.events.all[usize::from(event)].name = Some(fields.text().into_owned());
                }
            }
            record::BUILD_ID => records.features.borrow_mut().add_build_id(record),
            record::AUXTRACE => records.has_trace = true,
            _ => {}
        }
        Ok(())
    }
}

fn packed_bytes<'a>(record: Record<'a>) -> Option<&'a [u8]> {
    let mut fields = record.fields();
    match record.kind {
        record::COMPRESSED => Some(record.body),
        // This kind is padded, so it states its length.
        record::COMPRESSED2 => fields.u64().and_then(|size| fields.take(size)).or(Some(fields.0)),
        _ => None,
    }
}
