//! Writes recordings.

use perf_event_open_sys::bindings as abi;

pub const KERNEL: u16 = 1;
pub const USER: u16 = 2;
pub const KERNEL_START: u64 = 0xffff_ffff_9a00_0000;

const FIELDS: u32 = abi::PERF_SAMPLE_IDENTIFIER
    | abi::PERF_SAMPLE_IP
    | abi::PERF_SAMPLE_TID
    | abi::PERF_SAMPLE_TIME
    | abi::PERF_SAMPLE_PERIOD
    | abi::PERF_SAMPLE_CALLCHAIN;
const ATTR_BYTES: u64 = 128;

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

pub fn text(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
    bytes
}

pub fn string(value: &str) -> Vec<u8> {
    [(text(value).len() as u32).to_le_bytes().to_vec(), text(value)].concat()
}

pub fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    let size = u16::try_from(body.len() + 8).unwrap();
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &size.to_le_bytes(), body].concat()
}

/// Event `n` has the id `n + 1`.
#[derive(Clone, Default)]
pub struct Writer {
    /// Each `perf_event_attr`, as words.
    pub attrs: Vec<[u64; 16]>,
    names: Vec<String>,
    pub features: Vec<(u64, Vec<u8>)>,
    pub records: Vec<u8>,
    /// The time and the event of the records that follow. Each record takes a nanosecond.
    pub time: u64,
    pub event: u64,
}

impl Writer {
    /// Process 10, `app`, has `/bin/app` at 0x1000.
    pub fn new(events: &[&str]) -> Self {
        let mut writer = Self { time: 1, ..Self::default() };
        for name in events {
            let mut attr = [0; 16];
            // It asks for a time and an id on every record, and leaves out guests.
            (attr[0], attr[3], attr[5]) = (ATTR_BYTES << 32, FIELDS.into(), 1 << 18 | 1 << 20);
            writer.attrs.push(attr);
            writer.names.push((*name).to_owned());
        }
        writer.exec(10, "app").map(10, 0x1000, "/bin/app");
        writer
    }

    pub fn at(&mut self, time: u64) -> &mut Self {
        self.time = time;
        self
    }

    pub fn on(&mut self, event: u64) -> &mut Self {
        self.event = event;
        self
    }

    pub fn raw(&mut self, kind: u32, misc: u16, body: &[u8]) -> &mut Self {
        self.records.extend(record(kind, misc, body));
        self.time += 1;
        self
    }

    pub fn timed(&mut self, kind: u32, misc: u16, head: &[u64], tail: &[u8]) -> &mut Self {
        self.raw(
            kind,
            misc,
            &[&words(head), tail, &words(&[0, self.time, self.event + 1])].concat(),
        )
    }

    pub fn name(&mut self, pid: u32, tid: u32, comm: &str) -> &mut Self {
        self.timed(abi::PERF_RECORD_COMM, 0, &[pair(pid, tid)], &text(comm))
    }

    pub fn exec(&mut self, pid: u32, comm: &str) -> &mut Self {
        self.timed(abi::PERF_RECORD_COMM, 1 << 13, &[pair(pid, pid)], &text(comm))
    }

    pub fn fork(&mut self, parent: u32, pid: u32, tid: u32) -> &mut Self {
        self.timed(abi::PERF_RECORD_FORK, 0, &[pair(pid, parent), pair(tid, parent), 0], &[])
    }

    pub fn exit(&mut self, pid: u32, tid: u32) -> &mut Self {
        self.timed(abi::PERF_RECORD_EXIT, 0, &[pair(pid, 1), pair(tid, 1), 0], &[])
    }

    pub fn map(&mut self, pid: u32, start: u64, path: &str) -> &mut Self {
        self.timed(abi::PERF_RECORD_MMAP, USER, &[pair(pid, pid), start, 0x1000, 0], &text(path))
    }

    pub fn map_kernel(&mut self, start: u64, path: &str) -> &mut Self {
        let head = [pair(u32::MAX, 0), start, 0x10_0000, start];
        self.timed(abi::PERF_RECORD_MMAP, KERNEL, &head, &text(path))
    }

