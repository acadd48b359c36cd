//! One pass over a recording's records.

use std::io::{self, Read};

use anyhow::{Result, ensure};

use super::compressed::Unpacker;
use super::container::Recording;
use super::order::Queue;
use super::record::{self, Front, Record};
use super::replay::Replay;
use super::{Attr, Request, attr};
use crate::profile::Profile;

const CHUNK_BYTES: u64 = 128 * 1024;

pub fn read(recording: Recording, request: &Request) -> Result<Profile> {
    let Recording { events, features, mut records, start, flaw, written } = recording;
    let replay = Replay::new(events, features, written, request)?;
    let mut session = Session { queue: Queue::default(), replay };
    let damage = session.read_records(&mut records, start, request)?;
    let Session { mut queue, mut replay } = session;
    queue.finish(|record, event| replay.apply(record, event))?;
    drop(queue);
    ensure!(!replay.events.all.is_empty(), "it ends before it names any event; record again");
    if let Some(flaw) = flaw.map(str::to_owned).or(damage) {
        (request.warn)(&format!("{flaw}; showing the samples that are intact"));
    }
    Ok(replay.finish())
}

struct Session<'a> {
    queue: Queue,
    replay: Replay<'a>,
}

impl Session<'_> {
    /// Says what is wrong if the records do not end cleanly.
    fn read_records(
        &mut self,
        input: &mut dyn Read,
        start: u64,
        request: &Request,
    ) -> Result<Option<String>> {
        let truncated = || Some("the recording is truncated".to_owned());
        let damaged = |offset| Ok(Some(format!("the recording is damaged at byte {offset}")));
        let mut unpacker: Option<Unpacker> = None;
        // `offset` is that of the buffer's first byte.
        let (mut buffer, mut offset) = (Vec::with_capacity(2 * CHUNK_BYTES as usize), start);
        while input.take(CHUNK_BYTES).read_to_end(&mut buffer)? > 0 {
            self.replay.input_bytes = offset + buffer.len() as u64;
            (request.progress)(self.replay.input_bytes);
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
        let replay = &mut self.replay;
        let Some(event) = replay.events.of(record) else {
            replay.skip(record);
            return Ok(());
        };
        let described = &replay.events.all[usize::from(event)];
        // Where only samples have times, the order of the file is the best there is.
        match described.time_of(record).filter(|_| described.attr.has_trailers()) {
            None | Some(0 | u64::MAX) => replay.apply(record, event),
            Some(time) => {
                self.queue.push(time, record, event, |record, event| replay.apply(record, event))
            }
        }
    }

    fn take_from_perf(&mut self, record: Record) -> Result<()> {
        const UPDATES_NAME: u64 = 2;
        let (replay, mut fields) = (&mut self.replay, record.fields());
        replay.named_bytes += record.body.len() as u64;
        replay.check_size()?;
        match record.kind {
            record::FINISHED_ROUND => {
                self.queue.finish_round(|record, event| replay.apply(record, event))?;
            }
            record::HEADER_ATTR => {
                let size = fields.u64().map_or(0, |first| (first >> 32) as usize);
                let parts = record.body.split_at_checked(size.max(attr::OLDEST_SIZE));
                if let Some((attr, ids)) = parts {
                    replay.events.add(Attr::parse(attr), ids.as_chunks().0)?;
                }
            }
            record::FEATURE => {
                if let Some(feature) = fields.u64() {
                    replay.features.read(feature, fields, &mut replay.events)?;
                }
            }
            record::EVENT_UPDATE if fields.u64() == Some(UPDATES_NAME) => {
                if let Some(event) = fields.u64().and_then(|id| replay.events.with_id(id)) {
                    replay.events.all[usize::from(event)].name = Some(fields.text().into_owned());
                }
            }
            record::BUILD_ID => replay.features.add_build_id(record),
            record::AUXTRACE => replay
                .profile
                .note("the hardware trace is not decoded; only ordinary samples count"),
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
