//! The header of every record.

use perf_event_open_sys::bindings as abi;

use super::fields::Fields;

pub const HEADER_BYTES: usize = 8;

/// The first of the kinds that perf itself writes. They have no time.
pub const HEADER_ATTR: u32 = 64;
pub const TRACING_DATA: u32 = 66;
pub const BUILD_ID: u32 = 67;
pub const FINISHED_ROUND: u32 = 68;
pub const AUXTRACE: u32 = 71;
pub const EVENT_UPDATE: u32 = 78;
pub const FEATURE: u32 = 80;
pub const COMPRESSED: u32 = 81;
pub const COMPRESSED2: u32 = 83;

pub(super) const MAX_BUILD_ID_BYTES: usize = 20;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

/// What some bytes begin with.
pub enum Front<'a> {
    Whole(Record<'a>),
    Partial,
    /// A size that is too small even for the header, so that no next record can be found.
    Damaged,
}

/// Whose code an address is in.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Kernel,
    User,
    Guest,
    Other,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn at_front(bytes: &'a [u8]) -> Front<'a> {
        let mut fields = Fields(bytes);
        let (Some(kind), Some(misc), Some(size)) = (fields.u32(), fields.u16(), fields.u16())
        else {
            return Front::Partial;
        };
        match u64::from(size).checked_sub(HEADER_BYTES as u64).map(|size| fields.take(size)) {
            None => Front::Damaged,
            Some(None) => Front::Partial,
            Some(Some(body)) => Front::Whole(Self { kind, misc, body }),
        }
    }

    /// The whole records at the front of some bytes.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let Front::Whole(record) = Self::at_front(bytes) else { return None };
            bytes = &bytes[record.size()..];
            Some(record)
        })
    }

    pub fn size(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    pub fn fields(&self) -> Fields<'a> {
        Fields(self.body)
    }

    pub fn has(&self, flag: u32) -> bool {
        u32::from(self.misc) & flag != 0
    }

    pub fn mode(&self) -> Mode {
        match u32::from(self.misc) & abi::PERF_RECORD_MISC_CPUMODE_MASK {
            abi::PERF_RECORD_MISC_KERNEL => Mode::Kernel,
            abi::PERF_RECORD_MISC_USER => Mode::User,
            abi::PERF_RECORD_MISC_GUEST_KERNEL | abi::PERF_RECORD_MISC_GUEST_USER => Mode::Guest,
            _ => Mode::Other,
        }
    }

    /// How many bytes follow the record without being counted in its size.
    pub fn payload(&self) -> u64 {
        match self.kind {
            AUXTRACE => self.fields().u64().unwrap_or(0),
            // perf's record has only a length and padding. simpleperf's holds the data itself.
            TRACING_DATA if self.body.len() <= 8 => self.fields().u32().map_or(0, u64::from),
            _ => 0,
        }
    }
}

/// The path and the build id in an entry of the table of build ids.
pub fn build_id<'a>(record: Record<'a>) -> Option<(&'a [u8], &'a [u8])> {
    const HAS_SIZE: u32 = 1 << 15;
    let mut fields = record.fields();
    let (_pid, id) = (fields.u32()?, fields.take(24)?);
    let size = if record.has(HAS_SIZE) { id[MAX_BUILD_ID_BYTES].into() } else { usize::MAX };
    let id = &id[..size.min(MAX_BUILD_ID_BYTES)];
    id.iter().any(|&byte| byte != 0).then(|| (fields.until_nul(), id))
}