    /// `rest` is what follows the period, the call chain included.
    pub fn sample_with(&mut self, task: u64, ip: u64, rest: &[u64]) -> &mut Self {
        let mode = if ip >> 63 == 1 { KERNEL } else { USER };
        let body = [&[self.event + 1, ip, task, self.time, 100], rest].concat();
        self.raw(abi::PERF_RECORD_SAMPLE, mode, &words(&body))
    }

    pub fn sample(&mut self, pid: u32, ip: u64) -> &mut Self {
        self.sample_with(pair(pid, pid), ip, &[0])
    }

    pub fn stack(&mut self, ip: u64, chain: &[u64]) -> &mut Self {
        self.sample_with(pair(10, 10), ip, &[&[chain.len() as u64], chain].concat())
    }

    pub fn round(&mut self) -> &mut Self {
        self.raw(68, 0, &[])
    }

    pub fn build_id(&mut self, mode: u16, path: &str, id: &[u8]) -> &mut Self {
        let mut body = [&[0xff; 4], id].concat();
        body.resize(28, 0);
        let entry = record(0, mode, &[body, text(path)].concat());
        match self.features.iter_mut().find(|(feature, _)| *feature == 2) {
            Some((_, table)) => table.extend(entry),
            None => self.features.push((2, entry)),
        }
        self
    }

    /// Packs all records into compressed ones of this kind, `piece` bytes to each.
    pub fn compress(&mut self, kind: u32, piece: usize) -> &mut Self {
        let packed = zstd::encode_all(&*std::mem::take(&mut self.records), 1).unwrap();
        for piece in packed.chunks(piece) {
            let mut body = piece.to_vec();
            if kind == 83 {
                body.resize(body.len().next_multiple_of(8), 0);
                body.splice(..0, words(&[piece.len() as u64]));
            }
            self.raw(kind, 0, &body);
        }
        self
    }

    fn all_features(&self) -> Vec<(u64, Vec<u8>)> {
        let mut names = words(&[pair(self.attrs.len() as u32, ATTR_BYTES as u32)]);
        for ((attr, name), id) in self.attrs.iter().zip(&self.names).zip(1..) {
            names.extend([words(attr), vec![1, 0, 0, 0], string(name), words(&[id])].concat());
        }
        let mut features = [self.features.clone(), vec![(12, names)]].concat();
        features.sort();
        features
    }

    pub fn pipe(&self) -> Vec<u8> {
        let mut bytes = [b"PERFILE2".to_vec(), words(&[16])].concat();
        for (attr, id) in self.attrs.iter().zip(1..) {
            bytes.extend(record(64, 0, &[words(attr), words(&[id])].concat()));
        }
        for (feature, section) in self.all_features() {
            bytes.extend(record(80, 0, &[words(&[feature]), section].concat()));
        }
        [bytes, self.records.clone()].concat()
    }

    pub fn file(&self) -> Vec<u8> {
        let (count, features) = (self.attrs.len() as u64, self.all_features());
        let (entry, size) = (ATTR_BYTES + 16, self.records.len() as u64);
        let attrs = 104 + 8 * count;
        let data = attrs + entry * count;
        let present = features.iter().map(|(feature, _)| 1 << feature).sum();
        let mut bytes = b"PERFILE2".to_vec();
        bytes.extend(words(&[
            104,
            entry,
            attrs,
            entry * count,
            data,
            size,
            0,
            0,
            present,
            0,
            0,
            0,
        ]));
        bytes.extend(words(&(1..=count).collect::<Vec<_>>()));
        for (attr, index) in self.attrs.iter().zip(0..) {
            bytes.extend([words(attr), words(&[104 + 8 * index, 8])].concat());
        }
        bytes.extend(&self.records);
        let mut offset = data + size + 16 * features.len() as u64;
        for (_, section) in &features {
            bytes.extend(words(&[offset, section.len() as u64]));
            offset += section.len() as u64;
        }
        bytes.extend(features.into_iter().flat_map(|(_, section)| section));
        bytes
    }
}
